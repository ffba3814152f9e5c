"""Tables whose columns have types: Parquet files, DataFrames and NumPy's record arrays."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from twinzoo.data.contents import Part, Table, reading
from twinzoo.data.memory import require_room


def read_parquet(path: Path) -> Part:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    pattern = glob.escape(str(path.resolve()))
    with reading(path, "Parquet", duckdb.Error), duckdb.connect(config={**offline}) as database:
        database.execute("SET enable_progress_bar = false")
        size = "greatest(total_uncompressed_size, num_values * 4)"
        declared = database.execute(f"SELECT {size} FROM parquet_metadata(?)", [pattern]).fetchall()
        require_room(path, sum(size for (size,) in declared))
        columns = database.read_parquet(pattern, hive_partitioning=False).fetchnumpy()
    return Part(str(path), Table([_plain(column) for column in columns.values()], tuple(columns)))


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
        return column.astype(float).filled(np.nan) if np.ma.is_masked(column) else np.asarray(column)
    if column.dtype.kind != "O":
        return np.asarray(column.astype(str))
    cells = np.where(np.ma.getmaskarray(column), np.array(None), np.asarray(column))
    if any(isinstance(cell, bytes | bytearray | dict | list | np.ndarray) for cell in cells):
        return cells
    return np.array(["" if cell is None else str(cell).strip() for cell in cells], str)
