"""`demo`: the whole product on the shipped sample, offline."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from model_specs.catalog import MAIN_MODELS
from model_specs.errors import InputError
from model_specs.files import PathLike
from twinzoo import plots
from twinzoo.data import load_data
from twinzoo.evaluation import Scores, evaluate
from twinzoo.exporting import export
from twinzoo.frameworks import FRAMEWORKS, require_both
from twinzoo.reporting import report
from twinzoo.training import train

if TYPE_CHECKING:
    from parity import CheckReport

_EPOCHS = {"shallow_ae": 20, "sparse_ae": 50, "conv_vae": 5, "cnn": 4}


@dataclass(frozen=True)
class Demo:
    folder: Path
    scores: dict[str, dict[str, Scores]]
    """By model, and then by "keras", "torch" or "pretrained"."""
    parity: "list[CheckReport]"
    page: Path


def demo(out: PathLike | None = None, tell: Callable[[str], None] = lambda step: None) -> Demo:
    """Train the four main models on both sides, check, draw and export them, and write a report.

    Without `out` it writes to twinzoo-demo, or to the next such name that is free. `tell` hears of each step.
    """
    require_both("The demo")
    names = (Path(f"twinzoo-demo-{number}" if number > 1 else "twinzoo-demo") for number in itertools.count(1))
    folder = Path(out) if out else next(name for name in names if not name.exists())
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is in use. The demo needs a new or an empty folder.")
    tell("Starting Keras and PyTorch")
    from parity import check

    data, scores, reports = load_data("mnist-sample"), {}, []
    for name in MAIN_MODELS:
        models: dict[str, object] = {}
        for side in FRAMEWORKS:
            tell(f"Training {name} in {side}")
            run_folder = folder / f"{name}-{side}"
            models[side] = run = train(name, data, framework=side, out=run_folder, epochs=_EPOCHS[name], progress=False)
            if run.spec.reconstructs:
                plots.reconstructions(run, data, baselines=()).savefig(folder / f"{name}-{side}.png")
        scores[name] = {key: evaluate(model, data) for key, model in (models | {"pretrained": f"{name}:mnist"}).items()}
        tell(f"Checking that {name}'s twins are the same")
        reports.append(check(name))
        tell(f"Exporting {name}, each side's run in the other's format")
        export(models["torch"], "savedmodel", folder / f"{name}.savedmodel")
        export(models["keras"], "torchscript", folder / f"{name}.pt")
    tell("Writing the report")
    report("conv_vae:mnist", data, folder / "report.html")
    return Demo(folder, scores, reports, folder / "report.html")
