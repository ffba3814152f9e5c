"""Rewrites of a plan that give the same function with less work. Both sides build the rewritten plan."""

import math
from dataclasses import replace

import numpy as np

from model_specs import layers as L
from model_specs.plan import Chain, Node


def speed_up(chain: Chain) -> Chain:
    nodes: list[Node[L.LayerSpec]] = []
    for node in chain:
        node = replace(node, branches=tuple(map(speed_up, node.branches)))
        if nodes and _is_relu(nodes[-1].layer) and isinstance(node.layer, L.MaxPool):
            # ReLU commutes with a maximum, and has fewer values to pass after it.
            nodes[-1:] = (
                node,
                replace(nodes[-1], input_shape=node.output_shape, output_shape=node.output_shape),
            )
        elif nodes and (upsampling := _worth_absorbing(nodes[-1], node)):
            nodes[-1] = replace(node, upsampling=upsampling)
        else:
            nodes.append(node)
    return tuple(nodes)


def _is_relu(layer: L.LayerSpec) -> bool:
    return isinstance(layer, L.Activation) and layer.function == "relu"


def _worth_absorbing(before: Node[L.LayerSpec], node: Node[L.LayerSpec]) -> Node[L.Upsample] | None:
    """`before`, if it is an upsampling and the convolution `node` takes less work from its small input."""
    conv = node.layer
    if not (isinstance(before.layer, L.Upsample) and isinstance(conv, L.Convolution) and conv.stride == (1, 1)):
        return None
    (height, width, channels), (rows, columns, filters) = before.input_shape, node.output_shape
    mixing = height * width * channels * math.prod(conv.kernel) * filters
    spreading = filters * height * conv.kernel[0] * columns * (width * conv.kernel[1] + rows)
    if mixing + spreading >= node.multiply_adds:
        return None
    return Node(before.name, before.layer, before.input_shape, before.output_shape)


def upsampling_matrices(node: Node[L.Upsample]) -> list[np.ndarray]:
    """For rows and for columns, the (large, small) matrix that upsamples that axis."""
    matrices = []
    for size, factor in zip(node.input_shape, node.layer.factor, strict=False):
        pixels = np.arange(size * factor)
        source = (pixels + 0.5) / factor - 0.5 if node.layer.mode == "bilinear" else pixels // factor
        distance = np.abs(np.clip(source, 0, size - 1)[:, None] - np.arange(size))
        matrices.append(np.maximum(1.0 - distance, 0))
    return matrices


def spreading_matrices(node: Node[L.Convolution], upsampling: Node[L.Upsample]) -> list[np.ndarray]:
    """For rows and for columns: how much a small pixel gives to an output pixel through each kernel tap.

    Upsampling treats each channel alike, so a convolution after it can mix the channels first, on the small
    image. These matrices, of shape (output, small · taps), then do the upsampling, padding and sliding.
    """
    matrices = []
    for window, matrix in zip(node.layer.windows(node.input_shape), upsampling_matrices(upsampling), strict=True):
        padded = np.pad(matrix, (window.zeros, (0, 0)))
        taps = [padded[start : start + window.output_size] for start in range(0, window.span, window.dilation)]
        stacked = np.stack(taps[::-1] if window.transposed else taps, axis=-1)
        matrices.append(stacked.reshape(window.output_size, -1))
    return matrices
