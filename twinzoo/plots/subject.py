"""A model together with the data that a picture shows it on."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from model_specs.errors import InputError
from model_specs.randomness import generator
from twinzoo.data import Split
from twinzoo.predictor import Predictor, Ref

_MOST_ROWS = 5_000
_MOST_VALUES = 2**24


def some_rows(split: Split, most: int) -> np.ndarray:
    """The numbers of at most `most` rows, fewer of large ones: in order, and the same at every call."""
    count = min(len(split), most, max(_MOST_VALUES // split.x[0].size, 2))
    return np.sort(generator(0, "pictures").choice(len(split), count, replace=False))


def require_count(count: int, most: int) -> None:
    if not 1 <= count <= most:
        raise InputError(f"This picture shows from 1 to {most} samples, not {count}. Change count.")


class Subject:
    def __init__(self, predictor: Predictor, data: Any, **reading: Any) -> None:
        self.predictor, self.spec = predictor, predictor.spec
        self.dataset = predictor.read(data, **reading)
        self.split = self.dataset.held_out

    @classmethod
    def of(cls, ref: Ref, data: Any, task: str, *kinds: str) -> Self:
        """Refuses a model that is of none of the `kinds` that `task` needs."""
        predictor = Predictor(ref)
        predictor.require(task, *kinds)
        return cls(predictor, data)

    @classmethod
    def autoencoder(cls, ref: Ref, data: Any, task: str) -> Self:
        return cls.of(ref, data, task, "autoencoder", "vae")

    @cached_property
    def rows(self) -> np.ndarray:
        """As many rows as a scatter plot can use."""
        return some_rows(self.split, _MOST_ROWS)

    @property
    def truth(self) -> np.ndarray:
        if self.split.y is None:
            raise InputError(f"This picture needs labels, and {self.dataset.name} has none. Pass (x, y).")
        return self.split.y

    @property
    def class_names(self) -> tuple[str, ...]:
        """Empty where the rows have no classes."""
        has_classes = self.split.y is not None and self.split.y.ndim == 1
        return (self.dataset.preprocessing.class_names or ()) if has_classes else ()

    def classes(self, rows: np.ndarray) -> np.ndarray:
        """Rows without classes count as one class."""
        return self.truth[rows] if self.class_names else np.zeros(len(rows), int)

    def varied(self, count: int) -> np.ndarray:
        """The numbers of `count` rows that take the classes in turn."""
        by_class = self.rows[np.argsort(self.classes(self.rows), kind="stable")]
        classes = self.classes(by_class)
        place_in_class = np.arange(len(classes)) - np.searchsorted(classes, classes)
        return by_class[np.argsort(place_in_class, kind="stable")[:count]]

    def name_of(self, row: int) -> str:
        return f"row {row}" if self.split.ids is None else self.split.ids[row]
