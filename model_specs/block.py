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

    def gather(self, columns: slice = slice(None)) -> dict[str, np.ndarray]:
        """Inputs as "x", labels as "y", and the noise: each (steps, batch, ...), cut to `columns` of the batch."""
        rows = self.rows[:, columns]
        labels = {} if self.y is None else {"y": self.y[rows]}
        return (
            {"x": self.x[rows]} | labels | {name: values[:, columns] for name, values in self.noise.items()}
        )
