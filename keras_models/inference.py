"""Running a model on NumPy batches, channels last."""

from contextlib import nullcontext

import keras
import numpy as np

from keras_models.checkpoints import from_checkpoint
from keras_models.devices import exact_float32, on_tensorflow
from keras_models.layers import Tensor
from keras_models.models import Model
from model_specs.checkpoint import Checkpoint
from model_specs.layers import Convolution

BATCH_VALUES = 3 * 2**21
"""Values in a batch's largest layer output. Each call into Keras has a price, so batches are large."""
_WORTH_COMPILING = 24
"""Compiling for a batch size costs about what this many batches save."""


class _Method(keras.Model):
    """One method of a model as a model, so that Keras compiles it on any back end."""

    def __init__(self, model: Model, method: str) -> None:
        super().__init__(name=method, autocast=False)
        self.model, self.method = model, method
        self.built = True
        # In inference XLA helps convolutions, and not dense layers.
        xla = on_tensorflow() and model.spec.has(Convolution)
        self.compile(optimizer=None, jit_compile=xla or "auto")

    def call(self, x: Tensor) -> Tensor:
        return getattr(self.model, self.method)(x)


def place(checkpoint: Checkpoint, device: str) -> Model:
    with keras.device(device):
        model = from_checkpoint(checkpoint)
    model.scratch.device = device
    return model


def apply(model: Model, method: str, batch: np.ndarray) -> list[np.ndarray]:
    """The outputs of "call" or of another method: in inference mode, without TF32."""
    scratch, use = model.scratch, (method, len(batch))
    scratch.uses[use] += 1
    with keras.device(scratch.device) if scratch.device else nullcontext(), exact_float32():
        if scratch.uses[use] == _WORTH_COMPILING:
            scratch.compiled[use] = _Method(model, method)
        if use in scratch.compiled:
            return list(keras.tree.flatten(scratch.compiled[use].predict_on_batch(batch)))
        return [keras.ops.convert_to_numpy(output) for output in keras.tree.flatten(getattr(model, method)(batch))]
