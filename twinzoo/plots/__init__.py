"""Pictures of models of either side. Each function returns a matplotlib figure, and none uses pyplot.

`ref` is a run, a checkpoint, `name:dataset`, a live model or a `Predictor`, which chooses the side and the
device. `data` is anything that `load_data` takes; its test split is shown, or all rows where there is none.
"""

from twinzoo.plots.activations import activation_functions, mean_activations
from twinzoo.plots.answers import confusion_matrix, decision_boundary, mistakes, predictions
from twinzoo.plots.decoded import anomalies, interpolations, reconstructions, samples
from twinzoo.plots.history import LiveCurves, curves
from twinzoo.plots.latent import latent_map, latent_spaces
from twinzoo.plots.twins import parity_differences
from twinzoo.plots.weights import components, filters, weight_histograms

__all__ = [
    "LiveCurves",
    "activation_functions",
    "anomalies",
    "components",
    "confusion_matrix",
    "curves",
    "decision_boundary",
    "filters",
    "interpolations",
    "latent_map",
    "latent_spaces",
    "mean_activations",
    "mistakes",
    "parity_differences",
    "predictions",
    "reconstructions",
    "samples",
    "weight_histograms",
]
