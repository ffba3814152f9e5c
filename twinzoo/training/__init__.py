"""Training on either side, with one epoch loop."""

from twinzoo.training.job import train
from twinzoo.training.loop import DivergedError

__all__ = ["DivergedError", "train"]
