"""Running a model on NumPy batches, channels last."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from model_specs.checkpoint import Checkpoint
from torch_models.checkpoints import from_checkpoint
from torch_models.devices import exact_float32
from torch_models.layout import channels_first, channels_last
from torch_models.models import Model

BATCH_VALUES = 2**21
"""Values in a batch's largest layer output. Beyond this the processor's caches stop helping."""


def place(checkpoint: Checkpoint, device: str) -> Model:
    return from_checkpoint(checkpoint).to(device)


def apply(model: Model, method: str, batch: np.ndarray) -> list[np.ndarray]:
    """The outputs of "call" or of another method: in inference mode, without TF32."""
    function = model if method == "call" else getattr(model, method)
    with _evaluating(model), torch.inference_mode(), exact_float32():
        outputs = function(channels_first(torch.from_numpy(batch).to(next(model.parameters()))))
    return [channels_last(t).numpy(force=True) for t in (outputs if isinstance(outputs, tuple) else [outputs])]


@contextmanager
def _evaluating(model: Model) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
