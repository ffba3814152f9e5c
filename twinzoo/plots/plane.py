"""Codes of any size on a plane, and points of that plane as codes again."""

import numpy as np

from twinzoo.predictor import Predictor

_MARGIN = 0.06


class Plane:
    """Codes of one or two units as they are; wider ones along their first two principal axes."""

    def __init__(self, codes: np.ndarray) -> None:
        self._shape, flat = codes.shape[1:], codes.reshape(len(codes), -1).astype(np.float64)
        width = flat.shape[1]
        self._origin, self._axes = np.zeros(width), np.eye(2, width)
        self.axis_names = ("code 0", "code 1" if width > 1 else "")
        if width > 2:
            from sklearn.utils.extmath import randomized_svd

            self._origin = flat.mean(axis=0)
            directions = randomized_svd(flat - self._origin, 2, random_state=0)[2]
            self._axes[: len(directions)] = directions
            self.axis_names = (f"first principal axis of {width} units", "second principal axis")
        self.points = (flat - self._origin) @ self._axes.T
        # A few far points would squeeze all the others into a corner.
        tail = 0.002 if len(flat) >= 1000 else 0
        self.ranges = padded_ranges(*np.quantile(self.points, [tail, 1 - tail], axis=0))

    def decode_grid(self, predictor: Predictor, cells: int) -> np.ndarray:
        """The decoded centres of `cells` × `cells` cells that fill `ranges`, in reading order."""
        codes = cell_centres(self.ranges, cells) @ self._axes + self._origin
        return predictor.decode(codes.reshape(-1, *self._shape).astype(np.float32))


def padded_ranges(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """[[left, right], [bottom, top]] with a margin, also along an axis on which nothing varies."""
    margin = _MARGIN * np.where(high > low, high - low, max(np.max(high - low), 1))
    return np.stack([low - margin, high + margin], axis=1)


def cell_centres(ranges: np.ndarray, cells: int) -> np.ndarray:
    """(cells², 2) points, from the top left to the bottom right."""
    across, up = (np.linspace(low, high, 2 * cells + 1)[1::2] for low, high in ranges)
    return np.stack(np.meshgrid(across, up[::-1]), axis=-1).reshape(-1, 2)
