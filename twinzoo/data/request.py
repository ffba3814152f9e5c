"""What the caller of `load_data` asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from model_specs.errors import InputError, suggest
from model_specs.preprocessing import Preprocessing
from model_specs.record import Shape

Task = Literal["classifier", "regressor", "autoencoder"]
Kind = Literal["image", "table"]
Polarity = Literal["auto", "keep", "invert"]
ColumnNames = str | int | Sequence[str | int]
"""Names, numbers from 1, "first" or "last"; several in a list or with commas between them."""


@dataclass(frozen=True)
class Request:
    """The model's needs and the reading options. An option left at None is worked out from the data."""

    task: Task | None = None
    like: Preprocessing | None = None

    label: ColumnNames | None = None
    id_column: str | int | None = None
    ignore: ColumnNames = ()
    kind: Kind | None = None
    shape: Shape | None = None
    pixel_max: float | None = None
    polarity: Polarity = "auto"
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in {
            "task": get_args(Task),
            "kind": get_args(Kind),
            "polarity": get_args(Polarity),
            "decimal": (".", ","),
        }.items():
            value = getattr(self, name)
            if value is not None and value not in choices:
                raise InputError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")
        if self.pixel_max is not None and not 0 < self.pixel_max < math.inf:
            raise InputError(f"{option('pixel_max')} must be above 0, not {self.pixel_max}.")
        if self.shape is not None and not (len(self.shape) in (2, 3) and min(self.shape) > 0):
            raise InputError(f"{option('shape')} takes height,width or height,width,channels: {self.shape}.")

    @property
    def needs_labels(self) -> bool:
        """Whether a model is about to learn from the labels; a trained one can do without."""
        return self.like is None and self.task in ("classifier", "regressor")


def option(name: str, value: object = None) -> str:
    """A reading option as messages name it, for the command line and for Python."""
    flag = f"--{name.replace('_', '-')}"
    if value is None:
        return f"{flag} ({name}= in Python)"
    typed = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return f"{flag} {typed} ({name}={value!r} in Python)"
