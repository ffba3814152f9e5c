"""Measuring dropout that is written by hand, as stochastic depth usually is."""

from collections.abc import Sequence

import keras
import numpy as np
import torch

from parity.porting.keras_trace import Call, as_numpy
from parity.porting.torch_graph import CALL_ERRORS, Graph, Node, Value

DRAWS = 100_000
MEASURED_TOLERANCE = 0.008  # Five standard deviations of a rate counted over DRAWS.
RANDOM_CALLS = ("rand", "uniform", "bernoulli", "multinomial", "gumbel")

Mask = tuple[str, float]  # The style and the rate.


def mask_style(shape: Sequence[int | None]) -> str:
    """A mask with one value for each sample drops whole branches."""
    return "StochasticDepth" if all(size == 1 for size in shape[1:]) else "Dropout"


def keras_mask(call: Call) -> Mask | None:
    """What a custom layer does to ones in training, if that is to drop some and treat the rest alike."""
    ones = keras.ops.ones((DRAWS, *(min(size, 2) for size in call.input.shape[1:])))
    try:
        result = as_numpy(call.layer.call(ones, training=True)).reshape(DRAWS, -1)
    except Exception:  # Any other layer may refuse this input in any way.
        return None
    kept = result[result != 0]
    if kept.size in (0, result.size) or np.ptp(kept) != 0:
        return None
    counted, scaled = 1 - kept.size / result.size, 1 - 1 / float(kept[0])
    # The scale that makes up for the dropped share gives the rate exactly.
    rate = round(scaled, 5) if abs(scaled - counted) < MEASURED_TOLERANCE else round(counted, 3)
    return mask_style(result.shape if np.ptp(result, axis=1).any() else ()), rate


def torch_mask(graph: Graph, draw: Node) -> tuple[Mask, Node] | None:
    """The mask that is made of a random `draw`, and the call that multiplies the data by it."""
    value = draw.outputs[0]
    style, grid = mask_style(value.shape), (torch.arange(DRAWS) + 0.5) / DRAWS
    if draw.name == "bernoulli":
        chance = draw.kwargs.get("p", draw.args[-1] if draw.args else draw.inputs[0])
        if isinstance(chance, Value):
            chance = graph.run([chance], graph.given, {})[chance].mean()
        grid = (grid < chance).float()
    elif draw.name not in ("rand", "rand_like"):
        return None
    while len(readers := graph.consumers[value]) == 1:
        (node,) = readers
        if len(node.inputs) > 1:
            rate = (grid == 0).float().mean().item()
            return ((style, round(rate, 5)), node) if node.name == "mul" and rate else None
        try:
            grid, value = node.run({value: grid})[node.outputs[0]], node.outputs[0]
        except CALL_ERRORS:
            break
    return None
