"""The base of everything that is validated, and stored as JSON or TOML."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Shape = tuple[int, ...]
"""The shape of one sample: channels last, no batch axis."""

Count = Annotated[int, Field(gt=0, le=2**31)]
Share = Annotated[float, Field(ge=0, lt=1)]
Sizes = Annotated[tuple[Count, ...], BeforeValidator(lambda value: (value,) if isinstance(value, int) else value)]


class Record(BaseModel):
    """Immutable, and strict about unknown keys."""

    # Schemas are built on first use, which keeps the command line's start-up short.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        kept = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**kept | changes)


def show_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def channels_first_shape(shape: Shape) -> Shape:
    return shape[-1:] + shape[:-1]
