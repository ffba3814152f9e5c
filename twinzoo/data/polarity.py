"""Light ink on a dark ground, or dark ink on light paper: a model knows only the one it was trained on."""

from typing import Literal

import numpy as np

from twinzoo.data.contents import Part, Pictures
from twinzoo.data.memory import blocks, require_room, sample
from twinzoo.data.request import Request, option
from twinzoo.data.wording import count

Ground = Literal["dark", "light"]


def common_ground(x: np.ndarray, pixel_max: float) -> Ground | None:
    """The plain ground that nearly all the images have, provided that none of them has the opposite one."""
    images = _grey(sample(x, 1_000), pixel_max)
    level = np.median(_border(images), axis=1)
    grounds: dict[Ground, np.ndarray] = {"dark": level < 0.2, "light": level > 0.7}
    for ground, is_plain in grounds.items():
        if is_plain.mean() >= 0.9 and not _oppose(images, ground).any():
            return ground
    return None


def with_polarity(part: Part, x: np.ndarray, pixel_max: float, request: Request, notes: list[str]) -> np.ndarray:
    """The images, inverted where the user asks for it or their ground is the opposite of the model's."""
    if request.polarity == "invert":
        require_room(part.source, 4 * x.size, "Invert it in the file, which is then read from disk.")
        return np.subtract(pixel_max, x, dtype=np.float32)
    ground = request.like.background if request.like else None
    # An array is no scan: to an autoencoder, its odd rows are the anomalies that it is asked to find.
    is_as_meant = request.task == "autoencoder" and not isinstance(part.x, Pictures)
    if request.polarity == "keep" or ground is None or is_as_meant:
        return x
    rows = _opposed_rows(x, pixel_max, ground)
    if len(rows):
        require_room(part.source, x.nbytes, f"That is to invert it: see {option('polarity')}.")
        x = np.array(x)
        for row in rows:
            x[row] = _invert_onto(x[row], pixel_max, ground)
        inverted = count(len(rows), "image")
        notes.append(f"Inverted {inverted} to the model's {ground} ground; else pass --polarity keep.")
    return x


def _opposed_rows(x: np.ndarray, pixel_max: float, ground: Ground) -> np.ndarray:
    """The numbers of the images whose ground is the opposite of `ground`."""
    return np.flatnonzero(np.concatenate([_oppose(_grey(block, pixel_max), ground) for _, block in blocks(x)]))


def _invert_onto(image: np.ndarray, pixel_max: float, ground: Ground) -> np.ndarray:
    """The negative of an image, on a clean `ground`."""
    ink = image / pixel_max if ground == "light" else 1 - image / pixel_max
    # Paper is never quite white, and what is left of it would lie on the whole image as a haze.
    haze = np.median(_border(ink[None]), axis=1)
    ink = np.clip((ink - haze) / np.maximum(1 - haze, 0.25), 0, 1)
    negative = pixel_max * (1 - ink if ground == "light" else ink)
    return negative if image.dtype.kind == "f" else negative.round()


def _grey(images: np.ndarray, pixel_max: float) -> np.ndarray:
    return images.sum(axis=3, dtype=np.float32) / (pixel_max * images.shape[3])


def _oppose(images: np.ndarray, ground: Ground) -> np.ndarray:
    """Which of these grey images in 0..1 have a border nearly all of the other shade than `ground`."""
    if ground == "light":
        images = 1 - images
    # In a dim photograph the paper may be darker than mid-grey, yet it is lighter than the ink.
    middle = np.clip((images.min(axis=(1, 2)) + images.max(axis=(1, 2))) / 2, 0.25, 0.5)
    return (_border(images) > middle[:, None]).mean(axis=1) >= 0.85


def _border(images: np.ndarray) -> np.ndarray:
    return np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], axis=1)
