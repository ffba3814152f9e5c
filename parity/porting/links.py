"""A Keras unit and its PyTorch call: which weight is which, and where their tensors must be equal."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from parity.porting.feature_order import Orders
from parity.porting.keras_trace import Call, Trace
from parity.porting.keras_weights import Recipe, Weights
from parity.porting.layouts import Axes, axis_orders, channels_first, laid_out_like, without_ones
from parity.porting.torch_graph import Graph, Node, Value
from parity.porting.torch_trace import family

ELEMENTWISE = ("batch_norm", "layer_norm", "group_norm", "prelu")


@dataclass(frozen=True, eq=False)
class Link:
    """A PyTorch weight and its Keras source. A `spare` one is added to another, as an LSTM's second bias."""

    name: str
    recipe: Recipe
    keras_layer: str
    position: int
    spare: bool = False
    unordered: Recipe | None = None  # What a port gets if it overlooks the flatten order.

    @property
    def torch_module(self) -> str:
        return self.name.rpartition(".")[0].removesuffix("out_proj").rstrip(".") or self.name

    def to_torch(self, weights: Weights) -> np.ndarray:
        array = self.recipe(weights)
        return np.zeros_like(array) if self.spare else array


def to_keras(links: Iterable[Link], state: Mapping[str, np.ndarray]) -> dict[int, np.ndarray]:
    """The way back. A recipe only moves elements, so running it on their indices shows where each went."""
    weights: dict[int, np.ndarray] = {}
    for link in links:
        variables, array = link.recipe.variables, state[link.name]
        ends = np.cumsum([np.prod(variable.shape, dtype=int) for variable in variables])
        indices = np.split(np.arange(ends[-1]), ends[:-1])
        shaped = {id(v): part.reshape(v.shape) for v, part in zip(variables, indices, strict=True)}
        flat = np.zeros(ends[-1], array.dtype)
        flat[link.recipe(shaped)] = array
        for variable, part in zip(variables, np.split(flat, ends[:-1]), strict=True):
            weights[id(variable)] = weights.get(id(variable), 0) + part.reshape(variable.shape)
    return weights


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A PyTorch value, and the Keras tensor that it must equal in some order of axes."""

    value: Value
    read: Callable[[Trace], np.ndarray]
    moves_channels: bool = False
    order: np.ndarray | None = None
    is_output: bool = False
    in_any_order: bool = False

    def _reordered(self, array: np.ndarray) -> np.ndarray:
        return array[..., self.order] if self.order is not None and self.order.shape == array.shape[-1:] else array

    def _usual_axes(self, rank: int) -> Axes:
        return channels_first(rank) if self.moves_channels else tuple(range(rank))

    def in_usual_layout(self, trace: Trace) -> np.ndarray:
        array = self._reordered(self.read(trace))
        return array.transpose(self._usual_axes(array.ndim))

    def expected(self, trace: Trace, actual: np.ndarray) -> np.ndarray | None:
        return self.laid_out(self.read(trace), actual)

    def laid_out(self, keras_tensor: np.ndarray, actual: np.ndarray) -> np.ndarray | None:
        """`keras_tensor` laid out like `actual`, or None where no order of its axes gives that shape."""
        array = self._reordered(keras_tensor)
        usual = self._usual_axes(array.ndim)
        if self.in_any_order and array.size == actual.size:
            return np.sort(array, None)[actual.argsort(None).argsort()].reshape(actual.shape)
        if not self.is_output:
            return laid_out_like(array, actual, axis_orders(array.shape, actual.shape, usual))
        # Users see the outputs, so only the two conventions count as the same there.
        conventions = dict.fromkeys([usual, tuple(range(array.ndim)), channels_first(array.ndim)])
        shape = without_ones(actual.shape)
        return laid_out_like(array, actual, [a for a in conventions if without_ones(array.transpose(a).shape) == shape])


def output_checkpoints(graph: Graph, count: int) -> list[Checkpoint]:
    return [
        Checkpoint(value, partial(_model_output, index), len(value.shape) > 3, is_output=True)
        for index, value in enumerate(graph.outputs[:count])
    ]


def _unit_output(position: int, index: int, trace: Trace) -> np.ndarray:
    return trace.units[position].outputs[index]


def _model_output(index: int, trace: Trace) -> np.ndarray:
    return trace.outputs[index]


def fitted(recipe: Recipe, shape: Axes, target: Axes, elementwise: bool) -> Recipe | None:
    """`recipe`, which gives `shape`, made to give `target`. A dense kernel fits a 1×1 convolution."""
    if shape == target:
        return recipe
    if elementwise:
        orders = axis_orders(shape, target, (len(shape) - 1, *range(len(shape) - 1)))
        return moved(recipe, orders[0], target) if orders else None
    if len(shape) == 3 and target == (shape[0], 1, shape[2], shape[1]):  # A Conv2d as wide as its input.
        return moved(recipe, (0, 2, 1), target)
    same = len(shape) != len(target) and shape[0] == target[0] and without_ones(shape) == without_ones(target)
    return moved(recipe, tuple(range(len(shape))), target) if same else None


def moved(recipe: Recipe, axes: Axes, shape: Axes) -> Recipe:
    return recipe.then(lambda array: array.transpose(axes).reshape(shape))


@dataclass(eq=False)
class Pair:
    """`links` holds the weights that have a partner, by role. `difference` was measured while pairing."""

    node: Node
    unit: Call
    position: int
    entry: Checkpoint
    exits: list[Checkpoint]
    links: dict[str, Link] = field(default_factory=dict)
    difference: float = np.inf

    @property
    def unmatched(self) -> list[str]:
        """The roles that only one side has, or whose shapes differ."""
        return [role for role in {**self.unit.recipes, **self.node.weights} if role not in self.links]

    @property
    def misshapen(self) -> list[str]:
        return [role for role in self.unmatched if role in self.unit.recipes and role in self.node.weights]

    @property
    def fits(self) -> bool:
        """Whether the two can compute the same, given neutral values for their unmatched weights."""
        return all(self.neutral(role) is not None for role in self.unmatched)

    def neutral(self, role: str) -> float | None:
        """The value at which a weight has no effect, or at which its shape does not matter."""
        if "bias" in role or role == "running_mean":
            return 0.0
        if self.unit.family in ELEMENTWISE:
            return 0.25 if self.unit.family == "prelu" else 1.0
        return None


def pair_up(graph: Graph, node: Node, trace: Trace, position: int, weights: Weights, orders: Orders) -> Pair:
    unit = trace.units[position]
    elementwise = unit.family in ELEMENTWISE
    moves = node.name.startswith("conv") or family(node) in ("batch_norm", "group_norm", "prelu")
    columns, rows = orders.get(node.inputs[0]), orders.get(node.outputs[0])
    entry = Checkpoint(node.inputs[0], lambda trace: trace.units[position].input, moves, columns)
    exits = [
        Checkpoint(value, partial(_unit_output, position, index), moves, orders.get(value))
        for index, value in enumerate(node.outputs[: len(unit.outputs)])
    ]
    pair = Pair(node, unit, position, entry, exits)
    for role, value in node.weights.items():
        spare = role == "bias_hh" and role not in unit.recipes
        source = unit.recipes.get("bias_ih" if spare else role)
        plain = source and fitted(source, source(weights).shape, value.shape, elementwise)
        if plain:
            recipe = plain
            if rows is not None and value.shape[:1] == rows.shape:
                recipe = recipe.then(lambda array: array[rows])
            if columns is not None and role in ("weight", "weight_ih") and value.shape[1:2] == columns.shape:
                recipe = recipe.then(lambda array: array[:, columns])
            unordered = None if recipe is plain else plain
            pair.links[role] = Link(graph.weights[value], recipe, unit.name, node.index, spare, unordered)
    # Where the sizes differ, the flatten order could not be measured.
    pair.entry = replace(entry, in_any_order=not pair.fits)
    return pair
