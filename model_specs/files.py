"""Writing files so that a crash or a full disk never damages what was there."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from model_specs.errors import InputError

PathLike = str | os.PathLike[str]
STAGING_PREFIX = ".twinzoo-"


def require_free(path: PathLike, overwrite: bool = False) -> Path:
    """Refuse a path that is taken. Call it before long work whose result goes there."""
    target = Path(path)
    if target.exists() and not overwrite:
        raise InputError(
            f"{target} already exists. Choose another path, or pass --overwrite (overwrite=True in Python)."
        )
    return target


@contextmanager
def staged(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to; it takes the place of `path` only on success."""
    target = require_free(path, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        if draft.is_file():
            if target.is_dir():
                raise InputError(f"{target} is a folder. Name a file to write.")
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
        elif target.exists():
            # A folder cannot be renamed over anything, so the old one moves aside first.
            shutil.move(target, Path(folder, f"{target.name}.old"))
        draft.replace(target)
