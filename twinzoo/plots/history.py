"""Training curves, afterwards or while the run goes on."""

import os
import time
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from model_specs.errors import InputError
from model_specs.files import PathLike
from twinzoo.plots.canvas import SIDE_NAMES, panels, plain
from twinzoo.runs import Run

_NOT_SCORES = ("epoch", "step", "seconds", "learning_rate")
_SPLITS = {"training": ("", "o", "-"), "validation": ("val_", "x", "--")}
"""Each split's prefix in a run's history, its marker and its line."""


def curves(*runs: Run | PathLike) -> Figure:
    """The loss, its terms and the validation scores of one run or several, by epoch."""
    opened = [_opened(run) for run in runs]
    if not opened or not all(run.history for run in opened):
        raise InputError("Curves need a run that has finished at least one epoch.")
    scores = list(dict.fromkeys(score for run in opened for score in _scores(run)))
    figure, axes = panels(len(scores), 2 if len(scores) == 4 else 3, 4, 3.1)
    for ax, score in zip(axes, scores, strict=True):
        for number, run in enumerate(opened):
            _draw_score(ax, run, score, f"C{number}")
        ax.set(title=score, xlabel="epoch")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.grid(alpha=0.25)
    _add_legend(figure, opened)
    return figure


class LiveCurves:
    """Pass one as `train`'s `on_epoch`, and a notebook shows the curves as they grow."""

    def __init__(self) -> None:
        try:
            from IPython.display import display
        except ImportError:
            raise InputError("Live curves need a notebook. Elsewhere, draw curves(run) afterwards.") from None
        self._place: Any = display({"text/plain": "Waiting for the first epoch."}, raw=True, display_id=True)
        self._next_at = 0.0

    def __call__(self, run: Run) -> None:
        # Epochs may be far quicker than drawing, which gets a fifth of the time at most.
        start = time.perf_counter()
        if self._place and (start >= self._next_at or _is_over(run)):
            self._place.update(curves(run))
            self._next_at = start + 5 * (time.perf_counter() - start)


def _is_over(run: Run) -> bool:
    epochs = len(run.history)
    return run.out_of_patience or epochs >= run.spec.recipe.epoch_count(run.progress.step // epochs)


def _opened(run: Run | PathLike) -> Run:
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"Curves need a run or its folder, and got a {type(run).__name__}.")
    return run if isinstance(run, Run) else Run.open(run)


def _scores(run: Run) -> list[str]:
    terms = run.spec.term_names
    repeats_loss = terms if len(terms) == 1 else ()
    return [key.removeprefix("val_") for key in run.history[0] if key not in (*_NOT_SCORES, *repeats_loss)]


def _draw_score(ax: Axes, run: Run, score: str, colour: str) -> None:
    history = run.history
    for split, (prefix, marker, line) in _SPLITS.items():
        if points := [(epoch["epoch"], epoch[prefix + score]) for epoch in history if prefix + score in epoch]:
            dots = marker if len(points) <= 30 else ""
            ax.plot(*zip(*points, strict=True), dots + line, color=colour, markersize=4, label=split)


def _add_legend(figure: Figure, runs: list[Run]) -> None:
    by_split = {line.get_label(): line for ax in reversed(figure.axes) for line in reversed(ax.lines)}
    entries: list[tuple[str, Any]] = [(split, by_split[split]) for split in _SPLITS if split in by_split]
    for number, run in enumerate(runs if len(runs) > 1 else ()):
        name = plain(run.folder.resolve().name if run.folder else run.spec.name)
        entries.append((f"{name} in {SIDE_NAMES[run.framework]}", Patch(color=f"C{number}")))
    labels, handles = zip(*entries, strict=True)
    across = 2 if len(figure.axes) == 1 else 4
    figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
