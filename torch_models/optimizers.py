"""A recipe's optimizer, on PyTorch's functional update rules.

They are what `torch.optim`'s classes call. Going to them directly saves those classes' work at each step, and
the second that the first one spends importing the compiler.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

from model_specs.recipe import Recipe


class Optimizer:
    def __init__(self, recipe: Recipe, weights: dict[str, Tensor]) -> None:
        self.recipe = recipe
        self.slots = {slot: {name: torch.zeros_like(w) for name, w in weights.items()} for slot in recipe.slots}
        self._weights = list(weights.values())
        self._counts = [w.new_zeros((), dtype=torch.float32) for w in self._weights]
        self._next_step = 0

    @torch.no_grad()
    def apply(self, gradients: list[Tensor], rate: float, step: int) -> None:
        """Take step number `step`, counted from 0."""
        recipe, weights, counts = self.recipe, self._weights, self._counts
        if step != self._next_step:
            for count in counts:
                count.fill_(step)
        self._next_step = step + 1
        if recipe.clip_norm:
            shrink = (recipe.clip_norm / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
            gradients = [gradient * shrink for gradient in gradients]

        slots: Any = [list(slot.values()) for slot in self.slots.values()]
        shared: Any = {"lr": rate, "weight_decay": recipe.weight_decay, "maximize": False}
        match recipe.optimizer:
            case "sgd":
                velocities = slots[0] if slots else [None] * len(weights)
                sgd(
                    weights,
                    gradients,
                    velocities,
                    momentum=recipe.momentum,
                    dampening=0,
                    nesterov=False,
                    **shared,
                )
            case "adam" | "adamw":
                (beta1, beta2), decoupled = recipe.betas, recipe.optimizer == "adamw"
                shared |= {
                    "beta1": beta1,
                    "beta2": beta2,
                    "eps": recipe.eps,
                    "decoupled_weight_decay": decoupled,
                }
                adam(weights, gradients, slots[0], slots[1], [], counts, fused=True, amsgrad=False, **shared)
            case "rmsprop":
                shared |= {"alpha": recipe.square_decay, "eps": recipe.eps, "momentum": 0, "centered": False}
                rmsprop(weights, gradients, slots[0], [], [], counts, foreach=False, **shared)
            case "adagrad":
                adagrad(weights, gradients, slots[0], counts, foreach=False, lr_decay=0, eps=recipe.eps, **shared)
