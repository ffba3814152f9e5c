"""Why a code of two ReLU units collapses, and what He initialisation and PReLU change.

Pixels are never negative, so one step moves all of a unit's weights the same way, and with them its input on
every image. At first the decoder's weights are random, and the quickest way to a lower loss is often to
silence a unit. A ReLU that is below zero on every image gets no gradient, and never comes back.

- He initialisation does not help here. A decoder with two inputs gets weights of about ±1, so it starts by
  drawing loud noise, and the encoder learns to switch it off.
- PReLU keeps a slope below zero, so a unit that is pushed there goes on learning.
- The tuned recipe's `biases_from_data` starts the units above zero and the decoder at the mean image.

Run: python examples/why_relu_collapses.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

import twinzoo

# The textbook recipe has Glorot weights and zero biases. At ten times its rate, units die within seconds.
TEXTBOOK: dict[str, Any] = {
    "recipe": "classic",
    "biases_from_data": False,
    "learning_rate": 0.01,
    "epochs": 4,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "ReLU": {"activation": "relu"},
    "ReLU, He": {"activation": "relu", "initializer": "he_normal"},
    "PReLU": {"activation": "prelu"},
    "ReLU, biases from data": {"activation": "relu", "biases_from_data": True},
}
SEEDS = range(5)


def main(out: Path) -> dict[str, dict[str, float]]:
    """For each variant: how many of the seeds lost a unit, and the mean test error."""
    out.mkdir(parents=True, exist_ok=True)
    digits = twinzoo.load_data("mnist-sample")
    found, first_runs = {}, {}
    for name, options in VARIANTS.items():
        runs = [
            twinzoo.train("shallow_ae_2d", digits, seed=seed, progress=False, **TEXTBOOK | options) for seed in SEEDS
        ]
        scores = [twinzoo.evaluate(run, digits) for run in runs]
        collapsed = sum(score["dead_units"] > 0 for score in scores)
        mse = sum(score["mse"] for score in scores) / len(scores)
        print(f"{name:<24}{collapsed} of {len(SEEDS)} seeds lost a unit; test error {mse:.4f}")
        found[name], first_runs[name] = {"collapsed": collapsed, "mse": mse}, runs[0]

    shown = ("ReLU", "PReLU")
    figure = twinzoo.plots.latent_spaces(first_runs[shown[0]], first_runs[shown[1]], digits)
    for ax, name in zip(figure.axes, shown, strict=True):
        ax.set_title(f"{name}, seed {SEEDS[0]}")
    figure.savefig(out / "relu_against_prelu.png")
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/why_relu_collapses"))
