"""Data in the one form that training, evaluation and prediction take."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from model_specs.preprocessing import Preprocessing
from twinzoo.data.contents import Contents, SplitName
from twinzoo.data.memory import gather, release_pages
from twinzoo.data.request import Request
from twinzoo.data.wording import count, dimensions, listing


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
        inputs = np.divide(gather(self.x, rows), self.pixel_max, dtype=np.float32, order="C")
        release_pages(self.x)
        return np.asarray(inputs)

    def take(self, rows: slice | np.ndarray) -> Self:
        """Some of the rows. A slice shares their memory; row numbers copy them, even out of a memory map."""
        ids = None if self.ids is None else np.asarray(self.ids)[rows].tolist()
        return replace(self, x=gather(self.x, rows), y=None if self.y is None else self.y[rows], ids=ids)

    def followed_by(self, other: "Split") -> "Split":
        same_range = self.pixel_max == other.pixel_max
        return Split(
            np.concatenate([split.x if same_range else split.inputs() for split in (self, other)]),
            None if self.y is None or other.y is None else np.concatenate([self.y, other.y]),
            None if self.ids is None or other.ids is None else [*self.ids, *other.ids],
            self.pixel_max if same_range else 1.0,
        )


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
    notes: tuple[str, ...] = ()
    """What was guessed or changed in reading."""
    origin: tuple[Contents, Request] | None = field(default=None, init=False, repr=False, compare=False)
    """What `load_data` made this from, to start there again for another model. A changed copy has none."""

    @property
    def splits(self) -> dict[SplitName, Split]:
        splits: dict[SplitName, Split | None]
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    @cached_property
    def held_out(self) -> Split:
        """What is scored and predicted: the test split, or all rows where there is none."""
        if self.test is not None:
            return self.test
        return self.train if self.validation is None else self.train.followed_by(self.validation)

    def describe(self) -> str:
        """What was read and, on a second line, what was guessed."""
        summary = f"{self.name}: {self._describe_inputs()}; {self._describe_labels()}."
        return "\n".join(filter(None, [summary, " ".join(self.notes)]))

    def __str__(self) -> str:
        return self.describe()

    def _describe_inputs(self) -> str:
        shape, is_image = self.preprocessing.shape, self.preprocessing.kind == "image"
        rows = count(sum(map(len, self.splits.values())), "image" if is_image else "row")
        if len(self.splits) > 1:
            rows += f" ({', '.join(f'{len(split):,} {name}' for name, split in self.splits.items())})"
        if is_image:
            return f"{rows} of {dimensions(shape)}, pixels 0..{self.train.pixel_max:g}"
        names = self.preprocessing.columns
        return f"{rows} of {count(shape[0], 'feature')}" + (f" ({listing(names)})" if names else "")

    def _describe_labels(self) -> str:
        names, column = self.preprocessing.class_names, self.preprocessing.label_column
        where = f" in column {column!r}" if column else ""
        if self.train.y is None:
            return "no labels"
        if self.train.y.ndim == 1 and names:
            return f"{count(len(names), 'class', 'classes')} ({listing(names)}){where}"
        return f"{count(self.train.y[0].size, 'target')}{where}"
