"""The layers for which Keras's stock ones are not enough, in `keras.ops` alone.

Each subclasses the stock layer that it equals in inference, and is built from its node of the plan. Constants
meet tensors through Python's operators, which keep all of their digits in float64.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from model_specs import layers as L
from model_specs.context import Context
from model_specs.model import Scaling
from model_specs.plan import Node
from model_specs.speedups import spreading_matrices, upsampling_matrices

Tensor = Any


class Contextual:
    """Marks a layer whose `call` also takes `training` and the pass's `Context`."""


def run(chain: Sequence[keras.Layer], x: Tensor, context: Context) -> Tensor:
    for layer in chain:
        extra = {"training": context.training, "context": context} if isinstance(layer, Contextual) else {}
        # `__call__` takes longer than a small layer's arithmetic.
        x = (layer if _needs_dispatch(layer, x) else layer.call)(x, **extra)
    return x


def _needs_dispatch(layer: keras.Layer, x: Tensor) -> bool:
    """Whether `__call__` would do more than run `call`."""
    casts = not layer.compute_dtype == layer.variable_dtype == _dtype(x)
    return bool(casts or keras.backend.is_keras_tensor(x) or layer.activity_regularizer or layer.quantization_mode)


def constant(values: Any, like: Tensor) -> Tensor:
    return cast(ops.convert_to_tensor(np.asarray(values, _wide(like)), _wide(like)), _dtype(like))


def cast(x: Tensor, dtype: str) -> Tensor:
    """`ops.cast` takes its time even when there is nothing to do."""
    return x if _dtype(x) == dtype else ops.cast(x, dtype)


def widened(x: Tensor) -> Tensor:
    """In float32 at least, also under a mixed policy."""
    return cast(x, _wide(x))


def _widely(operation: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor) -> Tensor:
    """A shared weight's gradient is a long sum, most of which TensorFlow would lose if it were in bfloat16."""
    return cast(operation(widened(x), widened(ops.convert_to_tensor(weight))), _dtype(x))


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """One axis at a time: TensorFlow adds up in order, and one long sum in float32 loses digits."""
    for axis in sorted(axes, reverse=True):
        x = ops.mean(x, axis)
    return x


def _dtype(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def _wide(x: Tensor) -> str:
    return "float64" if _dtype(x) == "float64" else "float32"


def scale(x: Tensor, scaling: Scaling | None) -> Tensor:
    """Take a table's columns to the model's units."""
    return (x - constant(scaling.offset, x)) / constant(scaling.spread, x) if scaling else x


def unscale(x: Tensor, scaling: Scaling | None) -> Tensor:
    return x * constant(scaling.spread, x) + constant(scaling.offset, x) if scaling else x


class Residual(keras.Layer, Contextual):
    def __init__(self, layers: list[keras.Layer], shortcut: list[keras.Layer], **common: Any) -> None:
        super().__init__(**common)
        self.main, self.shortcut = layers, shortcut

    def build(self, input_shape: tuple[int, ...]) -> None:
        """Its layers come built."""

    def call(self, x: Tensor, training: bool = False, context: Context | None = None) -> Tensor:
        context = context or Context(bool(training))
        return run(self.main, x, context) + run(self.shortcut, x, context)


def flattened(chain: Sequence[keras.Layer]) -> Iterator[keras.Layer]:
    """Every layer, and after a block the layers inside it."""
    for layer in chain:
        yield layer
        if isinstance(layer, Residual):
            yield from flattened([*layer.main, *layer.shortcut])


class Dense(keras.layers.Dense):
    """Python's operators take half the time of `keras.ops` on one sample."""

    def call(self, x: Tensor) -> Tensor:
        # Only the stock layer sums a bfloat16 bias's gradient in float32.
        if self.bias is None or self.compute_dtype != self.variable_dtype:
            return super().call(x)
        return self.activation(x @ ops.convert_to_tensor(self.kernel) + self.bias.value)

    def quantize(self, mode: str | None = None, type_check: bool = True, config: Any = None) -> None:
        """Keras passes over subclasses, which might compute something else."""
        super().quantize(mode, False, config)


class _Convolution:
    """What plain and transposed convolutions share."""

    def __init__(self, node: Node[L.Convolution], **common: Any) -> None:
        conv = node.layer
        settings = {"strides": conv.stride, "dilation_rate": conv.dilation, "use_bias": conv.bias}
        super().__init__(conv.width, conv.kernel, padding=conv.padding, **settings, **common)  # type: ignore[call-arg]
        self.node = node
        self.matrices = spreading_matrices(node, node.upsampling) if node.upsampling else []

    def biased(self, y: Tensor) -> Tensor:
        bias = self.bias  # type: ignore[attr-defined]
        return y if bias is None else _widely(operator.add, y, bias)

    def spread(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Upsampling and convolution in one (see `speedups.spreading_matrices`).

        `kernel` is (channels, wide, tall, filters).
        """
        channels, _, tall, filters = kernel.shape
        down, across = self.matrices
        (rows, row_taps), (columns, column_taps) = down.shape, across.shape
        mixed = ops.reshape(x, (-1, channels)) @ ops.reshape(kernel, (channels, -1))
        by_column = ops.reshape(mixed, (-1, column_taps, tall * filters))
        if filters == 1:  # one large product beats many thin ones
            by_row = ops.reshape(ops.transpose(by_column, (0, 2, 1)), (-1, column_taps)) @ constant(across.T, x)
        else:
            wide = ops.reshape(constant(across, x) @ by_column, (-1, columns, tall, filters))
            by_row = ops.transpose(wide, (0, 2, 1, 3))
        image = constant(down, x) @ ops.reshape(by_row, (-1, row_taps, columns * filters))
        return ops.reshape(image, (-1, rows, columns, filters))


class Conv2D(_Convolution, keras.layers.Conv2D):
    def call(self, x: Tensor) -> Tensor:
        if self.node.upsampling:
            return self.biased(self.spread(x, ops.transpose(self.kernel, (2, 1, 0, 3))))
        # A plain convolution's kernel sums its bias's gradient itself, in float32.
        plain = self.dilation_rate == (1, 1) and self.filters > 1
        return super().call(x) if plain else self.biased(self.convolution_op(x, self.kernel))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.node.output_shape)


class Conv2DTranspose(_Convolution, keras.layers.Conv2DTranspose):
    """With a stride of 1 it runs as a plain convolution, which is faster, and can dilate in float64."""

    def call(self, x: Tensor) -> Tensor:
        if self.node.upsampling:
            y = self.spread(x, ops.transpose(self.kernel, (3, 1, 0, 2)))
        elif self.strides == (1, 1):
            zeros = [window.zeros for window in self.node.layer.windows(self.node.input_shape)]
            flipped = ops.flip(ops.transpose(self.kernel, (0, 1, 3, 2)), (0, 1))
            padded = ops.pad(x, [(0, 0), *zeros, (0, 0)])
            y = ops.conv(padded, flipped, dilation_rate=self.dilation_rate, data_format="channels_last")
        else:
            settings = {"strides": self.strides, "padding": self.padding, "data_format": "channels_last"}
            y = ops.conv_transpose(x, self.kernel, **settings)
        return self.biased(y)

    compute_output_shape = Conv2D.compute_output_shape


class UpSampling2D(keras.layers.UpSampling2D):
    """The stock layer interpolates in float32 whatever it is given."""

    def __init__(self, node: Node[L.Upsample], **common: Any) -> None:
        super().__init__(node.layer.factor, interpolation=node.layer.mode, **common)
        self.node = node

    def call(self, x: Tensor) -> Tensor:
        rows, columns = (constant(matrix, x) for matrix in upsampling_matrices(self.node))
        return ops.einsum("xw,bywc->byxc", columns, ops.einsum("yh,bhwc->bywc", rows, x))


class GlobalAveragePooling2D(keras.layers.GlobalAveragePooling2D):
    def call(self, x: Tensor) -> Tensor:
        return _mean(x, (1, 2))


class Reshape(keras.layers.Reshape):
    """Leaves the batch size open, where the stock layer looks it up at every call."""

    def call(self, x: Tensor) -> Tensor:
        return x if tuple(x.shape[1:]) == self.target_shape else ops.reshape(x, (-1, *self.target_shape))


class BatchNormalization(keras.layers.BatchNormalization, Contextual):
    """Its running variance divides by n − 1, and where workers share a batch, n is the whole batch's."""

    def call(self, x: Tensor, training: bool = False, context: Context | None = None) -> Tensor:
        context, values = context or Context(bool(training)), widened(x)
        mean, variance = ops.convert_to_tensor(self.moving_mean), ops.convert_to_tensor(self.moving_variance)
        if context.training and self.trainable:
            axes = tuple(range(len(x.shape) - 1))
            kept_mean, kept_variance = mean * self.momentum, variance * self.momentum
            mean = context.batch_mean(_mean(values, axes))
            variance = context.batch_mean(_mean(ops.square(values - mean), axes))
            rows = ops.shape(x)[0] if context.rows is None else context.rows
            count = ops.cast(rows, _wide(x)) * math.prod(x.shape[1:-1])
            # A lone value has no variance, and must not turn the statistics into NaN.
            unbiased = variance * count / ops.where(count > 1, count - 1, count)
            self.moving_mean.assign(kept_mean + mean * (1 - self.momentum))
            self.moving_variance.assign(kept_variance + unbiased * (1 - self.momentum))
        normal = (values - mean) * (ops.rsqrt(variance + self.epsilon) * self.gamma) + self.beta
        return ops.cast(normal, self.compute_dtype)


class Dropout(keras.layers.Dropout, Contextual):
    """Uses the mask that the context holds under its name, if there is one."""

    def call(self, x: Tensor, training: bool = False, context: Context | None = None) -> Tensor:
        if context and self.name in context.noise:
            return x * ops.cast(context.noise[self.name], _dtype(x)) / (1 - self.rate)
        return super().call(x, training=training)


class Scale(keras.Layer):
    def build(self, input_shape: tuple[int, ...]) -> None:
        self.factor = self.add_weight(shape=(1,), initializer="ones", name="factor")

    def call(self, x: Tensor) -> Tensor:
        return _widely(operator.mul, x, self.factor)


class ReLU(keras.layers.ReLU):
    """One operation, without the stock layer's options."""

    def call(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class LeakyReLU(keras.layers.LeakyReLU):
    """The stock layer rounds its slope to float32."""

    def call(self, x: Tensor) -> Tensor:
        return ops.where(x > 0, x, x * self.negative_slope)


class PReLU(keras.layers.PReLU):
    """Its gradient at 0 is the slope, as in PyTorch; the stock layer's is 0."""

    def call(self, x: Tensor) -> Tensor:
        return ops.where(x > 0, x, _widely(operator.mul, x, self.alpha))


class GELU(keras.layers.Activation):
    """The stock function rounds √2 to float32."""

    def __init__(self, **common: Any) -> None:
        super().__init__("gelu", **common)

    def call(self, x: Tensor) -> Tensor:
        return x * (ops.erf(x * math.sqrt(0.5)) + 1) * 0.5
