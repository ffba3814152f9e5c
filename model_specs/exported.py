"""What both sides' exporters agree on."""

from dataclasses import dataclass
from typing import Literal

from model_specs.record import Shape

DESCRIPTION_FILE = "twinzoo.json"
"""The name under which every format carries its description."""


@dataclass(frozen=True)
class Entry:
    """One function of an exported file. Shapes are channels last."""

    method: Literal["call", "encode", "decode"]
    input_shape: Shape
    output_shape: Shape
