"""Decoding image files of mixed sizes and modes into one array of bytes."""

import io
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from model_specs.errors import InputError
from model_specs.record import Shape
from twinzoo.data.contents import Part, Pictures, reading
from twinzoo.data.memory import MAX_IMAGE_PIXELS, require_room
from twinzoo.data.pixels import square_image
from twinzoo.data.request import Request, option
from twinzoo.data.wording import dimensions

# Pillow knows more, among them PostScript, which it would run.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
DEEP_WHITE = {"I": 65_535, "F": 1}
"""By the first letter of Pillow's mode: the value of white in images of more than 8 bits."""


def decode(part: Part, pictures: Pictures, request: Request, notes: list[str]) -> np.ndarray:
    """(rows, height, width, channels) bytes, of the model's shape or else of the most common size."""
    shape = request.like.shape if request.like else request.shape
    if shape and len(shape) == 1 and (shape := square_image(shape[0])) is None:
        raise InputError(f"{part.source} holds images, but the model takes rows of a table.")
    if (shape, request.pixel_max) not in pictures.decoded:
        x, resized = _Decoder(part, pictures, request.pixel_max).decode(shape)
        pictures.decoded.clear()
        pictures.decoded.update({(key, request.pixel_max): (x, resized) for key in (shape, x.shape[1:])})
    x, resized = pictures.decoded[shape, request.pixel_max]
    if resized:
        notes.append(f"Images of other sizes were resized to {dimensions(x.shape[1:3])}.")
    return x


class _Decoder:
    def __init__(self, part: Part, pictures: Pictures, white: float | None) -> None:
        self.part, self.files, self.white = part, pictures.files, white
        self.deep_peak = 0.0

    def decode(self, shape: Shape | None) -> tuple[np.ndarray, bool]:
        """The images, and whether any was resized."""
        height, width = shape[:2] if shape else self._common_size()
        channels = shape[2] if shape and len(shape) == 3 else None
        x = self._allocate(height, width, 3 if channels == 3 else 1)
        resized = False
        for row in range(len(x)):
            image = self._open(row)
            if image.size != (width, height):
                is_larger = image.width >= width and image.height >= height
                image = image.resize((width, height), Image.Resampling.BOX if is_larger else Image.Resampling.BICUBIC)
                resized = True
            pixels = np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image))
            # Grey pictures are often saved as RGB, so only real colour calls for three channels.
            if pixels.shape[2] > x.shape[3] and (pixels != pixels[..., :1]).any():
                grey, x = x, self._allocate(height, width, 3)
                x[:row] = grey[:row]
            x[row] = pixels[..., : x.shape[3]]
        if self.white is None and 0 < self.deep_peak < 4_096 and self.deep_peak % 257:
            raise InputError(
                f"{self.part.source}: no pixel of its 16-bit images exceeds {self.deep_peak:g}, so they "
                f"would be nearly black. Say which value is white with {option('pixel_max')}."
            )
        return x, resized

    def _allocate(self, *shape: int) -> np.ndarray:
        size = len(self.files) * int(np.prod(shape))
        require_room(self.part.source, size, f"Choose a smaller size with {option('shape')}.")
        return np.empty((len(self.files), *shape), np.uint8)

    def _common_size(self) -> Shape:
        """The size that most of a sample have; among sizes as common as each other, the middle one."""
        rows = np.random.default_rng(0).permutation(len(self.files))[:200]
        counts = Counter(self._open(row).size for row in rows)
        commonest = sorted(size for size, times in counts.items() if times == max(counts.values()))
        return commonest[(len(commonest) - 1) // 2][::-1]

    def _open(self, row: int) -> Image.Image:
        """The image upright, opaque, and in 8-bit grey or RGB."""
        file = self.files[row]
        source = file if isinstance(file, Path) else f"{self.part.source}, {self.part.place(row)}"
        too_large = InputError(f"{source} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels.")
        with reading(source, "an image", SyntaxError, TypeError), warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            try:
                opened = Image.open(file if isinstance(file, Path) else io.BytesIO(file), formats=FORMATS)
            except Image.DecompressionBombError as error:
                raise too_large from error
            except UnidentifiedImageError as error:
                raise InputError(f"{source} is damaged, or is none of {', '.join(FORMATS)}.") from error
            with opened:
                if opened.width * opened.height > MAX_IMAGE_PIXELS:
                    raise too_large
                image = ImageOps.exif_transpose(opened)
            if image.mode[0] in DEEP_WHITE:
                return self._to_bytes(image, source)
            if image.has_transparency_data:
                return _flatten(image.convert("RGBA"))
            return image if image.mode == "L" else image.convert("RGB")

    def _to_bytes(self, image: Image.Image, source: object) -> Image.Image:
        values, white = np.asarray(image, np.float32), self.white or DEEP_WHITE[image.mode[0]]
        if not 0 <= values.min() <= values.max() <= white:
            raise InputError(f"{source} has pixels outside 0..{white:g}. Name white with {option('pixel_max')}.")
        if image.mode != "F":
            self.deep_peak = max(self.deep_peak, float(values.max()))
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _flatten(image: Image.Image) -> Image.Image:
    """The image on black or, if all its ink is dark and would vanish there, on white."""
    pixels = np.asarray(image)
    is_dark = pixels[..., :3][pixels[..., 3] > 0].max(initial=0) < 128
    ground = Image.new("RGBA", image.size, "white" if is_dark else "black")
    return Image.alpha_composite(ground, image).convert("RGB")
