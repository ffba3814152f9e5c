"""Device names, and the rule behind `precision="auto"`."""

import re
from pathlib import Path

from model_specs import layers as L
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.recipe import Precision

_WORTH_CASTING = 30_000_000
"""Multiply-adds in a batch's forward pass. Below this, the casts to bfloat16 cost what they save."""


def parse_device(name: str) -> tuple[str, int | None]:
    """The kind of device and its number, if one is given."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"{name!r} is not a device. Choose from: auto, cpu, cuda, cuda:N, mps.")
    kind, _, number = name.partition(":")
    return kind, int(number) if number else None


def missing_device(framework: str, name: str, found: int) -> InputError:
    return InputError(
        f"{framework} cannot use device {name!r}: it finds {found} of that kind here. "
        "Use --device auto or cpu, or install a build of it for that hardware."
    )


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Only Linux on x86-64 is asked."""
    info = Path("/proc/cpuinfo")
    return info.exists() and re.search(r"\b(avx512|amx)_bf16\b", info.read_text()) is not None


def automatic_precision(spec: ModelSpec, batch_size: int, hardware_has_bfloat16: bool) -> Precision:
    """bfloat16 for image models with enough arithmetic. Tables and regression need float32's digits."""
    on_images = len(spec.input_shape) == 3 and spec.kind != "regressor"
    heavy = spec.multiply_adds * batch_size >= _WORTH_CASTING and (spec.has(L.Convolution) or batch_size >= 64)
    return "bfloat16" if hardware_has_bfloat16 and on_images and heavy else "float32"
