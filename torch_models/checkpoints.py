"""Creating, saving and loading models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from model_specs.checkpoint import Checkpoint
from model_specs.files import PathLike
from model_specs.initial import Weights
from model_specs.options import ModelSource
from torch_models.layout import neutral
from torch_models.models import KINDS, Model

Dtype = torch.dtype | str | None

_ATTRIBUTES = {
    "bias": "bias",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
"""Where PyTorch keeps each role of a checkpoint. All other roles are its `weight`."""


def create(model: ModelSource, *, seed: int = 0, data: Any = None, dtype: Dtype = None, **options: Any) -> Any:
    """A new model from a catalog name, a spec or a spec file. The same seed gives its Keras twin's weights.

    With `data`, a batch of inputs as the model takes them, an autoencoder's biases start from it.
    """
    if data is not None:
        data = data.numpy(force=True) if isinstance(data, Tensor) else np.asarray(data)
        data = np.moveaxis(data, 1, -1) if data.ndim == 4 else data
    return from_checkpoint(Checkpoint.fresh(model, seed, data, **options), dtype).train()


def load(ref: PathLike, *, classes: int | Sequence[str] | None = None, seed: int = 0, dtype: Dtype = None) -> Any:
    """A checkpoint, a run folder or `name:dataset`, in inference mode. `classes` gives it a new head."""
    return from_checkpoint(Checkpoint.read(ref).with_new_head(classes, seed), dtype)


def save(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a checkpoint that either side loads."""
    to_checkpoint(model).write(path, overwrite)


def from_checkpoint(checkpoint: Checkpoint, dtype: Dtype = None) -> Model:
    # Stock modules draw weights as they are made, which must not move the user's random state.
    with torch.random.fork_rng(devices=[]):
        model: Model = KINDS[checkpoint.spec.kind](checkpoint.spec, checkpoint.preprocessing)
    model.to(dtype if isinstance(dtype, torch.dtype) else getattr(torch, dtype or checkpoint.dtype))
    set_weights(model, checkpoint.weights)
    return model.eval()


def set_weights(model: Model, weights: Weights) -> None:
    assign(model, named_weights(model), weights)


def to_checkpoint(model: Model) -> Checkpoint:
    return Checkpoint(model.spec, fetch(model, named_weights(model)), model.preprocessing)


def named_layers(model: Model) -> dict[str, nn.Module]:
    return {path.rpartition(".")[2]: module for path, module in model.named_modules()}


def named_weights(model: Model) -> dict[str, Tensor]:
    """The model's own tensors by their names in a checkpoint."""
    layers = named_layers(model)
    return {
        f"{node.name}.{role}": getattr(layers[node.name], _ATTRIBUTES.get(role, "weight"))
        for node in model.spec.nodes
        for role in node.weight_shapes
    }


def fetch(model: Model, tensors: Mapping[str, Tensor]) -> Weights:
    """Copies, in the checkpoint's layout, of tensors that are named and shaped as the model's weights are."""
    shapes = model.spec.weight_shapes
    views = {name: neutral(tensor.detach(), shapes[name]) for name, tensor in tensors.items()}
    widened = {name: view.to(torch.promote_types(view.dtype, torch.float32)) for name, view in views.items()}
    return {name: np.array(view.numpy(force=True), order="K") for name, view in widened.items()}


def assign(model: Model, tensors: Mapping[str, Tensor], values: Weights) -> None:
    shapes = model.spec.weight_shapes
    for name, tensor in tensors.items():
        neutral(tensor.detach(), shapes[name]).copy_(torch.tensor(values[name]))
