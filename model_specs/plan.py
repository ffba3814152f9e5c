"""From layer specs to named nodes with known shapes: what both sides build."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.record import Shape, show_shape

MAX_LAYERS = 1_000
MAX_NESTING = 8
MAX_VALUES = 500_000_000
"""The most parameters in a model, and the most values in one sample's output of a layer."""

Spec = TypeVar("Spec", bound=L.LayerSpec, covariant=True)


@dataclass(frozen=True)
class Node(Generic[Spec]):
    """One layer in its place. Its name is the same in Keras, in PyTorch and in checkpoints."""

    name: str
    layer: Spec
    input_shape: Shape
    output_shape: Shape
    branches: tuple["Chain", ...] = ()
    """A residual block's layers and its shortcut."""
    upsampling: "Node[L.Upsample] | None" = None
    """The upsampling before a convolution, where the convolution does that too (see `speedups`)."""

    @property
    def label(self) -> str:
        return f"{self.upsampling.name} + {self.name}" if self.upsampling else self.name

    @property
    def arriving_shape(self) -> Shape:
        return (self.upsampling or self).input_shape

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self.layer.weight_shapes(self.input_shape)

    @property
    def parameter_count(self) -> int:
        """Trainable values of this node alone."""
        return sum(math.prod(shape) for role, shape in self.weight_shapes.items() if role not in L.STATISTICS)

    @property
    def multiply_adds(self) -> int:
        """For one sample."""
        if not isinstance(self.layer, L.Linear):
            return 0
        pixels = self.input_shape if isinstance(self.layer, L.ConvTranspose) else self.output_shape
        return math.prod(self.weight_shapes["kernel"]) * math.prod(pixels[:-1])


Chain = tuple[Node[L.LayerSpec], ...]


def walk(nodes: Iterable[Node[L.LayerSpec]]) -> Iterator[Node[L.LayerSpec]]:
    """Every node in the order of the data flow, so a block follows its branches."""
    for node in nodes:
        for branch in node.branches:
            yield from walk(branch)
        yield node


def end_shape(chain: Chain, start: Shape) -> Shape:
    return chain[-1].output_shape if chain else start


class Planner:
    """Plans the parts of one model, numbering its layers by type."""

    def __init__(self, input_shape: Shape) -> None:
        self.input_shape = input_shape
        self.counts: Counter[str] = Counter()

    def first_part(self, layers: Sequence[L.LayerSpec], wanted: Shape | None) -> Chain:
        """A part that starts with a dense layer takes images too."""
        flatten = [L.Flatten()] if len(self.input_shape) > 1 and isinstance(layers[0], L.Dense) else []
        return self._part([*flatten, *layers], self.input_shape, wanted)

    def decoder(self, layers: Sequence[L.LayerSpec], latent_shape: Shape) -> Chain:
        """A decoder that ends with a dense layer gives images too."""
        reshape = [L.Reshape()] if len(self.input_shape) > 1 and isinstance(layers[-1], L.Dense) else []
        return self._part([*layers, *reshape], latent_shape, self.input_shape)

    def _part(self, layers: Sequence[L.LayerSpec], shape: Shape, wanted: Shape | None) -> Chain:
        """Plan a chain whose last kernel layer, if its size is left out, is sized to give `wanted`."""
        filled = list(layers)
        kernels = [(place, layer) for place, layer in enumerate(layers) if isinstance(layer, L.Linear)]
        if kernels and wanted:
            place, last = kernels[-1]
            if getattr(last, last.size_field) is None:
                size = math.prod(wanted) if isinstance(last, L.Dense) else wanted[-1]
                filled[place] = last.model_copy(update={last.size_field: size})
        return self._chain(filled, shape, depth=0)

    def _chain(self, layers: Sequence[L.LayerSpec], shape: Shape, depth: int) -> Chain:
        nodes: list[Node[L.LayerSpec]] = []
        for layer, following in zip(layers, [*layers[1:], None], strict=False):
            activation = layer.activation if isinstance(layer, L.Activated) else None
            if isinstance(layer, L.Linear) and isinstance(following, L.BatchNorm) and not activation:
                # The normalisation would subtract it again.
                layer = layer.model_copy(update={"bias": False})
            nodes.append(self._node(self._with_input_size(layer), shape, depth))
            shape = nodes[-1].output_shape
            if activation:
                nodes.append(self._node(L.Activation(function=activation), shape, depth))
        return tuple(nodes)

    def _with_input_size(self, layer: L.LayerSpec) -> L.LayerSpec:
        if isinstance(layer, L.Reshape) and layer.shape is None:
            return L.Reshape(shape=self.input_shape)
        if isinstance(layer, L.Crop) and layer.size is None and len(self.input_shape) == 3:
            return L.Crop(size=(self.input_shape[0], self.input_shape[1]))
        return layer

    def _node(self, layer: L.LayerSpec, shape: Shape, depth: int) -> Node[L.LayerSpec]:
        kind = layer.function if isinstance(layer, L.Activation) else layer.type
        self.counts[kind] += 1
        name = f"{kind}_{self.counts[kind]}"
        if self.counts.total() > MAX_LAYERS or depth > MAX_NESTING:
            raise InputError(f"A model may have {MAX_LAYERS:,} layers, nested {MAX_NESTING} deep at most.")
        branches: tuple[Chain, ...] = ()
        if isinstance(layer, L.Residual):
            branches = tuple(self._chain(side, shape, depth + 1) for side in (layer.layers, layer.shortcut))
        with _blaming(name):
            output = _joined_shape(branches, shape) if branches else layer.output_shape(shape)
            if math.prod(output) > MAX_VALUES:
                raise InputError(f"its output, {show_shape(output)}, is past the limit of {MAX_VALUES:,} values")
        return Node(name, layer, shape, output, branches)


def _joined_shape(branches: tuple[Chain, ...], shape: Shape) -> Shape:
    main, shortcut = (end_shape(branch, shape) for branch in branches)
    if main != shortcut:
        raise InputError(
            f"its layers give {show_shape(main)} and its shortcut {show_shape(shortcut)}. Make them equal, "
            "for example with a shortcut of one 1×1 convolution"
        )
    return main


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Layer {name} is impossible: {error}.") from None
