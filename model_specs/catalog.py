"""The zoo. An architecture is one function: its input shape and `Hidden` options in, a spec out."""

import math
from collections.abc import Callable
from typing import Any

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.hidden import Hidden
from model_specs.model import ModelSpec
from model_specs.objective import Objective
from model_specs.recipe import Recipe
from model_specs.record import Shape

MNIST = (28, 28, 1)


def _tuned(**settings: Any) -> Recipe:
    return Recipe(warmup=0.15, **settings)


def _classic(**settings: Any) -> Recipe:
    plain = {"learning_rate": 1e-3, "schedule": "constant", "validation_split": 0.0, "biases_from_data": False}
    return Recipe(precision="float32", **plain | settings)


def _dense_autoencoder(hidden: Hidden, **fields: Any) -> ModelSpec:
    """The last width is the code's, and the decoder mirrors the others."""
    if not hidden.sizes:
        raise InputError("An autoencoder needs a depth of at least 1, for its code.")
    outer = hidden.sizes[:-1]
    return ModelSpec(
        kind="autoencoder",
        latent_dim=hidden.sizes[-1],
        encoder=(*hidden.dense(outer), *hidden.activated(L.Dense())),
        decoder=(*hidden.dropped(), *hidden.dense(outer[::-1]), L.Dense()),
        **fields,
    )


def _dense_layers(hidden: Hidden) -> tuple[L.Layer, ...]:
    return (*hidden.dense(hidden.sizes), L.Dense())


def shallow_ae(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """Autoencoder with one hidden layer of ReLU units."""
    return _dense_autoencoder(
        Hidden(widths=(32,)).replace(**options),
        input_shape=input_shape,
        recipe=_tuned(epochs=5, min_steps=1500, batch_size=128, learning_rate=2e-2, betas=(0.9, 0.99)),
        classic_recipe=_classic(epochs=10, batch_size=64),
    )


def shallow_ae_2d(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """Autoencoder with a code of two PReLU units, to draw as a map."""
    return shallow_ae(input_shape, **{"widths": (2,), "activation": "prelu"} | options)


def sparse_ae(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """Autoencoder whose 200 sigmoid units are each active on about 1% of the inputs."""
    return _dense_autoencoder(
        Hidden(widths=(200,), activation="sigmoid").replace(**options),
        input_shape=input_shape,
        objective=Objective(loss="squared_error", sparsity_weight=3.0, sparsity_target=0.01, l2=1e-3),
        recipe=_tuned(epochs=10, min_steps=2000, batch_size=256, learning_rate=3e-2),
        classic_recipe=_classic(epochs=10, batch_size=256, optimizer="sgd", learning_rate=0.01),
    )


def conv_vae(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """Convolutional variational autoencoder with two latent units."""
    hidden = Hidden(widths=(16, 32, 128)).replace(**options)
    if not (sizes := hidden.sizes):
        raise InputError("conv_vae needs a depth of at least 1.")
    encoder: list[L.Layer] = []
    for stage, size in enumerate(sizes):
        encoder += [*hidden.activated(L.Conv(filters=size)) * (2 if stage else 1), L.MaxPool()]

    # Where doubling alone misses the input's size, a 'valid' layer adds four pixels and a crop cuts the rest.
    growth, pixels = 2 ** len(sizes), (*input_shape, 1)[:2]
    extra = 4 if len(sizes) > 1 and any(side % growth for side in pixels) else 0
    start = tuple(max(math.ceil((side - extra) / growth), 1) for side in pixels)
    upsample = L.Upsample(mode="bilinear")
    widen = L.Dense(units=math.prod(start) * sizes[-1], random_bias=True)
    decoder = [*hidden.activated(widen), *hidden.dropped(), L.Reshape(shape=(*start, sizes[-1]))]
    for stage in reversed(range(len(sizes) - 1)):
        conv = L.ConvTranspose(filters=sizes[stage], padding="valid" if extra and not stage else "same")
        decoder += [upsample, *hidden.activated(conv)]
    decoder += [upsample, L.ConvTranspose()]
    if tuple(side * growth + extra for side in start) != pixels:
        decoder.append(L.Crop())

    return ModelSpec(
        kind="vae",
        input_shape=input_shape,
        latent_dim=2,
        encoder=(*encoder, L.Flatten(), *hidden.dropped(), L.Dense(initializer="small_uniform")),
        decoder=tuple(decoder),
        recipe=_tuned(
            epochs=3,
            min_steps=1000,
            batch_size=32,
            optimizer="adamw",
            learning_rate=6e-3,
            betas=(0.9, 0.95),
            weight_decay=0.1,
        ),
        classic_recipe=_classic(epochs=5, batch_size=32, learning_rate=3e-3),
    )


def conv_vae_16(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """The same VAE with 16 latent units, for sharper images."""
    return conv_vae(input_shape, **options).replace(latent_dim=16)


def cnn(input_shape: Shape = MNIST, dense_width: int = 64, **options: Any) -> ModelSpec:
    """Classifier with two convolutions and a dense layer."""
    hidden = Hidden(widths=(32, 32)).replace(**options)
    stages = [layer for size in hidden.sizes for layer in (*hidden.activated(L.Conv(filters=size)), L.MaxPool())]
    adamw = {"optimizer": "adamw", "weight_decay": 0.01}
    return ModelSpec(
        kind="classifier",
        input_shape=input_shape,
        initializer="he_uniform",
        layers=(*stages, L.Flatten(), *hidden.dense((dense_width,)), L.Dense()),
        recipe=_tuned(
            epochs=3,
            min_steps=600,
            batch_size=64,
            learning_rate=8e-3,
            betas=(0.8, 0.95),
            changes={"label_smoothing": 0.1},
            **adamw,
        ),
        classic_recipe=_classic(
            epochs=10, batch_size=128, validation_split=0.2, changes={"initializer": "glorot_uniform"}, **adamw
        ),
    )


def mlp(input_shape: Shape = MNIST, **options: Any) -> ModelSpec:
    """Classifier with one hidden layer of 512 ELU units."""
    return ModelSpec(
        kind="classifier",
        input_shape=input_shape,
        initializer="glorot_normal",
        layers=_dense_layers(Hidden(widths=(512,), activation="elu").replace(**options)),
        recipe=_tuned(
            epochs=10,
            min_steps=1000,
            batch_size=128,
            optimizer="adamw",
            learning_rate=5e-3,
            weight_decay=0.05,
        ),
        classic_recipe=_classic(epochs=100, batch_size=100, max_rows=1000, optimizer="sgd", learning_rate=0.1),
    )


def _point_classifier(hidden: Hidden, input_shape: Shape, loss: Any = "bce", **fields: Any) -> ModelSpec:
    """Two classes on one logit."""
    layers = _dense_layers(hidden)
    return ModelSpec(
        kind="classifier",
        input_shape=input_shape,
        classes=2,
        layers=layers,
        objective=Objective(loss=loss),
        **fields,
    )


def xor_mlp(input_shape: Shape = (2,), **options: Any) -> ModelSpec:
    """The smallest network that learns XOR."""
    classic = _classic(epochs=1000, batch_size="full", learning_rate=0.05)
    hidden = Hidden(widths=(2,), activation="silu").replace(**options)
    return _point_classifier(hidden, input_shape, initializer="small_normal", recipe=classic, classic_recipe=classic)


def perceptron(input_shape: Shape = (2,), **options: Any) -> ModelSpec:
    """One linear unit, which cannot learn XOR."""
    return xor_mlp(input_shape, **{"widths": ()} | options)


def spiral_baseline(input_shape: Shape = (2,), **options: Any) -> ModelSpec:
    """Twelve tanh units for the two spirals."""
    return _point_classifier(
        Hidden(widths=(12,), activation="tanh").replace(**options),
        input_shape,
        loss="squared_error",
        recipe=_tuned(epochs=1, min_steps=5000, batch_size=100, learning_rate=0.05, validation_split=0.0),
        classic_recipe=_classic(epochs=1500, batch_size=10, max_rows=200, optimizer="sgd", learning_rate=0.1),
    )


def spiral_mlp(input_shape: Shape = (2,), **options: Any) -> ModelSpec:
    """Three ReLU layers that separate the two spirals."""
    return _point_classifier(
        Hidden(widths=(64, 64, 64)).replace(**options),
        input_shape,
        recipe=_tuned(epochs=5, min_steps=2000, batch_size=100, learning_rate=0.01, validation_split=0.0),
        classic_recipe=_classic(epochs=1500, batch_size=10, max_rows=200, optimizer="adamw", weight_decay=0.01),
    )


def linear_regression(input_shape: Shape = (32,), **options: Any) -> ModelSpec:
    """One linear unit under squared error."""
    return ModelSpec(
        kind="regressor",
        input_shape=input_shape,
        layers=_dense_layers(Hidden(widths=()).replace(**options)),
        recipe=_tuned(epochs=5, min_steps=1000, batch_size=250, learning_rate=0.05, validation_split=0.0),
        classic_recipe=_classic(epochs=21, batch_size="full", optimizer="sgd", learning_rate=0.5),
    )


def mlp_regressor(input_shape: Shape = (32,), **options: Any) -> ModelSpec:
    """Regressor with one ReLU layer and a learned scale on its output."""
    return ModelSpec(
        kind="regressor",
        input_shape=input_shape,
        layers=(*_dense_layers(Hidden(widths=(64,)).replace(**options)), L.Scale()),
        recipe=_tuned(
            epochs=10, min_steps=2000, batch_size=64, optimizer="adamw", learning_rate=0.01, weight_decay=0.1
        ),
        classic_recipe=_classic(epochs=1000, batch_size="full", learning_rate=0.01),
    )


CATALOG: dict[str, Callable[..., ModelSpec]] = {
    build.__name__: build
    for build in (
        shallow_ae,
        sparse_ae,
        conv_vae,
        cnn,
        conv_vae_16,
        shallow_ae_2d,
        mlp,
        perceptron,
        xor_mlp,
        spiral_baseline,
        spiral_mlp,
        linear_regression,
        mlp_regressor,
    )
}
MAIN_MODELS = ("shallow_ae", "sparse_ae", "conv_vae", "cnn")
