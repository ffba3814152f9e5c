"""A recipe's optimizer, on PyTorch's functional update rules and its fused Adam kernel.

They are what `torch.optim`'s classes call. Going to them directly saves those classes' work at each step, and
the second that the first one spends importing the compiler.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

from model_specs.recipe import Recipe


class Optimizer:
    def __init__(self, recipe: Recipe, weights: dict[str, Tensor]) -> None:
        self.recipe = recipe
        self.slots = {slot: {name: torch.zeros_like(w) for name, w in weights.items()} for slot in recipe.slots}
        self._weights = [weight.detach() for weight in weights.values()]
        self._count = self._weights[0].new_zeros((), dtype=torch.float32)

    def apply(self, gradients: list[Tensor], rate: float, step: int) -> None:
        """Take step number `step`, counted from 0."""
        recipe, weights = self.recipe, self._weights
        # Only Adam's result depends on the count.
        counts = [self._count.fill_(step + 1)] * len(weights)
        if recipe.clip_norm:
            shrink = (recipe.clip_norm / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
            gradients = [gradient * shrink for gradient in gradients]

        slots: Any = [list(slot.values()) for slot in self.slots.values()]
        shared: Any = {"lr": rate, "weight_decay": recipe.weight_decay, "maximize": False}
        match recipe.optimizer:
            case "sgd":
                velocities = slots[0] if slots else [None] * len(weights)
                sgd(weights, gradients, velocities, momentum=recipe.momentum, dampening=0, nesterov=False, **shared)
            case "adam" | "adamw":
                kernel = torch._fused_adamw_ if recipe.optimizer == "adamw" else torch._fused_adam_
                shared |= {"beta1": recipe.betas[0], "beta2": recipe.betas[1], "eps": recipe.eps, "amsgrad": False}
                kernel(weights, gradients, slots[0], slots[1], [], counts, **shared)
            case "rmsprop":
                shared |= {"alpha": recipe.square_decay, "eps": recipe.eps, "momentum": 0, "centered": False}
                rmsprop(weights, gradients, slots[0], [], [], counts, foreach=False, **shared)
            case "adagrad":
                adagrad(weights, gradients, slots[0], counts, foreach=False, lr_decay=0, eps=recipe.eps, **shared)
