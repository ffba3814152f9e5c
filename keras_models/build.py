"""From the plan's nodes to layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras

from keras_models import layers
from model_specs import layers as L
from model_specs.plan import Chain, Node
from model_specs.randomness import generator

Builder = Callable[[Node[Any]], Callable[..., keras.Layer]]
"""Gives a layer's constructor, which still takes what all layers have in common: a name and a dtype."""

# Users may have made channels first Keras's default. Kernels start at zero because their values come later.
_IMAGE = {"data_format": "channels_last"}
_UNSET = {"kernel_initializer": "zeros"}


def _activation(node: Node[L.Activation]) -> Callable[..., keras.Layer]:
    special: dict[str, Any] = {
        "relu": layers.ReLU,
        "leaky_relu": partial(layers.LeakyReLU, node.layer.negative_slope),
        "prelu": partial(layers.PReLU, shared_axes=list(range(1, len(node.input_shape) + 1))),
        "gelu": layers.GELU,
    }
    return special.get(node.layer.function) or partial(keras.layers.Activation, node.layer.function)


def _pool(stock: Callable[..., keras.Layer]) -> Builder:
    return lambda node: partial(stock, node.layer.size, node.layer.steps, node.layer.padding, **_IMAGE)


BUILDERS: dict[type[L.LayerSpec], Builder] = {
    L.Dense: lambda node: partial(layers.Dense, node.layer.width, use_bias=node.layer.bias, **_UNSET),
    L.Conv: lambda node: partial(layers.Conv2D, node, **_IMAGE, **_UNSET),
    L.ConvTranspose: lambda node: partial(layers.Conv2DTranspose, node, **_IMAGE, **_UNSET),
    L.MaxPool: _pool(keras.layers.MaxPooling2D),
    L.AvgPool: _pool(keras.layers.AveragePooling2D),
    L.GlobalAvgPool: lambda node: partial(layers.GlobalAveragePooling2D, **_IMAGE),
    L.Upsample: lambda node: partial(layers.UpSampling2D, node, **_IMAGE),
    L.Crop: lambda node: partial(keras.layers.Cropping2D, node.layer.margins(node.input_shape), **_IMAGE),
    L.Flatten: lambda node: partial(layers.Reshape, node.output_shape),
    L.Reshape: lambda node: partial(layers.Reshape, node.output_shape),
    L.BatchNorm: lambda node: partial(
        layers.BatchNormalization, momentum=1 - node.layer.momentum, epsilon=node.layer.epsilon
    ),
    L.LayerNorm: lambda node: partial(keras.layers.LayerNormalization, epsilon=node.layer.epsilon),
    L.Dropout: lambda node: partial(layers.Dropout, node.layer.rate),
    L.Scale: lambda node: layers.Scale,
    L.Activation: _activation,
    L.Residual: lambda node: layers.Residual,
}


def build(chain: Chain, dtype: Any, seed: int) -> list[keras.Layer]:
    built = []
    for node in chain:
        branches = [build(branch, dtype, seed) for branch in node.branches]
        seeded = {"seed": stream_seed(seed, node.name)} if isinstance(node.layer, L.Dropout) else {}
        layer = BUILDERS[type(node.layer)](node)(*branches, name=node.name, dtype=dtype, **seeded)
        layer.build((None, *node.arriving_shape))
        built.append(layer)
    return built


def stream_seed(seed: int, purpose: str) -> int:
    """A seed for draws that Keras makes itself, in `fit`."""
    return int(generator(seed, purpose).integers(2**31))
