"""What the calls return. Each result knows what a .npy file, a CSV file and a picture of it hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from model_specs.errors import InputError
from twinzoo.data import Split
from twinzoo.prediction.mosaic import mosaic

Ids = Sequence[str] | range
"""File names or an id column; else the rows' numbers, from 0."""
Columns = dict[str, np.ndarray]

_PAIRS_ACROSS = 16
_PAIRS_SHOWN = 64


@dataclass(frozen=True)
class Prediction:
    ids: Ids = field(repr=False)
    values: np.ndarray
    """(rows, classes) probabilities, or a regressor's (rows, targets) in their own units."""
    class_names: tuple[str, ...] | None
    source: str
    """What was read, and what was guessed in reading it."""

    @property
    def probabilities(self) -> np.ndarray:
        self._require_classes()
        return self.values

    @cached_property
    def labels(self) -> np.ndarray:
        """The name of each row's likeliest class."""
        return self._labels(self.values)

    @property
    def array(self) -> np.ndarray:
        return self.values

    def columns(self, rows: slice) -> Columns:
        values = self.values[rows]
        if self.class_names is None:
            return _id_column(self.ids[rows]) | _numbered("value", values)
        return (
            _id_column(self.ids[rows])
            | {"label": self._labels(values), "probability": values.max(axis=1)}
            | {f"p_{name}": column for name, column in zip(self.class_names, values.T, strict=True)}
        )

    def _labels(self, probabilities: np.ndarray) -> np.ndarray:
        self._require_classes()
        return np.array(self.class_names)[probabilities.argmax(axis=1)]

    def _require_classes(self) -> None:
        if self.class_names is None:
            raise InputError("A regressor gives no labels or probabilities. Its answers are in `values`.")


@dataclass(frozen=True)
class Encoding:
    ids: Ids = field(repr=False)
    codes: np.ndarray
    source: str

    @property
    def array(self) -> np.ndarray:
        return self.codes

    def columns(self, rows: slice) -> Columns:
        return _id_column(self.ids[rows]) | _numbered("code", self.codes[rows])


@dataclass(frozen=True)
class Reconstruction:
    ids: Ids = field(repr=False)
    reconstructions: np.ndarray = field(repr=False)
    """Images with channels last and pixels in 0..1, or a table's rows in their own units."""
    errors: np.ndarray
    """Each sample's mean squared error. A table's columns count in their scaled units."""
    originals: Split = field(repr=False)
    column_names: tuple[str, ...] | None
    source: str

    def worst(self, count: int = 10) -> np.ndarray:
        """The numbers of the rows with the largest errors, the largest first."""
        return np.argsort(-self.errors, kind="stable")[:count]

    @property
    def array(self) -> np.ndarray:
        return self.reconstructions

    def columns(self, rows: slice) -> Columns:
        columns = _id_column(self.ids[rows]) | {"error": self.errors[rows]}
        if self.reconstructions.ndim > 2:
            return columns
        rebuilt = _features(self.reconstructions[rows], self.column_names)
        return columns | {f"reconstructed_{name}": column for name, column in rebuilt.items()}

    def picture(self) -> np.ndarray:
        first = slice(_PAIRS_SHOWN)
        pairs = np.concatenate([self.originals.inputs(first), self.reconstructions[first]], axis=1)
        return mosaic(pairs, min(len(pairs), _PAIRS_ACROSS))


@dataclass(frozen=True)
class Samples:
    samples: np.ndarray = field(repr=False)
    """Images with channels last and pixels in 0..1, or a table's rows in their own units."""
    codes: np.ndarray
    column_names: tuple[str, ...] | None

    @property
    def array(self) -> np.ndarray:
        return self.samples

    def columns(self, rows: slice) -> Columns:
        return _features(self.samples[rows], self.column_names)

    def picture(self) -> np.ndarray:
        return mosaic(self.samples, math.ceil(math.sqrt(len(self.samples))))


def _id_column(ids: Ids) -> Columns:
    return {"id": np.arange(ids.start, ids.stop) if isinstance(ids, range) else np.array(ids, object)}


def _numbered(stem: str, values: np.ndarray) -> Columns:
    flat = values.reshape(len(values), -1).T
    return {stem: flat[0]} if len(flat) == 1 else {f"{stem}_{n}": column for n, column in enumerate(flat)}


def _features(samples: np.ndarray, names: tuple[str, ...] | None) -> Columns:
    if names is None or samples.ndim > 2:
        return _numbered("pixel" if samples.ndim > 2 else "feature", samples)
    return dict(zip(names, samples.T, strict=True))
