"""Small problems drawn from a seed."""

from collections.abc import Callable

import numpy as np

from twinzoo.data.contents import Contents, Part

Rows = tuple[np.ndarray, np.ndarray]
FEATURES = 32
ROWS = 1_000


def linear_coefficients(seed: int = 0) -> tuple[np.ndarray, float]:
    """The true weights and bias of the data set `linear`: its target is `x @ weights + bias`."""
    drawn = np.random.default_rng([seed, 1]).standard_normal(FEATURES + 1)
    return drawn[:-1], float(drawn[-1])


def _xor(seed: int) -> list[Rows]:
    points = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    return [(points, np.array([0, 1, 1, 0]))] * 2


def _spirals(seed: int) -> list[Rows]:
    rng = np.random.default_rng(seed)

    def draw(per_class: int) -> Rows:
        t = np.sqrt(rng.random(per_class)) * np.radians(780)
        arm = np.column_stack([-t * np.cos(t), t * np.sin(t)]) + rng.random((per_class, 2))
        # The classes alternate, so that the first rows are a balanced smaller set.
        return np.hstack([arm, -arm]).reshape(-1, 2), np.tile([0, 1], per_class)

    return [draw(500), draw(1_000)]


def _normal_rows(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((2, ROWS, FEATURES))


def _linear(seed: int) -> list[Rows]:
    weights, bias = linear_coefficients(seed)
    return [(x, x @ weights + bias) for x in _normal_rows(seed)]


def _norm(seed: int) -> list[Rows]:
    return [(x, np.linalg.norm(x, axis=1)) for x in _normal_rows(seed)]


GENERATORS: dict[str, Callable[[int], list[Rows]]] = {
    "xor": _xor,
    "spirals": _spirals,
    "linear": _linear,
    "norm": _norm,
}


def generate(name: str, seed: int) -> Contents:
    train, test = (Part(name, x, y, kind="table") for x, y in GENERATORS[name](seed))
    return Contents(name, {"train": train, "test": test}, is_scaled=True)
