"""Recognising the same numbers in another order of axes."""

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

Axes = tuple[int, ...]
Fingerprint = tuple[float, float, float]

SAMPLE_SIZE = 2048
UNRELATED = 0.7
INCOMPARABLE = 2.0


def channels_first(rank: int) -> Axes:
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def axis_orders(source: Sequence[int], target: Sequence[int], usual: Axes | None = None) -> list[Axes]:
    """The orders of `source`'s axes that give `target` by merging or splitting neighbours, `usual` first."""
    if math.prod(source) != math.prod(target):
        return []
    wanted = {1, *itertools.accumulate(target, operator.mul)}
    found: dict[Axes, Axes] = {}
    for axes in itertools.chain([usual] if usual else [], itertools.permutations(range(len(source)))):
        cuts = {1, *itertools.accumulate((source[axis] for axis in axes), operator.mul)}
        if cuts <= wanted or wanted <= cuts:
            found.setdefault(tuple(axis for axis in axes if source[axis] != 1), axes)
    return list(found.values())


def distance(a: np.ndarray, b: np.ndarray) -> float:
    """0 for equal arrays and about 1 for unrelated ones. It ranks guesses; `difference` judges them."""
    if a.size != b.size:
        return INCOMPARABLE
    picks = np.random.default_rng(0).integers(a.size, size=SAMPLE_SIZE) if a.size > SAMPLE_SIZE else np.s_[:]
    first, second = (np.nan_to_num(array.flat[picks]).astype(np.float64) for array in (a, b))
    spread = math.sqrt(first.var() + second.var()) or np.abs(first).max(initial=0) or 1.0
    return min(math.sqrt(np.square(first - second).mean()) / spread, 1.5)


def laid_out_like(array: np.ndarray, other: np.ndarray, orders: Sequence[Axes]) -> np.ndarray | None:
    """`array` in the one of `orders` that is nearest to `other`, or in the first where none is near."""
    if not orders:
        return None
    best = orders[0]
    if len(orders) > 1:
        distances = {axes: distance(array.transpose(axes), other) for axes in orders}
        nearest = min(orders, key=distances.__getitem__)
        if distances[nearest] < UNRELATED * min(distances[best], 1.0):
            best = nearest
    return array.transpose(best).reshape(other.shape)


def fingerprint(array: np.ndarray) -> Fingerprint:
    """Three numbers that neither the order of the values nor a padding of zeros changes."""
    values = np.nan_to_num(array.ravel()).astype(np.float64)
    return float(values.clip(min=0).sum()), float(np.abs(values).sum()), float(np.linalg.norm(values))


def same_fingerprint(a: Fingerprint, b: Fingerprint, tolerance: float = 1e-5) -> bool:
    return all(math.isclose(x, y, rel_tol=tolerance) for x, y in zip(a, b, strict=True))
