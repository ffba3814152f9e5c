"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from twinzoo.prediction.results import Columns

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(path: Path, parts: Iterable[Columns]) -> None:
    """Write the parts' rows under one header. `path` lies in a folder of its own."""
    import duckdb

    # DuckDB cannot append, and would rename columns that differ only in case: it gets bare rows to write.
    rows = path.with_name("rows").resolve()
    with duckdb.connect() as database, path.open("w", encoding="utf-8", newline="") as file:
        for number, columns in enumerate(parts):
            if number == 0:
                csv.writer(file, lineterminator="\n").writerow(map(_as_text, columns))
                file.flush()
            database.register("part", {f"c{n}": _cells(column) for n, column in enumerate(columns.values())})
            try:
                database.table("part").write_csv(str(rows), header=False)
            except duckdb.IOException as error:
                raise OSError(str(error)) from error
            with rows.open("rb") as written:
                shutil.copyfileobj(written, file.buffer)


def _cells(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "UO":
        return np.ascontiguousarray(column)
    texts = column.tolist()
    safe = {text: _as_text(text) for text in set(texts)}
    return np.array([safe[text] for text in texts], object)


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text. A file's name may be no valid UTF-8."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    return ("'" if is_formula else "") + text.encode(errors="backslashreplace").decode()
