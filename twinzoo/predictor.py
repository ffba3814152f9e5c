"""A trained model of either side, on NumPy arrays. Evaluation, prediction and pictures all go through it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from model_specs import reference
from model_specs.checkpoint import Checkpoint
from model_specs.errors import InputError
from model_specs.initial import Weights
from model_specs.model import ModelSpec
from model_specs.preprocessing import Preprocessing
from twinzoo.allocator import keep_freed_memory
from twinzoo.data import Dataset, Split, Task, load_data
from twinzoo.frameworks import FRAMEWORKS, Framework, Side, choose_framework
from twinzoo.runs import Run

Ref = Any
"""A run folder, a checkpoint file, `name:dataset`, a `Run`, a `Predictor`, or a model of either side."""


def task_of(spec: ModelSpec) -> Task:
    return "autoencoder" if spec.kind == "vae" else spec.kind


def live_framework(ref: Ref) -> Framework | None:
    """The side that `ref` is a model of, found without importing either."""
    packages = {base.__module__.partition(".")[0] for base in type(ref).__mro__}
    return next((framework for framework in FRAMEWORKS if f"{framework}_models" in packages), None)


def checkpoint_of(ref: Ref) -> Checkpoint:
    if isinstance(ref, Checkpoint):
        return ref
    if isinstance(ref, Run | Predictor):
        return ref.checkpoint
    if isinstance(ref, str | os.PathLike):
        return Checkpoint.read(ref)
    if framework := live_framework(ref):
        checkpoint: Checkpoint = Side(framework).checkpoints.to_checkpoint(ref)
        return checkpoint
    raise InputError(
        f"Expected a run, a checkpoint, name:dataset or a model made by twinzoo, and got a {type(ref).__name__}."
    )


class Predictor:
    """Takes a `Split`, or an array as the model takes it (channels last, pixels in 0..1, raw columns).

    A live model runs as it is and where it is, unless another framework or a device is asked for.
    """

    def __init__(self, ref: Ref, framework: str | None = None, device: str = "auto") -> None:
        self.model: Any
        self.origin: dict[str, Any] = {}
        if isinstance(ref, Predictor):
            ref, self.origin = ref.model, ref.origin
        live = live_framework(ref)
        stored = None if live and framework in (None, live) and device == "auto" else checkpoint_of(ref)
        self.framework = choose_framework(framework or live or (ref.framework if isinstance(ref, Run) else None))
        keep_freed_memory()
        self._side = Side(self.framework)
        self.model = self._side.inference.place(stored, self._side.devices.find_device(device)) if stored else ref
        self.spec: ModelSpec = self.model.spec
        self.origin = self.origin or (stored.origin if stored else {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Predictor, (self.checkpoint, self.framework)

    @property
    def checkpoint(self) -> Checkpoint:
        return replace(checkpoint_of(self.model), origin=self.origin)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.model.preprocessing or Preprocessing.bare(self.spec.input_shape)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.preprocessing.class_names or tuple(map(str, range(self.spec.class_count)))

    @cached_property
    def batch_size(self) -> int:
        return min(max(self._side.inference.BATCH_VALUES // self.spec.largest_tensor, 1), 2048)

    def set_weights(self, weights: Weights) -> None:
        self._side.checkpoints.set_weights(self.model, weights)

    def read(self, data: Any, **reading: Any) -> Dataset:
        """Anything that `load_data` takes, read as the model's training data was."""
        like = self.preprocessing
        if self.spec.kind == "classifier":
            like = like.replace(class_names=self.class_names)
        return load_data(data, task=task_of(self.spec), like=like, **reading)

    def batches(self, count: int) -> Iterator[slice]:
        """Slices for streaming `count` rows through the model."""
        return (slice(start, start + self.batch_size) for start in range(0, count, self.batch_size))

    def outputs(self, x: Split | np.ndarray) -> np.ndarray:
        """What calling the model gives: logits, targets or reconstructions."""
        return self._apply("call", x)[0]

    def probabilities(self, x: Split | np.ndarray) -> np.ndarray:
        """A column for each class, in rows that sum to 1."""
        self.require("Predicting classes", "classifier")
        return probabilities(self.spec, self.outputs(x))

    def encode(self, x: Split | np.ndarray) -> np.ndarray:
        self.require("Encoding", "autoencoder", "vae")
        return self._apply("encode", x)[0]

    def posterior(self, x: Split | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.require("A posterior", "vae")
        mean, log_variance = self._apply("posterior", x)
        return mean, log_variance

    def decode(self, codes: np.ndarray) -> np.ndarray:
        self.require("Decoding", "autoencoder", "vae")
        return self._apply("decode", codes)[0]

    def decode_logits(self, codes: np.ndarray) -> np.ndarray:
        return self._apply("decode_logits", codes)[0]

    def errors(self, x: np.ndarray, reconstruction: np.ndarray) -> np.ndarray:
        """Each sample's mean squared error. A table's columns count in their scaled units, so all count alike."""
        return mean_squared_errors(*(reference.scale(rows, self.spec.input_scaling) for rows in (x, reconstruction)))

    def require(self, task: str, *kinds: str) -> None:
        if self.spec.kind not in kinds:
            raise InputError(
                f"{task} needs a model of kind {' or '.join(kinds)}, and {self.spec.name} is of kind {self.spec.kind}."
            )

    def _apply(self, method: str, x: Split | np.ndarray) -> list[np.ndarray]:
        if not len(x):
            raise InputError("There are no rows to run the model on.")
        results: list[np.ndarray] = []
        for rows in self.batches(len(x)):
            batch = x.inputs(rows) if isinstance(x, Split) else np.require(x[rows], requirements=["C", "W"])
            outputs = self._side.inference.apply(self.model, method, batch)
            if len(x) <= self.batch_size:
                return list(outputs)
            results = results or [np.empty((len(x), *output.shape[1:]), output.dtype) for output in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[rows] = output
        return results


def probabilities(spec: ModelSpec, logits: np.ndarray) -> np.ndarray:
    if logits.shape[1] == 1:
        return reference.sigmoid(np.hstack([-logits, logits]))
    # Without a softmax in its loss, each logit has learnt its class against the rest.
    return np.exp(reference.log_softmax(logits if spec.loss == "cross_entropy" else -np.logaddexp(0, -logits)))


def mean_squared_errors(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return reference.per_sample(np.square(a - b)) / a[0].size
