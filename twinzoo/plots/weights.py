"""What a model has learnt, read from its weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model_specs import layers as L
from model_specs.checkpoint import Checkpoint
from model_specs.errors import InputError
from model_specs.initial import initial_weights
from twinzoo.plots.baselines import Baseline, as_baseline
from twinzoo.plots.canvas import BLUE, GREY, draw_images, name_columns, panels, plain
from twinzoo.plots.subject import Subject, require_count
from twinzoo.predictor import Predictor, Ref, checkpoint_of

_SIGNED = "RdBu_r"
_MOST_LAYERS = 24


def filters(ref: Ref, *, count: int = 64) -> Figure:
    """The weights of the first layer's first `count` units. Red is positive, and blue is negative."""
    require_count(count, 1024)
    checkpoint = checkpoint_of(ref)
    layer, patterns = _first_filters(checkpoint)
    shown = patterns[:count]
    across = min(len(shown), max(8, round(math.sqrt(2 * len(shown)))))
    height = 8 * math.ceil(len(shown) / across) / across + 0.5 if shown.ndim > 2 else 5
    figure, (ax,) = panels(1, 1, 8, height)
    _draw_patterns(ax, shown, across, checkpoint)
    ax.set_title(f"{layer}: {len(shown)} of {len(patterns)} units")
    return figure


def components(ref: Ref, data: Any, *, count: int = 16, baselines: Sequence[str | Baseline] = ("pca", "nmf")) -> Figure:
    """The first components of each baseline beside an autoencoder's first filters."""
    require_count(count, 256)
    subject = Subject.autoencoder(ref, data, "A picture of components")
    checkpoint = subject.predictor.checkpoint
    layer, patterns = _first_filters(checkpoint)
    fitted = [as_baseline(method, subject) for method in baselines]
    groups = {baseline.name: baseline.components[:count] for baseline in fitted}
    groups[f"{plain(subject.spec.name)}, {layer}"] = patterns[:count]
    is_one_row = max(map(len, groups.values())) <= 2
    figure, axes = panels(len(groups), 3, 4, 2.8 if is_one_row else 4.2)
    for ax, (title, shown) in zip(axes, groups.items(), strict=True):
        _draw_patterns(ax, shown, math.ceil(math.sqrt(len(shown))), checkpoint)
        ax.set_title(title)
        ax.set_anchor("N")
    return figure


def weight_histograms(ref: Ref, before: Ref | None = None) -> Figure:
    """Each layer's kernel before and after training.

    A run or its checkpoint knows the seed that it started from. For a live model, pass `before`.
    """
    after = checkpoint_of(ref)
    seed = (ref if isinstance(ref, Predictor) else after).origin.get("seed")
    if before is not None:
        start = checkpoint_of(before).weights
    elif seed is not None:
        start = initial_weights(after.spec, seed)
    else:
        raise InputError("This model does not know the weights that it started from. Pass them as before.")
    names = [name for name in after.spec.weight_shapes if name.endswith(".kernel")][:_MOST_LAYERS]
    if not names or not start.keys() >= set(names):
        raise InputError("Weight histograms need two models with the same dense or convolutional layers.")
    figure, axes = panels(len(names), 3 if len(names) in (3, 5, 6, 9) else 4, 2.6, 2.3)
    for ax, name in zip(axes, names, strict=True):
        kernels = start[name].ravel(), after.weights[name].ravel()
        edges = np.histogram_bin_edges(np.concatenate(kernels), min(60, 5 + math.isqrt(kernels[0].size)))
        for kernel, label, colour in zip(kernels, ("before", "after"), (GREY, BLUE), strict=True):
            ax.stairs(np.histogram(kernel, edges)[0], edges, fill=True, alpha=0.55, color=colour, label=label)
        ax.set_title(name.removesuffix(".kernel"), fontsize=10)
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
    figure.legend(handles=axes[0].patches, loc="outside lower center", ncols=2, frameon=False)
    return figure


def _first_filters(checkpoint: Checkpoint) -> tuple[str, np.ndarray]:
    """The first layer with a kernel, and each of its units' weights: as an image, where it sees one."""
    spec = checkpoint.spec
    node = next((node for node in spec.nodes if isinstance(node.layer, L.Linear)), None)
    if node is None:
        raise InputError(f"{spec.name} has no dense or convolutional layer, so it has no filters.")
    kernel = checkpoint.weights[f"{node.name}.kernel"]
    by_unit = np.moveaxis(kernel, -2 if isinstance(node.layer, L.ConvTranspose) else -1, 0)
    sees_input = node.input_shape == (math.prod(spec.input_shape),)
    return node.name, by_unit.reshape(-1, *spec.input_shape) if sees_input else by_unit


def _draw_patterns(ax: Axes, patterns: np.ndarray, across: int, checkpoint: Checkpoint) -> None:
    """Each pattern on its own scale, with zero in the middle."""
    peaks = np.abs(patterns).max(axis=tuple(range(1, patterns.ndim)), keepdims=True)
    signed = patterns / np.where(peaks > 0, peaks, 1)
    if patterns.ndim == 2:
        ax.imshow(signed, cmap=_SIGNED, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
        ax.set_ylabel("unit")
        ax.locator_params(axis="y", integer=True, min_n_ticks=1)
        read = checkpoint.preprocessing
        name_columns(ax, read.columns if read and read.shape == patterns.shape[1:] else None)
        return
    shades = (signed + 1) / 2
    images = shades if patterns.shape[-1] >= 3 else colormaps[_SIGNED](shades[..., 0])
    # Small kernels are enlarged, so that the gaps between them do not look like weights.
    zoom = math.ceil(6 / patterns.shape[1])
    draw_images(ax, images.repeat(zoom, axis=1).repeat(zoom, axis=2), across)
