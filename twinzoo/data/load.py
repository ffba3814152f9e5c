"""The one way in for data of any form."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from model_specs.errors import InputError, suggest
from model_specs.files import PathLike
from model_specs.preprocessing import Preprocessing
from twinzoo.data.arrays import as_array
from twinzoo.data.contents import Contents, Part, Pictures
from twinzoo.data.dataset import Dataset
from twinzoo.data.files import read_labels, read_path
from twinzoo.data.folders import is_image
from twinzoo.data.frames import read_frame
from twinzoo.data.interpret import interpret
from twinzoo.data.named import DATASET_NAMES, read_named
from twinzoo.data.request import Request, Task


def load_data(
    source: Any,
    y: Any = None,
    *,
    task: Task | None = None,
    like: Preprocessing | None = None,
    **options: Any,
) -> Dataset:
    """Read a data set, and check it.

    Args:
        source: A name (`DATASET_NAMES`), a file, a folder, a list of image files, an array, a tensor, a
            DataFrame, an `(x, y)` pair, or a `Dataset` to read again for another task or model.
        y: Labels that are apart from `source`: an array or a file.
        task: What the model will need: classes, numeric targets or, for an autoencoder, no labels.
        like: A model's preprocessing. The result has its shape, column order and class numbers.
        **options: What the data leaves open: `label`, `id_column`, `ignore`, `kind`, `shape`, `pixel_max`,
            `polarity`, `header`, `delimiter`, `decimal`, `encoding`, and the `seed` of generated data.

    Raises:
        InputError: The data is damaged, ambiguous or unfit for the model.
    """
    known = [field.name for field in fields(Request)]
    if unknown := sorted(options.keys() - known):
        raise InputError(f"load_data has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
    if options.get("shape") is not None:
        options["shape"] = tuple(options["shape"])
    options |= {"task": task, "like": like}
    asked = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, tuple) and len(source) == 2 and y is None and not _is_image_file(source[1]):
        source, y = source

    if isinstance(source, Dataset):
        contents, earlier = source.origin or (_contents_of(source), Request())
        request = replace(earlier, **asked)
        if request == earlier and y is None:
            return source
    else:
        request = Request(**asked)
        contents = _read(source, request)
    return interpret(contents if y is None else _with_labels(contents, y, request), request)


def _read(source: Any, request: Request) -> Contents:
    if isinstance(source, str) and source in DATASET_NAMES:
        return read_named(source, request)
    if isinstance(source, str | os.PathLike):
        return read_path(_existing(source, DATASET_NAMES), request)
    if hasattr(source, "columns"):
        return Contents("DataFrame", {"train": read_frame(source)})
    if isinstance(source, list | tuple) and source and all(isinstance(s, str | os.PathLike) for s in source):
        files, ids = [_existing(name) for name in source], [os.fspath(name) for name in source]
        part = Part("The list of images", Pictures(files), ids=ids, place=ids.__getitem__)
        return Contents("images", {"train": part})
    return Contents("array", {"train": Part("The array", as_array(source, "The data"))})


def _is_image_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and is_image(Path(value))


def _existing(name: PathLike, other_choices: Sequence[str] = ()) -> Path:
    path = Path(name).expanduser()
    if not (name and os.path.exists(path)):  # noqa: PTH110 - `Path.exists` raises on a name that is too long.
        is_bare = other_choices and path.name == str(name) and not path.suffix
        hint = f" Nor is it the name of a data set. {suggest(path.name, other_choices)}" if is_bare else ""
        raise InputError(f"There is no file or folder {os.fspath(name)!r}.{hint}")
    return path


def _with_labels(contents: Contents, y: Any, request: Request) -> Contents:
    if len(contents.parts) > 1:
        raise InputError(f"{contents.name} has several splits, so one set of labels cannot go with it.")
    [(name, part)] = contents.parts.items()
    labels = read_labels(_existing(y), request) if isinstance(y, str | os.PathLike) else as_array(y, "y")
    return replace(contents, parts={name: replace(part, labels=labels)})


def _contents_of(dataset: Dataset) -> Contents:
    """The contents of a data set that was built or changed by hand."""
    read = dataset.preprocessing
    parts = {}
    for name, split in dataset.splits.items():
        labels = split.y
        if labels is not None and labels.ndim == 1 and read.class_names:
            labels = np.array(read.class_names)[labels]
        parts[name] = Part(
            dataset.name,
            split.x,
            labels,
            split.ids,
            kind=read.kind,
            pixel_max=split.pixel_max,
            columns=read.columns,
            id_column=read.id_column,
            label_column=read.label_column,
            label_position=read.label_position,
        )
    return Contents(dataset.name, parts, read.class_names, is_scaled=not dataset.needs_scaling)
