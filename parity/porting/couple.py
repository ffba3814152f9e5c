"""Two models with their layers paired: where both `compare` and `transfer` start."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import torch
from torch import Tensor, nn

from model_specs.errors import InputError
from parity.porting.keras_trace import Trace
from parity.porting.keras_weights import Weights, random_weights
from parity.porting.pairing import CLEAR_GAIN, Matcher, Pairing
from parity.porting.pins import Pins
from parity.porting.sides import KerasSide, TorchInputs, TorchSide, batches, copy_of, torch_sides
from parity.porting.torch_graph import Graph, Value, as_array


@dataclass(frozen=True)
class Trial:
    """A Keras pass, and the inputs and weights with which PyTorch has to repeat it."""

    trace: Trace
    given: dict[Value, Tensor]


@dataclass
class Couple:
    keras: KerasSide
    torch: TorchSide
    pairing: Pairing
    pins: Pins
    trace: Trace

    @property
    def graph(self) -> Graph:
        return self.torch.graph

    @property
    def tolerance(self) -> float:
        """For a whole pass, over which the layers' rounding adds up like a random walk."""
        return self.keras.tolerance * max(5.0, math.sqrt(len(self.pairing.pairs)))

    def real_outputs(self, trial: Trial) -> list[Tensor]:
        """What the PyTorch model itself makes of a trial, without a replay."""
        model = copy_of(self.torch.model)
        model.load_state_dict({name: trial.given[value] for value, name in self.graph.weights.items()}, strict=False)
        with torch.no_grad():
            return self.torch.call(model, [trial.given[value].clone() for value in self.graph.inputs])

    def torch_weights(self) -> dict[str, np.ndarray]:
        return {name: as_array(self.graph.given[value]) for value, name in self.graph.weights.items()}

    def random_trial(self, scale: float) -> Trial:
        weights = random_weights(self.keras.model, self.keras.variables, scale)
        return self.trial(weights, _probe(self.torch.example, scale))

    def trial(self, weights: Weights, example: Any) -> Trial:
        """Give both sides these Keras weights, and neutral values to those that only one side has."""
        shared, given = dict(weights), dict(self.graph.given)
        for pair in self.pairing.pairs:
            for role in pair.unmatched if pair.fits else ():
                neutral = pair.neutral(role) or 0.0
                if value := pair.node.weights.get(role):
                    given[value] = torch.full_like(given[value], neutral)
                if recipe := pair.unit.recipes.get(role):
                    shared.update({id(v): np.full(v.shape, neutral, np.float32) for v in recipe.variables})
        by_name = {name: value for value, name in self.graph.weights.items()}
        for link in self.pairing.links:
            given[by_name[link.name]] = by_name[link.name].tensor(link.to_torch(shared))
        given.update(zip(self.graph.inputs, self.torch.tensors(example), strict=True))
        return Trial(self.keras.trace(example, shared, self.graph), given)


def _probe(example: Any, scale: float) -> Any:
    """The example times `scale`. Whole numbers stay, as tokens or masks must; a blank image becomes noise."""

    def scaled(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f":
            return array
        if array is main and np.ptp(array) == 0:
            array = np.random.default_rng(0).random(array.shape).astype(array.dtype)
        return array if np.array_equal(array, array.round()) else array * scale

    main = max(keras.tree.flatten(example), key=np.size)
    return keras.tree.map_structure(scaled, example)


def couple_up(
    keras_model: Any,
    torch_model: nn.Module,
    example: Any,
    mapping: Mapping[str, str] | None,
    ignore: Collection[str],
    torch_inputs: TorchInputs | None,
) -> Couple:
    """Pair the layers, feeding the PyTorch model in the way that makes most tensors agree."""
    if isinstance(torch_model, torch.jit.ScriptModule):
        raise InputError("The calls inside a TorchScript model cannot be followed. Pass the original module.")
    torch_model = getattr(torch_model, "_orig_mod", torch_model)  # The module behind torch.compile.
    example = batches(example, "example")
    keras_side = KerasSide(keras_model, example)
    pins = Pins.checked(keras_model, torch_model, mapping or {}, ignore)
    weights, probe = random_weights(keras_model, keras_side.variables, 1.0), _probe(example, 1.0)
    best, least = None, math.inf
    for side in torch_sides(torch_model, example, keras_side.output_names, torch_inputs):
        trace = keras_side.trace(probe, weights, side.graph)
        inputs = dict(zip(side.graph.inputs, side.tensors(probe), strict=True))
        pairing = Matcher(keras_side, side, trace, inputs, weights, pins).best()
        if pairing.cost < least - CLEAR_GAIN:
            best, least = Couple(keras_side, side, pairing, pins, trace), pairing.cost
        if least == 0:
            break
    assert best is not None
    return best
