"""The unit of training that the epoch loop hands to either side."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Block:
    """Consecutive optimizer steps on batches of one size. Both sides are given exactly the same blocks."""

    x: np.ndarray
    """All of the data as it is stored, channels last; `rows` picks from it."""
    y: np.ndarray | None
    rows: np.ndarray
    """(steps, batch) row numbers."""
    noise: dict[str, np.ndarray]
    """Each (steps, batch, ...)."""
    rates: np.ndarray
    """(steps,) learning rates."""
    first_step: int
    pixel_max: float = 1.0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def batch_size(self) -> int:
        return int(self.rows.shape[1])

    @property
    def sources(self) -> dict[str, np.ndarray]:
        return {"x": self.x} | ({} if self.y is None else {"y": self.y})
