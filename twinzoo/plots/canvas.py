"""The figure, the colours and the ways of drawing that all pictures share."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from twinzoo.prediction.mosaic import mosaic

BLUE, ORANGE, RED, GREY = "#1f77b4", "#ff7f0e", "#d62728", "#8a8f98"
SIDE_NAMES = {"keras": "Keras", "torch": "PyTorch"}
MOST_NAMES = 20
"""More names than this no longer fit a legend or an axis."""


class Picture(Figure):
    """A figure that a notebook shows even where pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def to_png(figure: Figure) -> bytes:
    """The whole figure at its own resolution, whatever the user's settings for saving are."""
    file = io.BytesIO()
    FigureCanvasAgg(figure).print_png(file)
    return file.getvalue()


def panels(count: int, across: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with `count` axes in reading order, each of about `width` × `height` inches."""
    across = min(across, count)
    down = -(-count // across)
    layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08)
    figure = Picture(figsize=(across * width, down * height), dpi=110, layout=layout)
    axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: object, limit: int = 32) -> str:
    """Users' text, cut in the middle if it is long, and with no `$` left to start mathematics."""
    words = str(text)
    if len(words) > limit:
        words = f"{words[: limit // 2 - 1]}…{words[-(limit // 2) :]}"
    return words.replace("$", r"\$")


def class_colours(count: int) -> np.ndarray:
    if count <= 20:
        return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def class_legend(figure: Figure, names: Sequence[str]) -> None:
    if 1 < len(names) <= MOST_NAMES:
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in class_colours(len(names))]
        labels = [plain(name, 20) for name in names]
        across = max(int(figure.get_figwidth() / (0.5 + 0.09 * max(map(len, labels)))), 1)
        spacing = {"handletextpad": 0.0, "columnspacing": 0.8}
        figure.legend(dots, labels, loc="outside lower center", ncols=across, frameon=False, **spacing)


def draw_images(ax: Axes, images: np.ndarray, across: int, row_names: Sequence[str] = ()) -> None:
    """Images in a grid without axes, and a name to the left of each row."""
    ax.imshow(mosaic(images, across), interpolation="nearest")
    pitch = images.shape[1] + 1
    ax.set_xticks([])
    ax.set_yticks((np.arange(len(row_names)) + 0.5) * pitch - 1, row_names)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def name_columns(ax: Axes, names: Sequence[str] | None) -> None:
    """Name a table's columns along the x axis, where they fit."""
    if names and len(names) <= MOST_NAMES:
        labels = [plain(name, 16) for name in names]
        ax.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    else:
        ax.set_xlabel("column")
        ax.locator_params(axis="x", integer=True)
