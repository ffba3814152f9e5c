"""PCA and NMF at an autoencoder's latent size, fitted to the training rows alone."""

import math
import warnings

import numpy as np

from model_specs import reference
from model_specs.errors import InputError, suggest
from twinzoo.plots.subject import Subject, some_rows

_MOST_ROWS = {"pca": 20_000, "nmf": 2_000}


class Baseline:
    """Takes inputs as the model does and, like it, works on a table's scaled columns."""

    def __init__(self, method: str, subject: Subject) -> None:
        from sklearn.decomposition import NMF, PCA

        if method not in _MOST_ROWS:
            raise InputError(f"{method!r} is not a baseline. {suggest(str(method), _MOST_ROWS)}")
        self.spec, train = subject.spec, subject.dataset.train
        x = self._flat(train.inputs(some_rows(train, _MOST_ROWS[method])))
        self.rows, self.size = len(x), min(math.prod(self.spec.latent_shape), *x.shape)
        self.name = f"{method.upper()} ({self.size})"
        # NMF takes no negative values, so a scaled table is lifted.
        self._floor = np.minimum(x.min(axis=0), 0) if method == "nmf" else None
        self._fitted = (
            NMF(self.size, init="nndsvda", max_iter=100, random_state=0)
            if method == "nmf"
            else PCA(self.size, random_state=0)
        )
        self._run("fit", x)

    @property
    def components(self) -> np.ndarray:
        return self._fitted.components_.reshape(-1, *self.spec.input_shape)

    def encode(self, x: np.ndarray) -> np.ndarray:
        return self._run("transform", self._flat(x))

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Reconstructions, in the input's shape and units."""
        flat = self._fitted.inverse_transform(self.encode(x)) + (0 if self._floor is None else self._floor)
        scaling = self.spec.input_scaling
        return (flat * scaling.spread + scaling.offset if scaling else flat).reshape(x.shape)

    def _flat(self, x: np.ndarray) -> np.ndarray:
        return reference.scale(x, self.spec.input_scaling).reshape(len(x), -1)

    def _run(self, method: str, flat: np.ndarray) -> np.ndarray:
        from sklearn.exceptions import ConvergenceWarning

        # NMF's last digits show in no picture, and PCA divides by zero only for figures that go unused.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(all="ignore"):
            lifted = flat if self._floor is None else np.maximum(flat - self._floor, 0)
            return getattr(self._fitted, method)(lifted)


def as_baseline(method: str | Baseline, subject: Subject) -> Baseline:
    """Pictures take a method's name, or a baseline that several of them share."""
    return method if isinstance(method, Baseline) else Baseline(method, subject)
