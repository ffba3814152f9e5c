"""`train`, `evaluate`, `export` and `parity`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import twinzoo
from twinzoo.cli import shared
from twinzoo.cli.data_options import takes_data


@takes_data
def train(
    model: shared.Model,
    data: str,
    reading: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    framework: shared.Framework = None,
    recipe: shared.Recipe = None,
    settings: shared.Settings = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Rows a step, over all workers.")] = None,
    seed: Annotated[int | None, typer.Option(help="Gives weights, split, order and noise; 0 by default.")] = None,
    validation_split: Annotated[float | None, typer.Option(help="The share of rows held out.")] = None,
    precision: Annotated[str | None, typer.Option(metavar="auto|float64|float32|bfloat16")] = None,
    device: shared.Device = "auto",
    workers: Annotated[int, typer.Option(help="Processes on this machine that share each batch.")] = 1,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, on either side.")] = False,
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Train a model in Keras or PyTorch, into a run folder that either side loads."""
    from model_specs.workers import Worker

    flags = {
        "epochs": epochs,
        "batch_size": batch_size,
        "validation_split": validation_split,
        "precision": precision,
    }
    options: dict[str, Any] = shared.parse_settings(settings) | {
        key: value for key, value in flags.items() if value is not None
    }
    job: dict[str, Any] = {
        "framework": framework,
        "out": out,
        "recipe": recipe,
        "seed": seed,
        "device": device,
        "workers": workers,
    }
    job |= {"resume": resume, "overwrite": overwrite, "reading": reading}
    for key in options.keys() & {*job, "model", "data", "progress", "on_epoch"}:
        raise twinzoo.InputError(f"{key} is not a setting of the model. See twinzoo train --help for its flag.")
    run = twinzoo.train(model, data, **job | options)
    if Worker.under_torchrun().rank or Worker.under_tf_config().rank:
        return
    facts = {"run": out, "model": run.spec.name, **run.checkpoint.origin, "epochs": len(run.history)}
    kept = f", keeping the weights of epoch {run.progress.best_epoch}" if run.progress.best_epoch else ""
    shared.emit(as_json, facts | {"history": run.history}, f"Saved the run in {out}{kept}.")


@takes_data
def evaluate(
    ref: shared.Ref,
    data: str,
    reading: dict[str, Any],
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    samples: Annotated[int, typer.Option(help="Posterior draws a row, for a VAE's bounds.")] = 16,
    as_json: shared.Json = False,
) -> None:
    """Score a model on the test split, or on all rows where there is none."""
    from rich.table import Table

    predictor = twinzoo.Predictor(ref, framework, device)
    dataset = predictor.read(data, **reading)
    typer.echo(dataset.describe(), err=True)
    scores = twinzoo.evaluate(predictor, dataset, samples=samples)
    overall, by_class = (
        Table("score", "value", box=None),
        Table("class", "count", "precision", "recall", "f1", box=None),
    )
    for name, value in scores.items():
        if name != "per_class":
            overall.add_row(name, shared.figure(value))
    for name, figures in scores.get("per_class", {}).items():
        by_class.add_row(name, *map(shared.figure, figures.values()))
    shared.emit(as_json, scores, overall, *(("", by_class) if by_class.rows else ()))


def export(
    ref: shared.Ref,
    format: Annotated[str, typer.Option(metavar="savedmodel|torchscript|keras|pt2|onnx")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The file, or a SavedModel's folder.")],
    part: Annotated[str, typer.Option(metavar="model|encoder|decoder", help="What to export.")] = "model",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Write a file that runs without twinzoo, and check it against the model."""
    done = twinzoo.export(ref, format, out, part=part, overwrite=overwrite)
    takes = done.description["functions"]["call"]["input"]
    shared.emit(
        as_json,
        {"path": done.path, "difference": done.difference} | done.description,
        f"Wrote {done.path}. Reloaded, it is within {done.difference:.1e} of the model.",
        f"It takes {takes['layout']} float32 of shape {tuple(takes['shape'])}: {takes['holds']}.",
    )


def parity(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL ...]", help="Names, spec files or trained models; the catalog by default."),
    ] = None,
    steps: Annotated[int, typer.Option(min=0, help="Optimizer steps in lockstep.")] = 200,
    device: shared.Device = "auto",
    settings: shared.Settings = None,
    seed: Annotated[int, typer.Option(help="Draws the weights, inputs and noise.")] = 0,
    as_json: shared.Json = False,
) -> None:
    """Measure every difference between a model's Keras and PyTorch twins."""
    from model_specs import CATALOG
    from twinzoo.frameworks import require_both

    require_both("Parity")
    from parity import check

    options, reports = {"steps": steps, "device": device, "seed": seed} | shared.parse_settings(settings), []
    for model in models or CATALOG:
        reports.append(check(model, **options))  # type: ignore[arg-type]
        if not as_json:
            shared.show(reports[-1], "")
    ok = all(report.ok for report in reports)
    shared.emit(as_json, {"ok": ok, "models": [report.to_dict() for report in reports]})
    raise typer.Exit(0 if ok else 1)
