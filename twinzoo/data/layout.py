"""Where the table lies in a text file: its separator, its title, its header and its first row."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import multimode
from typing import NamedTuple

from model_specs.errors import InputError
from twinzoo.data.cells import is_missing, is_number
from twinzoo.data.naming import LABEL_COLUMNS
from twinzoo.data.request import Request, option

# A comma may also be a decimal mark and a space part of a name, so those two are tried last.
DELIMITERS = ("\t", ";", "|", ",", " ")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that holds something."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...] | None
    width: int
    first_rows: list[Record]
    titles: list[Record]

    @property
    def skipped_lines(self) -> int:
        return self.first_rows[0].line - 1


def is_blank(line: str, delimiter: str) -> bool:
    return not line.strip(f'{delimiter}" \t\r\n\xa0\x1a') and line.count('"') % 2 == 0


def records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """The rows that hold something, each with the number of the line that it starts on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        if not is_blank("".join(cells), delimiter):
            yield Record(line, [cell.strip() for cell in cells])
        line = reader.line_num + 1


def find_layout(lines: Sequence[str], source: object, request: Request) -> Layout:
    """The layout, from the first lines of a file."""
    delimiter = DELIMITER_NAMES.get(request.delimiter or "", request.delimiter) or _find_delimiter(lines)
    if len(delimiter) != 1:
        raise InputError(f"{option('delimiter')} takes one character, tab or space, not {delimiter!r}.")
    rows = list(records(lines, delimiter))
    if not rows:
        raise InputError(f"{source} is empty.")

    start = _count_titles(rows)
    titles, first, below = rows[:start], rows[start], rows[start + 1 :]
    if not (_is_header(first, below, source) if request.header is None else request.header):
        # With no header to follow, a line of several cells is more likely a damaged row than a title.
        start = next((at for at, row in enumerate(titles) if len(row.filled) > 1), start)
        width = max(row.extent for row in [first, *below[:1]])
        return Layout(delimiter, None, width, rows[start:], rows[:start])
    if not below:
        raise InputError(f"{source} has a header but no rows.")
    names = _column_names(first, below, delimiter)
    return Layout(delimiter, names, len(names), below, titles)


def _column_names(header: Record, rows: list[Record], delimiter: str) -> tuple[str, ...]:
    names = [header.cells[0].lstrip("# "), *header.cells[1 : header.extent]]  # NumPy writes "# a,b".
    if delimiter == " " and header.cells[0] == "#":
        del names[0]
    # R numbers its rows in a first column, which it leaves out of the header.
    is_from_r = all(row.extent == len(names) + 1 and row.cells[0] == str(number) for number, row in enumerate(rows, 1))
    return ("", *names) if is_from_r else tuple(names)


def _find_delimiter(lines: Sequence[str]) -> str:
    """The first separator that divides most of the rows."""
    for delimiter in DELIMITERS:
        if not any(delimiter in line for line in lines):
            continue
        rows = list(records(lines, delimiter))
        divided = Counter(len(row.cells) > 1 for row in rows[len(rows) // 2 :])
        # One column of names such as "Ankle boot" is not two.
        if divided[True] > divided[False] and (delimiter != " " or any(map(is_number, rows[-1].cells))):
            return delimiter
    return ","


def _count_titles(rows: list[Record]) -> int:
    """How many rows at the top are a title or a comment: text that does not span the table."""
    length = max(multimode(len(row.cells) for row in rows[len(rows) // 2 :]))
    filled = max(len(row.filled) for row in rows if len(row.cells) == length)
    for at, (row, under) in enumerate(pairwise(rows)):
        is_sparse = len(row.filled) == 1 < filled or 2 * len(row.filled) < filled
        is_misfit = len(row.filled) < filled or len(row.cells) > length
        is_above_words = not any(map(is_number, under.cells))
        if is_number(row.filled[0]) or not (is_sparse or (is_misfit and is_above_words)):
            return at
    return len(rows) - 1


def _is_header(first: Record, below: list[Record], source: object) -> bool:
    names_label = (cell for cell in first.cells if cell.lower() in LABEL_COLUMNS - {"y"})
    if any(all(name not in row.cells for row in below) for name in names_label):
        return True
    numbers = [cell for cell in first.cells if is_number(cell)]
    if not numbers:
        return len(first.cells) > 1 or all(is_number(row.cells[0]) for row in below[:1])
    words_over_numbers = sum(
        not is_number(cell) and not is_missing(cell) and is_number(under)
        for cell, under in zip(first.cells, below[0].cells if below else [], strict=False)
    )
    if words_over_numbers > len(numbers):
        return True

    # pandas names columns 0, 1, 2, ... unless it is told otherwise. The longer the run, the surer.
    counts_up = any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
    if counts_up and len(numbers) >= 8:
        return True
    signs = 0
    if counts_up and numbers[0] == "0" and len(numbers) > 1:
        fractions_below = any("." in cell and is_number(cell) for row in below for cell in row.cells)
        signs = (len(numbers) > 2) + fractions_below + 2 * (words_over_numbers > 0 or not first.cells[0])
    if signs > 1:
        return True
    if signs or words_over_numbers:
        raise InputError(
            f"{source}, line {first.line}: this could be a header or a row of data. "
            "Pass --header or --no-header (header= in Python)."
        )
    return False
