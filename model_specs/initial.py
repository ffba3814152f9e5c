"""Initial weights: drawn once, in NumPy, so that one seed starts both sides alike."""

import math

import numpy as np

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.plan import Chain, Node
from model_specs.randomness import generator
from model_specs.record import Shape

Weights = dict[str, np.ndarray]
"""Tensors by "layer.role", in the checkpoint's layout."""

_SMALL = 0.05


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
    if role == "kernel" and isinstance(layer, L.Linear):
        taps = math.prod(shape[:-2])
        fans = taps * node.input_shape[-1], taps * layer.width
        return _kernel(layer.initializer or default, shape, *fans, generator(seed, node.name))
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
    deviation = {"glorot": math.sqrt(2 / (fan_in + fan_out)), "he": math.sqrt(2 / fan_in), "small": _SMALL}[
        family
    ]
    if distribution == "normal":
        return source.normal(0, deviation, shape)
    limit = _SMALL if family == "small" else math.sqrt(3) * deviation
    return source.uniform(-limit, limit, shape)


def _mean_input(spec: ModelSpec, data: np.ndarray) -> np.ndarray:
    if not data.size or math.prod(data.shape[1:]) != math.prod(spec.input_shape):
        raise InputError(
            f"data has shape {data.shape}, and {spec.name} takes rows of {spec.input_shape}. Set input_shape."
        )
    mean = data.mean(axis=0, dtype=np.float64).reshape(spec.input_shape)
    if scaling := spec.input_scaling:
        mean = (mean - scaling.offset) / scaling.spread
    if not np.isfinite(mean).all():
        raise InputError("data holds NaN or infinity. Remove those rows, or fill them in.")
    if spec.squashes and (mean.min() < -1e-6 or mean.max() > 1 + 1e-6):
        raise InputError(
            f"{spec.name} takes values in 0..1, and data reaches {data.max():g}. Scale it first."
        )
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
            weights[bias][:] = 2.0


def _last_bias(chain: Chain, weights: Weights) -> str | None:
    holders = [node for node in chain if isinstance(node.layer, L.Linear | L.Norm)]
    names = [f"{node.name}.{role}" for node in holders[-1:] for role in ("bias", "beta")]
    return next((name for name in names if name in weights), None)


def _logit(share: np.ndarray) -> np.ndarray:
    inside = np.clip(share, 1e-3, 1 - 1e-3)
    return np.log(inside / (1 - inside))
