"""Layer specs. Each knows the shape that it gives and the weights that it holds."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, model_serializer

from model_specs.errors import InputError
from model_specs.geometry import Padding, Window
from model_specs.record import Count, Record, Shape, Share, Sizes, show_shape

ActivationName = Literal["relu", "leaky_relu", "prelu", "elu", "gelu", "silu", "tanh", "sigmoid"]
Initializer = Literal[
    "glorot_uniform",
    "glorot_normal",
    "he_uniform",
    "he_normal",
    "orthogonal",
    "small_uniform",
    "small_normal",
]
Extent = Annotated[Count, Field(le=1024)]
Pair = Annotated[
    tuple[Extent, Extent],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int) else value),
    PlainSerializer(lambda pair: pair[0] if pair[0] == pair[1] else list(pair)),
]
"""Height and width; one number stands for both."""

STATISTICS = ("moving_mean", "moving_variance")
"""Weights that are measured and not trained."""


class LayerSpec(Record):
    type: str

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        """In the checkpoint's layout, which is Keras's."""
        return {}

    @model_serializer(mode="wrap")
    def _always_name_the_type(self, dump: Any) -> Any:
        return {"type": self.type, **dump(self)}


def _image(shape: Shape) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise InputError(
            f"it takes images (height, width, channels) and gets {show_shape(shape)}. "
            "Reshape them first, or use dense layers"
        )
    return shape[0], shape[1], shape[2]


class Activated(LayerSpec):
    """A layer that an activation may follow."""

    activation: ActivationName | None = None


class Linear(Activated):
    """A layer with a kernel. The last one of a part may leave its size out, to fit the data."""

    size_field: ClassVar[str]
    bias: bool = True
    initializer: Initializer | None = None
    random_bias: bool = False
    """Start the bias within the kernel's range and not at zero. With few inputs, units are otherwise too alike."""

    @property
    def width(self) -> int:
        if (size := getattr(self, self.size_field)) is None:
            raise InputError(f"it needs {self.size_field!r}; only the last such layer may leave that out")
        return int(size)

    def kernel_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"kernel": self.kernel_shape(shape)} | ({"bias": (self.width,)} if self.bias else {})


class Dense(Linear):
    type: Literal["dense"] = "dense"
    size_field = "units"
    units: Count | None = None

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise InputError(f"it takes vectors and gets {show_shape(shape)}. Put a flatten layer before it")
        return (self.width,)

    def kernel_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.width)


def _slid(windows: tuple[Window, ...], channels: int) -> Shape:
    if any(window.output_size < 1 for window in windows):
        spans, sizes = (show_shape([getattr(w, key) for w in windows]) for key in ("span", "size"))
        raise InputError(
            f"its {spans} window does not fit into {sizes} pixels. Use larger inputs, fewer layers that "
            "shrink them, or padding 'same'"
        )
    return (*(window.output_size for window in windows), channels)


class Convolution(Linear):
    size_field = "filters"
    filters: Count | None = None
    kernel: Pair = (3, 3)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = "same"

    def windows(self, shape: Shape) -> tuple[Window, ...]:
        axes = zip(_image(shape)[:2], self.kernel, self.stride, self.dilation, strict=True)
        return tuple(Window(*axis, self.padding, isinstance(self, ConvTranspose)) for axis in axes)

    def output_shape(self, shape: Shape) -> Shape:
        if max(self.stride) > 1 and max(self.dilation) > 1:
            raise InputError("Keras cannot combine a stride with a dilation. Set one of them to 1")
        return _slid(self.windows(shape), self.width)


class Conv(Convolution):
    type: Literal["conv"] = "conv"

    def kernel_shape(self, shape: Shape) -> Shape:
        return (*self.kernel, shape[-1], self.width)


class ConvTranspose(Convolution):
    type: Literal["conv_transpose"] = "conv_transpose"

    def kernel_shape(self, shape: Shape) -> Shape:
        return (*self.kernel, self.width, shape[-1])


class Pool(LayerSpec):
    """The stride is the size unless given. Padding never counts towards a maximum or a mean."""

    size: Pair = (2, 2)
    stride: Pair | None = None
    padding: Padding = "valid"

    @property
    def steps(self) -> tuple[int, int]:
        return self.stride or self.size

    def windows(self, shape: Shape) -> tuple[Window, ...]:
        axes = zip(_image(shape)[:2], self.size, self.steps, strict=True)
        return tuple(Window(*axis, 1, self.padding) for axis in axes)

    def output_shape(self, shape: Shape) -> Shape:
        return _slid(self.windows(shape), shape[-1])


class MaxPool(Pool):
    type: Literal["max_pool"] = "max_pool"


class AvgPool(Pool):
    type: Literal["avg_pool"] = "avg_pool"


class GlobalAvgPool(LayerSpec):
    type: Literal["global_avg_pool"] = "global_avg_pool"

    def output_shape(self, shape: Shape) -> Shape:
        return _image(shape)[2:]


class Upsample(LayerSpec):
    """Bilinear upsampling has half-pixel centres."""

    type: Literal["upsample"] = "upsample"
    factor: Pair = (2, 2)
    mode: Literal["nearest", "bilinear"] = "nearest"

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = _image(shape)
        return (height * self.factor[0], width * self.factor[1], channels)


class Crop(LayerSpec):
    """Keeps the middle of an image: `size` pixels, or as many as the model's input has."""

    type: Literal["crop"] = "crop"
    size: tuple[Count, Count] | None = None

    def margins(self, shape: Shape) -> tuple[tuple[int, int], ...]:
        spares = [have - keep for have, keep in zip(shape, self.output_shape(shape)[:2], strict=False)]
        return tuple((spare // 2, spare - spare // 2) for spare in spares)

    def output_shape(self, shape: Shape) -> Shape:
        height, width, channels = _image(shape)
        if self.size is None or self.size[0] > height or self.size[1] > width:
            raise InputError(f"it needs a size within the {height}×{width} pixels that it gets")
        return (*self.size, channels)


class Flatten(LayerSpec):
    """In height, width, channel order on both sides."""

    type: Literal["flatten"] = "flatten"

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Reshape(LayerSpec):
    """To `shape`, channels last, or to the shape of the model's input."""

    type: Literal["reshape"] = "reshape"
    shape: Sizes | None = None

    def output_shape(self, shape: Shape) -> Shape:
        target = self.shape or ()
        if len(target) not in (1, 3):
            raise InputError("its shape must be [features] or [height, width, channels]")
        if math.prod(target) != math.prod(shape):
            raise InputError(
                f"{show_shape(target)} takes {math.prod(target)} values and it gets {math.prod(shape)}. "
                "Change the shape or the layer before it"
            )
        return target


class Norm(Activated):
    epsilon: float = Field(default=1e-5, gt=0)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("gamma", "beta"), shape[-1:])


class BatchNorm(Norm):
    """As PyTorch has it: `momentum` is the new batch's share, and the running variance divides by n − 1."""

    type: Literal["batch_norm"] = "batch_norm"
    momentum: float = Field(default=0.1, gt=0, le=1)

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return super().weight_shapes(shape) | dict.fromkeys(STATISTICS, shape[-1:])


class LayerNorm(Norm):
    """Over a vector's features, or over each pixel's channels."""

    type: Literal["layer_norm"] = "layer_norm"


class Dropout(LayerSpec):
    type: Literal["dropout"] = "dropout"
    rate: Share = 0.5


class Scale(LayerSpec):
    """Multiplies by one learned number."""

    type: Literal["scale"] = "scale"
    start: float = 1.0

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"factor": (1,)}


class Activation(LayerSpec):
    """`slope` is leaky ReLU's (0.01), or where PReLU's one slope starts (0.25). GELU is the exact one."""

    type: Literal["activation"] = "activation"
    function: ActivationName
    slope: Share | None = None

    @property
    def negative_slope(self) -> float:
        usual = 0.25 if self.function == "prelu" else 0.01
        return usual if self.slope is None else self.slope

    def weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"alpha": (1,) * len(shape)} if self.function == "prelu" else {}


class Residual(Activated):
    """The sum of `layers` and `shortcut`, both applied to the input. An empty shortcut is the input itself."""

    type: Literal["residual"] = "residual"
    layers: tuple["Layer", ...] = Field(min_length=1)
    shortcut: tuple["Layer", ...] = ()


Layer = Annotated[
    Dense
    | Conv
    | ConvTranspose
    | MaxPool
    | AvgPool
    | GlobalAvgPool
    | Upsample
    | Crop
    | Flatten
    | Reshape
    | BatchNorm
    | LayerNorm
    | Dropout
    | Scale
    | Activation
    | Residual,
    Field(discriminator="type"),
]
