"""The training step against a plain loop on `torch.optim`."""

import numpy as np
import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler

from model_specs.block import Block
from model_specs.checkpoint import Checkpoint
from tests.support import images, widest_gap
from torch_models.checkpoints import from_checkpoint, to_checkpoint
from torch_models.training import Trainer

STEPS = 20
OPTIMIZERS = {
    "sgd": lambda weights: optim.SGD(weights, 0.01, momentum=0.9, weight_decay=0.1),
    "adam": lambda weights: optim.Adam(weights, 0.01, weight_decay=0.1),
    "adamw": lambda weights: optim.AdamW(weights, 0.01, weight_decay=0.1),
    "rmsprop": lambda weights: optim.RMSprop(weights, 0.01, weight_decay=0.1),
    "adagrad": lambda weights: optim.Adagrad(weights, 0.01, weight_decay=0.1),
}
SCHEDULES = {
    "constant": lambda optimizer: lr_scheduler.ConstantLR(optimizer, 1.0),
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, STEPS),
    "one_cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.01, STEPS, cycle_momentum=False),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_are_those_of_torch_optim(name, schedule):
    recipe = {
        "optimizer": name,
        "schedule": schedule,
        "learning_rate": 0.01,
        "weight_decay": 0.1,
        "clip_norm": 0.5,
        "warmup": 0.3,
    }
    start = Checkpoint.fresh("mlp", input_shape=5, widths=4, batch_norm=True, momentum=0.9 * (name == "sgd"), **recipe)
    x, y, rows = images(STEPS * 4, (5,)), np.arange(STEPS * 4) % 10, np.arange(STEPS * 4).reshape(STEPS, 4)
    trainer = Trainer(start, "float64", "cpu")
    trainer.run(Block(x, y, rows, {}, np.array([start.spec.recipe.rate(step, STEPS) for step in range(STEPS)]), 0))

    net = from_checkpoint(start, "float64").train()
    optimizer = OPTIMIZERS[name](net.parameters())
    scheduler = SCHEDULES[schedule](optimizer)
    for batch in rows:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(torch.tensor(x[batch]).double()), torch.tensor(y[batch])).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        scheduler.step()
    assert widest_gap(trainer.state()["weights"], to_checkpoint(net).weights) < 1e-11
