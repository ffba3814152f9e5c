"""Keras settings that no stock PyTorch module has. These are tried on a copy of the Keras layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers

from parity.porting.keras_trace import Call, as_numpy, recurrent_outputs
from parity.porting.keras_weights import Recipes, recipes_of
from parity.porting.links import Link, Pair, to_keras
from parity.porting.torch_graph import Value

TORCH_CELL = {"reset_after": True, "activation": "tanh", "recurrent_activation": "sigmoid"}
MASKS = {
    "mask": "pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)",
    "use_causal_mask": "attn_mask=nn.Transformer.generate_square_subsequent_mask(length)",
    "attention_mask": "attn_mask=~mask",
    "value_mask": "key_padding_mask=~mask",
}


@dataclass(frozen=True)
class KerasEdit:
    cause: str
    fix: str
    config: Mapping[str, Any] = field(default_factory=dict)
    unmasked: bool = False

    def output(self, unit: Call, pair: Pair, given: Mapping[Value, Any]) -> np.ndarray:
        """What the changed layer makes of the recorded input, with the weights that PyTorch has."""
        layer = type(unit.layer).from_config({**unit.layer.get_config(), **self.config})
        layer.build_from_config(unit.layer.get_build_config())
        recipes: Recipes = recipes_of(layer)[0][1]
        state = {role: given[value].numpy() for role, value in pair.node.weights.items()}
        links = [Link(role, recipes.get(role) or recipes["bias_ih"], "", 0) for role in state]
        weights = to_keras(links, state)
        arguments = {k: v for k, v in unit.arguments.items() if not (self.unmasked and k.endswith("mask"))}
        arguments = keras.tree.map_structure(_without_attached_mask, arguments)
        with (
            keras.device("cpu"),
            keras.StatelessScope([(variable, weights[id(variable)]) for variable in layer.weights]),
        ):
            call = partial(layer.call, **arguments)
            if isinstance(layer, layers.RNN):
                return recurrent_outputs(layer, call)[0]
            return as_numpy(keras.tree.flatten(call())[0])


def _without_attached_mask(value: Any) -> Any:
    return keras.ops.convert_to_tensor(as_numpy(value)) if keras.ops.is_tensor(value) else value


def keras_edits(pair: Pair) -> Iterator[KerasEdit]:
    layer = pair.unit.layer
    if pair.unit.family not in ("recurrent", "attention") or pair.unmatched:
        return
    config = layer.get_config()
    cell = TORCH_CELL | ({"activation": "relu"} if pair.node.arguments.get("cell") == "RNN_RELU" else {})
    stock = {name: value for name, value in cell.items() if config.get(name, value) != value}
    if stock:
        theirs = ", ".join(f"{name}={config[name]!r}" for name in stock)
        ours = ", ".join(f"{name}={value!r}" for name, value in stock.items())
        cause = f"The Keras layer has {theirs}. PyTorch's module computes what Keras does with {ours}."
        yield KerasEdit(cause, f"keras.layers.{type(layer).__name__}(..., {ours})", stock)
    for name, fix in MASKS.items():
        if (value := pair.unit.arguments.get(name)) is not None and value is not False:
            cause = f"Keras masks steps of the sequence here ({name}), and PyTorch does not."
            yield KerasEdit(cause, fix, unmasked=True)
