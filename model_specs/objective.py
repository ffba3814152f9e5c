"""What a model minimises."""

from typing import Literal

from pydantic import Field

from model_specs.record import Record, Share

Loss = Literal["cross_entropy", "bce", "squared_error", "absolute_error"]

ACTIVITY_MARGIN = 1e-6
"""A unit's mean activation is kept this far from 0 and 1, where its divergence would be infinite."""
LOG_VARIANCE_RANGE = (-30.0, 20.0)
"""A VAE's log-variance is clipped to this, so that its exponential stays finite."""


class Objective(Record):
    """Every term is summed over a sample's elements and averaged over the batch."""

    loss: Loss | None = None
    """Left out, it is the usual one for the kind of model."""
    label_smoothing: Share = 0.0
    l1: float = Field(default=0.0, ge=0)
    """l1 · Σ|kernel|"""
    l2: float = Field(default=0.0, ge=0)
    """l2 / 2 · Σ kernel²"""
    sparsity_weight: float = Field(default=0.0, ge=0)
    """sparsity_weight · Σⱼ KL(sparsity_target ‖ the batch's mean of code unit j)"""
    sparsity_target: float = Field(default=0.01, gt=0, lt=1)
    beta: float = Field(default=1.0, ge=0)
    """The weight of a VAE's KL term."""
    kl_warmup_steps: int = Field(default=0, ge=0)
    """The KL term's weight rises linearly to `beta` over this many steps."""
    input_noise: float = Field(default=0.0, ge=0)
    """The standard deviation of Gaussian noise added to the input in training."""
