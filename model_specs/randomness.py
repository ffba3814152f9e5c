"""Every random draw, made once for both sides.

A draw is a function of the seed, its purpose and its place in the run. So the random state of a run is its
seed and its step, and no draw disturbs another.
"""

import zlib

import numpy as np

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.record import Shape

INPUT_NOISE = "input"
LATENT_NOISE = "latent"


def generator(seed: int, purpose: str, place: int = 0) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"A seed is a whole number from 0 up, not {seed!r}.")
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), place])


def noise_shapes(spec: ModelSpec) -> dict[str, Shape]:
    """What one sample needs in training: "input" and "latent" noise, and a mask under each dropout's name."""
    shapes = {node.name: node.input_shape for node in spec.nodes if isinstance(node.layer, L.Dropout)}
    if spec.objective.input_noise:
        shapes[INPUT_NOISE] = spec.input_shape
    if spec.kind == "vae":
        shapes[LATENT_NOISE] = spec.latent_shape
    return shapes


def draw_noise(spec: ModelSpec, rows: int, seed: int, step: int = 0) -> dict[str, np.ndarray]:
    """Standard normal noise, and masks that are true where a value is kept. Channels last."""
    rates = {node.name: node.layer.rate for node in spec.nodes if isinstance(node.layer, L.Dropout)}
    noise: dict[str, np.ndarray] = {}
    for name, shape in noise_shapes(spec).items():
        source = generator(seed, name, step)
        if name in rates:
            noise[name] = source.random((rows, *shape), np.float32) >= rates[name]
        else:
            noise[name] = source.standard_normal((rows, *shape), np.float32)
    return noise
