"""Where PyTorch runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from model_specs.devices import cpu_has_bfloat16, missing_device, parse_device


def find_device(name: str = "auto", local_rank: int = 0) -> str:
    """PyTorch's name of the device. "auto" takes a CUDA card where there is one."""
    kind, number = parse_device(name)
    if kind == "auto":
        kind = "cuda" if torch.cuda.is_available() else "cpu"
    if kind == "cpu":
        return kind
    found = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if (number or 0) >= found:
        raise missing_device("PyTorch", name, found)
    return kind if kind == "mps" else f"cuda:{local_rank % found if number is None else number}"


def has_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device == "cpu" and cpu_has_bfloat16()


@contextmanager
def exact_float32() -> Iterator[None]:
    """Switch off TF32, which rounds the inputs of products to 10 bits on recent NVIDIA cards."""
    backends: Any = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, setting in zip(switches, before, strict=True):
            switch.fp32_precision = setting
