"""Files that run without twinzoo: SavedModels, and `.keras` files of stock layers. Both take NHWC."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_models import layers
from keras_models.build import build
from keras_models.checkpoints import from_checkpoint
from keras_models.devices import require_tensorflow
from keras_models.layers import Tensor
from model_specs.checkpoint import Checkpoint
from model_specs.exported import DESCRIPTION_FILE, Entry
from model_specs.model import Scaling
from model_specs.plan import Chain

Function = Callable[[np.ndarray], np.ndarray]

_SUBMODELS = {"encode": "encoder", "decode": "decoder"}


def write(format: str, checkpoint: Checkpoint, entries: list[Entry], description: str, path: Path) -> None:
    """The first entry becomes the file's call."""
    if format == "savedmodel":
        _write_saved_model(checkpoint, entries, path)
        # TensorFlow leaves this folder to the model's author.
        (path / "assets.extra").mkdir()
        (path / "assets.extra" / DESCRIPTION_FILE).write_text(description, encoding="utf-8")
    else:
        _stock_model(checkpoint, entries[0].method).save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(DESCRIPTION_FILE, description)


def read(format: str, entries: list[Entry], path: Path) -> list[Function]:
    """Each entry as the file itself computes it."""
    if format == "savedmodel":
        import tensorflow as tf

        saved = tf.saved_model.load(str(path))
        # The functions need their owner alive.
        names = ["serve", *(entry.method for entry in entries[1:])]
        return [lambda x, name=name: getattr(saved, name)(x).numpy() for name in names]  # type: ignore[misc]
    model = keras.saving.load_model(path)
    models = [model, *(model.get_layer(_SUBMODELS[entry.method]) for entry in entries[1:])]
    return [lambda x, part=part: ops.convert_to_numpy(part(x)) for part in models]  # type: ignore[misc]


def _write_saved_model(checkpoint: Checkpoint, entries: list[Entry], path: Path) -> None:
    require_tensorflow("A SavedModel")
    import tensorflow as tf

    model = from_checkpoint(checkpoint, "float32")
    served, signatures = tf.Module(), {}
    served.weights = [weight.value for weight in model.weights]

    def add(entry: Entry, attribute: str, signature: str) -> None:
        method = getattr(model, entry.method)
        takes = [tf.TensorSpec((None, *entry.input_shape), tf.float32, "inputs")]
        function = tf.function(lambda inputs: method(inputs), takes, autograph=False)
        setattr(served, attribute, function)
        signatures[signature] = tf.function(lambda inputs: {"outputs": function(inputs)}, takes, autograph=False)

    add(entries[0], "serve", "serving_default")
    for entry in entries[1:]:
        add(entry, entry.method, entry.method)
    tf.saved_model.save(served, str(path), signatures)


def _stock_model(checkpoint: Checkpoint, method: str) -> keras.Model:
    """A functional model for inference. An autoencoder's holds two more, "encoder" and "decoder"."""
    spec = checkpoint.spec

    def functional(name: str, shape: tuple[int, ...], function: Callable[[Tensor], Tensor]) -> keras.Model:
        inputs = keras.Input(shape, name=f"{name}_inputs", dtype="float32")
        return keras.Model(inputs, function(inputs), name=name)

    def part(name: str, x: Tensor) -> Tensor:
        return _stock_chain(spec.parts[name], checkpoint, x)

    def encode(x: Tensor) -> Tensor:
        code = part("encoder", _scaled(x, spec.input_scaling))
        return ops.split(code, 2, axis=1)[0] if spec.kind == "vae" else code

    def decode(code: Tensor) -> Tensor:
        logits = part("decoder", code)
        return _unscaled(ops.sigmoid(logits) if spec.squashes else logits, spec.output_scaling)

    def predict(x: Tensor) -> Tensor:
        return _unscaled(part("layers", _scaled(x, spec.input_scaling)), spec.output_scaling)

    if not spec.reconstructs:
        return functional("model", spec.input_shape, predict)
    encoder, decoder = (
        functional("encoder", spec.input_shape, encode),
        functional("decoder", spec.latent_shape, decode),
    )
    whole = functional("model", spec.input_shape, lambda x: decoder(encoder(x)))
    return {"call": whole, "encode": encoder, "decode": decoder}[method]


def _stock_chain(chain: Chain, checkpoint: Checkpoint, x: Tensor) -> Tensor:
    for node, ours in zip(chain, build(chain, "float32", seed=0), strict=True):
        weights = {role: checkpoint.weights[f"{node.name}.{role}"] for role in node.weight_shapes}
        if node.branches:
            x = ops.add(*(_stock_chain(branch, checkpoint, x) for branch in node.branches))
        elif isinstance(ours, layers.Scale):
            x = keras.layers.Rescaling(weights["factor"].item(), name=node.name, dtype="float32")(x)
        else:
            stock: Any = next(base for base in type(ours).__mro__ if base.__module__.startswith("keras."))
            layer = stock.from_config(ours.get_config())
            x = layer(x)
            for role, values in weights.items():
                getattr(layer, role).assign(values.astype(np.float32))
    return x


def _scaled(x: Tensor, scaling: Scaling | None) -> Tensor:
    return (
        ops.divide(ops.subtract(x, np.array(scaling.offset, "float32")), np.array(scaling.spread, "float32"))
        if scaling
        else x
    )


def _unscaled(x: Tensor, scaling: Scaling | None) -> Tensor:
    return (
        ops.add(ops.multiply(x, np.array(scaling.spread, "float32")), np.array(scaling.offset, "float32"))
        if scaling
        else x
    )
