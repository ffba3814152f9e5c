"""Changes to one PyTorch call that are worth a try. None is reported unless it removes a difference."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from keras.layers import Normalization, Rescaling
from torch import Tensor, nn
from torch.nn import functional as F

from parity.porting.feature_order import axis_choices, merged_axes
from parity.porting.keras_trace import as_numpy
from parity.porting.layouts import Axes
from parity.porting.torch_graph import Graph, Node, Value, listed, tap
from parity.porting.torch_trace import family

# PyTorch's arguments, and the attributes under which Keras layers keep the same thing.
KERAS_NAMES = {
    "eps": "epsilon",
    "negative_slope": "negative_slope",
    "alpha": "alpha",
    "stride": "strides",
    "dilation": "dilation_rate",
    "kernel_size": "pool_size",
    "num_groups": "groups",
    "num_heads": "num_heads",
    "scale_factor": "size",
}
CHOICES: dict[str, Sequence[Any]] = {
    "approximate": ("none", "tanh"),
    "align_corners": (False, True),
    "correction": (0, 1),
    "mode": (
        "nearest",
        "nearest-exact",
        "bilinear",
        "bicubic",
        "constant",
        "reflect",
        "replicate",
    ),
    "negative_slope": (0.2,),
    "unbiased": (False, True),
}
MEANINGS = {
    "align_corners": "Keras interpolates between pixel centres, and does not align the corners.",
    "approximate": "One side's GELU is exact, and the other's is the tanh approximation.",
    "batch_first": "The layer takes the batch axis for time.",
    "ceil_mode": "The pooling rounds the output size differently.",
    "count_include_pad": "The average pooling counts the padding on one side only.",
    "eps": "The epsilon of the normalisation differs.",
    "negative_slope": "The slope of the leaky ReLU differs.",
    "training": "This call behaves as in training even in evaluation mode.",
}
ACTIVATIONS: Sequence[Callable[[Tensor], Tensor]] = (
    *(nn.ReLU(), nn.ReLU6(), nn.Sigmoid(), nn.Tanh(), nn.Softmax(-1), nn.Softmax(1), nn.LogSoftmax(-1)),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.ELU(), nn.SELU(), nn.LeakyReLU(0.2), nn.LeakyReLU(0.3)),
    *(nn.Softplus(), nn.Softsign(), nn.Hardsigmoid(), nn.Hardswish(), nn.Mish()),
)
# Calls that take the same leading arguments, and are mistaken for each other.
LOOKALIKES: Sequence[Sequence[Callable[..., Any]]] = (
    *([getattr(F, f"{kind}_pool{rank}d") for kind in ("max", "avg")] for rank in (1, 2, 3)),
    *([getattr(F, f"adaptive_{kind}_pool{rank}d") for kind in ("max", "avg")] for rank in (1, 2, 3)),
    (torch.mean, torch.sum, torch.amax),
    (torch.add, torch.sub, torch.mul, torch.maximum),
)
SHARED_ARGUMENTS = ("kernel_size", "stride", "padding", "ceil_mode", "dim", "keepdim")
UPDATING = ("training", "use_input_stats")  # Switched on, these would overwrite the running statistics.
INTERNAL = ("reverse", "dim")  # A stock layer that has no such attribute sets these itself.
MOST_JOINED = 4


@dataclass(frozen=True)
class Edit:
    """`node` replaces the call that has its index. `blamed` is the call at fault, if that is another."""

    node: Node
    cause: str
    fix: str
    blamed: Node | None = None


@dataclass(frozen=True)
class Tunable:
    """An edit with numbers in it, which are fitted to the Keras tensor. A lower `rank` is tried first."""

    make: Callable[..., Edit]
    start: tuple[float, ...]
    rank: int = 0


def attribute_path(path: str) -> str:
    """The code that reaches a submodule: `layer1.0.conv` is `model.layer1[0].conv`."""
    return "model" + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split(".") if part)


def assignments(node: Node, changes: Mapping[str, Any]) -> str:
    """The code that gives a call these arguments."""
    if changes == {"mode": "constant"} and hasattr(node.layer, "padding_mode"):
        changes = {"padding_mode": "zeros"}
    if node.layer is not None and all(hasattr(node.layer, name) for name in changes):
        return "; ".join(f"{attribute_path(node.path)}.{name} = {value!r}" for name, value in changes.items())
    return f"{node.name}(x, {listed(changes)})"


def setting_edit(node: Node, changes: Mapping[str, Any]) -> Edit:
    current = {name: node.arguments.get(name) for name in changes}

    meanings = [MEANINGS[name] for name in changes if name in MEANINGS]
    fact = f"Keras computes {node.name} with {listed(changes)}, and PyTorch with {listed(current)}."
    fix = "training=self.training" if "training" in changes else assignments(node, changes)
    return Edit(node.changed(changes), " ".join([*meanings, fact]), fix)


def setting_edits(node: Node, keras_layers: Sequence[Any]) -> Iterator[Edit]:
    """Each argument at the values that the Keras layers have for it, and at the other usual ones."""
    for name, current in node.settings.items():
        values = [getattr(layer, KERAS_NAMES[name], None) for layer in keras_layers if name in KERAS_NAMES]
        values = [tuple(v) if isinstance(v, list) else v for v in values] + list(CHOICES.get(name, ()))
        if node.layer is not None and name in INTERNAL and not hasattr(node.layer, name):
            continue
        if isinstance(current, bool) and (current or name not in UPDATING):
            values.append(not current)
        elif name == "dim" and node.inputs:
            values += range(len(node.inputs[0].shape))
        for value in dict.fromkeys(v for v in values if isinstance(v, int | float | str | tuple)):
            if value != current:
                # Only the interpolating modes take align_corners.
                resets = name == "mode" and node.arguments.get("align_corners") is not None
                yield setting_edit(node, {name: value, **({"align_corners": None} if resets else {})})


def _replaced(node: Node, function: Callable[..., Any], args: Sequence[Any], **kwargs: Any) -> Node:
    return replace(node, function=function, args=tuple(args), kwargs=kwargs, in_place=False)


def _keeps_shape(node: Node) -> bool:
    return len(node.outputs) == 1 and bool(node.inputs) and node.inputs[0].shape == node.outputs[0].shape


def replacements(node: Node) -> Iterator[Edit]:
    """Another call in the place of this one, or none."""
    if node.function is tap or not node.inputs:
        return
    for group in LOOKALIKES:
        if node.name in (function.__name__ for function in group):
            kwargs = {name: value for name, value in node.kwargs.items() if name in SHARED_ARGUMENTS}
            for other in (function for function in group if function.__name__ != node.name):
                cause = f"Keras computes {other.__name__} here, and PyTorch {node.name}."
                edited = _replaced(node, other, node.args[:4], **kwargs)
                yield Edit(edited, cause, f"Use {other.__name__} in place of {node.name}.")
    for value in node.inputs[:2]:
        if value.shape == node.outputs[0].shape and len(node.outputs) == 1:
            cause = f"PyTorch applies {node.name} here, and Keras does not."
            fix = f"{attribute_path(node.path)} = nn.Identity()" if node.layer else f"Remove the {node.name}."
            yield Edit(_replaced(node, tap, [value]), cause, fix)
    if _keeps_shape(node) and len(node.inputs) == 1:
        for activation in ACTIVATIONS:
            cause = f"The activation is {activation} in Keras, and {node} in PyTorch."
            fix = f"x = nn.{activation}(x)  # in place of {node.name}"
            fix = f"{attribute_path(node.path)} = nn.{activation}" if node.layer else fix
            yield Edit(_replaced(node, activation, node.inputs), cause, fix)


def _followed_by(node: Node, step: Callable[[Tensor], Tensor]) -> Node:
    return replace(node, after=lambda x: step(node.after(x)))


def insertions(node: Node, keras_layers: Sequence[Any]) -> Iterator[Edit]:
    """A step after this call that only Keras has."""
    for activation in ACTIVATIONS:
        cause = f"Keras applies {activation} here, and PyTorch does not."
        yield Edit(_followed_by(node, activation), cause, f"x = nn.{activation}(x)")
    for layer in keras_layers:
        if isinstance(layer, Rescaling) and np.ndim(layer.scale) == np.ndim(layer.offset) == 0:
            yield _rescaled(node, layer.scale, layer.offset)
        elif isinstance(layer, Normalization) and node.function is tap and not layer.invert:
            yield from _standardised(node, layer)
    if node.outputs[0].shape[1:2] == (3,):
        cause = "The channels are in the opposite order, as RGB against BGR."
        yield Edit(_followed_by(node, lambda x: x.flip(1)), cause, "x = x.flip(1)")


def _standardised(node: Node, layer: Any) -> Iterator[Edit]:
    mean, std = as_numpy(layer.mean).ravel(), np.sqrt(as_numpy(layer.variance)).ravel()
    sizes = node.outputs[0].shape
    for axis in (axis for axis in range(1, len(sizes)) if sizes[axis] == len(mean)):
        shape = (-1, *[1] * (len(sizes) - axis - 1))
        centre, spread = (torch.tensor(array).view(shape) for array in (mean, std))
        cause = "Keras standardises the tensor here with a Normalization layer, and PyTorch does not."
        fix = f"x = (x - mean.view{shape}) / variance.sqrt().view{shape}  # those of {layer.name}"
        yield Edit(_followed_by(node, partial(_standardise, centre, spread)), cause, fix)


def _standardise(mean: Tensor, std: Tensor, x: Tensor) -> Tensor:
    return (x - mean) / std


def skip_connections(node: Node, earlier: Sequence[tuple[Value, str]]) -> Iterator[Edit]:
    """Adding to this call's result an earlier tensor, which `earlier` gives with its description."""
    for value, description in earlier:
        if node.function is tap and value.shape == node.outputs[0].shape:
            cause = f"Keras adds a residual connection from {description}, and PyTorch does not."
            added = _replaced(node, torch.add, [node.inputs[0], value])
            yield Edit(added, cause, f"x = x + shortcut  # {description}")


def overwritten_inputs(node: Node, graph: Graph) -> Iterator[Edit]:
    """Reading a tensor as it was before an in-place call on another branch changed it."""
    for position, value in enumerate(node.args):
        maker = graph.producer.get(value) if isinstance(value, Value) else None
        if maker and maker.in_place and len(graph.consumers[value]) > 1:
            args = (*node.args[:position], maker.args[0], *node.args[position + 1 :])
            cause = f"The in-place {maker.name} overwrites a tensor that {node.name} reads later."
            yield Edit(replace(node, args=args), cause, assignments(maker, {"inplace": False}), maker)


def rearrangements(node: Node) -> Iterator[Edit]:
    """The same call, on axes or parts in another order."""
    if node.name in ("cat", "concat", "concatenate", "stack"):
        if node.layer is not None or len(node.inputs) > MOST_JOINED:
            return  # How a stock layer joins its parts is not the user's to change.
        for order in list(itertools.permutations(range(len(node.inputs))))[1:]:
            parts = [node.inputs[index] for index in order]
            fix = f"torch.{node.name}([{', '.join(f'parts[{index}]' for index in order)}], ...)"
            cause = "The two sides concatenate the same parts in a different order."
            yield Edit(replace(node, args=(parts, *node.args[1:])), cause, fix)
    elif node.name == "getitem":
        yield from _other_steps(node, index if isinstance(index := node.args[1], tuple) else (index,))
    elif family(node) == "attention":
        cause = MEANINGS["batch_first"]
        swapped = replace(node, function=partial(_batch_first, node.function))
        yield Edit(swapped, cause, assignments(node, {"batch_first": not getattr(node.layer, "batch_first", 0)}))
    elif node.name in ("view", "reshape") or merged_axes(node):
        yield from _other_axes(node)


def _batch_first(attention: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    output, weights = attention(*(x.transpose(0, 1) for x in args[:3]), *args[3:], **kwargs)
    return output.transpose(0, 1), weights


def _other_steps(node: Node, index: tuple[Any, ...]) -> Iterator[Edit]:
    if index[:1] in ((-1,), (0,)):
        cause = f"Keras takes entry {-1 - index[0]} of the first axis, and PyTorch entry {index[0]}."
        yield Edit(replace(node, args=(node.args[0], (-1 - index[0], *index[1:]))), cause, f"x[{-1 - index[0]}]")
    if index[:2] in ((slice(None), -1), (slice(None), 0)):
        other = -1 - index[1]
        cause = f"Keras takes step {other} of the sequence, and PyTorch step {index[1]}."
        yield Edit(replace(node, args=(node.args[0], (index[0], other, *index[2:]))), cause, f"x[:, {other}]")
        yield Edit(
            _replaced(node, _last_of_both_directions, node.inputs),
            "The backward direction of a bidirectional layer ends at the first step, not at the last.",
            "x = torch.cat([x[:, -1, :hidden_size], x[:, 0, hidden_size:]], -1)",
        )


def _last_of_both_directions(x: Tensor) -> Tensor:
    forward, backward = x.chunk(2, -1)
    return torch.cat([forward[:, -1], backward[:, 0]], -1)


def _permuted(before: Axes, axes: Axes, after: Axes, x: Tensor) -> Tensor:
    return x.reshape(before).permute(axes).reshape(after)


def _other_axes(node: Node) -> Iterator[Edit]:
    source, target = node.inputs[0].shape, node.outputs[0].shape
    if not 2 < max(len(source), len(target)) <= MOST_JOINED + 1:
        return
    for choice in axis_choices(max(len(source), len(target)) - 1)[1:]:
        axes = (0, *(axis + 1 for axis in choice))
        if len(source) >= len(target):
            cause = "The flatten order differs: the axes have to be moved before they are reshaped."
            moved = replace(node, before=partial(_permuted, source, axes, source))
            yield Edit(moved, cause, f"x = x.permute{axes}.reshape{(-1, *target[1:])}")
        else:
            shape, back = (-1, *(target[a] for a in axes[1:])), tuple(map(axes.index, range(len(axes))))
            moved = _followed_by(node, partial(_permuted, shape, back, target))
            cause = "The reshape order differs: Keras splits the features into axes of another order."
            yield Edit(moved, cause, f"x = x.reshape{shape}.permute{back}")


def tunables(node: Node) -> Iterator[Tunable]:
    """Each number that the call takes, and a scale and an offset after it."""
    for name, value in node.settings.items():
        is_operand = node.name in ("add", "sub", "mul", "div", "pow") and type(value) is int
        if isinstance(value, float) or is_operand or name == "scale":
            yield Tunable(partial(_with_number, node, name), (float(value or 1.0),))
    if node.function is tap:
        yield Tunable(partial(_rescaled, node), (1.0,), rank=1)
        yield Tunable(partial(_rescaled, node), (1.0, 0.0), rank=2)


def _with_number(node: Node, name: str, number: float) -> Edit:
    return setting_edit(node, {name: number})


def _rescaled(node: Node, scale: float, offset: float = 0.0) -> Edit:
    formula = f"x * {scale:.7g}" + (f" {'+' if offset > 0 else '-'} {abs(offset):.7g}" if offset else "")
    cause = f"Keras rescales the tensor here, as {formula}, and PyTorch does not."
    return Edit(_followed_by(node, lambda x: x * scale + offset), cause, f"x = {formula}")
