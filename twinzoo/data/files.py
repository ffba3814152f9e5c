"""Telling the form of a file or a folder, and handing it to its reader."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.arrays import read_npy, read_npz
from twinzoo.data.contents import Contents, Part, Pictures, SplitName, Table
from twinzoo.data.delimited import read_delimited
from twinzoo.data.folders import image_parts, is_image, visible_files
from twinzoo.data.frames import read_parquet
from twinzoo.data.idx import read_idx
from twinzoo.data.naming import pair_up, role_of, split_of
from twinzoo.data.request import Request
from twinzoo.data.tables import label_values
from twinzoo.data.wording import count, listing

FORMS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".data", ".dat"], "text"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".npy": "npy",
    ".npz": "npz",
}
KNOWN_FORMS = "IDX, .npy, .npz, .csv, .tsv, .parquet and images"


def read_path(path: Path, request: Request) -> Contents:
    notes: list[str] = []
    if path.is_dir():
        parts = _read_folder(path, request, notes)
    elif is_image(path):
        parts = {"train": Part(str(path), Pictures([path]), ids=[path.name])}
    elif _form(path) == "idx" and "labels-idx1" in canonical_name(path):
        raise InputError(f"{path} holds only labels. Pass the file of images, or the folder of both.")
    else:
        parts = _read_files(path, [path, *_idx_labels_beside(path)], request, notes)
    return Contents(str(path), parts, notes=tuple(notes))


def read_labels(path: Path, request: Request) -> np.ndarray:
    return _as_labels(_read_file(path, replace(request, header=None), []))


def canonical_name(path: Path) -> str:
    """One name for `train-images.idx3-ubyte` and `train-images-idx3-ubyte.gz`."""
    return path.name.lower().removesuffix(".gz").replace(".", "-")


def _form(path: Path) -> str | None:
    name = path.name.lower().removesuffix(".gz")
    return "idx" if re.search(r"[-._](idx\d?|ubyte)$", name) else FORMS.get(Path(name).suffix)


def _read_folder(folder: Path, request: Request, notes: list[str]) -> dict[SplitName, Part]:
    files = list(visible_files(folder))
    images = [file for file in files if is_image(file)]
    # Most .txt files are a README or a licence.
    data = [file for file in files if _form(file) and (file.suffix != ".txt" or split_of(file.name))]
    if images and len(images) >= len(data) and not any(_form(file) == "idx" for file in data):
        if others := [file.name for file in files if not is_image(file)]:
            notes.append(f"Passed over {count(len(others), 'other file')}: {listing(others, 4)}.")
        return image_parts(folder, images, notes)
    if not data:
        raise InputError(f"{folder} holds no data. The forms that can be read are {KNOWN_FORMS}.")
    # torchvision keeps each file both gzipped and unpacked.
    distinct = {(file.parent, canonical_name(file)): file for file in reversed(data)}
    return _read_files(folder, sorted(distinct.values()), request, notes)


def _read_files(source: Path, files: list[Path], request: Request, notes: list[str]) -> dict[SplitName, Part]:
    if len(files) == 1:
        if _form(files[0]) == "npz":
            return _read_archive(files[0], notes)
        return {"train": _read_file(files[0], request, notes)}
    root = source if source.is_dir() else source.parent
    paths = {file.relative_to(root).as_posix(): file for file in files}
    return _paired(paths, source, lambda name: _read_file(paths[name], request, notes), notes)


def _read_archive(path: Path, notes: list[str]) -> dict[SplitName, Part]:
    arrays = read_npz(path)
    if len(arrays) == 2 and not any(role_of(key) or split_of(key) for key in arrays):
        # As `np.savez(path, x, y)` leaves them: only their shapes tell them apart.
        y, x = sorted(arrays.values(), key=lambda array: array.size)
        if y.size < x.size and y.ndim <= 2 and y.shape[:1] == x.shape[:1]:
            return {"train": Part(str(path), x, y)}
    return _paired(arrays, path, lambda key: Part(f"{path}[{key}]", arrays[key]), notes)


def _paired(names: Iterable[str], source: Path, read: Callable[[str], Part], notes: list[str]) -> dict[SplitName, Part]:
    pairs = pair_up(names, source)
    if unused := [name for name in names if not any(name in pair for pair in pairs.values())]:
        notes.append(f"Passed over {listing(unused, 4)}.")
    return {split: replace(read(x), labels=_as_labels(read(y)) if y else None) for split, (x, y) in pairs.items()}


def _read_file(path: Path, request: Request, notes: list[str]) -> Part:
    match _form(path):
        case "idx":
            return Part(str(path), read_idx(path))
        case "npy":
            return Part(str(path), read_npy(path))
        case "npz" if len(arrays := read_npz(path)) == 1:
            return Part(str(path), arrays.popitem()[1])
        case "npz":
            raise InputError(f"{path} holds several arrays. Pass it alone, as the data.")
        case "text":
            return read_delimited(path, request, notes)
        case "parquet":
            return read_parquet(path)
    raise InputError(f"{path} is of no form that can be read. Those are {KNOWN_FORMS}.")


def _as_labels(part: Part) -> np.ndarray:
    return label_values(part, part.x) if isinstance(part.x, Table) else np.asarray(part.x)


def _idx_labels_beside(path: Path) -> list[Path]:
    if _form(path) != "idx" or "images" not in canonical_name(path):
        return []
    wanted = canonical_name(path).replace("images", "labels").replace("idx3", "idx1")
    return [file for file in sorted(path.parent.iterdir()) if canonical_name(file) == wanted][:1]
