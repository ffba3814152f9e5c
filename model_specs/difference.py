"""The one measure of how far two tensors are apart."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

FLOOR_SHARE = 1e-3


def difference(a: ArrayLike, b: ArrayLike, floor: float = 0.0) -> float:
    """max|a − b| over the larger of their greatest magnitudes, or over `floor` if that is larger still.

    Unequal shapes, NaN and infinity give infinity, which passes no tolerance.
    """
    first, second = np.asarray(a, np.float64), np.asarray(b, np.float64)
    if first.shape != second.shape or not (np.isfinite(first).all() and np.isfinite(second).all()):
        return math.inf
    scale = max(np.abs(first).max(initial=0), np.abs(second).max(initial=0), floor)
    return float(np.abs(first - second).max() / scale) if scale and first.size else 0.0


def differences(a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The difference of each of a model's weights or gradients.

    A tensor whose true value is zero holds only rounding noise, so no scale is taken below a share of the
    model's largest value.
    """
    largest = max((np.abs(t[np.isfinite(t)]).max(initial=0) for t in (*a.values(), *b.values())), default=0)
    floor = FLOOR_SHARE * float(largest)
    return {name: difference(a[name], b[name], floor) if name in a and name in b else math.inf for name in {**a, **b}}
