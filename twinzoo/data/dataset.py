"""Data in the one form that training, evaluation and prediction take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from model_specs.preprocessing import Preprocessing


@dataclass(frozen=True)
class Split:
    """Rows of data. `x` stays as it was stored, so that bytes remain bytes and a memory map remains one."""

    x: np.ndarray
    """(rows, height, width, channels) pixels in 0..`pixel_max`, or (rows, features) raw columns."""
    y: np.ndarray | None = None
    """(rows,) int64 class numbers, or (rows, targets) floats."""
    ids: Sequence[str] | None = None
    """File names or an id column; None where rows have only their numbers."""
    pixel_max: float = 1.0

    def __len__(self) -> int:
        return len(self.x)

    def inputs(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Rows as a model takes them: float32, channels last, pixels in 0..1."""
        return np.divide(self.x[rows], self.pixel_max, dtype=np.float32)

    def take(self, rows: slice | np.ndarray) -> Self:
        ids = None if self.ids is None else np.asarray(self.ids)[rows].tolist()
        return replace(self, x=self.x[rows], y=None if self.y is None else self.y[rows], ids=ids)


@dataclass(frozen=True)
class Dataset:
    """Up to three splits. Data that comes in one piece is all `train`."""

    name: str
    preprocessing: Preprocessing
    train: Split
    validation: Split | None = None
    test: Split | None = None
    needs_scaling: bool = False
    """Whether training should scale the columns: true of users' tables, not of images or generated data."""

    @property
    def held_out(self) -> Split:
        """What is scored and predicted: the test split, or all rows where there is none."""
        return self.train if self.test is None else self.test
