"""Both sides train from one start on the same batches, and their weights are compared as they go."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from model_specs.block import Block
from model_specs.difference import differences
from model_specs.initial import Weights
from model_specs.randomness import draw_noise, generator
from parity.cases import Case
from parity.results import Measurement
from parity.twins import Twins

CHECK = "lockstep training, float64"
TOLERANCE = 1e-9

_BATCH = 4
_BATCHES = 4
_STRIDE = 10
"""Steps between comparisons. Where the sides part, those steps are taken again one by one."""
_ENOUGH_TO_FALL = 20


class Lockstep:
    def __init__(self, twins: Twins, trainers: dict[str, Any], steps: int, seed: int) -> None:
        self.twins, self.trainers, self.steps, self.seed = twins, trainers, steps, seed
        self.data = Case.draw(twins.spec, _BATCH * _BATCHES, seed)

    def run(self) -> Iterator[Measurement]:
        for trainer in self.trainers.values():
            # Measuring the gradients moved the running statistics.
            trainer.restore(trainer.state() | {"weights": self.twins.checkpoint.weights})
        for start in range(0, self.steps, _STRIDE):
            before = {name: trainer.state() for name, trainer in self.trainers.items()}
            stop = min(start + _STRIDE, self.steps)
            found = self._advance(start, stop)
            if found.status == "FAIL":
                for name, trainer in self.trainers.items():
                    trainer.restore(before[name])
                singly = (self._advance(step, step + 1) for step in range(start, stop))
                yield self._explained(next((one for one in singly if one.status == "FAIL"), found))
                return
            yield found
        yield from self._loss_falls()

    def _block(self, start: int, stop: int) -> Block:
        spec, steps = self.twins.spec, range(start, stop)
        rows = [generator(self.seed, "parity rows", step).permutation(len(self.data.x))[:_BATCH] for step in steps]
        draws = [draw_noise(spec, _BATCH, self.seed, step) for step in steps]
        noise = {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}
        rates = np.array([spec.recipe.rate(step, self.steps) for step in steps])
        return Block(self.data.x, self.data.y, np.stack(rows), noise, rates, start)

    def _advance(self, start: int, stop: int) -> Measurement:
        block = self._block(start, stop)
        for trainer in self.trainers.values():
            trainer.run(block)
        place, gap = _widest(*(trainer.state()["weights"] for trainer in self.trainers.values()))
        return Measurement.of(CHECK, place, gap, TOLERANCE, stop)

    def _explained(self, parting: Measurement) -> Measurement:
        """If rounding error alone parts one side from its own copy by then, the run is to blame."""
        assert parting.step is not None
        copies = [twins.torch_trainer("float64") for twins in (self.twins, self.twins.nudged())]
        for trainer in copies:
            trainer.run(self._block(0, parting.step))
        _, own = _widest(*(trainer.state()["weights"] for trainer in copies))
        note = f"PyTorch parts from its own nudged copy by {own:.0e}. Lower the learning rate"
        # The sides round differently at every step and the copy only once, so it may lag them by far.
        return parting.unless_rounding(own, note, lag=1000)

    def _loss_falls(self) -> Iterator[Measurement]:
        if self.steps < _ENOUGH_TO_FALL:
            yield Measurement("loss falls", "", "not run", note=f"it takes {_ENOUGH_TO_FALL} steps")
            return
        for name, first in self.twins.sides("float64").items():
            last = self.twins.having(self.trainers[name].state()["weights"]).sides("float64")[name]
            before, after = (sum(side.observe(self.data, training=True).terms.values()) for side in (first, last))
            yield Measurement.that("loss falls", name, bool(after < before), f"{before:.4g} to {after:.4g}")


def _widest(a: Weights, b: Weights) -> tuple[str, float]:
    return max(differences(a, b).items(), key=lambda entry: entry[1])
