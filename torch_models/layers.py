"""The modules for which PyTorch's stock ones are not enough. Each is built from its node of the plan."""

import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from model_specs import layers as L
from model_specs.context import Context
from model_specs.geometry import Window
from model_specs.model import Scaling
from model_specs.plan import Node
from model_specs.record import channels_first_shape
from model_specs.speedups import spreading_matrices
from torch_models.layout import channels_first, channels_last

_LARGE_PRODUCT = 10_000_000
_SMALL_SAMPLE = 2**15


class Contextual:
    """Marks a module whose `forward` also takes the pass's `Context`."""


class Chain(nn.Sequential, Contextual):
    def forward(self, x: Tensor, context: Context | None = None) -> Tensor:
        for module in self:
            x = module(x, context) if isinstance(module, Contextual) else module(x)
        return x


class Residual(nn.Module, Contextual):
    def __init__(self, layers: OrderedDict[str, nn.Module], shortcut: OrderedDict[str, nn.Module]) -> None:
        super().__init__()
        self.layers, self.shortcut = Chain(layers), Chain(shortcut)

    def forward(self, x: Tensor, context: Context | None = None) -> Tensor:
        return self.layers(x, context) + self.shortcut(x, context)


def _eager_on_cpu(x: Tensor) -> bool:
    """Whether a shortcut for the CPU applies. Compilers and exporters get the plain operation."""
    return x.is_cpu and not (torch.jit.is_tracing() or torch.compiler.is_compiling())


def _alone(x: Tensor) -> bool:
    """Whether this is one small sample on a CPU, for which the fewest operations win over the least arithmetic."""
    return _eager_on_cpu(x) and x.shape[0] == 1 and x.numel() <= _SMALL_SAMPLE


def _padded(x: Tensor, margins: list[tuple[int, int]], value: float = 0.0) -> Tensor:
    rows, columns = margins
    return F.pad(x, (*columns, *rows), value=value) if any(rows + columns) else x


def _convolution(windows: tuple[Window, ...]) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    # The convolution pads both ends alike without a copy; only an odd pixel is added by hand.
    even = [min(window.zeros) for window in windows]
    odd = [(w.zeros[0] - pad, w.zeros[1] - pad) for w, pad in zip(windows, even, strict=True)]
    return partial(_convolve, odd, [w.stride for w in windows], even, [w.dilation for w in windows])


def _convolve(odd: Any, strides: Any, even: Any, dilations: Any, x: Tensor, kernel: Tensor, bias: Any) -> Tensor:
    return F.conv2d(_padded(x, odd), kernel, bias, strides, even, dilations)


class Linear(nn.Linear):
    def __init__(self, node: Node[L.Dense]) -> None:
        super().__init__(node.input_shape[0], node.layer.width, node.layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        size = x.numel()  # symbolic while a model is exported
        large = isinstance(size, int) and size * self.out_features >= _LARGE_PRODUCT and _eager_on_cpu(x)
        if not large or x.dtype != torch.float32 or x.ndim != 2 or torch.is_autocast_enabled("cpu"):
            return F.linear(x, self.weight, self.bias)
        # As a 1×1 convolution the product runs in oneDNN, which beats MKL on AMD processors.
        column, kernel = channels_first(x[None, :, None]), channels_first(self.weight[:, None, None])
        return channels_last(F.conv2d(column, kernel, self.bias)).reshape(-1, self.out_features)


class Spreading(nn.Module):
    """Upsampling and the convolution after it in one (see `speedups.spreading_matrices`)."""

    rows: Tensor
    columns: Tensor

    def __init__(self, node: Node[L.Convolution], upsampling: Node[L.Upsample]) -> None:
        super().__init__()
        self.upsampling = upsampling.layer
        for name, matrix in zip(("rows", "columns"), spreading_matrices(node, upsampling), strict=True):
            self.register_buffer(name, torch.from_numpy(matrix), persistent=False)

    def extra_repr(self) -> str:
        return f"factor={self.upsampling.factor}, mode={self.upsampling.mode!r}"

    def enlarge(self, x: Tensor) -> Tensor:
        """The upsampling alone."""
        return F.interpolate(x, scale_factor=self.upsampling.factor, mode=self.upsampling.mode)

    def forward(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        """`kernel` is (filters, channels, tall, wide)."""
        filters, channels, tall, _ = kernel.shape
        (rows, row_taps), (columns, column_taps) = self.rows.shape, self.columns.shape
        mixed = F.linear(channels_last(x), kernel.permute(3, 2, 0, 1).reshape(-1, channels))
        by_column = mixed.reshape(-1, column_taps, tall * filters)
        if filters == 1:  # one large product beats many thin ones
            by_row = F.linear(by_column.mT.reshape(-1, column_taps), self.columns)
        else:
            by_row = (self.columns @ by_column).reshape(-1, columns, tall, filters).transpose(1, 2)
        image = (self.rows @ by_row.reshape(-1, row_taps, columns * filters)).reshape(-1, rows, columns, filters)
        return channels_first(image if bias is None else image + bias.to(image.dtype))


class Conv2d(nn.Conv2d):
    """Pads as Keras does."""

    def __init__(self, node: Node[L.Conv]) -> None:
        conv = node.layer
        windows = conv.windows(node.input_shape)
        rows, columns = (window.margins[0] for window in windows)
        sizes = node.input_shape[-1], conv.width, conv.kernel, conv.stride, (rows, columns), conv.dilation
        super().__init__(*sizes, bias=conv.bias)
        self._convolve = _convolution(windows)
        self.upsampled = Spreading(node, node.upsampling) if node.upsampling else None

    def forward(self, x: Tensor) -> Tensor:
        if self.upsampled and not _alone(x):
            return self.upsampled(x, self.weight, self.bias)
        return self._convolve(self.upsampled.enlarge(x) if self.upsampled else x, self.weight, self.bias)


class ConvTranspose2d(nn.ConvTranspose2d):
    """Crops as Keras does."""

    def __init__(self, node: Node[L.ConvTranspose]) -> None:
        conv = node.layer
        windows = conv.windows(node.input_shape)
        rows, columns = (window.margins[0] for window in windows)
        below, right = (max(window.stride - window.span, 0) for window in windows)
        sizes = node.input_shape[-1], conv.width, conv.kernel, conv.stride, (rows, columns), (below, right)
        super().__init__(*sizes, bias=conv.bias, dilation=conv.dilation)
        self._convolve = _convolution(windows)
        self.upsampled = Spreading(node, node.upsampling) if node.upsampling else None
        self.output_pixels = node.output_shape[:2]

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        if _alone(x):
            x = self.upsampled.enlarge(x) if self.upsampled else x
        elif self.upsampled:
            return self.upsampled(x, self.weight.transpose(0, 1), self.bias)
        elif self.stride == (1, 1):
            return self._convolve(x, self.weight.transpose(0, 1).flip(2, 3), self.bias)
        rows, columns = self.output_pixels
        return super().forward(x, output_size)[..., :rows, :columns]


class MaxPool2d(nn.MaxPool2d):
    def __init__(self, node: Node[L.MaxPool]) -> None:
        super().__init__(node.layer.size, node.layer.steps)
        self.margins = [window.margins for window in node.layer.windows(node.input_shape)]

    def forward(self, x: Tensor) -> Tensor:
        x = _padded(x, self.margins, -math.inf)
        if x.requires_grad or _alone(x) or not (self.kernel_size == self.stride == (2, 2) and _eager_on_cpu(x)):
            return F.max_pool2d(x, self.kernel_size, self.stride)
        # Without a gradient there is no need to note where each maximum was.
        rows = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


class AvgPool2d(nn.AvgPool2d):
    """Leaves the padding out of each mean."""

    def __init__(self, node: Node[L.AvgPool]) -> None:
        super().__init__(node.layer.size, node.layer.steps)
        self.margins = [window.margins for window in node.layer.windows(node.input_shape)]

    def forward(self, x: Tensor) -> Tensor:
        means = super().forward(_padded(x, self.margins))
        if not any(map(any, self.margins)):
            return means
        return means / super().forward(_padded(x.new_ones(1, 1, x.shape[2], x.shape[3]), self.margins))


class GlobalAvgPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class Reshape(nn.Module):
    """Keeps values in height, width, channel order, so that dense kernels are the same on both sides."""

    def __init__(self, node: Node[L.LayerSpec]) -> None:
        super().__init__()
        self.shape, self.native_shape = node.output_shape, channels_first_shape(node.output_shape)
        self.grey = all(shape[2:] in ((), (1,)) for shape in (node.input_shape, node.output_shape))

    def extra_repr(self) -> str:
        return str(self.native_shape)

    def forward(self, x: Tensor) -> Tensor:
        if self.grey:  # both layouts hold the values in the same order
            return x.reshape(-1, *self.native_shape)
        return channels_first(channels_last(x).reshape(-1, *self.shape))


class BatchNorm(nn.modules.batchnorm._BatchNorm, Contextual):
    """For vectors and images. Where workers share a batch, its statistics are the whole batch's."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def __init__(self, node: Node[L.BatchNorm]) -> None:
        super().__init__(node.input_shape[-1], node.layer.epsilon, node.layer.momentum)

    def forward(self, x: Tensor, context: Context | None = None) -> Tensor:
        if not (self.training and context and context.rows):
            statistics = self.running_mean, self.running_var
            return F.batch_norm(x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps)
        values = channels_last(x).to(self.weight.dtype)
        axes = tuple(range(x.ndim - 1))
        mean = context.batch_mean(values.mean(axes))
        variance = context.batch_mean((values - mean).square().mean(axes))
        count = context.rows * math.prod(x.shape[2:])
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * (count / (count - 1)), self.momentum)
        return channels_first((values - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return channels_first(super().forward(channels_last(x)))


class Dropout(nn.Dropout, Contextual):
    """Uses the mask that the context holds under its name, if there is one."""

    def __init__(self, node: Node[L.Dropout]) -> None:
        super().__init__(node.layer.rate)
        self.name = node.name

    def forward(self, x: Tensor, context: Context | None = None) -> Tensor:
        if context and self.name in context.noise:
            return x * context.noise[self.name] / (1 - self.p)
        return super().forward(x)


class Scale(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Scaler(nn.Module):
    """Takes a table's columns to the model's units, and back."""

    offset: Tensor
    spread: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        for name, values in scaling:
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.offset) / self.spread

    def undo(self, x: Tensor) -> Tensor:
        return x * self.spread + self.offset
