"""Latent spaces: where the encoder puts the samples, and what the decoder makes of each place."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model_specs.errors import InputError, suggest
from twinzoo.plots.baselines import Baseline, as_baseline
from twinzoo.plots.canvas import SIDE_NAMES, class_colours, class_legend, panels, plain
from twinzoo.plots.plane import Plane
from twinzoo.plots.subject import Subject
from twinzoo.prediction.mosaic import mosaic, visible
from twinzoo.predictor import Ref

_MARKS = ("points", "labels", "thumbnails")
_DECODED_ACROSS = 14
_MARKS_ACROSS = {"labels": 36, "thumbnails": 22}


def latent_map(ref: Ref, data: Any, *, marks: str = "points") -> Figure:
    """The encoder's map, coloured by class, and for images the decoder's grid over the same range.

    `marks` is points, labels or thumbnails. Codes of more than two units are shown along their first two
    principal axes.
    """
    subject = Subject.autoencoder(ref, data, "A latent map")
    has_images = subject.split.x.ndim > 2
    figure, (encoder, *decoder) = panels(1 + has_images, 2, 5.4, 5.6)
    plane = _draw_map(encoder, subject, marks)
    encoder.set_title("Encoder")
    for ax in decoder:
        grid = mosaic(plane.decode_grid(subject.predictor, _DECODED_ACROSS), _DECODED_ACROSS, gap=0)
        ax.imshow(grid, extent=tuple(plane.ranges.flat), aspect="auto")
        ax.set(title="Decoder", xlabel=plane.axis_names[0])
    class_legend(figure, subject.class_names)
    return figure


def latent_spaces(left: Ref, right: Ref, data: Any, *, marks: str = "points") -> Figure:
    """The same samples in two latent spaces. One of the two may be "pca" or "nmf", at the other's size."""
    subjects = [None if _is_baseline(ref) else Subject.autoencoder(ref, data, "A latent map") for ref in (left, right)]
    if (model := subjects[0] or subjects[1]) is None:
        raise InputError("A baseline takes its size from a model. Pass an autoencoder on one side.")
    figure, axes = panels(2, 2, 5.4, 5.6)
    for ax, ref, subject in zip(axes, (left, right), subjects, strict=True):
        if subject:
            _draw_map(ax, subject, marks)
            ax.set_title(f"{plain(subject.spec.name)} in {SIDE_NAMES[subject.predictor.framework]}")
        else:
            baseline = as_baseline(ref, model)
            _draw_map(ax, model, marks, baseline)
            ax.set_title(baseline.name)
    class_legend(figure, model.class_names)
    return figure


def encoder_map(subject: Subject) -> tuple[Figure, Plane]:
    """The encoder's map alone."""
    figure, (ax,) = panels(1, 1, 6.4, 6.6)
    plane = _draw_map(ax, subject, "points")
    class_legend(figure, subject.class_names)
    return figure, plane


def _is_baseline(ref: Ref) -> bool:
    return isinstance(ref, Baseline) or (isinstance(ref, str) and ref in ("pca", "nmf"))


def _draw_map(ax: Axes, subject: Subject, marks: str, baseline: Baseline | None = None) -> Plane:
    _require_marks(subject, marks)
    x, classes = subject.split.inputs(subject.rows), subject.classes(subject.rows)
    plane = Plane((baseline or subject.predictor).encode(x))
    colours = class_colours(len(subject.class_names) or 1)[classes]
    across, up = plane.points.T
    size, opacity = np.clip(20_000 / len(x), 5, 30), 0.7 if marks == "points" else 0.15
    ax.scatter(across, up, s=size, c=colours, alpha=opacity, linewidths=0)
    if marks != "points":
        cell = np.ptp(plane.ranges, axis=1) / _MARKS_ACROSS[marks]
        for row in _one_in_each_cell(plane, cell):
            if marks == "labels":
                name = plain(subject.class_names[classes[row]], 10)
                ax.text(across[row], up[row], name, c=colours[row], ha="center", va="center", size=8)
            else:
                (left, bottom), (right, top) = plane.points[row] - cell / 2, plane.points[row] + cell / 2
                extent = (left, right, bottom, top)
                ax.imshow(_tinted(x[row], colours[row]), extent=extent, aspect="auto", zorder=2)
    ax.set(xlim=plane.ranges[0], ylim=plane.ranges[1], xlabel=plane.axis_names[0], ylabel=plane.axis_names[1])
    return plane


def _require_marks(subject: Subject, marks: str) -> None:
    if marks not in _MARKS:
        raise InputError(f"marks cannot be {marks!r}. {suggest(marks, _MARKS)}")
    if marks == "labels" and not subject.class_names:
        raise InputError(f"{subject.dataset.name} has no classes to write as labels. Use marks='points'.")
    if marks == "thumbnails" and subject.split.x.ndim == 2:
        raise InputError(f"{subject.dataset.name} is a table, and has no thumbnails. Use marks='points'.")


def _one_in_each_cell(plane: Plane, cell: np.ndarray) -> np.ndarray:
    """The point nearest the centre of each cell of the plane, so that few marks overlap."""
    low, high = plane.ranges.T
    inside = np.flatnonzero(((plane.points >= low) & (plane.points <= high)).all(axis=1))
    cells, within = np.divmod((plane.points[inside] - low) / cell, 1)
    central_first = np.argsort(np.abs(within - 0.5).max(axis=1))
    return inside[central_first[np.unique(cells[central_first], axis=0, return_index=True)[1]]]


def _tinted(image: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """A grey image's ink in its class's colour, or a colour image in a frame of it."""
    if image.shape[-1] < 3:
        grey = image[..., 0]
        ink = 1 - grey if np.median(grey[:, [0, -1]]) > 0.5 else grey
        return np.dstack([np.broadcast_to(colour[:3], (*ink.shape, 3)), np.clip(ink, 0, 1)])
    frame = max(len(image) // 12, 1)
    framed = np.tile(colour[:3], (image.shape[0] + 2 * frame, image.shape[1] + 2 * frame, 1))
    framed[frame:-frame, frame:-frame] = visible(image)
    return framed
