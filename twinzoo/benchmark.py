"""`bench`: what each side costs on this machine."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from model_specs.devices import parse_device
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.options import ModelSource, get_spec
from twinzoo.data import Dataset, load_data
from twinzoo.frameworks import FRAMEWORKS, missing_package
from twinzoo.predictor import Predictor, task_of
from twinzoo.quiet import quiet_frameworks, terminal
from twinzoo.training import train

_MULTIPLY_ADDS = 4e10
"""The work in one timed epoch, which sets its rows."""


def bench(model: ModelSource, *, device: str = "auto", **options: Any) -> dict[str, dict[str, Any]]:
    """Time a model under its recipe on each installed side, on random data, each in a new process.

    For each side it gives `startup_seconds` (imports, building and tracing), `train_per_second` and
    `predict_per_second` (samples), `latency_ms` (one sample), `peak_memory_mb` and the `precision` of training.
    """
    parse_device(device)
    spec = get_spec(model, options.pop("recipe", "tuned"), **options)
    results: dict[str, dict[str, Any]] = {}
    for framework in FRAMEWORKS:
        if not missing_package(framework):
            command = [sys.executable, "-P", "-m", __name__, framework, device, str(time.time())]
            done = subprocess.run(
                command,
                input=spec.model_dump_json(),
                stdout=subprocess.PIPE,
                stderr=terminal(),
                text=True,
                check=True,
            )
            results[framework] = json.loads(done.stdout)
            if "error" in results[framework]:
                raise InputError(results[framework]["error"])
    return results


def random_data(spec: ModelSpec, rows: int) -> Dataset:
    source, is_image = np.random.default_rng(0), len(spec.input_shape) == 3
    shape = (rows, *spec.input_shape)
    x = source.integers(256, size=shape, dtype=np.uint8) if is_image else source.random(shape, np.float32)
    y = None
    if not spec.reconstructs:
        y = (
            np.arange(rows) % spec.class_count
            if spec.kind == "classifier"
            else source.random((rows, *spec.output_shape))
        )
    return load_data(x, y, task=task_of(spec), kind="image" if is_image else "table")


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def peak_memory_mb() -> float:
    """This process's own. On Linux, `getrusage` would start from the peak of the process that launched it."""
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(spec: ModelSpec, framework: str, device: str, launched: float) -> dict[str, Any]:
    batch = 1000 if spec.recipe.batch_size == "full" else spec.recipe.batch_size
    rows = batch * int(np.clip(_MULTIPLY_ADDS / max(spec.multiply_adds, 1) / batch, 1, 200))
    data = random_data(spec, rows)
    plain: dict[str, Any] = {"epochs": 4, "validation_split": 0, "patience": None, "max_rows": None}
    run = train(spec, data, framework=framework, device=device, progress=False, **plain)
    epoch = statistics.median(np.diff([done["seconds"] for done in run.history]))
    startup = time.time() - launched - len(run.history) * epoch
    predictor, one = Predictor(run, device=device), data.train.inputs(slice(1))
    latency = median_seconds(lambda: predictor.outputs(one), 50)
    return {
        "startup_seconds": startup,
        "train_per_second": rows / epoch,
        "predict_per_second": rows / median_seconds(lambda: predictor.outputs(data.train), 5),
        "latency_ms": 1000 * latency,
        "peak_memory_mb": peak_memory_mb(),
        "precision": run.settings.precision,
    }


if __name__ == "__main__":
    try:
        with quiet_frameworks():
            result = _measure(
                ModelSpec.model_validate_json(sys.stdin.read()), sys.argv[1], sys.argv[2], float(sys.argv[3])
            )
    except InputError as error:
        result = {"error": str(error)}
    print(json.dumps(result))
