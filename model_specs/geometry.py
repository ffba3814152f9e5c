"""Padding and resampling along one axis of an image, for both sides to follow."""

from dataclasses import dataclass
from typing import Literal

Padding = Literal["same", "valid"]


@dataclass(frozen=True)
class Window:
    """A kernel or pool sliding along an axis of `size` pixels. 'same' puts an odd pixel of padding last."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: Padding
    transposed: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def output_size(self) -> int:
        if self.transposed:
            overhang = max(self.span - self.stride, 0) if self.padding == "valid" else 0
            return self.size * self.stride + overhang
        positions = self.size if self.padding == "same" else self.size - self.span + 1
        return -(-positions // self.stride)

    @property
    def margins(self) -> tuple[int, int]:
        """Pixels before and after: zeros added to the input or, if transposed, pixels cut from the output."""
        wide, narrow = (self.output_size, self.size) if self.transposed else (self.size, self.output_size)
        total = max((narrow - 1) * self.stride + self.span - wide, 0)
        return total // 2, total - total // 2

    @property
    def zeros(self) -> tuple[int, int]:
        """The padding of the plain convolution that computes this one.

        A transposed convolution of stride 1 is a plain one with a flipped kernel.
        """
        before, after = self.margins
        return (self.span - 1 - before, self.span - 1 - after) if self.transposed else (before, after)
