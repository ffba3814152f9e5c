"""The PyTorch graph run in step with Keras's traces, so that each stretch starts from Keras's tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from model_specs.difference import difference
from parity.porting.couple import Trial
from parity.porting.layouts import INCOMPARABLE, distance
from parity.porting.links import Checkpoint
from parity.porting.torch_graph import NO_PATCHES, Graph, Node, Patches, Value, as_array

SMALLEST_SCALE = 1e-2  # Below it the absolute rounding of exp and tanh would look like a difference.
JITTER = 2e-7
NOISE_MARGIN = 10


@dataclass(frozen=True)
class Reading:
    """Both sides' tensors at a checkpoint. `actual` is None if a call failed, `expected` if shapes differ."""

    actual: np.ndarray | None
    expected: np.ndarray | None

    @property
    def difference(self) -> float:
        if self.actual is None or self.expected is None:
            return math.inf
        return difference(self.expected, self.actual, SMALLEST_SCALE)

    @property
    def distance(self) -> float:
        return INCOMPARABLE if self.actual is None or self.expected is None else distance(self.expected, self.actual)


class Lockstep:
    """`settled` holds each trial's values that are known to be right, and `patches` the mended calls."""

    def __init__(self, graph: Graph, trials: Sequence[Trial], tolerance: float) -> None:
        self.graph, self.tolerance = graph, tolerance
        self.traces = [trial.trace for trial in trials]
        self.settled = [dict(trial.given) for trial in trials]
        self.patches: dict[int, Node] = {}

    def cone(self, checkpoint: Checkpoint) -> list[Node]:
        """The calls that can be at fault for a difference at `checkpoint`."""
        return self.graph.cone([checkpoint.value], self.settled[0])

    def values(self, targets: Sequence[Value], trial: int, edits: Patches = NO_PATCHES) -> dict[Value, Tensor]:
        return self.graph.run(targets, self.settled[trial], {**self.patches, **edits})

    def reading(self, checkpoint: Checkpoint, trial: int, values: Mapping[Value, Tensor]) -> Reading:
        if checkpoint.value not in values:
            return Reading(None, None)
        actual = as_array(values[checkpoint.value])
        return Reading(actual, checkpoint.expected(self.traces[trial], actual))

    def read(self, checkpoint: Checkpoint, trial: int, edits: Patches = NO_PATCHES) -> Reading:
        return self.reading(checkpoint, trial, self.values([checkpoint.value], trial, edits))

    def usable_trials(self, checkpoint: Checkpoint) -> list[int]:
        """Random weights can take a model out of its domain, as with the logarithm of a negative number."""
        return [i for i, trace in enumerate(self.traces) if np.isfinite(checkpoint.read(trace)).all()]

    def first_failure(self, checkpoint: Checkpoint, edits: Patches = NO_PATCHES) -> tuple[int, Reading] | None:
        """The first trial in which the sides differ by more than rounding explains."""
        for trial in self.usable_trials(checkpoint):
            reading = self.read(checkpoint, trial, edits)
            size = reading.difference
            if size > self.tolerance and not self._is_noise(size, checkpoint, trial, reading, edits):
                return trial, reading
        return None

    def _is_noise(self, size: float, checkpoint: Checkpoint, trial: int, reading: Reading, edits: Patches) -> bool:
        """A saturated softmax or a long recurrence magnifies rounding: measure by how much."""
        if reading.actual is None or not math.isfinite(size):
            return False
        known = dict(self.settled[trial])
        for value in {value for node in self.cone(checkpoint) for value in node.inputs if value in known}:
            if known[value].is_floating_point():
                known[value] = known[value] * (1 + JITTER * torch.randn_like(known[value]))
        patches = {**self.patches, **edits}
        # Both runs draw the same numbers, so that active dropout does not pass for noise.
        runs = []
        for start in (self.settled[trial], known):
            with torch.random.fork_rng(devices=[]):
                runs.append(self.graph.run([checkpoint.value], start, patches).get(checkpoint.value))
        if runs[0] is None or runs[1] is None:
            return False
        noise = difference(as_array(runs[0]), as_array(runs[1]), SMALLEST_SCALE)
        return size <= self.tolerance + NOISE_MARGIN * noise < 0.1

    def settle(self, checkpoints: Sequence[Checkpoint], also: Sequence[Value] = ()) -> None:
        """Go on from Keras's tensors at `checkpoints`, and from PyTorch's own values for `also`."""
        for trial, settled in enumerate(self.settled):
            values = self.values([*(checkpoint.value for checkpoint in checkpoints), *also], trial)
            settled.update({value: values[value] for value in also if value in values})
            for checkpoint in checkpoints:
                expected = self.reading(checkpoint, trial, values).expected
                if expected is None:
                    expected = checkpoint.in_usual_layout(self.traces[trial])
                settled[checkpoint.value] = checkpoint.value.tensor(expected)
