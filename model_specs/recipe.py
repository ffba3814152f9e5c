"""How a model is trained."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from model_specs.errors import InputError
from model_specs.record import Count, Record, Share

OptimizerName = Literal["sgd", "adam", "adamw", "rmsprop", "adagrad"]
Precision = Literal["float64", "float32", "bfloat16"]
"""bfloat16 computes in that type and keeps float32 weights."""

_SLOTS = {
    "adam": ("mean", "square"),
    "adamw": ("mean", "square"),
    "rmsprop": ("square",),
    "adagrad": ("square",),
}


class Recipe(Record):
    """Optimizers follow PyTorch's update rules."""

    epochs: Count | None = None
    """Left out, there are 10, or as many as make 1,000 steps."""
    min_steps: int = Field(default=0, ge=0)
    """Small data gets more epochs, until there are this many steps."""
    batch_size: Count | Literal["full"] = 64
    validation_split: Share = 0.1
    """The share of the training rows held out, where the data has no validation split of its own."""
    max_rows: Count | None = None
    """Train on no more than this many rows, drawn at random."""
    precision: Precision | Literal["auto"] = "auto"

    optimizer: OptimizerName = "adam"
    learning_rate: float = Field(default=3e-3, gt=0)
    momentum: Share = 0.0
    """SGD's."""
    betas: tuple[Share, Share] = (0.9, 0.999)
    """Adam's and AdamW's."""
    square_decay: Share = 0.99
    """RMSprop's."""
    epsilon: float | None = Field(default=None, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    """Decoupled in AdamW; in the others it is added to the gradient."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Gradients are scaled down together to this norm."""
    schedule: Literal["constant", "cosine", "one_cycle"] = "one_cycle"
    warmup: float = Field(default=0.3, gt=0, lt=1)
    """The share of one cycle's steps in which the rate rises."""
    patience: Count | None = None
    """Stop after this many epochs without a lower validation loss, and keep the best weights."""

    shift: int = Field(default=0, ge=0, le=64)
    """Move each training image by up to this many pixels along each axis."""
    flip: bool = False
    """Mirror half of the training images."""
    biases_from_data: bool = True
    changes: dict[str, Any] = Field(default_factory=dict)
    """Options of the model that this recipe sets, such as `label_smoothing`."""

    @model_validator(mode="after")
    def _refuse_idle_momentum(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise InputError(f"momentum belongs to sgd, not to {self.optimizer}. Set momentum to 0.")
        return self

    @property
    def eps(self) -> float:
        return self.epsilon or (1e-10 if self.optimizer == "adagrad" else 1e-8)

    @property
    def slots(self) -> tuple[str, ...]:
        """What the optimizer remembers of each weight. All start at zero."""
        return _SLOTS.get(self.optimizer, ("velocity",) if self.momentum else ())

    def epoch_count(self, epoch_steps: int) -> int:
        epochs, steps = (self.epochs, self.min_steps) if self.epochs else (10, self.min_steps or 1000)
        return max(epochs, math.ceil(steps / epoch_steps))

    def rate(self, step: int, total: int) -> float:
        """The learning rate of a step, counted from 0, as `CosineAnnealingLR` and `OneCycleLR` give it."""
        top = self.learning_rate
        if self.schedule == "constant":
            return top
        if self.schedule == "cosine":
            return _glide(top, 0.0, step / total)
        peak = self.warmup * total - 1
        if step < peak:
            return _glide(top / 25, top, step / peak)
        return _glide(top, top / 25e4, (step - peak) / (total - 1 - peak)) if total > 1 else top


def _glide(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2
