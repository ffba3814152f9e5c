"""Random weights and batches for the zoo's checks."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from model_specs.block import Block
from model_specs.initial import Weights
from model_specs.model import ModelSpec, Scaling
from model_specs.randomness import draw_noise, generator


def random_weights(spec: ModelSpec, seed: int) -> Weights:
    """None is zero, so that none can hide a fault; and they keep each layer's output near 1."""
    source, weights = generator(seed, "parity weights"), {}
    for node in spec.nodes:
        for role, shape in node.weight_shapes.items():
            sizes = source.uniform(0.2, 1.8, shape)
            if role == "kernel":
                sizes *= math.sqrt(node.output_shape[-1] / math.prod(shape))
            elif role in ("bias", "beta", "moving_mean", "alpha"):
                sizes *= 0.1
            signs = 1 if role in ("gamma", "moving_variance") else source.choice([-1, 1], shape)
            weights[f"{node.name}.{role}"] = (sizes * signs).astype(np.float32)
    return weights


@dataclass(frozen=True)
class Case:
    """A batch, channels last, with the noise that training mode needs."""

    x: np.ndarray
    y: np.ndarray | None
    noise: dict[str, np.ndarray]

    @classmethod
    def draw(cls, spec: ModelSpec, rows: int, seed: int) -> Self:
        source = generator(seed, "parity inputs")
        # Samples and channels differ in brightness, as real ones do. Otherwise pooling makes them all alike.
        brightness = source.random((rows, *[1] * (len(spec.input_shape) - 1), spec.input_shape[-1]))
        x = _raw(source.random((rows, *spec.input_shape)) * brightness, spec.input_scaling)
        y = None
        if spec.kind == "classifier":
            y = source.integers(spec.class_count, size=rows)
        elif spec.kind == "regressor":
            y = _raw(source.standard_normal((rows, *spec.output_shape)), spec.target_scaling)
        return cls(x, y, draw_noise(spec, rows, seed))

    @property
    def truth(self) -> np.ndarray:
        return self.x if self.y is None else self.y

    def first_sample(self) -> "Case":
        return Case(self.x[:1], None if self.y is None else self.y[:1], {})

    def filled(self, value: float, spec: ModelSpec) -> Self:
        return replace(self, x=_raw(np.full(self.x.shape, value), spec.input_scaling))

    def as_block(self) -> Block:
        noise = {name: values[None] for name, values in self.noise.items()}
        return Block(self.x, self.y, np.arange(len(self.x))[None], noise, np.zeros(1), first_step=0)


def _raw(values: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    return (values * scaling.spread + scaling.offset if scaling else values).astype(np.float32)
