"""A classifier's or a regressor's answers, against the truth."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from model_specs.errors import InputError
from twinzoo.plots.canvas import BLUE, GREY, MOST_NAMES, RED, class_colours, class_legend, panels, plain
from twinzoo.plots.plane import cell_centres, padded_ranges
from twinzoo.plots.subject import Subject, require_count
from twinzoo.prediction.mosaic import visible
from twinzoo.predictor import Predictor, Ref

Range = tuple[float, float]

_BOUNDARY_CELLS = 300
_MOST_TARGETS = 12
MOST_CLASSES = 2_000


def confusion_matrix(ref: Ref, data: Any) -> Figure:
    """How many rows of each true class got each answer."""
    subject = Subject.of(ref, data, "A confusion matrix", "classifier")
    names, truth = subject.predictor.class_names, subject.truth
    if len(names) > MOST_CLASSES:
        raise InputError(f"A confusion matrix shows {MOST_CLASSES:,} classes at most. Use evaluate's per_class.")
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth, subject.predictor.probabilities(subject.split).argmax(axis=1)), 1)
    side = float(np.clip(2.5 + 0.38 * len(names), 4, 9))
    figure, (ax,) = panels(1, 1, side, side)
    # On a linear scale the few mistakes would be as white as none.
    image = ax.imshow(counts, cmap="Blues", norm=PowerNorm(0.4, 0), interpolation="nearest")
    ax.set(xlabel="predicted", ylabel="true")
    ax.spines[:].set_visible(False)
    if len(names) > MOST_NAMES:
        figure.colorbar(image, shrink=0.7)
        return figure
    labels = [plain(name, 20) for name in names]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, labels)) > 3 else {}
    ax.set_xticks(range(len(names)), labels, rotation_mode="anchor", **slanted)
    ax.set_yticks(range(len(names)), labels)
    for true, said in np.argwhere(counts):
        colour = "white" if counts[true, said] > 0.3 * counts.max() else "black"
        ax.text(said, true, str(counts[true, said]), ha="center", va="center", color=colour, size=9)
    return figure


def mistakes(ref: Ref, data: Any, *, count: int = 16) -> Figure:
    """The wrong answers that the classifier was surest of: as images, or for a table as bars."""
    require_count(count, 64)
    subject = Subject.of(ref, data, "A picture of mistakes", "classifier")
    truth, probabilities = subject.truth, subject.predictor.probabilities(subject.split)
    answers, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    wrong = np.flatnonzero(answers != truth)
    rows = wrong[np.argsort(-sureness[wrong], kind="stable")[:count]]
    if not len(rows):
        figure, (ax,) = panels(1, 1, 6, 0.8)
        ax.text(0.5, 0.5, f"No mistakes in {len(truth):,} rows.", ha="center", va="center", size=13)
        ax.set_axis_off()
        return figure
    names = [plain(name, 14) for name in subject.predictor.class_names]
    if subject.split.x.ndim == 2:
        figure, (ax,) = panels(1, 1, 8, 0.9 + 0.3 * len(rows))
        labels = [f"{plain(subject.name_of(r))}: said {names[answers[r]]}, is {names[truth[r]]}" for r in rows]
        ax.barh(range(len(rows)), sureness[rows], color=RED, alpha=0.7, tick_label=labels)
        ax.set(xlabel="probability of the wrong answer", xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5))
        return figure
    figure, axes = panels(len(rows), 8, 1.35, 1.85)
    for ax, row, image in zip(axes, rows, subject.split.inputs(rows), strict=True):
        ax.imshow(visible(image), interpolation="nearest")
        ax.set_title(f"said {names[answers[row]]} ({sureness[row]:.0%})\nis {names[truth[row]]}", fontsize=9)
        ax.set(xticks=[], yticks=[])
        ax.set_xlabel(plain(subject.name_of(row), 20), fontsize=7.5, color=GREY)
    return figure


def predictions(ref: Ref, data: Any) -> Figure:
    """A regressor's answers against the true values, in a panel for each of its first twelve targets."""
    subject = Subject.of(ref, data, "A picture of predictions", "regressor")
    answers = subject.predictor.outputs(subject.split.inputs(subject.rows))
    truth = subject.truth[subject.rows].reshape(answers.shape)
    figure, axes = panels(min(answers.shape[1], _MOST_TARGETS), 3, 4.6, 4.4)
    for target, ax in enumerate(axes):
        ax.scatter(truth[:, target], answers[:, target], s=12, color=BLUE, alpha=0.5, linewidths=0)
        middle = float(truth[:, target].mean())
        ax.axline((middle, middle), slope=1, color=GREY, linestyle="--", linewidth=1)
        ax.set(xlabel="true", ylabel="predicted", title=f"target {target}" if len(axes) > 1 else "")
    return figure


def decision_boundary(
    ref: Ref, data: Any = None, *, x_range: Range | None = None, y_range: Range | None = None
) -> Figure:
    """The answer of a classifier of two features at every point, paler where it is less sure.

    A range that is left out is the data's.
    """
    predictor = Predictor(ref)
    predictor.require("A decision boundary", "classifier")
    if predictor.spec.input_shape != (2,):
        shape = predictor.spec.input_shape
        raise InputError(f"A decision boundary needs a model of two features, and this one takes {shape}.")
    figure, (ax,) = panels(1, 1, 5.6, 5.8)
    around = (None, None) if data is None else _draw_points(ax, Subject(predictor, data))
    ranges = np.array([_range("x_range", x_range, around[0]), _range("y_range", y_range, around[1])])
    centres, names = cell_centres(ranges, _BOUNDARY_CELLS), predictor.class_names
    probabilities = predictor.probabilities(centres).reshape(_BOUNDARY_CELLS, _BOUNDARY_CELLS, -1)
    regions = class_colours(len(names))[probabilities.argmax(axis=2)]
    chance = 1 / len(names)
    regions[..., 3] = 0.08 + 0.37 * np.clip((probabilities.max(axis=2) - chance) / (1 - chance), 0, 1)
    ax.imshow(regions, extent=tuple(ranges.flat), aspect="auto")
    across, up = map(plain, predictor.preprocessing.columns or ("feature 0", "feature 1"))
    ax.set(xlim=ranges[0], ylim=ranges[1], xlabel=across, ylabel=up)
    class_legend(figure, names)
    return figure


def _draw_points(ax: Axes, subject: Subject) -> np.ndarray:
    """Draw the rows, and return the ranges around them."""
    x, names = subject.split.inputs(subject.rows), subject.class_names
    colours = class_colours(len(names))[subject.classes(subject.rows)] if names else GREY
    size = np.clip(20_000 / len(x), 8, 70)
    ax.scatter(x[:, 0], x[:, 1], s=size, c=colours, edgecolors="white", linewidths=0.3)
    return padded_ranges(x.min(axis=0), x.max(axis=0))


def _range(name: str, given: Range | None, of_data: np.ndarray | None) -> np.ndarray:
    ends = np.asarray(of_data if given is None else given, float)
    if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
        raise InputError(f"{name} must be (low, high) with low below high, not {given}. Or pass data for it.")
    return ends
