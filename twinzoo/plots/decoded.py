"""What a decoder gives: reconstructions, anomalies, samples and interpolations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from model_specs import reference
from model_specs.errors import InputError
from twinzoo.plots.baselines import Baseline, as_baseline
from twinzoo.plots.canvas import BLUE, RED, draw_images, name_columns, panels, plain
from twinzoo.plots.subject import Subject, require_count
from twinzoo.prediction import reconstruct, sample
from twinzoo.predictor import Predictor, Ref

_TILE = 0.8
"""Inches."""
_STEPS = 11


def reconstructions(
    ref: Ref, data: Any, *, count: int = 10, baselines: Sequence[str | Baseline] = ("pca", "nmf")
) -> Figure:
    """Inputs above their reconstructions by the model and by each baseline. A table's rows are lines."""
    require_count(count, 40)
    subject = Subject.autoencoder(ref, data, "A picture of reconstructions")
    rows = subject.varied(count)
    x = subject.split.inputs(rows)
    versions = {"input": x, plain(subject.spec.name): subject.predictor.outputs(x)}
    fitted = [as_baseline(method, subject) for method in baselines]
    versions |= {baseline.name: baseline.outputs(x) for baseline in fitted}
    return _compared(subject, versions, [plain(subject.name_of(row), 12) for row in rows])


def anomalies(ref: Ref, data: Any, *, count: int = 10) -> Figure:
    """The samples that the model rebuilds worst, above their reconstructions."""
    require_count(count, 40)
    subject = Subject.autoencoder(ref, data, "A picture of anomalies")
    found = reconstruct(subject.predictor, subject.dataset)
    rows = found.worst(count)
    versions = {"input": subject.split.inputs(rows), plain(subject.spec.name): found.reconstructions[rows]}
    titles = [f"{plain(subject.name_of(row), 12)}\nerror {found.errors[row]:.2g}" for row in rows]
    return _compared(subject, versions, titles)


def samples(ref: Ref, *, count: int = 48, seed: int = 0) -> Figure:
    """Draws from a VAE's prior, decoded."""
    require_count(count, 400)
    predictor = Predictor(ref)
    drawn = sample(predictor, count, seed=seed).samples
    if drawn.ndim == 2:
        figure, (ax,) = panels(1, 1, 8, 4)
        _draw_rows(ax, predictor, drawn, color=BLUE, alpha=0.3)
        return figure
    across = min(count, max(12, round(count**0.5)))
    figure, (ax,) = panels(1, 1, across * _TILE, -(-count // across) * _TILE)
    draw_images(ax, drawn, across)
    return figure


def interpolations(ref: Ref, data: Any, *, count: int = 4) -> Figure:
    """For `count` pairs of samples, the decoded points of the straight line between their codes."""
    require_count(count, 20)
    subject = Subject.autoencoder(ref, data, "Interpolating")
    rows = subject.varied(2 * count)
    if len(rows) < 2:
        raise InputError(f"Interpolating needs two samples, and {subject.dataset.name} has one.")
    pairs = rows[: len(rows) // 2 * 2].reshape(-1, 2)
    starts, ends = (subject.predictor.encode(subject.split.inputs(side)) for side in pairs.T)
    paths = [subject.predictor.decode(codes) for codes in np.linspace(starts, ends, _STEPS, axis=1)]
    if paths[0].ndim > 2:
        figure, (ax,) = panels(1, 1, _STEPS * _TILE, len(paths) * _TILE)
        draw_images(ax, np.concatenate(paths), _STEPS)
        return figure
    figure, axes = panels(len(paths), 2, 5, 3)
    for ax, path, pair in zip(axes, paths, pairs, strict=True):
        ax.set_prop_cycle(color=np.linspace(to_rgb(BLUE), to_rgb(RED), _STEPS).tolist())
        _draw_rows(ax, subject.predictor, path)
        start, end = (plain(subject.name_of(row), 16) for row in pair)
        ax.set_title(f"from {start} (blue) to {end} (red)", fontsize=10)
    return figure


def _compared(subject: Subject, versions: Mapping[str, np.ndarray], titles: Sequence[str]) -> Figure:
    """Versions of the same samples: images in rows, or a table's rows as lines in a panel each."""
    stacked = np.stack(list(versions.values()))
    if stacked.ndim > 3:
        figure, (ax,) = panels(1, 1, len(titles) * _TILE + 1.2, len(versions) * _TILE + 0.5)
        draw_images(ax, np.concatenate(stacked), len(titles), list(versions))
        ax.set_xticks((np.arange(len(titles)) + 0.5) * (stacked.shape[3] + 1) - 1, titles, fontsize=7.5)
        ax.xaxis.tick_top()
        ax.tick_params(length=0)
        return figure
    figure, axes = panels(len(titles), 3, 3.6, 2.8)
    for ax, lines, title in zip(axes, stacked.swapaxes(0, 1), titles, strict=True):
        _draw_rows(ax, subject.predictor, lines[:1], color="black", marker=".")
        _draw_rows(ax, subject.predictor, lines[1:], linewidth=1.2)
        ax.set_title(title.replace("\n", ", "), fontsize=10)
    figure.legend(axes[0].lines, versions, loc="outside upper center", ncols=len(versions), frameon=False)
    return figure


def _draw_rows(ax: Axes, predictor: Predictor, rows: np.ndarray, **style: Any) -> None:
    scaling = predictor.spec.input_scaling
    ax.plot(reference.scale(rows, scaling).T, **style)
    ax.set_ylabel("scaled value" if scaling else "value")
    name_columns(ax, predictor.preprocessing.columns)
