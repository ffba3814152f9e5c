"""The part of both models in which a difference arises, and what can be said of it without a mend."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from parity.porting.feature_order import RESHAPES
from parity.porting.keras_trace import Call, Trace
from parity.porting.layouts import fingerprint, same_fingerprint
from parity.porting.links import Checkpoint, Pair
from parity.porting.lockstep import Lockstep, Reading
from parity.porting.report import UNKNOWN_CAUSE, Finding, Placed
from parity.porting.torch_graph import Node, as_array, tap


@dataclass
class Stretch:
    """From the last tensors that agree to a `checkpoint` that does not, as `reading` shows in one `trial`.

    `pair` is the one that the checkpoint belongs to, or None at the models' outputs.
    """

    lockstep: Lockstep
    checkpoint: Checkpoint
    pair: Pair | None
    trial: int
    reading: Reading

    @property
    def trace(self) -> Trace:
        return self.lockstep.traces[self.trial]

    @property
    def nodes(self) -> list[Node]:
        return self.lockstep.cone(self.checkpoint)

    @cached_property
    def calls(self) -> list[Call]:
        """The Keras calls that lead here, from the last layers with weights on."""
        if self.pair:
            starts = self.pair.unit.follows
        else:
            starts = self.trace.output_follows[self.lockstep.graph.outputs.index(self.checkpoint.value)]
        return [call for call in self.trace.calls if call.leads & starts or call.leads == starts]

    @property
    def ends_in_layer(self) -> bool:
        return self.pair is not None and self.checkpoint is self.pair.exits[0]

    @property
    def is_one_layer(self) -> bool:
        return self.pair is not None and self.pair.entry.value in self.lockstep.settled[0]

    @property
    def nearest_layer(self) -> str | None:
        return self.pair.unit.name if self.pair else self.calls[-1].name if self.calls else None

    def maker_of(self, node: Node, result: Tensor | None) -> str | None:
        """The Keras layer that gives what the mended `node` gives, or else the nearest one."""
        if result is None or (self.pair and self._is_part_of(self.pair.node, node)):
            return self.nearest_layer
        wanted = fingerprint(as_array(result))
        makers = [call for call in self.calls if same_fingerprint(call.result_print, wanted, 1e-4)]
        if not makers:
            return self.nearest_layer
        return makers[-1 if node.name in RESHAPES else 0].name  # A reshape repeats the values before it.

    @staticmethod
    def _is_part_of(layer: Node, node: Node) -> bool:
        """A stock module may make several calls, as a convolution that pads first."""
        return node.index == layer.index or (node.name == "pad" and node.layer is layer.layer is not None)

    def finding(
        self, node: Node, layer: str | None, size: float, cause: str = UNKNOWN_CAUSE, fix: str | None = None
    ) -> Placed:
        module = self.lockstep.graph.module_near(node)
        return node.index, Finding("architecture", layer, module, size, cause, fix)

    def described(self) -> Placed:
        """The place and both sides' settings, with a cause only where the tensors themselves show one."""
        pair, size = self.pair, self.reading.difference
        calls, nodes = ([], self.nodes) if self.is_one_layer else self._after_last_agreement()
        if pair and self.ends_in_layer:
            if not self.is_one_layer and self._layer_is_right(pair):
                nodes = nodes[:-1] or [self.lockstep.graph.producer[pair.entry.value]]
            else:
                calls.append(pair.unit)
        steps = [node for node in nodes if node.function is not tap]
        node, layer = (steps or nodes)[0], calls[0].name if calls else self.nearest_layer
        if (other := self._other_output()) is not None:
            cause = f"The outputs are in a different order: PyTorch returns Keras's output {other} here."
            return self.finding(node, self.nearest_layer, size, cause, "Return them in Keras's order.")
        if calls and not steps and self._skips(calls):
            cause = f"Keras applies {' → '.join(map(str, calls))} here, and PyTorch does nothing."
            return self.finding(node, layer, size, cause, "Add the missing step.")
        if steps and not calls and self._adds(steps):
            names = " → ".join(step.name for step in steps if len(step.inputs) > 1 or step is steps[-1])
            cause = f"PyTorch applies {names} here, and Keras does nothing."
            return self.finding(steps[-1], layer, size, cause, "Remove the step, or add it to the Keras model.")
        position, finding = self.finding(node, layer, size)
        for side, parts in (("keras", calls), ("torch", steps)):
            finding.settings[side] = " → ".join(map(str, parts)) or "no layer"
        if self.reading.expected is None and self.reading.actual is not None:
            shapes = self.checkpoint.read(self.trace).shape, self.reading.actual.shape
            finding.settings["shapes"] = f"{shapes[0]} in Keras, {shapes[1]} in PyTorch"
        return position, finding

    def _after_last_agreement(self) -> tuple[list[Call], list[Node]]:
        """Narrow the stretch to what follows the tensors that both sides have."""
        calls, nodes = self.calls, self.nodes
        values = self.lockstep.values([self.checkpoint.value], self.trial)
        prints = {node: fingerprint(as_array(values[node.outputs[0]])) for node in nodes}
        matches = [(c, n) for c in calls for n in nodes if same_fingerprint(c.result_print, prints[n])]
        agreeing = self.lockstep.graph.cone([n.outputs[0] for _, n in matches], self.lockstep.settled[0])
        if agreeing == nodes:  # The values are all there, so their order is what differs.
            return [call for call in calls if not call.outputs], nodes
        matched = [call for call, _ in matches]
        return [call for call in calls if call not in matched], [n for n in nodes if n not in agreeing]

    def _layer_is_right(self, pair: Pair) -> bool:
        """Whether the layer agrees once it gets Keras's input, whose shape is not that of its own."""
        lockstep, entry = self.lockstep, pair.entry
        known = {
            **lockstep.settled[self.trial],
            entry.value: entry.value.tensor(entry.in_usual_layout(self.trace)),
        }
        values = lockstep.graph.run([self.checkpoint.value], known, lockstep.patches)
        return lockstep.reading(self.checkpoint, self.trial, values).difference <= lockstep.tolerance

    @property
    def _arrival(self) -> Checkpoint:
        """Where the calls between two layers end."""
        return self.pair.entry if self.pair else self.checkpoint

    def _skips(self, calls: list[Call]) -> bool:
        """Whether PyTorch hands on the very tensor that goes into these Keras calls."""
        arrival = self.lockstep.read(self._arrival, self.trial).actual
        weightless = not any(getattr(call.layer, "weights", None) for call in calls)
        return weightless and arrival is not None and same_fingerprint(fingerprint(arrival), calls[0].input_print)

    def _adds(self, steps: list[Node]) -> bool:
        """Whether Keras hands on the very tensor that goes into these PyTorch calls."""
        values = self.lockstep.values([self.checkpoint.value], self.trial)
        made = {value for step in steps for value in step.outputs}
        sources = (value for step in steps for value in step.inputs if value not in made)
        readings = (
            self.lockstep.reading(self._arrival, self.trial, {self._arrival.value: values[source]})
            for source in sources
        )
        return any(reading.difference <= self.lockstep.tolerance for reading in readings)

    def _other_output(self) -> int | None:
        actual = self.reading.actual
        if actual is None or not self.checkpoint.is_output:
            return None
        readings = (Reading(actual, self.checkpoint.laid_out(output, actual)) for output in self.trace.outputs)
        return next((i for i, reading in enumerate(readings) if reading.difference <= self.lockstep.tolerance), None)
