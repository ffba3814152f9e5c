"""What tests of several packages share."""

import os
import subprocess
import sys

import numpy as np

import model_specs as specs
from model_specs.difference import differences

COMMAND = [sys.executable, "-m", "twinzoo"]

EVERYTHING = specs.ModelSpec(
    name="everything",
    kind="autoencoder",
    input_shape=(7, 6, 2),
    latent_dim=5,
    encoder=(
        specs.Conv(filters=4, kernel=(2, 3), stride=2),
        specs.BatchNorm(activation="prelu"),
        specs.Residual(layers=(specs.Conv(filters=4, dilation=2, activation="gelu"), specs.LayerNorm())),
        specs.AvgPool(size=3, stride=1, padding="same"),
        specs.MaxPool(padding="same"),
        specs.Dropout(rate=0.3),
        specs.Flatten(),
        specs.Dense(activation="sigmoid"),
    ),
    decoder=(
        specs.Dense(units=8, activation="leaky_relu"),
        specs.Reshape(shape=(2, 2, 2)),
        specs.ConvTranspose(filters=3, stride=2, activation="silu"),
        specs.Upsample(mode="bilinear"),
        specs.ConvTranspose(dilation=2),
        specs.Scale(),
        specs.Crop(),
    ),
    objective=specs.Objective(l1=1e-3, l2=1e-2, sparsity_weight=0.5, sparsity_target=0.2, input_noise=0.1),
    recipe=specs.Recipe(schedule="one_cycle", learning_rate=3e-3, clip_norm=5.0),
)
"""Nearly every layer and term, at odd sizes."""


def images(rows, shape=EVERYTHING.input_shape, seed=0):
    return np.random.default_rng(seed).random((rows, *shape), np.float32)


def widest_gap(a, b):
    return max(differences(a, b).values())


def python(code, *arguments, **environment):
    """What a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
