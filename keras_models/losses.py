"""The terms of the objective. Each is summed over a sample's elements and averaged over the batch.

The main term comes back for each sample, so that `fit` can weight it.
"""

import math

from keras import ops

from keras_models.layers import Tensor, constant
from model_specs.context import Context
from model_specs.model import ModelSpec
from model_specs.objective import ACTIVITY_MARGIN, Objective


def class_loss(spec: ModelSpec, logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` are class numbers, or a row of probabilities each."""
    if tuple(labels.shape[1:]) == (spec.class_count,):
        shares = ops.cast(labels, logits.dtype)
    else:
        numbers = ops.reshape(ops.cast(labels, "int32"), (-1, 1))
        shares = ops.cast(ops.equal(numbers, ops.arange(spec.class_count)), logits.dtype)
        # A label out of range makes the loss NaN, where it would otherwise be passed over unseen.
        shares = shares / ops.sum(shares, axis=1, keepdims=True)
    if smoothing := spec.objective.label_smoothing:
        shares = shares * (1 - smoothing) + smoothing / spec.class_count
    if spec.loss == "cross_entropy":
        return -ops.sum(shares * ops.log_softmax(logits), axis=1)
    return error(spec, logits, shares[:, -logits.shape[1] :])


def error(spec: ModelSpec, logits: Tensor, target: Tensor) -> Tensor:
    # XLA vectorises along the last axis, which in an image is only the few channels.
    logits, target = (ops.reshape(x, (-1, math.prod(logits.shape[1:]))) for x in (logits, target))
    if spec.loss == "bce":
        # The softplus, without a slow log1p. Unlike with `abs`, its gradient at 0 is right.
        top = ops.relu(logits)
        return ops.sum(top + ops.log(1 + ops.exp(logits - 2 * top)) - logits * target, axis=1)
    miss = (ops.sigmoid(logits) if spec.squashes else logits) - target
    return ops.sum(ops.square(miss) if spec.loss == "squared_error" else ops.abs(miss), axis=1)


def kl(goal: Objective, mean: Tensor, log_variance: Tensor, context: Context) -> Tensor:
    each = ops.sum(ops.exp(log_variance) + ops.square(mean) - 1 - log_variance, axis=1)
    divergence = ops.mean(each) * (goal.beta / 2)
    if not goal.kl_warmup_steps or context.step is None:
        return divergence
    progress = (ops.cast(context.step, mean.dtype) + 1) / goal.kl_warmup_steps
    return divergence * ops.minimum(progress, constant(1.0, mean))


def sparsity(goal: Objective, code: Tensor, context: Context) -> Tensor:
    found = clip(context.batch_mean(ops.mean(code, axis=0)), ACTIVITY_MARGIN, 1 - ACTIVITY_MARGIN)
    wanted = goal.sparsity_target
    divergence = wanted * ops.log(wanted / found) + (1 - wanted) * ops.log((1 - wanted) / (1 - found))
    return goal.sparsity_weight * ops.sum(divergence)


def kernel_penalties(goal: Objective, kernels: list[Tensor]) -> dict[str, Tensor]:
    terms = {}
    if goal.l1:
        terms["l1"] = goal.l1 * sum(ops.sum(ops.abs(kernel)) for kernel in kernels)
    if goal.l2:
        terms["l2"] = goal.l2 / 2 * sum(ops.sum(ops.square(kernel)) for kernel in kernels)
    return terms


def clip(x: Tensor, low: float, high: float) -> Tensor:
    return ops.minimum(ops.maximum(x, constant(low, x)), constant(high, x))
