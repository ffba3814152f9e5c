"""The variations that every catalog model takes."""

from pydantic import Field

from model_specs import layers as L
from model_specs.record import Record, Share, Sizes


class Hidden(Record):
    """The hidden layers of an architecture."""

    widths: Sizes
    depth: int | None = Field(default=None, ge=0, le=100)
    """Keeps that many of the last widths; where there are too few, the first repeats."""
    activation: L.ActivationName = "relu"
    dropout: Share = 0.0
    batch_norm: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        if self.depth is None:
            return self.widths
        padded = (self.widths[:1] or (32,)) * self.depth + self.widths
        return padded[len(padded) - self.depth :]

    def activated(self, layer: L.Dense | L.Conv | L.ConvTranspose) -> list[L.Layer]:
        if self.batch_norm:
            return [layer, L.BatchNorm(activation=self.activation)]
        return [layer.replace(activation=self.activation)]

    def dropped(self) -> list[L.Layer]:
        return [L.Dropout(rate=self.dropout)] if self.dropout else []

    def dense(self, sizes: tuple[int, ...]) -> list[L.Layer]:
        return [layer for size in sizes for layer in self.activated(L.Dense(units=size)) + self.dropped()]
