"""What a reader found in a source, before it is interpreted for a model."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from model_specs.errors import InputError
from model_specs.record import Shape
from twinzoo.data.cells import tidy
from twinzoo.data.request import Kind

SplitName = Literal["train", "validation", "test"]


def row_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True)
class Table:
    """Columns of numbers, text or encoded images, not yet told apart into features, labels and ids."""

    columns: Sequence[np.ndarray]
    names: tuple[str, ...] | None = None
    matrix: np.ndarray | None = None
    """The array that the columns are views of, if there is one: features are cut from it without a copy."""

    def name(self, at: int) -> str:
        return self.names[at] if self.names else str(at + 1)

    def find(self, name: str) -> int | None:
        """The column of this name or, failing that, of this name in other capitals."""
        return self._numbers.get(name, self._numbers.get(tidy(name).casefold()))

    def has_values(self, at: int) -> bool:
        column = self.columns[at]
        if column.dtype.kind == "U":
            return bool(np.any(column != ""))
        return column.dtype.kind != "f" or not np.isnan(column).all()

    def is_used(self, at: int) -> bool:
        """False for the empty, nameless columns that spreadsheets leave around a table."""
        return bool(self.names and self.names[at]) or self.columns[at].dtype.kind != "U" or self.has_values(at)

    def are_alike(self, columns: Sequence[int]) -> bool:
        """Whether the names of these columns differ only in their numbers, as those of pixels do."""
        return len({re.sub(r"\d+", "", self.name(at)) for at in columns}) <= 1

    @cached_property
    def has_real_names(self) -> bool:
        """False where the names only count the columns, as pandas's own do."""
        return any(name and not name.isdecimal() for name in self.names or ())

    @cached_property
    def nested(self) -> set[int]:
        """The columns in which each cell is a whole sample: an encoded image or a list."""
        return {at for at, column in enumerate(self.columns) if column.dtype == object}

    @cached_property
    def _numbers(self) -> dict[str, int]:
        exact = {name: at for at, name in enumerate(self.names or ())}
        return {tidy(name).casefold(): at for name, at in exact.items()} | exact


@dataclass(frozen=True)
class Pictures:
    """Image files, on disk or as bytes. They are decoded once it is known what size the model takes."""

    files: Sequence[Path | bytes]
    decoded: dict[tuple[Shape | None, float | None], tuple[np.ndarray, bool]] = field(default_factory=dict)
    """The latest decoding by its shape and range, and whether it resized: not to do the same one twice."""


@dataclass(frozen=True)
class Part:
    """The rows of one split."""

    source: str
    """What messages call it: a file, mostly."""
    x: np.ndarray | Table | Pictures
    labels: np.ndarray | None = None
    ids: Sequence[str] | None = None
    kind: Kind | None = None
    pixel_max: float | None = None
    columns: tuple[str, ...] | None = None
    id_column: str | None = None
    label_column: str | None = None
    label_position: int | None = None
    place: Callable[[int], str] = row_number
    """Where a user finds a row."""

    def fault(self, row: int, problem: str, column: str | None = None) -> InputError:
        place = self.place(int(row)) + (f", column {column}" if column else "")
        return InputError(f"{self.source}, {place}: {problem}")


@dataclass(frozen=True)
class Contents:
    name: str
    parts: dict[SplitName, Part]
    class_names: tuple[str, ...] | None = None
    """The names of a published set's classes, which its labels number."""
    is_scaled: bool = False
    """Whether the columns are meant to be used as they are."""
    notes: tuple[str, ...] = ()


@contextmanager
def reading(source: object, form: str, *failures: type[BaseException]) -> Iterator[None]:
    """Turn what a library raises on a damaged file into a message that names the file."""
    expected: tuple[type[BaseException], ...] = (OSError, EOFError, ValueError, MemoryError, *failures)
    try:
        yield
    except InputError:
        raise
    except expected as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{source} cannot be read as {form}: {cause}") from error
