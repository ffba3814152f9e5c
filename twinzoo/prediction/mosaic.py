"""Many images as one."""

import io

import numpy as np
from PIL import Image


def visible(images: np.ndarray) -> np.ndarray:
    """Any number of channels as three colours in 0..1: the first three, or else the first as grey."""
    channels = images[..., :3] if images.shape[-1] >= 3 else np.repeat(images[..., :1], 3, axis=-1)
    return np.clip(channels, 0, 1)


def mosaic(images: np.ndarray, across: int, gap: int = 1) -> np.ndarray:
    """(count, height, width, channels) images in reading order, `gap` white pixels apart."""
    padding = [(0, -len(images) % across), (0, gap), (0, gap), (0, 0)]
    tiles = np.pad(visible(images), padding, constant_values=1)
    _, height, width, _ = tiles.shape
    whole = tiles.reshape(-1, across, height, width, 3).swapaxes(1, 2).reshape(-1, across * width, 3)
    return whole[: len(whole) - gap, : across * width - gap]


def mosaic_png(picture: np.ndarray) -> bytes:
    image, file = Image.fromarray(np.rint(picture * 255).astype(np.uint8)), io.BytesIO()
    is_grey = np.array_equal(picture[..., 1:], picture[..., :-1])
    (image.convert("L") if is_grey else image).save(file, "png")
    return file.getvalue()
