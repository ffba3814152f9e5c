"""The base of everything that is validated, and stored as JSON or TOML."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

Shape = tuple[int, ...]
"""The shape of one sample: channels last, no batch axis."""


class Record(BaseModel):
    """Immutable, and strict about unknown keys."""

    # Schemas are built on first use, which keeps the command line's start-up short.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        kept = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**kept | changes)
