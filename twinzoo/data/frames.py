"""Tables whose columns have types: Parquet files, DataFrames and NumPy's record arrays."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from twinzoo.data.contents import Part, Table, reading
from twinzoo.data.memory import require_room

COLUMNS_AT_ONCE = 100


def read_parquet(path: Path) -> Part:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    pattern = glob.escape(str(path.resolve()))
    with reading(path, "Parquet", duckdb.Error), duckdb.connect(config={**offline}) as database:
        database.execute("SET enable_progress_bar = false")
        size = "greatest(total_uncompressed_size, num_values * 4)"
        declared = database.execute(f"SELECT {size} FROM parquet_metadata(?)", [pattern]).fetchall()
        require_room(path, sum(size for (size,) in declared))
        file = database.read_parquet(pattern, hive_partitioning=False)
        places = [f"#{number + 1}" for number in range(len(file.columns))]
        columns: list[np.ndarray] = []
        # A few at a time: pixels are often stored as 64-bit integers, and shrink only once they are here.
        for start in range(0, len(places), COLUMNS_AT_ONCE):
            group = file.project(", ".join(places[start : start + COLUMNS_AT_ONCE]))
            columns += map(_plain, group.fetchnumpy().values())
        return Part(str(path), Table(columns, tuple(file.columns)))


def read_frame(frame: Any) -> Part:
    """A DataFrame of pandas or of its like. A pandas index that does more than count names the rows."""
    names = tuple(str(name).strip() for name in frame.columns)
    columns = [_plain(frame[name].to_numpy()) for name in frame.columns]
    index = np.asarray(getattr(frame, "index", range(len(frame))))
    ids = None if np.array_equal(index, np.arange(len(frame))) else [str(key) for key in index]
    return Part("The DataFrame", Table(columns, names), ids=ids)


def record_table(records: np.ndarray) -> Table:
    names = records.dtype.names or ()
    return Table([_plain(records[name]) for name in names], names)


def _plain(column: Any) -> np.ndarray:
    """Numbers with NaN for a gap, text with "" for one, or objects: encoded images and lists."""
    if column.dtype.kind in "biuf":
        if np.ma.is_masked(column):
            return column.astype(float).filled(np.nan)
        fits_bytes = column.dtype.kind in "iu" and column.size and column.min() >= 0 and column.max() <= 255
        return np.asarray(column, np.uint8 if fits_bytes else None)
    if column.dtype.kind != "O":
        return np.asarray(column.astype(str))
    cells = np.where(np.ma.getmaskarray(column), np.array(None), np.asarray(column))
    if any(isinstance(cell, bytes | bytearray | dict | list | np.ndarray) for cell in cells):
        return cells
    return np.array(["" if cell is None else str(cell).strip() for cell in cells], str)
