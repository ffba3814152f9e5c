"""Finding the files in a folder, and the splits and classes that its subfolders stand for."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.contents import Part, Pictures, SplitName, reading
from twinzoo.data.naming import SPLITS, natural_order, role_of, split_of
from twinzoo.data.wording import listing

# HEIC and AVIF are listed so that they are refused by name, and not passed over as stray files.
IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".avif"),
}
SYSTEM_FILES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def visible_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder` in natural order, through links, without hidden files and the system's."""
    with reading(folder, "a folder"):
        entries = sorted(folder.iterdir(), key=lambda path: natural_order(path.name))
    above = (*above, folder.resolve())
    for path in entries:
        if path.name.startswith((".", "~$")) or path.name.lower() in SYSTEM_FILES:
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from visible_files(path, above)


def image_parts(root: Path, files: list[Path], notes: list[str]) -> dict[SplitName, Part]:
    """Images that lie flat or in a folder a class, with or without a folder a split above."""
    folder = _unwrap(root, files)
    by_name: dict[str | None, list[Path]] = {}
    for file in files:
        by_name.setdefault(_subfolder(folder, file), []).append(file)
    splits = {split_of(name): name for name in by_name if name and split_of(name)}
    # A folder "train" beside "car" and "bus" is a class.
    if not splits or (len(splits) < len(by_name) and not ("train" in splits and len(splits) > 1)):
        return {"train": _part(root, folder, files)}
    if others := [name or by_name[None][0].name for name in by_name if name not in splits.values()]:
        notes.append(f"Left out {listing(others)}, which is no split.")
    names = {split: splits[split] for split in SPLITS if split in splits}
    return {split: _part(root, folder / name, by_name[name]) for split, name in names.items()}


def _part(root: Path, folder: Path, files: list[Path]) -> Part:
    folder = _unwrap(folder, files)
    classes = [_subfolder(folder, file) for file in files]
    if any(classes) and not all(classes):
        raise InputError(f"{files[classes.index(None)]} lies beside the class folders. Move it into one, or away.")
    ids = ["/".join(file.parts[len(root.parts) :]) for file in files]
    labels = np.array(classes) if all(classes) else None
    return Part(str(root), Pictures(files), labels, ids, place=ids.__getitem__)


def _subfolder(folder: Path, file: Path) -> str | None:
    below = file.parts[len(folder.parts) :]
    return below[0] if len(below) > 1 else None


def _unwrap(folder: Path, files: list[Path]) -> Path:
    """Step into a lone subfolder, such as an archive unpacks to, unless it is a class."""
    names = {_subfolder(folder, file) for file in files}
    if len(names) > 1 or (name := names.pop()) is None:
        return folder
    inner = folder / name
    is_wrapper = role_of(name) == "inputs" or name == folder.name or all(_subfolder(inner, f) for f in files)
    return _unwrap(inner, files) if is_wrapper else folder
