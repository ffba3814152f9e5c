"""NumPy's files, and arrays and tensors in memory. Pickled objects are never loaded."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from model_specs.errors import InputError
from twinzoo.data.contents import reading
from twinzoo.data.memory import require_room

MAP_ABOVE_BYTES = 128 * 2**20
# NumPy parses a header as a Python literal, and lets the parser's errors through.
HEADER_FAILURES = (SyntaxError, TokenError, TypeError, OverflowError)
ARCHIVE_FAILURES = (zipfile.BadZipFile, zlib.error, RuntimeError)


def read_npy(path: Path) -> np.ndarray:
    """The array in memory or, if it is large, mapped from disk."""
    with reading(path, "a NumPy array", *HEADER_FAILURES), path.open("rb") as file:
        size = _declared_size(file, path, path.stat().st_size)
        return np.load(path, mmap_mode="r" if size > MAP_ABOVE_BYTES else None, allow_pickle=False)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    failures = HEADER_FAILURES + ARCHIVE_FAILURES
    with reading(path, "a NumPy archive", *failures), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                size = _declared_size(file, f"{path}[{key}]", member.file_size)
                require_room(path, size + sum(array.nbytes for array in arrays.values()))
                file.seek(0)
                arrays[key] = npy.read_array(file, allow_pickle=False)
    return arrays


def _declared_size(file: IO[bytes], source: object, stored: int) -> int:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{source} holds pickled Python objects, which could run code and are never loaded. "
            "Save it again as numbers or text: array.astype(float) or array.astype(str)."
        )
    size = math.prod(shape) * dtype.itemsize
    if size > stored - file.tell():
        raise InputError(f"{source} is cut short: its header declares {size:,} bytes, and it has {stored:,}.")
    return size


def as_array(value: Any, source: str) -> np.ndarray:
    """An array, a tensor of either framework or nested lists, sharing memory where that can be done."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()  # NumPy has no bfloat16.
        value = value.numpy()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    with reading(source, "an array", TypeError):
        if np.ma.is_masked(value):
            return value.astype(float).filled(np.nan)
        return value if isinstance(value, np.memmap) else np.asarray(value)
