"""From what a source holds to the data set that a task or a trained model needs."""

import math
from dataclasses import replace

import numpy as np

from model_specs.errors import InputError
from model_specs.preprocessing import Preprocessing
from twinzoo.data import pixels, polarity
from twinzoo.data.contents import Contents, Part, Pictures, reading
from twinzoo.data.dataset import Dataset, Split
from twinzoo.data.labels import encode_labels
from twinzoo.data.request import Request, option
from twinzoo.data.tables import as_table, take_apart
from twinzoo.data.wording import count, dimensions


def interpret(contents: Contents, request: Request) -> Dataset:
    notes = list(contents.notes)
    first, *others = contents.parts.values()
    part, split, preprocessing = _read_inputs(first, request, notes)
    if part.labels is None and request.needs_labels:
        raise InputError(
            f"{part.source} has no labels, and a {request.task} needs them. Put images in a folder a class, "
            f"name a column with {option('label')}, or pass a file of labels with --labels (y= in Python)."
        )

    # The training rows settle everything, and the other splits are read as a later file would be.
    parts, splits = [part], [split]
    later = replace(request, like=preprocessing)
    for other in others:
        part, split, _ = _read_inputs(other, later, notes)
        parts.append(part)
        splits.append(split)
    ys, class_names = encode_labels(parts, request, contents.class_names)
    named = {name: replace(split, y=y) for name, split, y in zip(contents.parts, splits, ys, strict=True)}

    dataset = Dataset(
        contents.name,
        preprocessing.replace(class_names=class_names),
        train=named.pop(next(iter(named))),
        validation=named.get("validation"),
        test=named.get("test"),
        needs_scaling=preprocessing.kind == "table" and not contents.is_scaled,
        notes=tuple(dict.fromkeys(notes)),
    )
    object.__setattr__(dataset, "origin", (contents, request))
    return dataset


def _read_inputs(part: Part, request: Request, notes: list[str]) -> tuple[Part, Split, Preprocessing]:
    """The part with its labels found, its inputs, and how a model trained on them would read later data."""
    like = request.like
    part, x = _as_array(part, request, notes)
    x = _rows(part, x, like)
    values = pixels.survey(part, x)

    found = Preprocessing(kind="table", shape=x.shape[1:])
    if _holds_images(part, x, values, request, notes):
        x = pixels.as_images(part, x, request, notes)
        pixel_max = pixels.find_pixel_max(part, x, values, request)
        x = polarity.with_polarity(part, x, pixel_max, request, notes)
        background = None if like else polarity.common_ground(x, pixel_max)
        found = Preprocessing(kind="image", shape=x.shape[1:], pixel_max=pixel_max, background=background)
    elif x.dtype.kind != "f" and not isinstance(x, np.memmap):
        x = x.astype(np.float64)

    if like and like.shape == (math.prod(found.shape),):
        x = x.reshape(len(x), -1)
    if like and x.shape[1:] != like.shape:
        raise InputError(
            f"{part.source} has samples of shape {dimensions(found.shape)}, "
            f"but the model takes {dimensions(like.shape)}."
        )
    found = found.replace(
        columns=part.columns,
        id_column=part.id_column,
        label_column=part.label_column,
        label_position=part.label_position,
    )
    return part, Split(x, ids=part.ids, pixel_max=found.pixel_max), like or found


def _as_array(part: Part, request: Request, notes: list[str]) -> tuple[Part, np.ndarray]:
    if (table := as_table(part, request)) is not None:
        part = take_apart(part, table, request, notes)
    elif request.label == "none":
        part = replace(part, labels=None)
    if isinstance(part.x, Pictures):
        from twinzoo.data.images import decode

        return replace(part, pixel_max=255), decode(part, part.x, request, notes)
    return part, np.asanyarray(part.x)


def _rows(part: Part, x: np.ndarray, like: Preprocessing | None) -> np.ndarray:
    """`x` as numbers, with one sample a row."""
    if x.dtype == object:
        with reading(part.source, "numbers", TypeError):
            x = x.astype(np.float64)
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"{part.source} holds no rows of numbers: its shape is {x.shape}, of {x.dtype}.")
    if like and like.shape != (1,):
        one_sample = [like.shape, (math.prod(like.shape),), (like.shape[-1], *like.shape[:-1])]
        if x.shape in one_sample or (*x.shape, 1) == like.shape:
            x = x[None]
    if part.labels is not None and part.labels.shape[:1] != x.shape[:1]:
        labels = count(len(np.atleast_1d(part.labels)), "label")
        raise InputError(f"{part.source} has {count(len(x), 'row')} but {labels}.")
    return x[:, None] if x.ndim == 1 else x


def _holds_images(part: Part, x: np.ndarray, values: pixels.Values, request: Request, notes: list[str]) -> bool:
    if x.ndim > 2:
        if request.kind == "table":
            raise InputError(f"{part.source} is {dimensions(x.shape)}, which is no table.")
        return True
    if request.like:
        return request.like.kind == "image"
    if request.kind or request.shape or request.pixel_max:
        return request.kind != "table"
    if part.kind:
        return part.kind == "image"
    if guess := pixels.looks_like_images(x, values):
        notes.append(f"Rows of {x.shape[1]:,} values were taken for images; else pass --kind table.")
    return guess
