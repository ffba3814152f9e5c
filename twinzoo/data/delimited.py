"""CSV and its kin. NumPy parses the numbers, straight into the smallest type that holds them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.cells import plain_number, proves_mark, to_number
from twinzoo.data.contents import Part, Table, reading
from twinzoo.data.gzipped import open_unpacked
from twinzoo.data.layout import Layout, Record, find_layout, is_blank, records
from twinzoo.data.naming import names_ids
from twinzoo.data.request import Request, option
from twinzoo.data.wording import count

HEAD_LINES = 60
UNIT_SEPARATOR = "\x1f"
PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)

Parsed = tuple[np.ndarray, dict[int, list[str]]]
"""The numbers, with zeros in the place of text, and that text by column."""


def read_delimited(path: Path, request: Request, notes: list[str]) -> Part:
    with _open_text(path, request.encoding) as lines:
        layout = find_layout(list(islice(lines, HEAD_LINES)), path, request)
    if layout.titles:
        notes.append(f"Skipped {count(len(layout.titles), 'line')} of title.")
    file = _TextTable(path, request, layout)
    return Part(str(path), file.read(), place=file.place)


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    with open_unpacked(path, "a table", csv.Error, LookupError) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding.removesuffix('-sig')} text. Save it as CSV in UTF-8, or name its "
                f"encoding with {option('encoding')}: Excel writes cp1252 or utf-16."
            ) from error


@dataclass(frozen=True)
class _TextTable:
    path: Path
    request: Request
    layout: Layout

    def read(self) -> Table:
        names = self.layout.names
        # Ids stay text, so that 007 and twenty digits come out as they went in.
        as_text = {at for at, name in enumerate(names or ()) if names_ids(name) or name == self.request.id_column}
        as_text |= _text_columns(map(self._checked_cells, self.layout.first_rows))
        try:
            matrix, texts = _parse(self._lines, self.layout.delimiter, as_text, self.layout.width)
        except ValueError:
            # Further down is a ragged row, odd quoting or a cell that is no number: look at every cell.
            as_text |= _text_columns(map(self._checked_cells, self._records()))
            matrix, texts = self._parse_carefully(as_text)

        mark = self._decimal_mark(texts)
        if mark == "," and matrix.dtype.kind == "f":
            # NumPy took 1.500 for one and a half.
            matrix, texts = self._parse_carefully(set(range(self.layout.width)))
        columns = [
            self._with_plain_numbers(texts[at], at, mark) if at in texts else column
            for at, column in enumerate(matrix.T)
        ]
        return Table(columns, names, matrix)

    def place(self, row: int) -> str:
        return f"row {row + 1} (line {next(islice(self._records(), row, None)).line})"

    def _lines(self) -> Iterator[str]:
        with _open_text(self.path, self.request.encoding) as lines:
            body = islice(lines, self.layout.skipped_lines, None)
            yield from (line for line in body if not is_blank(line, self.layout.delimiter))

    def _records(self) -> Iterator[Record]:
        with _open_text(self.path, self.request.encoding) as lines:
            rows = records(lines, self.layout.delimiter)
            yield from (row for row in rows if row.line > self.layout.skipped_lines)

    def _checked_cells(self, row: Record) -> list[str]:
        width = self.layout.width
        later_lines = "".join(row.cells).partition("\n")[2]
        if later_lines.count(self.layout.delimiter) >= max(1, width - 1):
            raise InputError(f"{self.path}, line {row.line}: a quotation mark is left open. Close or remove it.")
        if len(row.cells) < width or any(row.cells[width:]):
            raise InputError(
                f"{self.path}, line {row.line}: the row has {count(len(row.cells), 'value')}, but the table "
                f"has {count(width, 'column')}. Mend or remove it, or check {option('delimiter')}."
            )
        return row.cells[:width]

    def _parse_carefully(self, as_text: set[int]) -> Parsed:
        def tidy_lines() -> Iterator[str]:
            for row in self._records():
                yield UNIT_SEPARATOR.join(self._checked_cells(row)).replace("\n", " ")

        with reading(self.path, "a table"):
            return _parse(tidy_lines, UNIT_SEPARATOR, as_text, self.layout.width)

    def _decimal_mark(self, texts: dict[int, list[str]]) -> str:
        with_comma = {cell for cells in texts.values() for cell in cells if "," in cell}
        if self.request.decimal or not any(plain_number(cell, ",") for cell in with_comma):
            return self.request.decimal or "."
        if proves_mark(with_comma, ","):
            return ","
        if proves_mark((cell for row in self._records() for cell in row.cells), "."):
            return "."
        line, cell = next(
            (row.line, cell) for row in self._records() for cell in row.cells if "," in cell and plain_number(cell, ",")
        )
        raise InputError(
            f"{self.path}, line {line}: the comma in {cell} could mark decimals or thousands. "
            f"Give the decimal mark, a comma or a point, with {option('decimal')}."
        )

    def _with_plain_numbers(self, cells: list[str], at: int, mark: str) -> np.ndarray:
        plain = {cell: plain_number(cell, mark) for cell in set(cells)}
        for cell, number in plain.items():
            if mark == "," and number is None and "." in cell and to_number(cell) is not None:
                raise InputError(
                    f"{self.path}, {self.place(cells.index(cell))}, column {at + 1}: {cell} has a decimal "
                    "point, but the file's decimal mark is a comma. Use one mark throughout."
                )
        return np.array([plain[cell] or cell for cell in cells])


def _parse(lines: Callable[[], Iterator[str]], delimiter: str, as_text: set[int], width: int) -> Parsed:
    """The table in the first type that holds its numbers. Raises ValueError unless it is regular."""
    is_quoted = delimiter != UNIT_SEPARATOR

    def parse_as(dtype: type) -> Parsed:
        texts: dict[int, list[str]] = {at: [] for at in as_text}
        matrix: np.ndarray = np.loadtxt(
            lines(),
            dtype,
            comments=None,
            delimiter=None if delimiter == " " else delimiter,
            converters={at: partial(_collect, cells) for at, cells in texts.items()},
            quotechar='"' if is_quoted else None,
            ndmin=2,
        )
        all_text = "".join(chain.from_iterable(texts.values()))
        if matrix.shape[1] != width or (is_quoted and ('"' in all_text or "\n" in all_text)):
            raise ValueError("the rows do not divide evenly into columns")
        return matrix, texts

    for dtype in (np.uint8, np.int32):
        with suppress(ValueError):
            return parse_as(dtype)
    return parse_as(np.float64)


def _collect(cells: list[str], cell: str) -> int:
    cells.append(cell.strip())
    return 0


def _text_columns(rows: Iterable[list[str]]) -> set[int]:
    """The columns in which these rows have anything but plain numbers."""
    found: set[int] = set()
    for cells in rows:
        if not (all(cells) and "".join(cells).encode().isdigit()):
            found.update(at for at, cell in enumerate(cells) if not PLAIN_NUMBER.fullmatch(cell))
    return found
