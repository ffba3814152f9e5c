"""A 2-D latent map to point at. The page runs no model, so a fine grid of places is decoded here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twinzoo.plots.canvas import to_png
from twinzoo.plots.latent import encoder_map
from twinzoo.plots.subject import Subject
from twinzoo.prediction.mosaic import mosaic, mosaic_png

_MOST_CELLS = 40
_SHEET_PIXELS = 1280
"""The longer side of the sheet of decoded images. Larger images get a coarser grid."""
_MOST_COLUMNS = 20


@dataclass(frozen=True)
class HoverMap:
    png: bytes
    area: dict[str, float]
    """The left, top, width and height of the axes, as shares of the picture."""
    grid: dict[str, Any]
    """For the page's script: `cells` along each side, the axes' `ranges` and a table's decoded `rows`."""
    sheet: bytes | None
    """The decoded images, laid out as their cells are."""
    columns: list[str]


def hover_map(subject: Subject) -> HoverMap:
    figure, plane = encoder_map(subject)
    png = to_png(figure)  # settles the layout
    box, shape = figure.axes[0].get_position(), subject.spec.input_shape
    area = {"left": box.x0, "top": 1 - box.y1, "width": box.width, "height": box.height}
    cells = _MOST_CELLS if len(shape) == 1 else int(np.clip(_SHEET_PIXELS // max(shape[:2]), 6, _MOST_CELLS))
    decoded = plane.decode_grid(subject.predictor, cells)
    grid = {"cells": cells, "ranges": plane.ranges.tolist()}
    if len(shape) == 3:
        return HoverMap(png, area, grid, mosaic_png(mosaic(decoded, cells, gap=0)), [])
    names = subject.predictor.preprocessing.columns or [f"feature {n}" for n in range(shape[0])]
    grid["rows"] = np.char.mod("%.5g", decoded[:, :_MOST_COLUMNS]).tolist()
    return HoverMap(png, area, grid, None, list(names[:_MOST_COLUMNS]))
