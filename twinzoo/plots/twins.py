"""How far a model's Keras and PyTorch twins are apart."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from model_specs.errors import InputError
from twinzoo.plots.canvas import RED, panels, plain

if TYPE_CHECKING:
    from parity.results import CheckReport, Measurement

_BY_LAYER = ("outputs", "gradients")
_ZERO = 1e-18
"""Where a difference of exactly 0 stands on a logarithmic axis."""


def parity_differences(report: "CheckReport") -> Figure:
    """What `parity.check` measured: by layer, and by step of training. Dashed lines are the limits."""
    measured = [found for found in report.measurements if found.difference is not None]
    by_layer = [found for found in measured if found.check.startswith(_BY_LAYER)]
    by_step = [found for found in measured if found.step is not None]
    if not by_layer:
        raise InputError(f"This report of {report.model} has no differences by layer to draw.")
    layers = list(dict.fromkeys(map(_layer, by_layer)))
    figure, axes = panels(1 + bool(by_step), 1, max(8, min(0.3 * len(layers), 24)), 3.8)
    _draw(axes[0], by_layer, [layers.index(_layer(found)) for found in by_layer], linestyle="")
    axes[0].set_xticks(range(len(layers)), layers, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)
    if by_step:
        _draw(axes[1], by_step, [found.step or 0 for found in by_step], linestyle="-")
        axes[1].set_xlabel("step")
    figure.suptitle(f"{plain(report.model)}: Keras against PyTorch")
    return figure


def _layer(found: "Measurement") -> str:
    """Of a place such as "conv_1.kernel" or "conv_1 in training"."""
    return found.place.replace(".", " ").split()[0]


def _draw(ax: Axes, measurements: Sequence["Measurement"], places: Sequence[int], linestyle: str) -> None:
    """Each check's largest difference at each place. An infinite one is drawn at 1."""
    for check, limit in {found.check: found.tolerance for found in measurements}.items():
        largest: dict[int, float] = {}
        for place, found in zip(places, measurements, strict=True):
            if found.check == check and found.difference is not None:
                gap = found.difference if math.isfinite(found.difference) else 1.0
                largest[place] = max(largest.get(place, _ZERO), gap)
        (line,) = ax.plot(list(largest), list(largest.values()), "o", ms=4, linestyle=linestyle, label=check)
        if limit:
            ax.axhline(limit, color=line.get_color(), linestyle="--", linewidth=1)
            over = {place: gap for place, gap in largest.items() if gap > limit}
            ax.scatter(list(over), list(over.values()), s=110, facecolors="none", edgecolors=RED)
    ax.set(yscale="log", ylabel="largest difference")
    powers = range(-15, 1, 3)
    ax.set_yticks([_ZERO, *(10.0**power for power in powers)], ["0", *(f"1e{power}" for power in powers)])
    ax.set_ylim(bottom=_ZERO / 5)
    ax.minorticks_off()
    ax.grid(alpha=0.25)
    ax.legend(loc="upper left", ncols=3, frameon=False, fontsize=9)
