"""Finding each layer's partner from the data that flows through it.

The Keras model runs once with random weights. The PyTorch calls are then replayed one by one: a call with
weights takes as its partner the Keras unit that got the same input, and hands on that unit's output. Where
the flow leaves a choice (layers that read the same tensor, the order of a flatten, a custom weight's axes),
the other options are tried, and the one with which most tensors agree is kept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from torch import Tensor

from model_specs.difference import difference
from parity.porting.feature_order import axis_choices, feature_orders, merged_axes
from parity.porting.forks import Choices, Group
from parity.porting.keras_trace import Trace
from parity.porting.keras_weights import Recipe, Weights
from parity.porting.layouts import INCOMPARABLE, axis_orders, distance, fingerprint, same_fingerprint
from parity.porting.links import Checkpoint, Link, Pair, moved, output_checkpoints, pair_up
from parity.porting.pins import Pins
from parity.porting.sides import KerasSide, TorchSide
from parity.porting.torch_graph import Node, Value, as_array
from parity.porting.torch_trace import family

CLOSE = 1e-3  # A wrong partner puts tensors much further apart than this; a wrong ε does not.
MISMATCH_COST = 0.2
UNUSUAL_COST = 0.05
CLEAR_GAIN = 0.02
MOST_GUESSES = 3
MOST_ROUNDS = 3

Option = TypeVar("Option")


@dataclass
class Pairing:
    """`loose` links the weights of custom layers, which belong to no pair. A perfect match has `cost` 0."""

    pairs: list[Pair]
    loose: list[Link]
    outputs: list[Checkpoint]
    cost: float

    @property
    def links(self) -> list[Link]:
        found = [*self.loose, *(link for pair in self.pairs for link in pair.links.values())]
        return sorted({link.name: link for link in found}.values(), key=lambda link: link.position)


@dataclass
class Matcher:
    """What all attempts at pairing share. `trace` was taken with these inputs and weights."""

    keras: KerasSide
    torch: TorchSide
    trace: Trace
    inputs: Mapping[Value, Tensor]
    weights: Weights
    pins: Pins

    @cached_property
    def layers(self) -> set[Node]:
        """The calls that take parameters as they are. One that gets a computed weight counts as custom."""
        graph = self.torch.graph
        return {n for n in graph.nodes if family(n) and all(v in graph.weights for v in n.weights.values())}

    @cached_property
    def own_weights(self) -> Weights:
        return self.keras.own_weights()

    @cached_property
    def equal_in_size(self) -> bool:
        """Whether the kernels add up to the same. Then a layer that does not fit is misplaced, not resized."""
        sides = ((v.name, v) for v in self.keras.variables), self.torch.model.named_parameters()
        ours, theirs = (
            sum(math.prod(w.shape) for name, w in side if len(w.shape) > 1 and "bias" not in name) for side in sides
        )
        return ours == theirs

    def best(self) -> Pairing:
        best = _Attempt(self, {})
        if all(best.leftovers()):
            best = _Attempt(self, {}, best)
        for _ in range(MOST_ROUNDS):
            start, seen = best, set[Hashable]()
            while unseen := [key for key, group in best.groups.items() if group.forks and key not in seen]:
                # The order of a reshape shows only once the layers around it have their partners.
                key = min(unseen, key=lambda key: isinstance(key, Node))
                seen.add(key)
                best = self._improved(best, key)
            if best is start:
                break
        return best.result()

    def _improved(self, best: "_Attempt", key: Hashable) -> "_Attempt":
        """Try the other options of one group, for as long as a mismatch may be due to it."""
        for move in best.groups[key].moves():
            if (horizon := best.horizon(key)) is None:
                break
            if (changed := move(best.choices)) == best.choices:
                continue
            if _Attempt(self, changed, best, horizon).cost(horizon) < best.cost(horizon) - CLEAR_GAIN:
                best = _Attempt(self, changed, best)
        return best


class _Attempt:
    """One replay of the PyTorch calls up to `horizon`. What `previous` left over becomes loose links."""

    def __init__(
        self,
        matcher: Matcher,
        choices: Choices,
        previous: "_Attempt | None" = None,
        horizon: int | None = None,
    ) -> None:
        self.matcher, self.choices, self.graph = matcher, choices, matcher.torch.graph
        self.outputs = output_checkpoints(self.graph, len(matcher.trace.outputs))
        self.pairs: list[Pair] = []
        self.loose: list[Link] = []
        self.groups: dict[Hashable, Group] = defaultdict(Group)
        self.costs: dict[Value, float] = {}
        self.values = {**self.graph.given, **matcher.inputs}
        self.free = dict.fromkeys(range(len(matcher.trace.units)))
        self.partners: dict[Hashable, frozenset[Hashable]] = {}
        reshapes = {node: axis_choices(len(sizes)) for node in self.graph.nodes if (sizes := merged_axes(node))}
        chosen = {node: self._choose(node, options, node, node) for node, options in reshapes.items()}
        self.orders = feature_orders(self.graph, chosen)
        if previous:
            self._link_loose(*previous.leftovers())
        self._replay(self.graph.nodes[:horizon])
        self.values.clear()

    def cost(self, horizon: int) -> float:
        return sum(cost for value, cost in self.costs.items() if self.graph.producer[value].index < horizon)

    def result(self) -> Pairing:
        values, variables = self.leftovers()
        names, ids = {self.graph.weights[value] for value in values}, set(map(id, variables))
        loose = [link for link in self.loose if link.name in names and id(link.recipe.variables[0]) in ids]
        return Pairing(self.pairs, loose, self.outputs, self.cost(len(self.graph.nodes)))

    def horizon(self, key: Hashable) -> int | None:
        """How far a replay has to go to judge a group's choices, or None if no mismatch depends on them."""
        graph, nodes = self.graph, self.groups[key].nodes
        mismatches = [value for value, cost in self.costs.items() if cost]
        if not (nodes and mismatches):
            return None
        common = set.intersection(*(set(graph.downstream(node)[1:]) for node in nodes))
        meeting = next((pair for pair in self.pairs if graph.producer[pair.entry.value] in common), None)
        agrees = meeting is not None and self.costs.get(meeting.entry.value) == 0
        borne_out = graph.producer[meeting.entry.value].inputs if meeting and agrees else []
        if set(nodes).isdisjoint(graph.cone(mismatches, borne_out)):
            return None
        # Choices are judged at the first layer that they all reach. Later ones would only add noise.
        is_local = not (agrees or self.groups[key].may_stay_unpaired)
        return meeting.node.index + 1 if meeting and is_local else len(graph.nodes)

    def leftovers(self) -> tuple[list[Value], list[Any]]:
        """The weights that no paired layer has, in the order of their first use."""
        used = dict.fromkeys(v for node in self.graph.nodes for v in node.inputs if v in self.graph.weights)
        keras = self.matcher.keras
        entry = {key: index for index, key in enumerate(self.matcher.trace.entered)}
        variables = [variable for variable in keras.variables if id(variable) not in self.partners]
        variables.sort(key=lambda variable: entry.get(id(keras.owner[id(variable)]), len(entry)))
        return [value for value in used if value not in self.partners], variables

    def _choose(self, fork: Hashable, options: Sequence[Option], key: Hashable, node: Node) -> Option:
        self.groups[key].nodes.append(node)
        if len(options) > 1:
            self.groups[key].forks[fork] = len(options)
        return options[self.choices.get(fork, 0) % len(options)]

    def _link_loose(self, values: list[Value], variables: list[Any]) -> None:
        matcher, owner = self.matcher, self.matcher.keras.owner
        parameters = dict(matcher.torch.model.named_parameters())
        for value in values:
            name, node = self.graph.weights[value], self.graph.consumers[value][0]
            options = [
                (variable, axes)
                for variable in variables
                if (name in parameters or not variable.trainable) and matcher.pins.allow(owner[id(variable)].name, name)
                for axes in axis_orders(variable.shape, value.shape)
            ]
            if options and "parametrizations" not in name.split("."):
                variable, axes = self._choose(value, options, math.prod(value.shape), node)
                variables = [other for other in variables if other is not variable]
                link = Link(name, moved(Recipe((variable,)), axes, value.shape), owner[id(variable)].name, node.index)
                self.loose.append(link)
                self.values[value] = value.tensor(link.to_torch(matcher.weights))

    def _replay(self, nodes: Sequence[Node]) -> None:
        follows: dict[Value, frozenset[int]] = {}
        remaining = Counter(map(family, self.matcher.layers))
        for node in nodes:
            upstream = frozenset().union(*(follows.get(value, ()) for value in node.inputs))
            pair = None
            if node in self.matcher.layers:
                pair = self._partner(node, upstream, remaining[family(node)])
                remaining[family(node)] -= 1
                self.costs[node.outputs[0]] = INCOMPARABLE  # Until it is measured against a partner.
            if pair:
                upstream = frozenset([pair.position])
                self._accept(pair)
            self.values.update(node.run(self.values))
            follows.update(dict.fromkeys(node.outputs, upstream))
            if pair:
                pair.difference, *_ = (self._hand_on(checkpoint) for checkpoint in pair.exits)
        for checkpoint in (checkpoint for checkpoint in self.outputs if checkpoint.value in self.values):
            self._hand_on(checkpoint)

    def _accept(self, pair: Pair) -> None:
        self.pairs.append(pair)
        del self.free[pair.position]
        both = self._weights_of(pair.node, pair.position)
        self.partners.update(dict.fromkeys(both, both))
        for role, link in pair.links.items():
            value = pair.node.weights[role]
            self.values[value] = value.tensor(link.to_torch(self.matcher.weights))
        # A wide input shows a wrong order better than a narrow output. Padding may change its shape.
        actual = as_array(self.values[pair.entry.value])
        if (expected := pair.entry.expected(self.matcher.trace, actual)) is not None:
            self._charge(pair.entry, distance(expected, actual))
            # Where axes are equally long, a wrong order fits as well, so the usual one has to be preferred.
            usual = pair.entry.in_usual_layout(self.matcher.trace)
            if pair.entry.moves_channels and usual.shape == actual.shape and distance(usual, expected) > CLOSE:
                self.costs[pair.entry.value] += UNUSUAL_COST

    def _charge(self, checkpoint: Checkpoint, apart: float) -> None:
        self.costs[checkpoint.value] = MISMATCH_COST + apart if apart > CLOSE else 0

    def _hand_on(self, checkpoint: Checkpoint) -> float:
        """Measure, then carry on with Keras's tensor so that the next layer is recognised."""
        actual = as_array(self.values[checkpoint.value])
        expected = checkpoint.expected(self.matcher.trace, actual)
        self._charge(checkpoint, INCOMPARABLE if expected is None else distance(expected, actual))
        if expected is None:
            return math.inf
        self.values[checkpoint.value] = checkpoint.value.tensor(expected)
        return difference(expected, actual)

    def _weights_of(self, node: Node, position: int) -> frozenset[Hashable]:
        return frozenset([*node.weights.values(), *map(id, self.matcher.trace.units[position].variables)])

    def _may_pair(self, node: Node, position: int) -> bool:
        """A shared layer keeps the partner that it had on its first call, and a direction its own."""
        unit = self.matcher.trace.units[position]
        if getattr(node.layer, "bidirectional", False) and node.arguments["reverse"] != unit.layer.go_backwards:
            return False
        both = self._weights_of(node, position)
        faithful = all(self.partners.get(weight, both) == both for weight in both)
        return faithful and self.matcher.pins.allow(unit.path, node.path)

    def _partner(self, node: Node, upstream: frozenset[int], calls_left: int) -> Pair | None:
        matcher, units, kind = self.matcher, self.matcher.trace.units, family(node)
        own_print = fingerprint(as_array(self.values[node.inputs[0]]))
        relatives = [position for position in self.free if units[position].family == kind]
        same_input = [p for p in relatives if same_fingerprint(own_print, units[p].input_print)]
        same_place = [p for p in relatives if upstream & units[p].follows or upstream == units[p].follows]
        evident = relatives if matcher.pins.of_torch(node.path) else sorted({*same_input, *same_place})

        def pairs(positions: Sequence[int], fitting: bool) -> list[Pair]:
            allowed = (position for position in positions if self._may_pair(node, position))
            found = (pair_up(self.graph, node, matcher.trace, p, matcher.weights, self.orders) for p in allowed)
            return [pair for pair in found if not (fitting and pair.misshapen)]

        certain = pairs(same_input, fitting=True)
        tied = certain or pairs(evident, fitting=True)
        if not tied:
            resized = pairs(same_input or evident, fitting=False)
            elsewhere = pairs(relatives, fitting=True)[:MOST_GUESSES]
            tied = (elsewhere or resized) if matcher.equal_in_size else (resized or elsewhere)
        options: list[Pair | None] = [*(sorted(tied, key=self._holds_other_weights) if tied[1:] else tied)]
        siblings = node.inputs[0].shape, upstream
        if not tied or (not certain and calls_left > len(relatives)):
            options.append(None)
            self.groups[siblings].may_stay_unpaired = True
        return self._choose(node, options, siblings, node)

    def _holds_other_weights(self, pair: Pair) -> bool:
        """Between equal options, the layer from which the weights were copied is the one that is meant."""
        own, given = self.matcher.own_weights, self.graph.given
        return not any(
            same_fingerprint(fingerprint(link.to_torch(own)), fingerprint(as_array(given[pair.node.weights[role]])))
            for role, link in pair.links.items()
            if "weight" in role
        )
