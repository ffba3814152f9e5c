"""Keeping memory bounded: limits on what a file may declare, and passes over arrays larger than memory."""

import mmap
from collections.abc import Iterator

import numpy as np

from model_specs.errors import InputError

MAX_ARRAY_BYTES = 8 * 2**30
"""The most that one array may take in memory. A `.npy` file is mapped instead, and has no limit."""
MAX_IMAGE_PIXELS = 80_000_000
"""An A4 page scanned at 600 dpi has 35 million."""
BLOCK_BYTES = 4 * 2**20


def require_room(
    source: object,
    size: int,
    way_out: str = "Unless it is damaged, save it as .npy, which is read from disk.",
) -> None:
    """Refuse an array of `size` bytes before any of it is allocated."""
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{source} would take {size / 2**30:,.1f} GiB of memory, "
            f"and the limit is {MAX_ARRAY_BYTES // 2**30} GiB. {way_out}"
        )


def blocks(x: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive rows, a few megabytes at a time, each with the number of its first row."""
    step = max(1, BLOCK_BYTES // x[:1].nbytes)
    for start in range(0, len(x), step):
        yield start, x[start : start + step]
        release_pages(x)


def sample(x: np.ndarray, rows: int) -> np.ndarray:
    """A copy of at most `rows` rows, the same at every call, from all over `x`."""
    rows = min(rows, len(x), max(1, 4 * BLOCK_BYTES // x[:1].nbytes))
    return gather(x, np.sort(np.random.default_rng(0).choice(len(x), rows, replace=False)))


def gather(x: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """`x[rows]`, leaving no more of a mapped file resident than a few rows bring in."""
    if _mapped_file(x) is None or isinstance(rows, slice):
        return x[rows]
    numbers = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else rows
    gathered = np.empty((len(numbers), *x.shape[1:]), x.dtype)
    step = 32  # Touching one row can map megabytes around it.
    for start in range(0, len(numbers), step):
        gathered[start : start + step] = x[numbers[start : start + step]]
        release_pages(x)
    return gathered


def release_pages(x: np.ndarray) -> None:
    """Stop the pages read from a mapped file from counting as ours. The system still caches them."""
    if (mapped := _mapped_file(x)) is not None:
        mapped.madvise(mmap.MADV_DONTNEED)


def _mapped_file(x: np.ndarray) -> mmap.mmap | None:
    while isinstance(x.base, np.ndarray):
        x = x.base
    # Releasing a copy-on-write map would lose its owner's changes, and Windows has no such call.
    releasable = isinstance(x, np.memmap) and x.mode == "r" and hasattr(mmap, "MADV_DONTNEED")
    return x.base if releasable and isinstance(x.base, mmap.mmap) else None
