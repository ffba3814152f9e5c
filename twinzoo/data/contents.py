"""What a reader found in a source, before it is interpreted for a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from model_specs.errors import InputError
from model_specs.record import Shape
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


@dataclass(frozen=True)
class Pictures:
    """Image files, on disk or as bytes. They are decoded once it is known what size the model takes."""

    files: Sequence[Path | bytes]
    decoded: dict[Shape | None, np.ndarray] = field(default_factory=dict)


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
    expected = (OSError, EOFError, ValueError, MemoryError, *failures)
    try:
        yield
    except InputError:
        raise
    except expected as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{source} cannot be read as {form}: {cause}") from error
