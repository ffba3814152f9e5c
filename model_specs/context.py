"""What one pass through a model needs beside its input, and what it leaves behind."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Tensor = TypeVar("Tensor")


@dataclass
class Context:
    training: bool = False
    noise: Mapping[str, Any] = field(default_factory=dict)
    """Noise and masks by name (see `randomness.noise_shapes`). In training, what is missing is drawn."""
    step: Any = None
    """The optimizer's step, from 0, for the KL warm-up. Without it the warm-up is over."""
    across_workers: Callable[[Any], Any] | None = None
    """Turns a mean over this worker's rows into the mean over the whole batch."""
    rows: int | None = None
    """The size of the whole batch, where workers share it."""

    def batch_mean(self, local_mean: Tensor) -> Tensor:
        return self.across_workers(local_mean) if self.across_workers else local_mean


@dataclass
class Trace(Generic[Tensor]):
    """The tensors of one pass that the objective needs."""

    logits: Tensor
    code: Tensor | None = None
    """An autoencoder's code; a VAE's mean."""
    log_variance: Tensor | None = None
