"""The terms of the objective. Each is summed over a sample's elements and averaged over the batch."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from model_specs.context import Context
from model_specs.model import ModelSpec
from model_specs.objective import ACTIVITY_MARGIN, Objective


class _BinaryCrossEntropy(torch.autograd.Function):
    """The sum over all elements. PyTorch's own spends most of a small model's step in a slow `log1p`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, target: Tensor) -> Tensor:
        ctx.save_for_backward(logits, target)
        minus_tail = logits.abs().sigmoid_().log_()
        return logits.relu().sub_(minus_tail).addcmul_(logits, target, value=-1).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None]:
        logits, target = ctx.saved_tensors
        for_target = -logits * upstream if ctx.needs_input_grad[1] else None
        return (logits.sigmoid() - target).mul_(upstream), for_target


class _SumOfSquares(torch.autograd.Function):
    """One pass over the values each way, where `square().sum()` takes five in all."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        flat = values.flatten()
        return torch.dot(flat, flat)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * (2 * upstream)


def class_loss(spec: ModelSpec, logits: Tensor, labels: Tensor) -> Tensor:
    """`labels` are class numbers, or a row of probabilities each."""
    smoothing, soft = spec.objective.label_smoothing, labels.shape[1:] == (spec.class_count,)
    labels = labels.to(logits.dtype) if soft else labels.reshape(len(logits)).long()
    if spec.loss == "cross_entropy":
        return F.cross_entropy(logits, labels, label_smoothing=smoothing)
    shares = labels if soft else F.one_hot(labels, spec.class_count).to(logits.dtype)
    smoothed = shares * (1 - smoothing) + smoothing / spec.class_count
    return error(spec, logits, smoothed[:, -logits.shape[1] :])


def error(spec: ModelSpec, logits: Tensor, target: Tensor) -> Tensor:
    if spec.loss == "bce":
        return _BinaryCrossEntropy.apply(logits, target) / len(logits)
    miss = (logits.sigmoid() if spec.squashes else logits) - target
    return (_SumOfSquares.apply(miss) if spec.loss == "squared_error" else miss.abs().sum()) / len(logits)


def kl(goal: Objective, mean: Tensor, log_variance: Tensor, context: Context) -> Tensor:
    divergence = (log_variance.exp() + mean.square() - 1 - log_variance).sum() * (goal.beta / 2 / len(mean))
    if not goal.kl_warmup_steps or context.step is None:
        return divergence
    step = torch.as_tensor(context.step, dtype=mean.dtype, device=mean.device)
    return divergence * ((step + 1) / goal.kl_warmup_steps).clamp(max=1)


def sparsity(goal: Objective, code: Tensor, context: Context) -> Tensor:
    found = context.batch_mean(code.mean(0)).clamp(ACTIVITY_MARGIN, 1 - ACTIVITY_MARGIN)
    wanted = goal.sparsity_target
    divergence = wanted * (wanted / found).log() + (1 - wanted) * ((1 - wanted) / (1 - found)).log()
    return goal.sparsity_weight * divergence.sum()


def kernel_penalties(goal: Objective, kernels: list[Tensor]) -> dict[str, Tensor]:
    terms = {}
    if goal.l1:
        terms["l1"] = goal.l1 * torch.stack([kernel.abs().sum() for kernel in kernels]).sum()
    if goal.l2:
        terms["l2"] = goal.l2 / 2 * torch.stack([_SumOfSquares.apply(kernel) for kernel in kernels]).sum()
    return terms
