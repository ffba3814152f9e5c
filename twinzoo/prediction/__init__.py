"""Using a trained model of either side: `predict`, `encode`, `reconstruct` and `sample`."""

from twinzoo.prediction.calls import encode, predict, reconstruct, sample
from twinzoo.prediction.results import Encoding, Prediction, Reconstruction, Samples

__all__ = [
    "Encoding",
    "Prediction",
    "Reconstruction",
    "Samples",
    "encode",
    "predict",
    "reconstruct",
    "sample",
]
