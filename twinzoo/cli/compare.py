"""`twinzoo compare`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from model_specs.errors import InputError
from twinzoo.cli.shared import Json, show
from twinzoo.frameworks import require_both


def compare(
    keras_source: Annotated[str, typer.Argument(help="file.py:factory, or a .keras file.")],
    torch_source: Annotated[str, typer.Argument(help="file.py:factory.")],
    input_shape: Annotated[
        str | None, typer.Option(help="One sample's shape as Keras takes it, such as 28,28,1.")
    ] = None,
    state_dict: Annotated[
        Path | None, typer.Option(help="PyTorch's weights. No pickled code in the file is run.")
    ] = None,
    example: Annotated[Path | None, typer.Option(help="A .npy batch, or a .npz file with one for each input.")] = None,
    copy_weights: Annotated[
        bool, typer.Option("--copy-weights", help="Give PyTorch Keras's weights first, in memory.")
    ] = False,
    pairs: Annotated[
        list[str] | None, typer.Option("--map", metavar="LAYER=MODULE", help="Pair these two. Repeatable.")
    ] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="A layer that needs no partner. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Find where and why your own Keras and PyTorch models disagree."""
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise InputError(f"--map takes LAYER=MODULE, not {malformed[0]!r}.")
    require_both("Comparing")
    from parity import compare_sources

    with redirect_stdout(sys.stderr):  # What the user's files print must not end up in the JSON.
        report = compare_sources(
            keras_source,
            torch_source,
            input_shape,
            state_dict,
            example=example,
            copy_weights=copy_weights,
            mapping=dict(pair.split("=", 1) for pair in pairs or ()),
            ignore=ignore or (),
        )
    if as_json:
        typer.echo(report.to_json())
    else:
        show(report)
    if not report.ok:
        raise typer.Exit(1)
