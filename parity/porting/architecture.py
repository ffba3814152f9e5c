"""Whether the two models compute the same with the same weights, and if not, where and why."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from model_specs.difference import difference
from parity.porting.couple import Couple, Trial
from parity.porting.keras_edits import keras_edits
from parity.porting.links import Checkpoint, Pair
from parity.porting.lockstep import Lockstep, Reading
from parity.porting.masks import RANDOM_CALLS
from parity.porting.report import Placed
from parity.porting.search import Search, patches_of
from parity.porting.stretch import Stretch
from parity.porting.structure import orphans
from parity.porting.torch_graph import Value, tap

GROSS = 1e-2
MOST_SHORTCUTS = 8


class Walk:
    """Goes through the pairs in the order of the data flow. After each, both sides are equal again."""

    def __init__(self, couple: Couple, trials: Sequence[Trial]) -> None:
        self.couple, self.graph, self.pairing = couple, couple.graph, couple.pairing
        self.lockstep = Lockstep(couple.graph, trials, couple.keras.tolerance)
        self.trials = trials
        self.orphans = orphans(couple)
        self.findings: list[Placed] = []
        self.unchecked: list[str] = []
        self.earlier: list[tuple[Value, str]] = []
        if self.graph.has_side_channels and not self._replay_is_faithful():
            self._check_without_replay()
        else:
            self._walk()
        self.findings += [(group.position, group.finding) for group in self.orphans]

    def _walk(self) -> None:
        for pair in self.pairing.pairs:
            self._check_pair(pair)
        for checkpoint in self.pairing.outputs:
            self._check(checkpoint, None)
        if not (self.findings or self.orphans or self.unchecked):
            self._check_end_to_end()

    def _check_pair(self, pair: Pair) -> None:
        lockstep, source = self.lockstep, self.graph.producer[pair.entry.value].inputs[0]
        if pair.fits and lockstep.first_failure(pair.exits[0]) is None:
            lockstep.settle(pair.exits, also=[source])
        else:
            # Inputs of unequal shapes can be right: one side may pad before the layer, and the other in it.
            if lockstep.read(pair.entry, 0).expected is not None or not pair.fits:
                if not self._check(pair.entry, pair) and self.graph.producer[source].function is not tap:
                    lockstep.settle([replace(pair.entry, value=source)])  # A shortcut may read it too.
                lockstep.settle([pair.entry], also=[source])
            if pair.fits and self._is_reshaped_later(pair.exits[0]):
                return
            if pair.fits:
                self._check(pair.exits[0], pair)
            lockstep.settle(pair.exits)
        if source in lockstep.settled[0]:
            self.earlier.append((source, f"the input of {pair.node.path or pair.unit.name}"))

    def _is_reshaped_later(self, checkpoint: Checkpoint) -> bool:
        """Whether the shapes differ only until later calls make up for it, as a crop does."""
        reading = self.lockstep.read(checkpoint, 0)
        if reading.actual is None or reading.expected is not None:
            return False
        (after,) = self.graph.consumers[checkpoint.value]
        readers = self.graph.consumers[after.outputs[0]]
        shape = checkpoint.in_usual_layout(self.trials[0].trace).shape
        is_cropped = any(node.outputs[0].shape == shape != checkpoint.value.shape for node in readers)
        return is_cropped or self._heals(checkpoint, 0)

    def _check(self, checkpoint: Checkpoint, pair: Pair | None) -> bool:
        """Report a difference here, if there is one. True if the sides agree, at least once mended."""
        failure = self.lockstep.first_failure(checkpoint)
        if failure is None:
            return True
        stretch = Stretch(self.lockstep, checkpoint, pair, *failure)
        place = self.graph.module_near(self.graph.producer[checkpoint.value])
        if any(node.name.startswith(RANDOM_CALLS) for node in stretch.nodes):
            self.unchecked.append(f"the calls before {place!r}, which draw random numbers in evaluation mode.")
        elif stretch.reading.actual is None:
            self.unchecked.append(f"the calls before {place!r}, which do not take the shapes that Keras has.")
        elif self._blame_lone_layer(stretch) or self._mend_keras(stretch):
            return False
        elif self._mend_torch(stretch):
            return True
        elif checkpoint.in_any_order and stretch.reading.expected is None:
            return False  # A layer of another size already has its finding.
        elif not self._heals(checkpoint, stretch.trial):
            self.findings.append(stretch.described())
        return False

    def _heals(self, checkpoint: Checkpoint, trial: int) -> bool:
        """Whether a gross difference is gone further on, as one in steps that a mask discards."""
        lockstep = self.lockstep
        if checkpoint.is_output or lockstep.read(checkpoint, trial).difference < GROSS:
            return False
        onward = self.graph.downstream(self.graph.producer[checkpoint.value])
        reached = {value for node in onward for value in node.outputs} - {checkpoint.value}
        pairs = [pair for pair in self.pairing.pairs if pair.fits]
        points = [*(point for pair in pairs for point in (pair.entry, pair.exits[0])), *self.pairing.outputs]
        later = [point for point in points if point.value in reached]
        # A saturated trial can hide anything behind a softmax, so the plain one has to agree too.
        for index in {0, trial}:
            values = lockstep.values([point.value for point in later], index)
            sizes = (lockstep.reading(point, index, values).difference for point in later)
            if not any(size < self.couple.tolerance for size in sizes):
                return False
        return True

    def _blame_lone_layer(self, stretch: Stretch) -> bool:
        """A layer that only one side has explains the difference, which in turn gives it its size."""
        if stretch.is_one_layer:
            return False
        names = {call.name for call in stretch.calls} | {node.path for node in stretch.nodes}
        lone = [group for group in self.orphans if group.lone_layer in names]
        for group in lone:
            group.finding = replace(group.finding, difference=stretch.reading.difference)
        return bool(lone)

    def _mend_keras(self, stretch: Stretch) -> bool:
        pair, checkpoint, trial = stretch.pair, stretch.checkpoint, self.trials[stretch.trial]
        actual = stretch.reading.actual
        if pair is None or actual is None or not stretch.ends_in_layer:
            return False
        for edit in keras_edits(pair):
            output = edit.output(trial.trace.units[pair.position], pair, trial.given)
            if Reading(actual, checkpoint.laid_out(output, actual)).difference <= self.lockstep.tolerance:
                if not (edit.unmasked and self._heals(checkpoint, stretch.trial)):
                    size = stretch.reading.difference
                    self.findings.append(stretch.finding(pair.node, pair.unit.name, size, edit.cause, edit.fix))
                return True
        return False

    def _mend_torch(self, stretch: Stretch) -> bool:
        lockstep, checkpoint, pair = self.lockstep, stretch.checkpoint, stretch.pair
        layers = [call.layer for call in ([pair.unit] if pair else []) + stretch.calls]
        mend = Search(lockstep, checkpoint, layers, self.earlier[: -MOST_SHORTCUTS - 1 : -1]).run()
        if mend is None:
            return False
        values = lockstep.values([checkpoint.value], stretch.trial, patches_of(mend))
        for edit in mend:
            others = patches_of([other for other in mend if other is not edit])
            _, alone = lockstep.first_failure(checkpoint, others) or (0, stretch.reading)
            layer = stretch.maker_of(edit.node, values.get(edit.node.outputs[0]))
            self.findings.append(
                stretch.finding(edit.blamed or edit.node, layer, alone.difference, edit.cause, edit.fix)
            )
        lockstep.patches.update(patches_of(mend))
        return True

    def _check_end_to_end(self) -> None:
        """A guard on the walk: with no finding on the way, the outputs of an unaided run must agree."""
        unaided = Lockstep(self.graph, self.trials[:1], self.couple.tolerance)
        for index, checkpoint in enumerate(self.pairing.outputs):
            if not unaided.usable_trials(checkpoint):
                self.unchecked.append(f"output {index}, which is not finite with random weights.")
            elif failure := unaided.first_failure(checkpoint):
                stretch = Stretch(self.lockstep, checkpoint, None, *failure)
                node = self.graph.producer[checkpoint.value]
                self.findings.append(stretch.finding(node, stretch.nearest_layer, stretch.reading.difference))

    def _check_without_replay(self) -> None:
        """Where a replay is not what the model does, only the outputs of real passes can be judged."""
        for trial, outputs in enumerate(self._real_outputs):
            for checkpoint in self.pairing.outputs:
                if self.lockstep.reading(checkpoint, trial, outputs).difference > self.couple.tolerance:
                    self.unchecked.append(
                        "where the outputs part with equal weights: the PyTorch model reads tensors into "
                        "Python or writes through a view, so its calls cannot be replayed."
                    )
                    return

    @cached_property
    def _real_outputs(self) -> list[dict[Value, Tensor]]:
        return [dict(zip(self.graph.outputs, self.couple.real_outputs(t), strict=True)) for t in self.trials]

    def _replay_is_faithful(self) -> bool:
        for trial, real in zip(self.trials, self._real_outputs, strict=True):
            replayed = self.graph.run(real, trial.given, {})
            if not all(v in replayed and difference(replayed[v], real[v]) < GROSS / 10 for v in real):
                return False
        return True
