"""The objective in NumPy: what validation reports, and what parity holds both sides against."""

import numpy as np

from model_specs.context import Trace
from model_specs.initial import Weights
from model_specs.model import ModelSpec, Scaling
from model_specs.objective import ACTIVITY_MARGIN


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def scale(values: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    return (values - np.array(scaling.offset)) / np.array(scaling.spread) if scaling else values


def per_sample(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).sum(axis=1, dtype=np.float64)


def sample_losses(spec: ModelSpec, logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each sample's main term. `truth` is class numbers, targets or, for an autoencoder, the input."""
    if spec.kind == "classifier":
        smoothing = spec.objective.label_smoothing
        smoothed = np.eye(spec.class_count)[truth] * (1 - smoothing) + smoothing / spec.class_count
        target = smoothed[:, -logits.shape[1] :]
    else:
        target = scale(truth.reshape(logits.shape), spec.output_scaling)
    if spec.loss == "cross_entropy":
        return per_sample(-target * log_softmax(logits))
    if spec.loss == "bce":
        return per_sample(np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - target * logits)
    error = (sigmoid(logits) if spec.squashes else logits) - target
    return per_sample(np.square(error) if spec.loss == "squared_error" else np.abs(error))


def sample_kl(mean: np.ndarray, log_variance: np.ndarray) -> np.ndarray:
    """Each posterior's divergence from the standard normal."""
    return per_sample(np.exp(log_variance) + np.square(mean) - 1 - log_variance) / 2


def penalties(spec: ModelSpec, weights: Weights, activity: np.ndarray | None) -> dict[str, float]:
    """The terms that no single sample owns. `activity` is each code unit's mean."""
    goal, terms = spec.objective, {}
    if goal.sparsity_weight and activity is not None:
        wanted, found = goal.sparsity_target, np.clip(activity, ACTIVITY_MARGIN, 1 - ACTIVITY_MARGIN)
        cross_entropy = -wanted * np.log(found) - (1 - wanted) * np.log1p(-found)
        entropy = -wanted * np.log(wanted) - (1 - wanted) * np.log1p(-wanted)
        terms["sparsity"] = goal.sparsity_weight * float(np.sum(cross_entropy - entropy))
    kernels = [weight for name, weight in weights.items() if name.endswith(".kernel")]
    if goal.l1:
        terms["l1"] = goal.l1 * sum(float(np.abs(kernel).sum(dtype=np.float64)) for kernel in kernels)
    if goal.l2:
        terms["l2"] = goal.l2 / 2 * sum(float(np.square(kernel).sum(dtype=np.float64)) for kernel in kernels)
    return terms


def loss_terms(spec: ModelSpec, weights: Weights, trace: Trace[np.ndarray], truth: np.ndarray) -> dict[str, float]:
    """Every term of one batch, after any warm-up."""
    terms = {spec.main_term: float(sample_losses(spec, trace.logits, truth).mean())}
    if trace.code is not None and trace.log_variance is not None:
        terms["kl"] = spec.objective.beta * float(sample_kl(trace.code, trace.log_variance).mean())
    return terms | penalties(spec, weights, None if trace.code is None else trace.code.mean(axis=0))
