"""Initial weights: drawn once, in NumPy, so that one seed starts both sides alike."""

import math

import numpy as np

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.plan import Chain, Node
from model_specs.randomness import generator
from model_specs.record import Shape, show_shape

Weights = dict[str, np.ndarray]
"""Tensors by "layer.role", in the checkpoint's layout."""

_SMALL = 0.05
_CODE_LEVEL = 2.0


def initial_weights(spec: ModelSpec, seed: int, data: np.ndarray | None = None) -> Weights:
    """float32 weights. With `data` (inputs, channels last), an autoencoder's biases start from its mean."""
    weights = {
        f"{node.name}.{role}": _start(node, role, shape, spec.initializer, seed).astype(np.float32)
        for node in spec.nodes
        for role, shape in node.weight_shapes.items()
    }
    if data is not None and spec.reconstructs:
        _start_biases(spec, weights, _mean_input(spec, data))
    return weights


def _start(node: Node[L.LayerSpec], role: str, shape: Shape, default: L.Initializer, seed: int) -> np.ndarray:
    layer = node.layer
    if isinstance(layer, L.Linear) and (role == "kernel" or layer.random_bias):
        source, kernel_shape = generator(seed, node.name), node.weight_shapes["kernel"]
        taps = math.prod(kernel_shape[:-2])
        fans = taps * node.input_shape[-1], taps * layer.width
        kernel = _kernel(layer.initializer or default, kernel_shape, *fans, source)
        return kernel if role == "kernel" else source.uniform(-1, 1, shape) * math.sqrt(3) * kernel.std()
    if isinstance(layer, L.Activation):
        return np.full(shape, layer.negative_slope)
    if isinstance(layer, L.Scale):
        return np.full(shape, layer.start)
    return np.ones(shape) if role in ("gamma", "moving_variance") else np.zeros(shape)


def _kernel(name: str, shape: Shape, fan_in: int, fan_out: int, source: np.random.Generator) -> np.ndarray:
    family, _, distribution = name.partition("_")
    if family == "orthogonal":
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(source.standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))  # makes the draw uniform over all orthogonal matrices
        return (q if rows >= columns else q.T).reshape(shape)
    deviation = {"glorot": math.sqrt(2 / (fan_in + fan_out)), "he": math.sqrt(2 / fan_in), "small": _SMALL}[family]
    if distribution == "normal":
        return source.normal(0, deviation, shape)
    limit = _SMALL if family == "small" else math.sqrt(3) * deviation
    return source.uniform(-limit, limit, shape)


def _mean_input(spec: ModelSpec, data: np.ndarray) -> np.ndarray:
    if data.dtype.kind not in "biuf" or not data.size or not spec.fits(data.shape[1:], spec.input_shape):
        raise InputError(
            f"data must be an array of inputs as {spec.name} takes them, here of {show_shape(spec.input_shape)} "
            "values: channels last in Keras, and first in PyTorch. Reshape it, or set input_shape."
        )
    mean = data.mean(axis=0, dtype=np.float64).reshape(spec.input_shape)
    if scaling := spec.input_scaling:
        mean = (mean - scaling.offset) / scaling.spread
    if not np.isfinite(mean).all():
        raise InputError("data holds NaN or infinity. Remove those rows, or fill them in.")
    if spec.squashes and (mean.min() < -1e-6 or mean.max() > 1 + 1e-6):
        raise InputError(f"{spec.name} takes values in 0..1, and data reaches {data.max():g}. Scale it first.")
    return mean


def _start_biases(spec: ModelSpec, weights: Weights, mean: np.ndarray) -> None:
    """The decoder starts at the mean input, a sparse code at its target, and a ReLU code well alive."""
    if bias := _last_bias(spec.parts["decoder"], weights):
        by_unit = mean.reshape(-1, len(weights[bias])).mean(axis=0)
        weights[bias][:] = _logit(by_unit) if spec.squashes else by_unit
    encoder = spec.parts["encoder"]
    if bias := _last_bias(encoder, weights):
        if spec.objective.sparsity_weight:
            weights[bias][:] = _logit(np.asarray(spec.objective.sparsity_target))
        elif isinstance(last := encoder[-1].layer, L.Activation) and last.function.endswith("relu"):
            _raise_code(spec, weights, bias, mean)


def _raise_code(spec: ModelSpec, weights: Weights, bias: str, mean: np.ndarray) -> None:
    """Start a ReLU code above zero, and have the decoder expect that.

    Otherwise the code's level is pure error at first, and the quickest way to lose it is for every unit to die.
    """
    weights[bias][:] = _CODE_LEVEL
    layers = [node for node in spec.parts["encoder"] if node.weight_shapes.keys() - {"alpha"}]
    if len(layers) == 1 and isinstance(layers[0].layer, L.Dense):
        weights[bias] -= mean.ravel() @ weights[f"{layers[0].name}.kernel"]
    reader = next((node for node in spec.parts["decoder"] if node.weight_shapes), None)
    if reader and isinstance(reader.layer, L.Dense) and reader.layer.bias:
        weights[f"{reader.name}.bias"] -= _CODE_LEVEL * weights[f"{reader.name}.kernel"].sum(axis=0)


def _last_bias(chain: Chain, weights: Weights) -> str | None:
    holders = [node for node in chain if isinstance(node.layer, L.Linear | L.Norm)]
    names = [f"{node.name}.{role}" for node in holders[-1:] for role in ("bias", "beta")]
    return next((name for name in names if name in weights), None)


def _logit(share: np.ndarray) -> np.ndarray:
    inside = np.clip(share, 1e-3, 1 - 1e-3)
    return np.log(inside / (1 - inside))
