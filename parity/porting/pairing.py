"""Finding each layer's partner from the data that flows through it.

The Keras model runs once with random weights. The PyTorch calls are then replayed one by one: a call with
weights takes as its partner the Keras unit that got the same input, and hands on that unit's output. Where
the flow leaves a choice (layers that read the same tensor, the order of a flatten, a custom weight's axes),
the other options are tried, and the one with which most tensors agree is kept.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from torch import Tensor

from parity.difference import difference
from parity.porting.feature_order import axis_choices, feature_orders, merged_axes
from parity.porting.keras_trace import Trace
from parity.porting.keras_weights import Recipe, Weights
from parity.porting.layouts import INCOMPARABLE, axis_orders, distance, fingerprint, same_fingerprint
from parity.porting.links import Checkpoint, Link, Pair, moved, output_checkpoints, pair_up, weight_arguments
from parity.porting.pins import Pins
from parity.porting.sides import KerasSide, TorchSide
from parity.porting.torch_graph import Node, Value, as_array
from parity.porting.torch_trace import family

CLOSE = 0.01  # A wrong partner puts tensors much further apart than this; a wrong ε does not.
MISMATCH_COST = 0.2
CLEAR_GAIN = 0.02
MOST_COMBINATIONS = 48
MOST_ROUNDS = 3

Option = TypeVar("Option")
Choices = Mapping[Hashable, int]


@dataclass(frozen=True)
class _Fork:
    """A place with several options. Forks of one `group` compete for the same partners."""

    options: int
    group: Hashable


@dataclass
class Pairing:
    """`loose` links the weights of custom layers, which belong to no pair. A perfect match has `cost` 0."""

    pairs: list[Pair] = field(default_factory=list)
    loose: list[Link] = field(default_factory=list)
    outputs: list[Checkpoint] = field(default_factory=list)
    cost: float = 0.0

    @property
    def links(self) -> list[Link]:
        found = [*self.loose, *(link for pair in self.pairs for link in pair.links.values())]
        return sorted({link.name: link for link in found}.values(), key=lambda link: link.position)


@dataclass
class Matcher:
    """What all attempts at pairing share. `trace` has these inputs and weights."""

    keras: KerasSide
    torch: TorchSide
    trace: Trace
    inputs: Mapping[Value, Tensor]
    weights: Weights
    pins: Pins

    @cached_property
    def layers(self) -> list[Node]:
        """The calls that take parameters as they are. One that gets a computed weight counts as custom."""
        graph = self.torch.graph
        with_weights = (node for node in graph.nodes if family(node))
        return [
            node for node in with_weights if all(v in graph.weights for v in weight_arguments(node).values())
        ]

    @cached_property
    def own_weights(self) -> Weights:
        return self.keras.own_weights()

    def best(self) -> Pairing:
        best = _Attempt(self, {}, None)
        if any(best.leftovers()):
            best = _Attempt(self, {}, best)
        for _ in range(MOST_ROUNDS):
            start = best
            for group in dict.fromkeys(fork.group for fork in start.forks.values()):
                for choices in best.alternatives(group):
                    if not best.is_suspect(group):
                        break
                    attempt = _Attempt(self, {**best.choices, **choices}, best)
                    if attempt.result.cost < best.result.cost - CLEAR_GAIN:
                        best = attempt

            if best is start:
                break
        return best.result


class _Attempt:
    """One replay of the PyTorch calls, with the given choice at each fork and the first at all others."""

    def __init__(self, matcher: Matcher, choices: Choices, previous: "_Attempt | None") -> None:
        self.matcher, self.choices = matcher, choices
        self.graph = graph = matcher.torch.graph
        self.result = Pairing(outputs=output_checkpoints(graph, len(matcher.trace.outputs)))
        self.forks: dict[Hashable, _Fork] = {}
        self.members: dict[Hashable, list[Node]] = defaultdict(list)
        self.matches: set[Value] = set()
        self.mismatches: list[Value] = []
        self.values = {**graph.given, **matcher.inputs}
        self.free = dict.fromkeys(range(len(matcher.trace.units)))
        self.partners: dict[Hashable, frozenset[Hashable]] = {}
        reshapes = {node: axis_choices(len(sizes)) for node in graph.nodes if (sizes := merged_axes(node))}
        self.orders = feature_orders(graph, {n: self._choose(n, axes, n, n) for n, axes in reshapes.items()})
        if previous:
            self._link_loose(*previous.leftovers())
        self._replay()
        del self.values
        names, variables = self.leftovers()
        loose_ids = {id(variable) for variable in variables}
        self.result.loose = [
            link
            for link in self.result.loose
            if link.name in map(graph.weights.get, names) and id(link.recipe.variables[0]) in loose_ids
        ]

    def _choose(self, key: Hashable, options: Sequence[Option], group: Hashable, node: Node) -> Option:
        self.members[group].append(node)
        if len(options) > 1:
            self.forks[key] = _Fork(len(options), group)
        return options[self.choices.get(key, 0) % len(options)]

    def is_suspect(self, group: Hashable) -> bool:
        """Whether a mismatch depends on this group's choices, other than through a tensor that agrees."""
        if not (self.mismatches and (members := self.members.get(group))):
            return False
        common = set.intersection(*(set(self.graph.downstream(node)[1:]) for node in members))
        meeting = next(
            (p.entry.value for p in self.result.pairs if self.graph.producer[p.entry.value] in common), None
        )
        borne_out = self.graph.producer[meeting].inputs if meeting in self.matches else []
        return not set(members).isdisjoint(self.graph.cone(self.mismatches, borne_out))

    def alternatives(self, group: Hashable) -> Iterator[Choices]:
        forks = {key: fork for key, fork in self.forks.items() if fork.group == group}

        ranges = [range(fork.options) for fork in forks.values()]
        if math.prod(map(len, ranges)) <= MOST_COMBINATIONS:
            options = (dict(zip(forks, picks, strict=True)) for picks in itertools.product(*ranges))
        else:
            options = ({key: pick} for key, picks in zip(forks, ranges, strict=True) for pick in picks)
        yield from (o for o in options if any(self.choices.get(key, 0) != pick for key, pick in o.items()))

    def leftovers(self) -> tuple[list[Value], list[Any]]:
        """The weights that were used, but by no paired layer, in the order of their first use."""
        used = dict.fromkeys(v for node in self.graph.nodes for v in node.inputs if v in self.graph.weights)
        keras = self.matcher.keras
        entry = {key: index for index, key in enumerate(self.matcher.trace.entered)}
        variables = [v for v in keras.variables if id(v) not in self.partners]
        variables.sort(key=lambda variable: entry.get(id(keras.owner[id(variable)]), len(entry)))
        return [value for value in used if value not in self.partners], variables

    def _link_loose(self, values: list[Value], variables: list[Any]) -> None:
        matcher, pins = self.matcher, self.matcher.pins
        parameters = dict(matcher.torch.model.named_parameters())
        for value in values:
            name, node = self.graph.weights[value], self.graph.consumers[value][0]
            options = [
                (variable, axes)
                for variable in variables
                if (name in parameters or not variable.trainable)
                and "parametrizations" not in name.split(".")
                and pins.allow(matcher.keras.owner[id(variable)].name, name)
                for axes in axis_orders(variable.shape, value.shape)
            ]
            if options:
                variable, axes = self._choose(value, options, math.prod(value.shape), node)
                variables = [other for other in variables if other is not variable]
                owner = matcher.keras.owner[id(variable)].name
                link = Link(name, moved(Recipe((variable,)), axes, value.shape), owner, node.index)
                self.result.loose.append(link)
                self.values[value] = value.tensor(link.to_torch(matcher.weights))

    def _replay(self) -> None:
        follows: dict[Value, frozenset[int]] = {}
        trace = self.matcher.trace
        remaining = Counter(map(family, self.matcher.layers))
        for node in self.graph.nodes:
            upstream = frozenset().union(*(follows.get(value, ()) for value in node.inputs))
            pair = None
            if node in self.matcher.layers:
                pair = self._partner(node, upstream, remaining[family(node)])
                remaining[family(node)] -= 1
                self.result.cost += 0 if pair else INCOMPARABLE
            if pair:
                upstream = frozenset([pair.position])
                self._accept(pair)
                self._measure_entry(pair)
            self.values.update(node.run(self.values))
            follows.update(dict.fromkeys(node.outputs, upstream))
            if pair:
                pair.difference, *_ = (self._measure(checkpoint, trace) for checkpoint in pair.exits)
        for checkpoint in self.result.outputs:
            self._measure(checkpoint, trace)

    def _accept(self, pair: Pair) -> None:
        self.result.pairs.append(pair)
        del self.free[pair.position]
        arguments = weight_arguments(pair.node)
        both = frozenset([*arguments.values(), *map(id, pair.unit.variables)])
        self.partners.update(dict.fromkeys(both, both))
        for role, link in pair.links.items():
            self.values[arguments[role]] = arguments[role].tensor(link.to_torch(self.matcher.weights))

    def _measure_entry(self, pair: Pair) -> None:
        """A wide input shows a wrong order better than a narrow output. Padding may change its shape."""
        actual = as_array(self.values[pair.entry.value])
        if (expected := pair.entry.expected(self.matcher.trace, actual)) is not None:
            self._charge(pair.entry, distance(expected, actual))

    def _charge(self, checkpoint: Checkpoint, apart: float) -> None:
        if apart > CLOSE:
            self.result.cost += MISMATCH_COST + apart
            self.mismatches.append(checkpoint.value)
        else:
            self.matches.add(checkpoint.value)

    def _measure(self, checkpoint: Checkpoint, trace: Trace) -> float:
        """Add to the cost, and carry on with Keras's tensor so that the next layer is recognised."""
        actual = as_array(self.values[checkpoint.value])
        expected = checkpoint.expected(trace, actual)
        self._charge(checkpoint, INCOMPARABLE if expected is None else distance(expected, actual))
        if expected is None:
            return math.inf
        self.values[checkpoint.value] = checkpoint.value.tensor(expected)
        return difference(expected, actual)

    def _partner(self, node: Node, upstream: frozenset[int], calls_left: int) -> Pair | None:
        matcher, units = self.matcher, self.matcher.trace.units
        own_print = fingerprint(as_array(self.values[node.inputs[0]]))
        relatives = [position for position in self.free if units[position].family == family(node)]
        ranked: dict[tuple[bool, ...], list[Pair]] = defaultdict(list)
        for position in relatives:
            unit = units[position]
            # A shared layer keeps the partner that it had on its first call.
            both = frozenset([*weight_arguments(node).values(), *map(id, unit.variables)])
            if any(self.partners.get(weight, both) != both for weight in both):
                continue
            if not matcher.pins.allow(unit.path, node.path):
                continue
            pair = pair_up(self.graph, node, matcher.trace, position, matcher.weights, self.orders)
            same_input = same_fingerprint(own_print, unit.input_print)
            same_place = bool(upstream & unit.follows) or upstream == unit.follows
            evident = same_input or same_place or bool(matcher.pins.of_torch(node.path))
            fits = not pair.misshapen
            if fits or evident:
                ranked[fits and evident, evident, same_input].append(pair)
        if not ranked:
            return None
        rank = max(ranked)
        tied = ranked[rank]
        options: list[Pair | None] = [*sorted(tied, key=self._holds_other_weights)] if tied[1:] else [*tied]
        if not all(rank) and calls_left > len(relatives):
            options.append(None)
        return self._choose(node, options, own_print.astype("float32").tobytes(), node)

    def _holds_other_weights(self, pair: Pair) -> bool:
        """Between equal options, the layer from which the weights were copied is the one that is meant."""
        arguments, own = weight_arguments(pair.node), self.matcher.own_weights
        return not any(
            same_fingerprint(
                fingerprint(link.to_torch(own)), fingerprint(as_array(self.graph.given[arguments[role]]))
            )
            for role, link in pair.links.items()
            if "weight" in role
        )
