"""Keras's ways of padding a convolution or a pooling, as changes to a PyTorch call."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from parity.porting.edits import Edit, assignments, setting_edit
from parity.porting.torch_graph import Node

Pads = tuple[tuple[int, int], ...]


def _per_axis(setting: Any, rank: int) -> tuple[int, ...]:
    sizes = tuple(setting) if isinstance(setting, Sequence) else (setting,)
    return sizes * rank if len(sizes) == 1 else sizes


def _last_axis_first(pads: Pads) -> tuple[int, ...]:
    return tuple(amount for ends in reversed(pads) for amount in ends)


def _split(totals: Sequence[int]) -> Pads:
    """As 'same' does it: the odd pixel goes to the bottom or the right."""
    return tuple((total // 2, total - total // 2) for total in totals)


def padding_edits(node: Node, sizes: Sequence[int], keras_layers: Sequence[Any]) -> Iterator[Edit]:
    """`sizes` is the shape of the call's input. The stride and the dilation may change with the padding."""
    match = re.fullmatch(r"(conv|conv_transpose|max_pool|avg_pool)(\d)d", node.name)
    if not match:
        return
    kind, rank = match[1], int(match[2])
    arguments = node.arguments
    kernel = arguments["weight"].shape[2:] if "conv" in kind else _per_axis(arguments["kernel_size"], rank)
    own = {
        "stride": _per_axis(arguments["stride"] or kernel, rank),
        "dilation": _per_axis(arguments.get("dilation", 1), rank),
    }
    geometries = [own]
    if "conv" in kind and keras_layers and len(getattr(keras_layers[0], "dilation_rate", ())) == rank:
        geometries.append({"stride": keras_layers[0].strides, "dilation": keras_layers[0].dilation_rate})
    for geometry in geometries:
        changes = {name: tuple(value) for name, value in geometry.items() if tuple(value) != own[name]}
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, geometry["dilation"], strict=True)]
        if kind == "conv_transpose":
            yield from _transposed(node, changes, spans, geometry["stride"])
        else:
            yield from _padded(node, changes, spans, geometry["stride"], sizes[-rank:])
    if kind == "conv" and not isinstance(arguments["padding"], str):
        yield from _other_borders(node, _per_axis(arguments["padding"], rank))


def _other_borders(node: Node, padding: Sequence[int]) -> Iterator[Edit]:
    amounts = _last_axis_first(tuple((size, size) for size in padding))
    for mode in ("reflect", "replicate", "circular") if any(padding) else ():
        edited = replace(node.changed({"padding": 0}), before=partial(F.pad, pad=amounts, mode=mode))
        line = f"x = F.pad(x, {amounts}, {mode!r}); {assignments(node, {'padding': 0})}"
        fix = assignments(node, {"padding_mode": mode}) if node.layer else line
        yield Edit(edited, f"Keras pads in {mode!r} mode here, and PyTorch with zeros.", fix)


def _padded(
    node: Node, changes: dict[str, Any], spans: Sequence[int], strides: Sequence[int], sizes: Sequence[int]
) -> Iterator[Edit]:
    totals = [max(span - (size % step or step), 0) for span, step, size in zip(spans, strides, sizes, strict=True)]
    ways = {
        tuple((span - 1, 0) for span in spans): "Keras's 'causal' padding is all at the start",
        tuple((span // 2, span // 2) for span in spans): "",
        tuple((0, 0) for _ in spans): "",
        _split(totals): "Keras's 'same' padding is asymmetric here: it pads more at the bottom and right",
    }
    for pads, reason in ways.items():
        if all(start == end for start, end in pads):
            yield setting_edit(node, {**changes, "padding": tuple(start for start, _ in pads)})
            continue
        amounts, unpadded = _last_axis_first(pads), {**changes, "padding": 0}
        cause = f"{reason}. PyTorch's padding={node.arguments['padding']} does not."
        if node.name.startswith("avg_pool"):
            edited = _average_without_padding(node.changed(unpadded), amounts)
            line = f"x = pool(F.pad(x, {amounts})) / pool(F.pad(torch.ones_like(x), {amounts}))"
        else:
            fill = -math.inf if node.name.startswith("max_pool") else 0.0
            edited = replace(node.changed(unpadded), before=partial(F.pad, pad=amounts, value=fill))
            line = f"x = F.pad(x, {amounts}{', value=-torch.inf' if fill else ''})"
        yield Edit(edited, cause, f"{line}; {assignments(node, unpadded)}")


def _average_without_padding(node: Node, amounts: tuple[int, ...]) -> Node:
    def pool(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        total, count = (node.function(F.pad(t, amounts), *args, **kwargs) for t in (x, torch.ones_like(x)))
        return total / count

    return replace(node, function=pool)


def _transposed(node: Node, changes: dict[str, Any], spans: Sequence[int], strides: Sequence[int]) -> Iterator[Edit]:
    extra = tuple(max(step - span, 0) for span, step in zip(spans, strides, strict=True))
    crops = _split([max(span - step, 0) for span, step in zip(spans, strides, strict=True)])
    uncropped = {**changes, "padding": (0,) * len(spans), "output_padding": extra}
    yield setting_edit(node, uncropped)
    if all(start == end for start, end in crops):
        yield setting_edit(node, {**uncropped, "padding": tuple(start for start, _ in crops)})
        return
    amounts = tuple(-amount for amount in _last_axis_first(crops))
    yield Edit(
        replace(node.changed(uncropped), after=lambda x: F.pad(x, amounts)),
        "The transposed convolution is shifted by one pixel: Keras's 'same' padding crops more at the bottom "
        "and right, and PyTorch's padding and output_padding crop more at the top and left.",
        f"{assignments(node, uncropped)}; then crop its output: x = F.pad(x, {amounts})",
    )
