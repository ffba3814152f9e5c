"""`demo` and `bench`."""

from pathlib import Path
from typing import Annotated

import typer

import twinzoo
from twinzoo.cli import shared

_HEADLINE_SCORES = ("accuracy", "neg_elbo", "mse", "mean_activation")


def demo(
    out: Annotated[Path | None, typer.Option(help="A new folder; twinzoo-demo by default.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Train, check, draw and export the four main models in both frameworks, offline."""
    from rich.table import Table

    done = twinzoo.demo(out, tell=lambda step: typer.echo(f"{step} ...", err=True))
    from parity.results import overview

    table = Table("model", "score", "Keras", "PyTorch", "pretrained", title="Scores on 1,000 test digits")
    table.caption = "Trained here on 4,500 digits; the pretrained models saw 60,000."
    for name, by_side in done.scores.items():
        for score in (score for score in _HEADLINE_SCORES if score in by_side["keras"]):
            table.add_row(name, score, *(f"{scores[score]:.4g}" for scores in by_side.values()))
    failed = [report for report in done.parity if not report.ok]
    facts = {"ok": not failed, "folder": done.folder, "report": done.page, "scores": done.scores}
    shared.emit(
        as_json,
        facts | {"parity": [report.to_dict() for report in done.parity]},
        *("", table, "", overview(done.parity), *failed, ""),
        f"The runs, pictures and exports are in {done.folder}. Open {done.page} and point at its map.",
    )
    raise typer.Exit(1 if failed else 0)


def bench(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL ...]", help="Catalog names or spec files; the four main models by default."),
    ] = None,
    settings: shared.Settings = None,
    device: shared.Device = "auto",
    as_json: shared.Json = False,
) -> None:
    """Measure both sides' speed, start-up time and memory on this machine."""
    from rich.table import Table

    from model_specs.catalog import MAIN_MODELS

    results, options = {}, {"device": device} | shared.parse_settings(settings)
    table = Table("model", "side", "start-up s", "train /s", "predict /s", "one sample ms", "peak MB", "trains in")
    for model in models or MAIN_MODELS:
        typer.echo(f"Timing {model} ...", err=True)
        results[model] = twinzoo.bench(model, **options)
        for side, found in results[model].items():
            cells = map(format, found.values(), (".1f", ",.0f", ",.0f", ".2f", ",.0f", ""))
            table.add_row(model, side, *cells)
    shared.emit(as_json, {"models": results}, table)
