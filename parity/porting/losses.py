"""Both sides' losses on the same outputs, and the change that makes them equal."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import torch
from torch import Tensor

from model_specs.difference import difference
from model_specs.errors import InputError
from parity.porting.layouts import channels_first
from parity.porting.report import Finding
from parity.porting.sides import first_line
from parity.porting.torch_graph import CALL_ERRORS

TOLERANCE = 2e-5
KERAS_EPSILON = 1e-7

TorchLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    """A loss and a target for each output, on both sides. `penalties` counts Keras's regularisers in."""

    keras_losses: Sequence[Any]
    torch_losses: Sequence[TorchLoss]
    keras_targets: Sequence[np.ndarray]
    torch_targets: Sequence[Tensor]
    penalties: bool = True

    def in_keras(self, outputs: Sequence[Any], penalties: Sequence[Any]) -> Any:
        terms = zip(self.keras_losses, self.keras_targets, outputs, strict=True)
        total = sum(keras.ops.mean(loss(keras.ops.convert_to_tensor(y), out)) for loss, y, out in terms)
        return total + sum(map(keras.ops.sum, penalties if self.penalties else ()))

    def in_torch(self, outputs: Sequence[Tensor]) -> Tensor:
        terms = zip(self.torch_losses, outputs, self.torch_targets, strict=True)
        return torch.stack([loss(output, target).mean() for loss, output, target in terms]).sum()


def torch_target(loss: TorchLoss, output: Tensor, target: np.ndarray, keras_shape: Sequence[int]) -> Tensor:
    """The target as the PyTorch loss takes it: as it is where that works, so that a wrong broadcast shows."""
    if target.shape == tuple(keras_shape) and (target.ndim > 3 or target.shape != output.shape):
        target = target.transpose(channels_first(target.ndim))
    tensor = torch.tensor(np.ascontiguousarray(target))
    numbers = tensor.to(output.dtype)
    forms = [numbers, numbers.reshape_as(output)] if tensor.numel() == output.numel() else []
    one_hot = [numbers.argmax(1)] if numbers.ndim > 1 and numbers.shape == output.shape else []
    errors = []
    for form in (*forms, tensor.long(), tensor.long().squeeze(-1), numbers, *one_hot):
        try:
            loss(output, form)
        except CALL_ERRORS as error:
            errors.append(error)
        else:
            return form
    raise InputError(
        f"torch_loss does not take an output of shape {tuple(output.shape)} and a target of shape "
        f"{target.shape}: {first_line(errors[0])} Pass a function that adapts the target and calls the loss."
    )


@dataclass(frozen=True)
class LossEdit:
    cause: str
    fix: str
    apply: Callable[[Objective], Objective]


def _around_torch(cause: str, fix: str, call: Callable[[TorchLoss, Tensor, Tensor], Tensor]) -> LossEdit:
    return LossEdit(cause, fix, lambda o: replace(o, torch_losses=[partial(call, f) for f in o.torch_losses]))


def _with_logits(loss: Any) -> Any:
    if isinstance(loss, keras.losses.Loss):
        config = loss.get_config()
        return type(loss).from_config(config | {"from_logits": True}) if "from_logits" in config else loss
    return partial(loss, from_logits=True) if "from_logits" in inspect.signature(loss).parameters else loss


def _with_setting(name: str, value: float, objective: Objective) -> Objective:
    losses = [copy.copy(loss) for loss in objective.torch_losses]
    for loss in losses:
        setattr(loss, name, value)
    return replace(objective, torch_losses=losses)


def _scaled(factor: float, loss: TorchLoss, output: Tensor, target: Tensor) -> Tensor:
    return loss(output, target) * factor


def _edits(objective: Objective, output: Tensor) -> Iterator[LossEdit]:
    first = objective.keras_losses[0]
    config = first.get_config() if isinstance(first, keras.losses.Loss) else {}
    for name in ("label_smoothing", "delta"):
        value = config.get(name, 0.0)
        if (own := getattr(objective.torch_losses[0], name, value)) != value:
            cause = f"The loss has {name}={value} in Keras, and {own} in PyTorch."
            yield LossEdit(cause, f"loss.{name} = {value}", partial(_with_setting, name, value))
    yield _around_torch(
        "The PyTorch loss expects logits or log-probabilities, and is given probabilities after a softmax.",
        "loss(output.log(), target)  # or drop the model's softmax",
        lambda loss, y, target: loss(y.log(), target),
    )
    yield _around_torch(
        "The PyTorch loss expects logits, and is given probabilities after a sigmoid.",
        "loss(output.logit(), target)  # or drop the model's sigmoid",
        lambda loss, y, target: loss(y.logit(), target),
    )
    yield _around_torch(
        "The PyTorch loss expects log-probabilities, and is given logits.",
        "loss(output.log_softmax(1), target)",
        lambda loss, y, target: loss(y.log_softmax(1), target),
    )
    yield LossEdit(
        "The Keras loss expects probabilities, and is given logits.",
        "Give the Keras loss from_logits=True.",
        lambda o: replace(o, keras_losses=[_with_logits(loss) for loss in o.keras_losses]),
    )
    yield _around_torch(
        f"PyTorch broadcasts a target of shape {tuple(objective.torch_targets[0].shape)} against an output "
        f"of shape {tuple(output.shape)}, and so compares every row with every other.",
        "loss(output, target.reshape_as(output))",
        lambda loss, y, target: loss(y, target.reshape_as(y)),
    )
    yield _around_torch(
        "Keras clips probabilities to 1e-7 from 0 and 1, and PyTorch floors their logarithm at −100.",
        "loss(output.clamp(1e-7, 1 - 1e-7), target)",
        lambda loss, y, target: loss(y.clamp(KERAS_EPSILON, 1 - KERAS_EPSILON), target),
    )
    yield LossEdit(
        "Keras adds its layers' regularisation penalties to the loss, and PyTorch does not.",
        "loss + factor * weight.square().sum()  # for each L2 regulariser",
        lambda o: replace(o, penalties=False),
    )
    sizes = {
        output.numel(),
        len(output),
        output[0].numel(),
        *output.shape,
        objective.torch_targets[0].numel(),
    }
    for size, power in itertools.product(sorted(sizes - {1}), (-1, 1)):
        sides = ("PyTorch", "Keras") if power < 0 else ("Keras", "PyTorch")
        yield _around_torch(
            f"The reduction differs: {sides[0]} takes the sum of {size} values where {sides[1]} takes their mean.",
            f"loss(output, target) {'/' if power < 0 else '*'} {size}",
            partial(_scaled, size**power),
        )


def _described(loss: Any) -> str:
    if isinstance(loss, keras.losses.Loss):
        return f"{type(loss).__name__}({loss.get_config()})"
    return getattr(loss, "__name__", None) or repr(loss)


def compare_losses(
    objective: Objective,
    keras_results: tuple[Sequence[Any], Sequence[Any]],
    outputs: Sequence[Tensor],
    place: tuple[str | None, str | None],
) -> tuple[list[Finding], Objective | None]:
    """The findings, and the objective with their mends. `keras_results` are its outputs and penalties."""

    def apart(candidate: Objective) -> float:
        try:
            return difference(float(candidate.in_keras(*keras_results)), candidate.in_torch(outputs).item())
        except CALL_ERRORS:
            return np.inf

    size = apart(objective)
    edits = list(_edits(objective, outputs[0]))
    for chosen in itertools.chain.from_iterable(itertools.combinations(edits, count) for count in range(3)):
        mended = objective
        for edit in chosen:
            mended = edit.apply(mended)
        if apart(mended) <= TOLERANCE:
            return [Finding("loss", *place, size, edit.cause, edit.fix) for edit in chosen], mended
    losses = {"keras": objective.keras_losses, "torch": objective.torch_losses}
    settings = {side: ", ".join(map(_described, functions)) for side, functions in losses.items()}
    return [Finding("loss", *place, size, settings=settings)], None
