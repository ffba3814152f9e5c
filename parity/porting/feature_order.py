"""The order of features around a flatten or a reshape, which the weights next to it have to follow."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from parity.porting.layouts import without_ones
from parity.porting.torch_graph import Graph, Node, Value
from parity.porting.torch_trace import family

RESHAPES = ("flatten", "unflatten", "view", "reshape", "view_as", "reshape_as")
MOST_AXES = 4

# PyTorch's feature j, along a value's axis of this length, is Keras's feature order[j].
Orders = dict[Value, np.ndarray]


def merged_axes(node: Node) -> tuple[int, ...]:
    """The sizes of the axes that this call merges into one, or splits one into. The batch does not count."""
    if node.name not in RESHAPES:
        return ()
    shapes = sorted((without_ones(value.shape) for value in (node.inputs[0], node.outputs[0])), key=len)
    narrow, wide = map(list, shapes)
    while narrow and narrow[-1] == wide[-1]:
        del narrow[-1], wide[-1]
    for start in range(len(wide) - 1):
        if narrow and math.prod(wide[start:]) == narrow[-1] and len(wide) - start <= MOST_AXES:
            is_batch = start == 0 and node.inputs[0].shape[0] != node.outputs[0].shape[0]
            return () if is_batch else tuple(wide[start:])
    return ()


def axis_choices(count: int) -> list[tuple[int, ...]]:
    """The orders in which Keras may hold the merged axes: as they are, channels last, then the rest."""
    plain, channels_last = tuple(range(count)), (*range(1, count), 0)
    return list(dict.fromkeys([plain, channels_last, *itertools.permutations(plain)]))


def _keeps_apart(node: Node) -> bool:
    """Whether each feature goes through the call on its own."""
    mixing = family(node) in ("linear", "transposed", "embedding", "recurrent", "attention")
    return bool(node.inputs) and not mixing and node.name not in ("matmul", "einsum")


def feature_orders(graph: Graph, chosen: Mapping[Node, tuple[int, ...]]) -> Orders:
    """Spread each reshape's order of axes to the layers that read the flat vector, or that make it."""
    orders: Orders = {}
    for node, axes in chosen.items():
        if axes == tuple(sorted(axes)):
            continue
        sizes = [merged_axes(node)[axis] for axis in axes]
        order = np.arange(math.prod(sizes)).reshape(sizes).transpose(np.argsort(axes)).ravel()
        value = min(node.inputs[0], node.outputs[0], key=lambda value: len(without_ones(value.shape)))
        while (maker := graph.producer.get(value)) and maker is not node:
            if not (_keeps_apart(maker) and len(order) in maker.inputs[0].shape):
                break
            value = maker.inputs[0]
        orders[value] = order
    for node in graph.nodes if orders else ():
        reordered = [value for value in node.inputs if value in orders]
        if reordered and _keeps_apart(node) and len(orders[reordered[0]]) in node.outputs[0].shape:
            orders[node.outputs[0]] = orders[reordered[0]]
        elif reordered and node.name in ("cat", "concat", "concatenate", "hstack"):
            parts = [orders.get(value, np.arange(value.shape[-1])) for value in node.inputs]
            starts = itertools.accumulate(map(len, parts), initial=0)
            orders[node.outputs[0]] = np.concatenate([p + s for p, s in zip(parts, starts, strict=False)])
    return orders
