"""What the text in a table's cell means."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "?")
TRUTH_VALUES = {"false": 0.0, "true": 1.0}

# With each decimal mark: a number, its thousands grouped by the other mark, a space or an apostrophe.
NUMBER_PATTERNS = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?")
    for mark, group in (".,", ",.")
}


def tidy(text: str) -> str:
    """One form for texts that look the same: macOS stores é as two characters, and spaces come in kinds."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def to_number(cell: str) -> float | None:
    """The cell's value: NaN if it is missing, None if it is text."""
    try:
        # Python would read the code 1_2 as twelve.
        return None if "_" in cell else float(cell)
    except ValueError:
        return np.nan if is_missing(cell) else TRUTH_VALUES.get(cell.lower())


def to_numbers(column: np.ndarray) -> np.ndarray | None:
    """The column as numbers, or None if any of it is text."""
    if column.dtype.kind in "biuf":
        return column
    distinct, which = np.unique(column.astype(str), return_inverse=True)
    numbers = [to_number(cell) for cell in distinct.tolist()]
    return None if None in numbers else np.array(numbers)[which]


def is_text(column: np.ndarray) -> bool:
    """Whether a column holds words, rather than numbers with a slip among them."""
    cells = column[:100].tolist() if column.dtype.kind == "U" else []
    return 2 * sum(to_number(cell) is None for cell in cells) > len(cells)


def has_fractions(column: np.ndarray) -> bool:
    numbers = to_numbers(column)
    return numbers is not None and bool(np.any(numbers[np.isfinite(numbers)] % 1))


def plain_number(cell: str, mark: str) -> str | None:
    """A number written with the decimal mark `mark`, as Python writes it; None if it is no such number."""
    cell = cell.replace("−", "-")
    if not NUMBER_PATTERNS[mark].fullmatch(cell):
        return None
    plain = re.sub(rf"[^\d{mark}eE+-]", "", cell).replace(mark, ".")
    return plain if plain and to_number(plain) is not None else None


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(plain_number(cell, mark) for mark in NUMBER_PATTERNS)


def proves_mark(cells: Iterable[str], mark: str) -> bool:
    """Whether some cell is a number with this decimal mark only, as 1,5 is and 1,500 is not."""
    other = ",."[mark == ","]
    return any(mark in cell and plain_number(cell, mark) and not plain_number(cell, other) for cell in cells)
