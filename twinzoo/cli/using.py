"""`predict`, `encode`, `reconstruct`, `sample` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import twinzoo
from twinzoo.cli import shared
from twinzoo.cli.data_options import takes_data

_ROWS_SHOWN = 10


def _out(kinds: str, text: str) -> Any:
    return typer.Option(metavar=f"FILE.{kinds}", help=text)


@takes_data
def predict(
    ref: shared.Ref,
    data: str,
    reading: dict[str, Any],
    out: Annotated[Path | None, _out("csv|npy", "Where all the answers go; the first are printed.")] = None,
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Give each row a label and its probabilities, or a regressor's values."""
    found = twinzoo.predict(
        ref, data, out=out, framework=framework, device=device, overwrite=overwrite, reading=reading
    )
    typer.echo(found.source, err=True)
    count = len(found.ids)
    facts: dict[str, Any] = {"count": count, "path": out, "class_names": found.class_names}
    if as_json and out is None:
        answers = {"labels": found.labels, "probabilities": found.values}
        facts["ids"] = list(found.ids)
        for name, array in (answers if found.class_names else {"values": found.values}).items():
            facts[name] = array.tolist()
    first = found.columns(slice(_ROWS_SHOWN))
    table = _table({name: column for name, column in first.items() if not name.startswith("p_")})
    more = [f"These are the first of {count:,} rows. Pass --out for all."] if count > _ROWS_SHOWN else []
    shared.emit(as_json, facts, table, *([_wrote(out, count, "prediction")] if out else more))


@takes_data
def encode(
    ref: shared.Ref,
    data: str,
    reading: dict[str, Any],
    out: Annotated[Path, _out("csv|npy", "Where the codes go.")],
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Give each row its code under an autoencoder."""
    found = twinzoo.encode(ref, data, out=out, framework=framework, device=device, overwrite=overwrite, reading=reading)
    typer.echo(found.source, err=True)
    count, *shape = found.codes.shape
    shared.emit(as_json, {"count": count, "path": out, "code_shape": shape}, _wrote(out, count, "code"))


@takes_data
def reconstruct(
    ref: shared.Ref,
    data: str,
    reading: dict[str, Any],
    out: Annotated[Path, _out("csv|npy|png", "Errors, reconstructions, or a picture of the first ones.")],
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Rebuild each row with an autoencoder, and list those with the largest errors."""
    found = twinzoo.reconstruct(
        ref, data, out=out, framework=framework, device=device, overwrite=overwrite, reading=reading
    )
    typer.echo(found.source, err=True)
    rows, count, mse = found.worst(_ROWS_SHOWN), len(found.ids), float(found.errors.mean())
    ids, errors = [found.ids[row] for row in rows], found.errors[rows].tolist()
    worst = [{"id": name, "error": error} for name, error in zip(ids, errors, strict=True)]
    shared.emit(
        as_json,
        {"count": count, "path": out, "mse": mse, "worst": worst},
        f"The mean squared error is {shared.figure(mse)}. The largest errors:",
        _table({"id": ids, "error": errors}),
        f"Wrote {out}.",
    )


def sample(
    ref: shared.Ref,
    out: Annotated[Path, _out("csv|npy|png", "Where the samples go.")],
    count: Annotated[int, typer.Option(help="How many to draw.")] = 64,
    seed: Annotated[int, typer.Option(help="Gives the same samples on both sides.")] = 0,
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Draw new samples from a VAE."""
    twinzoo.sample(ref, count, seed=seed, out=out, framework=framework, device=device, overwrite=overwrite)
    shared.emit(as_json, {"count": count, "path": out, "seed": seed}, _wrote(out, count, "sample"))


@takes_data
def report(
    ref: shared.Ref,
    data: str,
    reading: dict[str, Any],
    out: Annotated[Path, _out("html", "The page to write.")],
    framework: shared.Framework = None,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
    as_json: shared.Json = False,
) -> None:
    """Write one self-contained page with a model's scores and pictures."""
    page = twinzoo.report(ref, data, out, framework=framework, device=device, overwrite=overwrite, reading=reading)
    typer.echo(page.source, err=True)
    facts = {"path": page.path, "pictures": page.pictures} | page.scores
    shared.emit(as_json, facts, f"Wrote {page.path}. Open it in a browser.")


def _wrote(out: Path, number: int, noun: str) -> str:
    from twinzoo.data.wording import count

    return f"Wrote {count(number, noun)} to {out}."


def _table(columns: dict[str, Any]) -> Any:
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None)
    for ident, *cells in zip(*columns.values(), strict=True):
        table.add_row(str(ident), *(c if isinstance(c, str) else shared.figure(float(c)) for c in cells))
    return table
