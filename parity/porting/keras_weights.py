"""How the weights of Keras's stock layers are arranged in PyTorch."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import layers

CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
CELLS = (layers.LSTMCell, layers.GRUCell, layers.SimpleRNNCell)

# Keras variables by their id: they compare element by element, so they cannot be keys themselves.
Weights = Mapping[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class Recipe:
    """One PyTorch weight, made from Keras variables by moving their elements and nothing else."""

    variables: tuple[Any, ...]
    arrange: Callable[..., np.ndarray] = np.asarray

    def __call__(self, weights: Weights) -> np.ndarray:
        return self.arrange(*(weights[id(variable)] for variable in self.variables))

    def then(self, step: Callable[[np.ndarray], np.ndarray]) -> "Recipe":
        return Recipe(self.variables, lambda *arrays: step(self.arrange(*arrays)))


Recipes = dict[str, Recipe]


def _recipes(**parts: Any) -> Recipes:
    """Each part is a variable, or a variable and its arrangement. A variable that is None is left out."""
    pairs = {role: part if isinstance(part, tuple) else (part, np.asarray) for role, part in parts.items()}
    return {role: Recipe((variable,), how) for role, (variable, how) in pairs.items() if variable is not None}


def stacked(parts: Sequence[Recipes], role: str) -> Recipe:
    """Several layers' weights one below the other, as in a fused query, key and value projection."""
    recipes = [part[role] for part in parts]
    return Recipe(
        tuple(recipe.variables[0] for recipe in recipes),
        lambda *arrays: np.concatenate([r.arrange(array) for r, array in zip(recipes, arrays, strict=True)]),
    )


def _kernel(kernel: np.ndarray) -> np.ndarray:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _depthwise_kernel(kernel: np.ndarray) -> np.ndarray:
    return _kernel(kernel.reshape(*kernel.shape[:-2], 1, -1))


def _einsum_dense(layer: Any) -> Recipes:
    inputs, kernel_axes = layer.equation.split("->")[0].split(",")
    rows = math.prod(layer.kernel.shape[: sum(axis in inputs for axis in kernel_axes)])
    return _recipes(weight=(layer.kernel, lambda k: k.reshape(rows, -1).T), bias=(layer.bias, np.ravel))


def _cell(cell: Any) -> Recipes:
    def gates(array: np.ndarray) -> np.ndarray:
        if not isinstance(cell, layers.GRUCell):
            return array.T
        update, reset, candidate = np.split(array.T, 3)
        return np.concatenate([reset, update, candidate])

    kernels = _recipes(weight_ih=(cell.kernel, gates), weight_hh=(cell.recurrent_kernel, gates))
    if not getattr(cell, "reset_after", False):
        return kernels | _recipes(bias_ih=(cell.bias, gates))
    first, second = (cell.bias, lambda b: gates(b[0])), (cell.bias, lambda b: gates(b[1]))
    return kernels | _recipes(bias_ih=first, bias_hh=second)


def _attention(layer: Any) -> Recipes:
    parts = [_einsum_dense(dense) for dense in (layer.query_dense, layer.key_dense, layer.value_dense)]
    found = {f"out_proj_{role}": recipe for role, recipe in _einsum_dense(layer.output_dense).items()}
    if layer.use_bias:
        found["in_proj_bias"] = stacked(parts, "bias")
    if len({part["weight"].variables[0].shape[0] for part in parts}) == 1:
        return found | {"in_proj_weight": stacked(parts, "weight")}
    return found | {f"{name}_proj_weight": part["weight"] for name, part in zip("qkv", parts, strict=True)}


def recipes_of(layer: Any) -> list[tuple[str, Recipes]]:
    """The family and the weights of each PyTorch call that `layer` amounts to, by that call's arguments."""
    bias, gamma, beta = (getattr(layer, name, None) for name in ("bias", "gamma", "beta"))
    if isinstance(layer, (layers.Dense, *CONVOLUTIONS, *TRANSPOSED)):
        family = "transposed" if isinstance(layer, TRANSPOSED) else "linear"
        return [(family, _recipes(weight=(layer.kernel, _kernel), bias=bias))]
    if isinstance(layer, DEPTHWISE):
        return [("linear", _recipes(weight=(layer.kernel, _depthwise_kernel), bias=bias))]
    if isinstance(layer, SEPARABLE):
        return [
            ("linear", _recipes(weight=(layer.depthwise_kernel, _depthwise_kernel))),
            ("linear", _recipes(weight=(layer.pointwise_kernel, _kernel), bias=bias)),
        ]
    if isinstance(layer, layers.EinsumDense):
        return [("linear", _einsum_dense(layer))]
    if isinstance(layer, layers.BatchNormalization):
        running = _recipes(running_mean=layer.moving_mean, running_var=layer.moving_variance)
        return [("batch_norm", _recipes(weight=gamma, bias=beta) | running)]
    if isinstance(layer, layers.LayerNormalization):
        return [("layer_norm", _recipes(weight=gamma, bias=beta))]
    if isinstance(layer, layers.RMSNormalization):
        return [("layer_norm", _recipes(weight=layer.scale))]
    if isinstance(layer, layers.GroupNormalization):
        return [("group_norm", _recipes(weight=gamma, bias=beta))]
    if isinstance(layer, layers.PReLU):
        return [("prelu", _recipes(weight=layer.alpha))]
    if isinstance(layer, layers.Embedding):
        return [("embedding", _recipes(weight=layer.embeddings))]
    if isinstance(layer, layers.RNN) and isinstance(layer.cell, CELLS):
        return [("recurrent", _cell(layer.cell))]
    if isinstance(layer, layers.MultiHeadAttention):
        return [("attention", _attention(layer))]
    return []


def random_weights(model: Any, variables: Sequence[Any], scale: float) -> dict[int, np.ndarray]:
    """Weights that keep activations near `scale`, with none of the zeros and ones that hide a fault.

    Small weights get the opposite biases, so that no unit stays on one side of its activation's kink.
    """
    rng = np.random.default_rng(int(scale > 1))
    fan_ins = _fan_ins(model)

    def draw(variable: Any) -> np.ndarray:
        shape = tuple(variable.shape)
        if variable.name in ("bias", "beta", "moving_mean", "embeddings"):
            return rng.standard_normal(shape, np.float32) * math.copysign(scale / 2, scale - 1)
        if len(shape) < 2 or variable.name in ("gamma", "alpha"):
            factor = {"gamma": scale, "moving_variance": scale**2, "alpha": 0.3}.get(variable.name, 1.0)
            return rng.uniform(0.5, 1.5, shape) * factor
        fan_in = fan_ins.get(id(variable)) or math.prod(shape[:-1])
        return rng.standard_normal(shape, np.float32) / math.sqrt(fan_in)

    return {id(variable): np.asarray(draw(variable), np.float32) for variable in variables}


def _fan_ins(model: Any) -> dict[int, int]:
    """The inputs to each output of a kernel. Keras's layouts differ by layer, and PyTorch's do not."""
    parts = (part for layer in model._flatten_layers() if layer.built for part in recipes_of(layer))
    kernels = [recipes["weight"] for family, recipes in parts if family == "linear"]
    return {id(k.variables[0]): k.arrange(np.empty(k.variables[0].shape, bool))[0].size for k in kernels}
