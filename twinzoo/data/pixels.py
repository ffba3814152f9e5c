"""Whether an array holds images, in which layout, and which value stands for white."""

import math
from dataclasses import dataclass

import numpy as np

from model_specs.errors import InputError
from model_specs.record import Shape
from twinzoo.data.contents import Part
from twinzoo.data.memory import blocks, sample
from twinzoo.data.request import Request, option
from twinzoo.data.wording import dimensions

MAX_CHANNELS = 4
OVERSHOOT = 1e-3
"""How far rounding may carry a pixel out of its range, as a share of that range."""


@dataclass(frozen=True)
class Values:
    low: float
    high: float
    are_whole: bool


def survey(part: Part, x: np.ndarray) -> Values:
    """The range of the values, from one pass that also refuses missing ones."""
    low, high, are_whole = math.inf, -math.inf, True
    for start, block in blocks(x):
        extremes = float(block.min()), float(block.max())
        if not np.isfinite(extremes).all():
            row, column = np.argwhere(~np.isfinite(block.reshape(len(block), -1)))[0]
            name = repr(part.columns[column]) if part.columns else str(column + 1)
            problem = "the value is missing or infinite. Fill it in or remove the row."
            raise part.fault(start + row, problem, name if x.ndim == 2 else None)
        low, high = min(low, extremes[0]), max(high, extremes[1])
        are_whole = are_whole and (x.dtype.kind != "f" or np.array_equal(block, np.rint(block)))
    return Values(low, high, are_whole)


def square_image(width: int) -> Shape | None:
    """The grey or colour square, at least 8 pixels a side, that has `width` values."""
    for channels in (1, 3):
        side = math.isqrt(width // channels)
        if side >= 8 and side * side * channels == width:
            return side, side, channels
    return None


def looks_like_images(x: np.ndarray, values: Values) -> bool:
    """Whether flat rows have the width and the range of square images."""
    shape = square_image(x.shape[1])
    in_range = values.high <= 1 + OVERSHOOT or (values.are_whole and values.high <= 255)
    if shape is None or values.low < -OVERSHOOT or not in_range:
        return False
    if shape[0] >= 16:
        return True
    # Tables of 64 or 100 columns are common, but only in a picture is each line like the one above it.
    images = sample(x, 256).reshape(-1, *shape).astype(np.float32)
    images -= images.mean(axis=0)
    next_line, far_line = (np.abs(images - np.roll(images, lines, axis=1)).mean() for lines in (1, 3))
    return bool(next_line < 0.9 * far_line)


def as_images(part: Part, x: np.ndarray, request: Request, notes: list[str]) -> np.ndarray:
    """A view of `x` as (rows, height, width, channels)."""
    wanted = request.like.shape if request.like and len(request.like.shape) == 3 else None
    if x.ndim == 2:
        x = _unflatten(part, x, request.shape or wanted or square_image(x.shape[1]), notes)
    if x.ndim == 3:
        return x[..., None]
    if x.ndim > 4:
        raise InputError(f"{part.source} is {dimensions(x.shape)}: too many axes for a batch of images.")

    if _has_channels_first(x.shape[1:], wanted or request.shape):
        notes.append("The channels came first.")
        return x.transpose(0, 2, 3, 1)
    return x


def _has_channels_first(shape: Shape, wanted: Shape | None) -> bool:
    first, *_, last = shape
    if first <= MAX_CHANNELS < last:
        return True
    return shape != wanted and (*shape[1:], first) == wanted


def _unflatten(part: Part, x: np.ndarray, shape: Shape | None, notes: list[str]) -> np.ndarray:
    if shape is None or math.prod(shape) != x.shape[1]:
        wanted = f"images of {dimensions(shape)}" if shape else f"square images. Pass {option('shape')}"
        raise InputError(f"{part.source} has {x.shape[1]:,} values a row, which do not make {wanted}.")
    images = x.reshape(len(x), *shape)
    if len(shape) == 2 or not 1 < shape[2] <= MAX_CHANNELS:
        return images
    # CIFAR's rows hold one colour after another. Read the wrong way, a picture turns to noise.
    planes = x.reshape(len(x), shape[2], *shape[:2]).transpose(0, 2, 3, 1)
    if _roughness(planes) < 0.9 * _roughness(images):
        notes.append("Each row held one colour plane after another.")
        return planes
    return images


def _roughness(images: np.ndarray) -> float:
    some = sample(images, 64).astype(np.float32)
    return sum(float(np.abs(some - np.roll(some, 1, axis)).mean()) for axis in (1, 2))


def find_pixel_max(part: Part, x: np.ndarray, values: Values, request: Request) -> float:
    """The stored value that stands for 1."""
    pixel_max = part.pixel_max or request.pixel_max or _usual_pixel_max(x.dtype, values, request)
    found = f"{part.source} has pixels from {values.low:g} to {values.high:g}"
    if values.low < -OVERSHOOT * (pixel_max or 1):
        raise InputError(f"{found}, but images start at 0. Undo their normalisation.")
    if pixel_max is None or values.high > pixel_max * (1 + OVERSHOOT):
        problem = f"beyond 0..{pixel_max:g}" if pixel_max else "which leaves their range open"
        raise InputError(f"{found}, {problem}. Say which value is white with {option('pixel_max')}.")
    return float(pixel_max)


def _usual_pixel_max(dtype: np.dtype, values: Values, request: Request) -> float | None:
    trained = request.like.pixel_max if request.like else 1
    if values.high <= 1 + OVERSHOOT and (dtype.kind in "fb" or trained == 1):
        return 1
    if dtype.kind == "u" and dtype.itemsize == 2 and values.high > max(255, trained):
        return 65_535
    if trained > 255 and dtype == np.uint8:
        return None  # Bytes for a model of 16 bits: a full range, or dark rows of the model's?
    if trained != 1:
        # A few dark rows say nothing about a range, so the model's own holds.
        return trained
    if values.high == 16 and request.like is None:
        return 16  # Ink counted in blocks of 4×4, as in the UCI digits.
    are_bytes = values.high > 16 or (values.are_whole and request.like is None)
    return 255 if are_bytes and values.high <= 255 else None
