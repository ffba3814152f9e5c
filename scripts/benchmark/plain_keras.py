"""What a Keras user would write instead: stock layers in a `Sequential`, `compile` and `fit`."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from model_specs import ModelSpec
from model_specs.plan import Chain, Node

STOCK: dict[str, Callable[[Node[Any]], keras.Layer]] = {
    "dense": lambda node: layers.Dense(node.layer.width),
    "conv": lambda node: layers.Conv2D(node.layer.width, node.layer.kernel, node.layer.stride, node.layer.padding),
    "conv_transpose": lambda node: layers.Conv2DTranspose(
        node.layer.width, node.layer.kernel, node.layer.stride, node.layer.padding
    ),
    "max_pool": lambda node: layers.MaxPooling2D(node.layer.size),
    "global_avg_pool": lambda node: layers.GlobalAveragePooling2D(),
    "upsample": lambda node: layers.UpSampling2D(node.layer.factor, interpolation=node.layer.mode),
    "flatten": lambda node: layers.Flatten(),
    "reshape": lambda node: layers.Reshape(node.output_shape),
    "batch_norm": lambda node: layers.BatchNormalization(),
    "dropout": lambda node: layers.Dropout(node.layer.rate),
    "activation": lambda node: layers.Activation(node.layer.function),
}


class Latent(keras.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, both: Any, training: bool = False) -> Any:
        mean, log_variance = ops.split(both, 2, axis=1)
        if not training:
            return mean
        self.add_loss(ops.mean(ops.sum(ops.exp(log_variance) + mean**2 - 1 - log_variance, axis=1)) / 2)
        return mean + ops.exp(log_variance / 2) * keras.random.normal(ops.shape(mean), seed=self.seeds)


class Sparse(keras.Layer):
    def __init__(self, target: float, weight: float) -> None:
        super().__init__()
        self.target, self.weight = target, weight

    def call(self, code: Any, training: bool = False) -> Any:
        if training:
            on, mean = self.target, ops.clip(ops.mean(code, axis=0), 1e-6, 1 - 1e-6)
            self.add_loss(self.weight * ops.sum(on * ops.log(on / mean) + (1 - on) * ops.log((1 - on) / (1 - mean))))
        return code


def _stock(chain: Chain) -> Iterator[keras.Layer]:
    return (STOCK[node.layer.type](node) for node in chain)


def build(spec: ModelSpec) -> keras.Model:
    goal = spec.objective
    if spec.reconstructs:
        middle = [Latent()] if spec.kind == "vae" else []
        middle += [Sparse(goal.sparsity_target, goal.sparsity_weight)] if goal.sparsity_weight else []
        written = [
            *_stock(spec.parts["encoder"]),
            *middle,
            *_stock(spec.parts["decoder"]),
            layers.Activation("sigmoid"),
        ]
    else:
        written = list(_stock(spec.parts["layers"]))

    # A user passes an activation to the layer before it, and gives a dense model flat rows.
    flat = isinstance(written[0], layers.Flatten)
    kept: list[keras.Layer] = []
    for layer in written:
        if isinstance(layer, layers.Activation) and hasattr(kept[-1], "use_bias"):
            kept[-1].activation = layer.activation
        elif not (flat and isinstance(layer, layers.Flatten | layers.Reshape)):
            kept.append(layer)
            if goal.l2 and hasattr(layer, "use_bias"):
                layer.kernel_regularizer = keras.regularizers.L2(goal.l2 / 2)
    return keras.Sequential([keras.Input((int(np.prod(spec.input_shape)),) if flat else spec.input_shape), *kept])


class Plain:
    def __init__(self, stack: str, spec: ModelSpec) -> None:
        keras.utils.set_random_seed(0)
        self.spec, self.model = spec, build(spec)
        recipe, size = spec.recipe, float(np.prod(spec.output_shape))
        loss = {
            "cross_entropy": keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            "bce": keras.losses.BinaryCrossentropy(from_logits=not spec.reconstructs),
            "squared_error": "mse",
        }[spec.loss]
        decay = {"weight_decay": recipe.weight_decay} if recipe.optimizer == "adamw" else {}
        optimizer = type(keras.optimizers.get(recipe.optimizer))(recipe.learning_rate, **decay)
        xla = {"jit_compile": True, "steps_per_execution": 20} if stack == "keras-tf-xla" else {}
        self.model.compile(optimizer, loss, loss_weights=size if spec.reconstructs else 1.0, **xla)

    def inputs(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, *self.model.input_shape[1:])

    def fit(self, x: np.ndarray, y: np.ndarray | None, epochs: int = 1) -> None:
        self.model.fit(x, x if y is None else y, self.spec.recipe.batch_size, epochs, verbose=0)

    def predict(self, x: np.ndarray, batch_size: int) -> np.ndarray:
        return self.model.predict(x, batch_size, verbose=0)

    def weights(self) -> list[np.ndarray]:
        """In the checkpoint's order and layout."""
        return [weight.numpy() for weight in self.model.trainable_weights]
