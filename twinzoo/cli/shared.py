"""The arguments and the output that commands have in common. Light imports only: `--help` must be quick."""

import json
import tomllib
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from model_specs.errors import InputError

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A catalog name or a spec file.")]
Ref = Annotated[str, typer.Argument(metavar="REF", help="A run folder, a checkpoint or name:dataset.")]
Framework = Annotated[str | None, typer.Option(metavar="keras|torch", help="The side to run on; torch by default.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]|mps", help="Where to run.")]
Recipe = Annotated[str | None, typer.Option(metavar="tuned|classic", help="The recipe; tuned by default.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the model, its objective or its recipe. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]

_WORDS = {"true": True, "false": False, "none": None}


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """`KEY=VALUE` pairs. A value is a number, true, false, none, a word, or a list with commas."""
    options = {}
    for setting in settings or ():
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, such as latent_dim=16, and got {setting!r}.")
        listed = "," in text or text.startswith(("(", "["))
        try:
            value = tomllib.loads(f"value = [{text.strip('()[]')}]" if listed else f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            words = [word.strip() for word in text.strip("()[]").split(",")]
            value = words if listed else _WORDS.get(text.lower(), text)
        options[key.replace("-", "_")] = value
    return options


def show(*renderables: Any) -> None:
    """Print on standard output. Strings stay text, whatever brackets they hold."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    for renderable in renderables:
        console.print(renderable, soft_wrap=isinstance(renderable, str))


def emit(as_json: bool, facts: Mapping[str, Any], *renderables: Any) -> None:
    """A command's result: `facts` under `--json`, and otherwise the renderables."""
    if as_json:
        print(json.dumps(facts, default=str))
    else:
        show(*renderables)


def figure(value: Any) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else f"{value:,}"
