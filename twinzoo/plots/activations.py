"""Activation functions, and how active a code's units are."""

from typing import Any, get_args

import numpy as np
from matplotlib.figure import Figure

from model_specs import layers as L
from model_specs.checkpoint import Checkpoint
from model_specs.model import ModelSpec
from twinzoo.plots.canvas import BLUE, GREY, ORANGE, RED, panels
from twinzoo.plots.subject import Subject
from twinzoo.predictor import Predictor, Ref


def mean_activations(ref: Ref, data: Any) -> Figure:
    """Each code unit's mean over the data, the highest first, against a sparse autoencoder's target ρ."""
    subject = Subject.of(ref, data, "A picture of mean activations", "autoencoder")
    predictor, split, goal = subject.predictor, subject.split, subject.spec.objective
    batches = (predictor.encode(split.inputs(rows)) for rows in predictor.batches(len(split)))
    sums = np.sum([codes.sum(axis=0, dtype=np.float64) for codes in batches], axis=0)
    # A convolutional code's unit is a channel.
    means = sums.reshape(-1, sums.shape[-1]).mean(axis=0) / len(split)
    figure, (ax,) = panels(1, 1, 8, 3.2)
    ax.stairs(np.sort(means)[::-1], np.arange(len(means) + 1) - 0.5, fill=True, color=BLUE, alpha=0.7)
    ax.axhline(means.mean(), color="black", linewidth=1, label=f"mean {means.mean():.3g}")
    if goal.sparsity_weight:
        ax.axhline(goal.sparsity_target, color=RED, linestyle="--", label=f"target ρ = {goal.sparsity_target:g}")
    ax.set(xlabel="code units, the most active first", ylabel="mean activation", xmargin=0.01)
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return figure


def activation_functions(framework: str | None = None) -> Figure:
    """Every activation function and its slope, as one side's own layers compute it."""
    names, x = get_args(L.ActivationName), np.linspace(-4, 4, 400, dtype=np.float32)
    figure, axes = panels(len(names), 4, 2.6, 2.4)
    for ax, name in zip(axes, names, strict=True):
        y = _alone(name, framework).outputs(x[:, None])[:, 0]
        ax.plot(x, y, color=BLUE, label="function")
        ax.plot(x, np.gradient(y, x), color=ORANGE, linestyle="--", label="slope")
        ax.grid(color=GREY, alpha=0.25)
        ax.set(title=name, ylim=(-1.5, 2.5), xlim=(-4, 4))
    axes[0].legend(frameon=False, fontsize=8, loc="upper left")
    return figure


def _alone(function: L.ActivationName, framework: str | None) -> Predictor:
    """A model that is nothing but the function: the one weight before it is 1."""
    layers = (L.Dense(units=1, activation=function),)
    checkpoint = Checkpoint.fresh(ModelSpec(kind="regressor", input_shape=(1,), layers=layers))
    checkpoint.weights["dense_1.kernel"][:] = 1
    return Predictor(checkpoint, framework, "cpu")
