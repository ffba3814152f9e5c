"""A run's progress on standard error: a bar in a terminal, and a line an epoch anywhere."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from twinzoo.data import Dataset
from twinzoo.runs import Epoch, Run
from twinzoo.training.schedule import Schedule

_MOST_LINES = 20


@contextmanager
def showing(start: Run, data: Dataset, schedule: Schedule, device: str, shown: bool) -> Iterator[Callable[[Run], None]]:
    """Yields what to call as the run advances."""
    if not shown:
        yield lambda run: None
        return
    console, spec = (
        Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True),
        start.spec,
    )
    code = f", code of {math.prod(spec.latent_shape)}" if spec.reconstructs else ""
    resumed = f", from step {start.progress.step:,}" if start.progress.step else ""
    console.print(data.describe())
    console.print(
        f"{spec.name} ({spec.parameter_count:,} parameters{code}) in {start.framework} on {device}, "
        f"{start.settings.precision}: {schedule.steps:,} steps of {schedule.batch_size} rows{resumed}."
    )
    every = math.ceil(schedule.epochs / _MOST_LINES)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("training", total=schedule.steps, completed=start.progress.step)

        def advance(run: Run) -> None:
            bar.update(task, completed=run.progress.step)
            done = len(run.progress.history)
            if not run.progress.epoch_sums and (done % every == 0 or done == schedule.epochs):
                console.print(f"epoch {done}/{schedule.epochs}  {_figures(run.progress.history[-1])}")

        yield advance


def _figures(epoch: Epoch) -> str:
    shown = [f"{name} {value:.4g}" for name, value in epoch.items() if name == "loss" or name.startswith("val_")]
    return "  ".join([*shown, f"{epoch['seconds']:.1f} s"])
