"""Between the channels-last layout of specs and checkpoints, and PyTorch's. All of these are views."""

from torch import Tensor

from model_specs.record import Shape


def channels_first(batch: Tensor) -> Tensor:
    return batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch


def channels_last(batch: Tensor) -> Tensor:
    return batch.permute(0, 2, 3, 1) if batch.ndim == 4 else batch


def neutral(weight: Tensor, shape: Shape) -> Tensor:
    """A weight, or its gradient or optimizer slot, as a checkpoint has it. `shape` is its shape there."""
    if weight.ndim == 4:
        return weight.permute(2, 3, 1, 0)
    return weight.T if weight.ndim == 2 else weight.view(*shape[:-1], -1)
