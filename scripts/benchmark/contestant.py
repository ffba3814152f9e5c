"""What runs inside one stack's process. A `prepare_…` sets up the work that `timed` then repeats."""

import importlib
import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import twinzoo
from model_specs import ModelSpec
from model_specs.checkpoint import Checkpoint
from twinzoo.benchmark import median_seconds, peak_memory_mb, random_data
from twinzoo.frameworks import Side

PEERS = (
    "keras-tf",
    "keras-tf-xla",
    "keras-jax",
    "keras-torch",
    "torch-loader",
    "torch-tensor",
    "torch-compile",
)
PREDICT_BATCHES = (64, 256, 1024, 10_000)

_work: Callable[[], float]


def start(stack: str) -> float:
    """Import the stack, and give the seconds that it took. Our stacks are ours-keras and ours-torch."""
    begun = time.perf_counter()
    os.environ["KERAS_BACKEND"] = {"keras-jax": "jax", "keras-torch": "torch"}.get(stack, "tensorflow")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if stack.startswith("ours"):
        importlib.import_module(f"{_framework(stack)}_models.training")
    elif stack != "onnxruntime":
        _plain(stack)
    return time.perf_counter() - begun


def timed() -> float:
    return _work()


def _framework(stack: str) -> str:
    return stack.removeprefix("ours-").partition("-")[0]


def _plain(stack: str) -> Any:
    return importlib.import_module(f"scripts.benchmark.plain_{_framework(stack)}").Plain


@cache
def _mnist(source: str) -> twinzoo.Dataset:
    return twinzoo.load_data(source)


def _labels(spec: ModelSpec, data: twinzoo.Dataset) -> np.ndarray | None:
    return None if spec.reconstructs else data.train.y


def prepare_training(stack: str, spec: ModelSpec, rows: int, source: str, device: str) -> float:
    """Gives the seconds that a first epoch takes beyond a later one."""
    global _work
    if spec.input_shape == (28, 28, 1):
        data = twinzoo.load_data(_mnist(source).train.x[:rows], _mnist(source).train.y[:rows])
    else:
        data = random_data(spec, rows)
    begun = time.perf_counter()
    if stack.startswith("ours"):

        def _work() -> float:
            run = twinzoo.train(spec, data, framework=_framework(stack), device=device, epochs=3, progress=False)
            return (run.history[2]["seconds"] - run.history[0]["seconds"]) / 2

        epoch = _work()
        return time.perf_counter() - begun - 3 * epoch
    plain = _plain(stack)(stack, spec, **{"device": device} if device != "cpu" else {})
    x = plain.inputs(data.train.inputs())

    def _work() -> float:
        return median_seconds(lambda: plain.fit(x, _labels(spec, data)), 1)

    _work()
    return time.perf_counter() - begun - _work()


def classic_run(stack: str, spec: ModelSpec, source: str) -> tuple[float, dict[str, Any]]:
    """The seconds and the test scores of the classic recipe in a plain stack."""
    data, begun = _mnist(source), time.perf_counter()
    rows = slice(int(len(data.train) * (1 - spec.recipe.validation_split)))
    plain, y = _plain(stack)(stack, spec), _labels(spec, data)
    plain.fit(plain.inputs(data.train.inputs(rows)), None if y is None else y[rows], spec.recipe.epochs)
    seconds = time.perf_counter() - begun
    trained = Checkpoint(spec, dict(zip(spec.weight_shapes, plain.weights(), strict=True)))
    return seconds, twinzoo.evaluate(trained, data, framework=_framework(stack))


def tuned_run(stack: str, name: str, source: str, epochs: int, rows: int) -> tuple[float, dict[str, Any]]:
    data, begun = _mnist(source), time.perf_counter()
    budget = {"epochs": epochs, "max_rows": rows, "validation_split": 0}
    run = twinzoo.train(name, data, framework=_framework(stack), device="cpu", progress=False, **budget)
    return time.perf_counter() - begun, twinzoo.evaluate(run, data)


def prepare_prediction(stack: str, spec: ModelSpec, source: str) -> None:
    global _work
    x, fresh = _mnist(source).held_out.inputs(), Checkpoint.fresh(spec)
    if stack.startswith("ours"):
        model = Side(_framework(stack)).checkpoints.from_checkpoint(fresh)
        call = twinzoo.Predictor(model).outputs
        predict, sizes = (lambda size: call(x)), (0,) * 3  # as many warm-up calls as the others get
    elif stack == "onnxruntime":
        import onnxruntime

        with tempfile.TemporaryDirectory() as folder:
            session = onnxruntime.InferenceSession(twinzoo.export(fresh, "onnx", Path(folder, "m.onnx")).path)
        images, sizes = x.reshape(-1, 1, 28, 28), PREDICT_BATCHES

        def predict(size: int) -> np.ndarray:
            starts = range(0, len(x), size)
            return np.concatenate([session.run(None, {"inputs": images[at : at + size]})[0] for at in starts])
    else:
        plain = _plain(stack)(stack, spec)
        inputs = plain.inputs(x)
        predict, sizes = (lambda size: plain.predict(inputs, size)), PREDICT_BATCHES

    def warm_seconds(size: int) -> float:
        return min(median_seconds(lambda: predict(size), 1) for _ in range(2))

    best = min(sizes, key=warm_seconds)

    def _work() -> float:
        return median_seconds(lambda: predict(best), 1)


def prepare_one_image(stack: str, spec: ModelSpec) -> None:
    global _work
    framework, x = _framework(stack), np.zeros((1, *spec.input_shape), np.float32)
    plain = _plain(framework)(framework, spec)
    model, x = plain.model, plain.inputs(x)
    if stack.startswith("ours"):
        model = Side(framework).checkpoints.from_checkpoint(Checkpoint.fresh(spec))
    if framework == "torch":
        model.eval().requires_grad_(False)

    def _work() -> float:
        return median_seconds(lambda: model(x), 200)


def memory_and_time(stack: str, name: str, path: Path) -> tuple[float, float]:
    """Megabytes above the framework's own and seconds, to load a file and train on it for one epoch."""
    options: dict[str, Any] = {
        "framework": _framework(stack),
        "device": "cpu",
        "epochs": 1,
        "progress": False,
    }
    twinzoo.train(name, "mnist-sample", **options)
    before, begun = peak_memory_mb(), time.perf_counter()
    twinzoo.train(name, path, **options)
    return peak_memory_mb() - before, time.perf_counter() - begun
