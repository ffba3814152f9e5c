"""`--data` and the options that say how to read it, for every command that takes data."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

DATA_HELP = (
    "A file (IDX, .npy, .npz, CSV, TSV, Parquet, an image), a folder, or a name: mnist-sample, mnist, "
    "fashion-mnist, kmnist, cifar10, digits, xor, spirals, linear, norm."
)


def _parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([,x×] ?\d+)*", text):
        raise typer.BadParameter(f"expected sizes such as 28,28 or 32,32,3, not {text!r}.")
    return tuple(map(int, re.findall(r"\d+", text)))


def _option(flag: str, text: str, kind: Any = str | None, **settings: Any) -> Any:
    return Annotated[kind, typer.Option(flag, help=text, rich_help_panel="Reading the data", **settings)]


READING_OPTIONS = {
    "label": _option("--label", "The label column: a name, a number from 1, first, last or none."),
    "y": _option("--labels", "A file of labels, where they are apart from the data.", metavar="FILE"),
    "id_column": _option("--id-column", "The column that names the rows, or none."),
    "ignore": _option("--ignore", "Columns to leave out, with commas between them."),
    "kind": _option("--kind", "What flat rows are.", metavar="image|table"),
    "shape": _option("--shape", "The image that a flat row holds.", Any, parser=_parse_shape, metavar="H,W[,C]"),
    "pixel_max": _option("--pixel-max", "The stored value that stands for white.", float | None),
    "polarity": _option("--polarity", "Whether to invert images.", metavar="auto|keep|invert"),
    "header": _option("--header/--no-header", "Whether a CSV file has column names.", bool | None),
    "delimiter": _option("--delimiter", "The separator of a CSV file: a character, tab or space."),
    "decimal": _option("--decimal", "The decimal mark of a CSV file: a point or a comma."),
    "encoding": _option("--encoding", "The encoding of a CSV file that is not UTF-8, such as cp1252."),
}


def takes_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a Typer command `--data` and the reading options. It goes below `@app.command()`.

    The command declares `data: str` (or `data: str | None = None`) and `reading: dict[str, Any]`, and calls
    `load_data(data, **reading)`. Only the options that the user gave are in `reading`.
    """

    @functools.wraps(command)
    def with_reading(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in READING_OPTIONS}
        command(**arguments, reading={name: value for name, value in options.items() if value is not None})

    keyword = inspect.Parameter.KEYWORD_ONLY
    signature = inspect.signature(command, eval_str=True)
    own = {name: parameter.replace(kind=keyword) for name, parameter in signature.parameters.items()}
    del own["reading"]
    data_type: Any = own["data"].annotation
    own["data"] = own["data"].replace(annotation=Annotated[data_type, typer.Option("--data", help=DATA_HELP)])
    added = [
        inspect.Parameter(name, keyword, default=None, annotation=annotation)
        for name, annotation in READING_OPTIONS.items()
    ]
    parameters = [*own.values(), *added]
    with_reading.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reading
