"""Both sides' optimizers on the same gradients, and the changes that make their steps equal."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import torch
from torch.optim import Optimizer

from model_specs.difference import difference
from parity.porting.report import Finding

TOLERANCE = 1e-4  # Keras rounds hyperparameters to float32, and 1 − β₂ magnifies that.
NOTICEABLE = 0.05
SAMPLE_SIZE = 4096
NEGLIGIBLE_EPSILON = 1e-30
KERAS_NAMES = {
    "momentum": ("momentum",),
    "nesterov": ("nesterov",),
    "betas": ("beta_1", "beta_2"),
    "amsgrad": ("amsgrad",),
    "alpha": ("rho",),
    "rho": ("rho",),
    "centered": ("centered",),
    "initial_accumulator_value": ("initial_accumulator_value",),
}
CLIPPING = {
    "clipnorm": "clip_grad_norm_",
    "global_clipnorm": "clip_grad_norm_",
    "clipvalue": "clip_grad_value_",
}

Scheduler = Callable[[Optimizer], Any]


def fresh_keras(optimizer: Any, changes: Mapping[str, Any]) -> Any:
    return type(optimizer).from_config({**optimizer.get_config(), **changes})


def fresh_torch(optimizer: Optimizer, groups: Sequence[Mapping[str, Any]]) -> Optimizer:
    """A new optimizer of the same class. Some settings count only if the constructor gets them."""
    groups = [{k: v for k, v in group.items() if k not in ("param_names", "fused")} for group in groups]
    accepted = inspect.signature(type(optimizer)).parameters
    settings = {name: value for name, value in groups[0].items() if name in accepted and name != "params"}
    return type(optimizer)(groups, **settings)


@dataclass(frozen=True, eq=False)
class Change:
    """Settings for either side.

    Some switch off a difference of the update rules themselves. That is only a note while it moves a typical
    weight's step by less than the `tolerated` share.
    """

    cause: str
    fix: str | None
    keras: Mapping[str, Any] = field(default_factory=dict)
    torch: Mapping[str, Any] = field(default_factory=dict)
    keras_rates: bool = False
    tolerated: float = 0.0


@dataclass
class OptimizerProbe:
    """Runs one parameter `group` on a sample of the real gradients, and on gradients of every size."""

    keras_optimizer: Any
    torch_optimizer: Optimizer
    scheduler: Scheduler | None
    group: Mapping[str, Any]
    weights: np.ndarray
    gradients: np.ndarray
    steps: int

    def _moves(self, changes: Sequence[Change]) -> list[tuple[np.ndarray, np.ndarray]]:
        """How far each side moves the real weights, the made-up ones, and ones that get no gradient."""
        rng = np.random.default_rng(0)
        starts = [self.weights.astype(np.float64), rng.standard_normal(100), rng.standard_normal(10)]
        gradients = [self.gradients.astype(np.float64), np.logspace(-7, 2, 100), np.zeros(10)]
        ours = fresh_keras(self.keras_optimizer, {k: v for c in changes for k, v in c.keras.items()})
        variables = [keras.Variable(start, dtype="float64") for start in starts]
        parameters = [torch.tensor(start, requires_grad=True) for start in starts]
        settings = {k: v for change in changes for k, v in change.torch.items()}
        theirs = fresh_torch(self.torch_optimizer, [{**self.group, **settings, "params": parameters}])
        scheduler = self.scheduler and self.scheduler(theirs)
        for _ in range(self.steps):
            step = [gradient * rng.uniform(0.2, 1.8, len(gradient)) for gradient in gradients]
            theirs.param_groups[0].update(settings)  # A scheduler may have set them too.
            if any(change.keras_rates for change in changes):
                theirs.param_groups[0]["lr"] = float(ours.learning_rate)
            ours.apply([keras.ops.convert_to_tensor(gradient, "float64") for gradient in step], variables)
            for parameter, gradient in zip(parameters, step, strict=True):
                parameter.grad = torch.tensor(gradient)
            theirs.step()
            if scheduler:
                scheduler.step()
        ends = zip(starts, variables, parameters, strict=True)
        return [(variable.numpy() - start, p.detach().numpy() - start) for start, variable, p in ends]

    def _apart(self, changes: Sequence[Change]) -> float:
        return max(difference(ours, theirs) for ours, theirs in self._moves(changes))

    def _typically_apart(self, changes: Sequence[Change]) -> float:
        """The median over the real weights: a few have gradients so small that ε always shows in them."""
        ours, theirs = self._moves(changes)[0]
        shares = (np.abs(ours - theirs) / np.maximum(np.abs(ours), np.abs(theirs)))[self.gradients != 0]
        return float(np.median(np.nan_to_num(shares))) if shares.size else 0.0

    def findings(self, place: tuple[str | None, str | None]) -> tuple[list[Finding], list[Finding]]:
        """Findings and notes. All changes go in together, and each that can be left out again is dropped."""
        if (size := self._apart([])) <= TOLERANCE:
            return [], []
        needed = list(self._changes())
        if self._apart(needed) > TOLERANCE:
            return [Finding("optimizer", *place, size, settings=self._settings())], []
        for change in reversed(needed[:]):
            if self._apart(others := [other for other in needed if other is not change]) <= TOLERANCE:
                needed = others
        findings: list[Finding] = []
        notes: list[Finding] = []
        for change in needed:
            others = [other for other in needed if other is not change]
            finding = Finding("optimizer", *place, self._apart(others), change.cause, change.fix)
            slight = change.tolerated and self._typically_apart(others) < change.tolerated
            (notes if slight else findings).append(finding)
        return findings, notes

    def _settings(self) -> dict[str, str]:
        sides = {
            "keras": (self.keras_optimizer, self.keras_optimizer.get_config()),
            "torch": (self.torch_optimizer, {k: v for k, v in self.group.items() if k != "params"}),
        }
        return {
            side: f"{type(optimizer).__name__}({', '.join(f'{k}={v!r}' for k, v in config.items() if v)})"
            for side, (optimizer, config) in sides.items()
        }

    def _set(self, name: str, value: Any) -> str:
        return f"torch.optim.{type(self.torch_optimizer).__name__}(..., {name}={value!r})"

    def _changes(self) -> Iterator[Change]:
        config, group = self.keras_optimizer.get_config(), self.group
        rate = config["learning_rate"]
        if isinstance(rate, float) and not self.scheduler:
            rate = float(f"{rate:.6g}")
            cause = f"The learning rate is {rate} in Keras, and {group['lr']} in PyTorch."
            yield Change(cause, self._set("lr", rate), keras_rates=True)
        else:
            cause = "The learning rates follow different schedules."
            yield Change(cause, "Give torch_scheduler the schedule that Keras has.", keras_rates=True)
        for name, keys in KERAS_NAMES.items():
            if name in group and all(key in config for key in keys):
                value = tuple(config[key] for key in keys) if keys[1:] else config[keys[0]]
                cause = f"Keras has {' and '.join(keys)} at {value}, and PyTorch has {name}={group[name]}."
                yield Change(cause, self._set(name, value), torch={name: value})
        for name, function in CLIPPING.items():
            if config.get(name):
                cause = f"Keras clips the gradients ({name}={config[name]}), and PyTorch's optimizer does not."
                yield Change(cause, f"nn.utils.{function}(parameters, {config[name]})", {name: None})
        yield self._decay(config.get("weight_decay") or 0.0)
        if "epsilon" in config and "eps" in group:
            yield self._epsilon(config["epsilon"])
        if config.get("momentum") and "momentum" in group:
            yield Change(
                "Keras folds the learning rate into the momentum's velocity and PyTorch applies it "
                "afterwards, so they part when the rate changes.",
                "buffer.mul_(old_rate / new_rate)  # each momentum_buffer, when the rate changes",
                {"momentum": 0.0, **({"nesterov": False} if "nesterov" in config else {})},
                {"momentum": 0.0, **({"nesterov": False} if "nesterov" in group else {})},
                tolerated=NOTICEABLE,
            )

    def _decay(self, decay: float) -> Change:
        own = self.group.get("weight_decay", 0.0)
        cause, fix = (
            f"weight_decay is {decay} in Keras, and {own} in PyTorch.",
            self._set("weight_decay", decay),
        )
        if decay and not self.group.get("decoupled_weight_decay"):
            cause += " It is decoupled in Keras, and an L2 term in the gradient in this PyTorch optimizer."
            fix = f"weight_decay=0, and before each step: parameter.mul_(1 - lr * {decay})"
            if isinstance(self.torch_optimizer, torch.optim.Adam):
                fix = f"torch.optim.AdamW(..., weight_decay={decay})"
        return Change(cause, fix, {"weight_decay": 0.0}, {"weight_decay": 0.0})

    def _epsilon(self, epsilon: float) -> Change:
        own, off = self.group["eps"], ({"epsilon": NEGLIGIBLE_EPSILON}, {"eps": NEGLIGIBLE_EPSILON})
        in_root = isinstance(self.keras_optimizer, keras.optimizers.RMSprop | keras.optimizers.Adagrad)
        if in_root:
            rule = "Keras adds epsilon inside the square root, and PyTorch outside it."
            fix = f"keras.optimizers.{type(self.keras_optimizer).__name__}(..., epsilon={own**2:g})"
        else:
            rule = "Keras adds epsilon before the bias correction, and PyTorch after it."
            fix = None
            if isinstance(self.keras_optimizer, keras.optimizers.Adam):
                scaled = f"{epsilon} / (1 - {self.keras_optimizer.beta_2} ** step) ** 0.5"
                fix = f'group["eps"] = {scaled}  # in each of param_groups, before step 1, 2, ...'
        if math.isclose(epsilon, own) or (in_root and math.isclose(epsilon, own**2)):
            return Change(rule, fix, *off, tolerated=NOTICEABLE)
        cause = f"The optimizer's epsilon is {epsilon} in Keras, and {own} in PyTorch. {rule}"
        return Change(cause, fix if in_root else self._set("eps", epsilon), *off)
