"""The training step against a plain loop on `torch.optim`."""

import numpy as np
import pytest
import torch
from torch import optim
from torch.optim import lr_scheduler

from model_specs.block import Block
from model_specs.checkpoint import Checkpoint
from model_specs.randomness import draw_noise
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


@pytest.mark.parametrize(
    ("name", "options", "passes"),
    [
        ("conv_vae", {"kl_warmup_steps": 5, "dropout": 0.2, "l2": 0.1}, [2, 2, 3]),
        ("cnn", {}, [2, 2, 3]),
        ("cnn", {"batch_norm": True}, [7]),
        ("sparse_ae", {}, [7]),
    ],
)
def test_a_large_batch_in_parts_gives_the_whole_batchs_gradients(name, options, passes, monkeypatch):
    start = Checkpoint.fresh(name, input_shape=(8, 8, 1), **options)
    noise = {key: values[None] for key, values in draw_noise(start.spec, 7, 0).items()}
    labels = np.arange(7) if name == "cnn" else None
    block = Block(images(7, (8, 8, 1)), labels, np.arange(7)[None], noise, np.zeros(1), 0)
    terms, gradients = Trainer(start, "float64", "cpu").gradients(block)

    monkeypatch.setattr("torch_models.training.PASS_VALUES", 3 * start.spec.largest_tensor)
    trainer, seen = Trainer(start, "float64", "cpu"), []
    next(trainer.model.children()).register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    terms_in_parts, gradients_in_parts = trainer.gradients(block)
    assert seen == passes
    np.testing.assert_allclose(terms_in_parts, terms, rtol=1e-12)
    assert widest_gap(gradients_in_parts, gradients) < 1e-12
