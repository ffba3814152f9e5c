"""Running a model on NumPy batches, channels last."""

from contextlib import nullcontext

import keras
import numpy as np

from keras_models.checkpoints import from_checkpoint
from keras_models.devices import exact_float32
from keras_models.layers import Tensor
from keras_models.models import Model
from model_specs.checkpoint import Checkpoint

_EAGER_BATCHES = 8
"""Tracing a graph pays only for a method that gets more batches than this."""


class _Method(keras.Model):
    """One method of a model as a model, so that Keras compiles it on any back end."""

    def __init__(self, model: Model, method: str) -> None:
        super().__init__(name=method, autocast=False)
        self.model, self.method = model, method
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        return getattr(self.model, self.method)(x)


def place(checkpoint: Checkpoint, device: str) -> Model:
    with keras.device(device):
        model = from_checkpoint(checkpoint)
    model.scratch.device = device
    return model


def apply(model: Model, method: str, batch: np.ndarray) -> list[np.ndarray]:
    """The outputs of "call" or of another method: in inference mode, without TF32."""
    scratch = model.scratch
    with keras.device(scratch.device) if scratch.device else nullcontext(), exact_float32():
        if scratch.eager_batches[method] < _EAGER_BATCHES:
            scratch.eager_batches[method] += 1
            outputs = getattr(model, method)(batch)
        else:
            if method not in scratch.compiled:
                scratch.compiled[method] = _Method(model, method)
            outputs = scratch.compiled[method].predict_on_batch(batch)
    return [keras.ops.convert_to_numpy(output) for output in keras.tree.flatten(outputs)]
