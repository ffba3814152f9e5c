"""Creating, saving and loading models."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_models.layers import Tensor, flattened
from keras_models.models import KINDS, Model
from model_specs.checkpoint import Checkpoint
from model_specs.errors import InputError
from model_specs.files import PathLike
from model_specs.initial import Weights
from model_specs.options import ModelSource


def create(model: ModelSource, *, seed: int = 0, data: Any = None, dtype: str | None = None, **options: Any) -> Any:
    """A new model from a catalog name, a spec or a spec file. The same seed gives its PyTorch twin's weights.

    With `data`, a batch of inputs as the model takes them, an autoencoder's biases start from it. `dtype` is a
    Keras dtype policy, the global one unless given.
    """
    if data is not None:
        data = ops.convert_to_numpy(data) if ops.is_tensor(data) else np.asarray(data)
    return from_checkpoint(Checkpoint.fresh(model, seed, data, **options), dtype or keras.config.dtype_policy(), seed)


def load(ref: PathLike, *, classes: int | Sequence[str] | None = None, seed: int = 0, dtype: str | None = None) -> Any:
    """A checkpoint, a run folder or `name:dataset`. `classes`, a number or names, gives it a new head."""
    return from_checkpoint(Checkpoint.read(ref).with_new_head(classes, seed), dtype, seed)


def save(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a checkpoint that either side loads."""
    to_checkpoint(model).write(path, overwrite)


def from_checkpoint(checkpoint: Checkpoint, dtype: Any = None, seed: int = 0) -> Model:
    spec = checkpoint.spec
    model: Model = KINDS[spec.kind](spec, checkpoint.preprocessing, seed, dtype=dtype or checkpoint.dtype)
    set_weights(model, checkpoint.weights)
    return model


def set_weights(model: Model, weights: Weights) -> None:
    assign(named_weights(model), weights)


def to_checkpoint(model: Model) -> Checkpoint:
    return Checkpoint(model.spec, fetch(named_weights(model)), model.preprocessing)


def named_layers(model: Model) -> dict[str, keras.Layer]:
    return {layer.name: layer for layer in flattened(model.layers)}


def named_weights(model: Model) -> dict[str, keras.Variable]:
    """The model's own variables by their names in a checkpoint."""
    layers = named_layers(model)
    if quantized := [name for name, layer in layers.items() if layer.quantization_mode]:
        raise InputError(
            f"Layer {quantized[0]} is quantized, and a checkpoint holds floats. Save or export the model before "
            "quantizing it, or use Keras's own model.save."
        )
    return {
        f"{node.name}.{role}": getattr(layers[node.name], role)
        for node in model.spec.nodes
        for role in node.weight_shapes
    }


def fetch(tensors: Mapping[str, Tensor]) -> Weights:
    """Copies, in float32 at least. Keras's layout is the checkpoint's."""
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return {name: array if array.itemsize >= 4 else array.astype(np.float32) for name, array in arrays.items()}


def assign(variables: Mapping[str, Tensor], values: Weights) -> None:
    for name, variable in variables.items():
        variable.assign(values[name].astype(keras.backend.standardize_dtype(variable.dtype)))
