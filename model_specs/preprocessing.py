"""How a model's training data was read, so that later data is read the same way."""

from typing import Literal, Self

from model_specs.record import Record, Shape


class Preprocessing(Record):
    """What a checkpoint remembers of its data.

    A table's scaling is not here: it is part of the model (`ModelSpec.input_scaling`), which therefore
    takes raw columns however it is called or exported.
    """

    kind: Literal["image", "table"]
    shape: Shape
    """(height, width, channels) of an image; (features,) of a table row."""
    pixel_max: float = 1.0
    """The stored pixel value that stood for 1."""
    background: Literal["dark", "light"] | None = None
    """The ground of the images, where nearly all of them share one."""
    columns: tuple[str, ...] | None = None
    """The input columns, in the model's order."""
    id_column: str | None = None
    label_column: str | None = None
    label_position: int | None = None
    """Where the label stood among the input columns, from 0: the guide to a later file with no header."""
    class_names: tuple[str, ...] | None = None
    """The name of each class, in the order of the logits."""

    @classmethod
    def bare(cls, shape: Shape) -> Self:
        """All that is known of a model that has not been trained by `twinzoo.train`."""
        return cls(kind="image" if len(shape) == 3 else "table", shape=shape)
