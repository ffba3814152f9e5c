"""From the plan's nodes to modules."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from model_specs import layers as L
from model_specs.plan import Chain, Node
from torch_models import layers

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "prelu": nn.PReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


def _activation(node: Node[L.Activation]) -> nn.Module:
    leaky = partial(nn.LeakyReLU, node.layer.negative_slope)
    return (_ACTIVATIONS | {"leaky_relu": leaky})[node.layer.function]()


def _crop(node: Node[L.Crop]) -> nn.Module:
    (top, bottom), (left, right) = node.layer.margins(node.input_shape)
    return nn.ZeroPad2d((-left, -right, -top, -bottom))


BUILDERS: dict[type[L.LayerSpec], Callable[[Node[Any]], nn.Module]] = {
    L.Dense: layers.Linear,
    L.Conv: layers.Conv2d,
    L.ConvTranspose: layers.ConvTranspose2d,
    L.MaxPool: layers.MaxPool2d,
    L.AvgPool: layers.AvgPool2d,
    L.GlobalAvgPool: lambda node: layers.GlobalAvgPool(),
    L.Upsample: lambda node: nn.Upsample(node.output_shape[:2], mode=node.layer.mode),
    L.Crop: _crop,
    L.Flatten: layers.Reshape,
    L.Reshape: layers.Reshape,
    L.BatchNorm: layers.BatchNorm,
    L.LayerNorm: lambda node: layers.LayerNorm(node.input_shape[-1], node.layer.epsilon),
    L.Dropout: layers.Dropout,
    L.Scale: lambda node: layers.Scale(),
    L.Activation: _activation,
    L.Residual: lambda node: layers.Residual(*map(build, node.branches)),
}


def build(chain: Chain) -> OrderedDict[str, nn.Module]:
    return OrderedDict((node.name, BUILDERS[type(node.layer)](node)) for node in chain)
