"""Telling the form of a file or a folder, and reading it."""

from pathlib import Path

from twinzoo.data.contents import Contents, Part
from twinzoo.data.idx import read_idx
from twinzoo.data.naming import pair_up
from twinzoo.data.request import Request


def read_path(path: Path, request: Request) -> Contents:
    files = {file.name: file for file in sorted(path.iterdir()) if "ubyte" in file.name}
    parts = {
        split: Part(str(files[x]), read_idx(files[x]), read_idx(files[y]) if y else None)
        for split, (x, y) in pair_up(files, path).items()
    }
    return Contents(str(path), parts)
