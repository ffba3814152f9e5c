"""The file that a call writes: checked before the work, and filled a few megabytes at a time."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from model_specs.errors import InputError
from model_specs.files import PathLike, require_free, staged
from model_specs.model import ModelSpec
from twinzoo.data.memory import BLOCK_BYTES, blocks
from twinzoo.prediction.csv_file import write_csv
from twinzoo.prediction.mosaic import mosaic_png
from twinzoo.prediction.results import Encoding, Prediction, Reconstruction, Samples

Result = TypeVar("Result", bound=Prediction | Encoding | Reconstruction | Samples)


def require_file(out: PathLike, suffixes: Sequence[str], overwrite: bool) -> Path:
    """Refuse a path that no file of one of these kinds can be written to."""
    path = Path(out)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write, such as {path / f'result{suffixes[0]}'}.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    if not (parent := _nearest_existing(path.parent)).is_dir():
        raise InputError(f"Cannot write {path}: {parent} is a file, not a folder.")
    # Only trying shows whether a folder takes new files.
    tempfile.TemporaryFile(dir=parent).close()
    return require_free(path, overwrite)


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


class Output:
    """Where a result goes. Without a path it stays in memory."""

    def __init__(self, out: PathLike | None, suffixes: Sequence[str], overwrite: bool) -> None:
        self.path = None if out is None else require_file(out, suffixes, overwrite)
        self.suffix = self.path.suffix.lower() if self.path else None
        self.overwrite = overwrite

    @property
    def is_picture(self) -> bool:
        return self.suffix == ".png"

    def require_drawable(self, spec: ModelSpec) -> None:
        if self.is_picture and len(spec.input_shape) != 3:
            raise InputError(f"{spec.name} gives a table's rows, not images. Write them to .csv or .npy.")

    def collect(self, batches: Iterable[Sequence[np.ndarray]]) -> list[np.ndarray]:
        """Each array of the batches, joined. On the way to a file, large ones wait on disk."""
        remaining, held, size = iter(batches), [], 0
        for batch in remaining:
            held.append(batch)
            size += sum(array.nbytes for array in batch)
            if self.path and size > BLOCK_BYTES:
                # The system's temporary folder is often in memory.
                return _spool(batch, chain(held, remaining), _nearest_existing(self.path.parent))
        return [np.concatenate(arrays) for arrays in zip(*held, strict=True)]

    def write(self, result: Result) -> Result:
        if self.path is None:
            return result
        with staged(self.path, self.overwrite) as draft:
            if self.is_picture:
                assert isinstance(result, Reconstruction | Samples)
                draft.write_bytes(mosaic_png(result.picture()))
            elif self.suffix == ".npy":
                _write_npy(draft, result.array)
            else:
                parts = (slice(start, start + len(block)) for start, block in blocks(result.array))
                write_csv(draft, map(result.columns, parts))
        return result


def _spool(like: Sequence[np.ndarray], batches: Iterable[Sequence[np.ndarray]], folder: Path) -> list[np.ndarray]:
    """Memory maps of nameless files, which the system removes with the last array that uses them."""
    with ExitStack() as stack:
        files: list[IO[bytes]] = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in like]
        for batch in batches:
            for file, array in zip(files, batch, strict=True):
                file.write(array.tobytes())
        return [
            np.memmap(file, array.dtype, "r").reshape(-1, *array.shape[1:])
            for file, array in zip(files, like, strict=True)
        ]


def _write_npy(path: Path, array: np.ndarray) -> None:
    """`np.save` would bring the whole of a mapped array into memory."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in blocks(array):
            file.write(block.tobytes())
