"""Searching for the fewest changes to the PyTorch calls that make a difference vanish."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parity.porting import edits
from parity.porting.edits import Edit, Tunable
from parity.porting.links import Checkpoint
from parity.porting.lockstep import Lockstep, Reading
from parity.porting.padding_edits import padding_edits
from parity.porting.torch_graph import Node, Patches, Value

MOST_EDITS = 3
BEAM = 3
MOST_CALLS = 24
# The elements that one search may compute, which bounds the time lost on a difference that nothing explains.
WORK = 5e8
TRIES = (150, 4000)
FITTING_STEPS = 8
FITTING_DELTA = 1e-2
PROGRESS = 0.95

Mend = tuple[Edit, ...]


def patches_of(mend: Sequence[Edit]) -> Patches:
    return {edit.node.index: edit.node for edit in mend}


@dataclass
class Search:
    """`keras_layers` supply settings to try, the likeliest first, and `earlier` tensors for shortcuts."""

    lockstep: Lockstep
    checkpoint: Checkpoint
    keras_layers: Sequence[Any]
    earlier: Sequence[tuple[Value, str]]

    def run(self) -> Mend | None:
        """Try single edits, then build on those that came closest."""
        work = sum(np.prod(node.outputs[0].shape) for node in self.lockstep.cone(self.checkpoint))
        tries_left = int(np.clip(WORK / max(work, 1), *TRIES))
        starts: list[Mend] = [()]
        for _ in range(MOST_EDITS):
            closer: dict[float, Mend] = {}
            for start in starts:
                failure = self.lockstep.first_failure(self.checkpoint, patches_of(start))
                if failure is None:
                    return start
                trial, before = failure
                bar = PROGRESS * before.distance
                for edit in itertools.islice(self._candidates(start, trial), tries_left):
                    tries_left -= 1
                    mend = (*start, edit)
                    reading = self._read(mend, trial)
                    if reading.distance < 0.05 and self._works(mend):
                        return self._pruned(mend)
                    if reading.distance < bar:
                        closer.setdefault(round(reading.distance, 6), mend)
            starts = [closer[distance] for distance in sorted(closer)[:BEAM]]
        return None

    def _read(self, mend: Mend, trial: int) -> Reading:
        return self.lockstep.read(self.checkpoint, trial, patches_of(mend))

    def _works(self, mend: Mend) -> bool:
        return self.lockstep.first_failure(self.checkpoint, patches_of(mend)) is None

    def _pruned(self, mend: Mend) -> Mend:
        for edit in mend if len(mend) > 1 else ():
            if self._works(rest := tuple(other for other in mend if other is not edit)):
                mend = rest
        return mend

    def _candidates(self, start: Mend, trial: int) -> Iterator[Edit]:
        """The plainest explanations first: a setting, another call, a missing call, a fitted number."""
        lockstep = self.lockstep
        patches = {**lockstep.patches, **patches_of(start)}
        nodes = [patches.get(node.index, node) for node in lockstep.cone(self.checkpoint)[-MOST_CALLS:]]
        values = lockstep.values([self.checkpoint.value], trial, patches)
        for node in nodes:
            yield from edits.setting_edits(node, self.keras_layers)
            if node.inputs and node.inputs[0] in values:
                yield from padding_edits(node, values[node.inputs[0]].shape, self.keras_layers)
        for node in nodes:
            yield from edits.replacements(node)
            yield from edits.rearrangements(node)
            yield from edits.overwritten_inputs(node, lockstep.graph)
        # A step after a call that others read too would change their branches as well.
        for node in sorted(nodes, key=self._is_shared):
            yield from edits.insertions(node, self.keras_layers)
            yield from edits.skip_connections(node, self.earlier)
        tunables = [tunable for node in nodes for tunable in edits.tunables(node)]
        for tunable in sorted(tunables, key=lambda tunable: tunable.rank):
            if edit := self._fitted(tunable, start, trial):
                yield edit

    def _is_shared(self, node: Node) -> bool:
        return len(self.lockstep.graph.consumers[node.outputs[0]]) > 1

    def _fitted(self, tunable: Tunable, start: Mend, trial: int) -> Edit | None:
        """Gauss-Newton, then the shortest decimals that still work. None unless the fit is exact."""

        def read(numbers: np.ndarray) -> Reading:
            return self._read((*start, tunable.make(*map(float, numbers))), trial)

        numbers, last_error = np.array(tunable.start), np.inf
        for _ in range(FITTING_STEPS):
            here = read(numbers)
            deltas = FITTING_DELTA * np.maximum(np.abs(numbers), FITTING_DELTA)
            nearby = [read(numbers + delta).actual for delta in np.diag(deltas)]
            if here.expected is None or not all(a is not None and np.isfinite(a).all() for a in nearby):
                return None
            residual = np.nan_to_num(here.expected - here.actual).ravel().astype(np.float64)
            if (error := float(np.linalg.norm(residual))) > PROGRESS * last_error:
                break
            slopes = np.stack([np.ravel(actual - here.actual) for actual in nearby], 1) / deltas  # type: ignore[operator]
            numbers, last_error = numbers + np.linalg.lstsq(np.nan_to_num(slopes), residual)[0], error
        if read(numbers).distance > FITTING_DELTA:
            return None
        rounded = (tunable.make(*(float(f"{number:.{digits}g}") for number in numbers)) for digits in range(1, 8))
        return next((edit for edit in rounded if self._works((*start, edit))), None)
