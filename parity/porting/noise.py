"""The same noise on both sides, so that models that sample, such as a VAE, can be compared."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

# Every draw from a normal distribution lies this many deviations above its mean. Zero would hide the spread.
DRAW = 0.7


class FixedTorchNoise(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.randn, torch.randn_like):
            return torch.full(result.shape, DRAW, dtype=result.dtype)
        if func is torch.Tensor.normal_ and len(args) == 1 and not kwargs:  # As torch.distributions draws.
            return result.fill_(DRAW)
        return result


def _fixed(draw: Callable[..., Any], shape: Any, mean: Any = 0.0, stddev: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
    return draw(shape, mean + DRAW * stddev, 0.0, *args, **kwargs)


@contextmanager
def fixed_keras_noise() -> Iterator[None]:
    with ExitStack() as stack:
        for module in (sys.modules[name].random for name in ("keras", "tensorflow") if name in sys.modules):
            stack.enter_context(patch.object(module, "normal", partial(_fixed, module.normal)))
        yield
