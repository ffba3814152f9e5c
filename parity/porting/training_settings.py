"""Settings of layers that show only in training: momentum, dropout and frozen weights."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from keras import layers
from torch import nn

from model_specs.difference import difference
from parity.porting.couple import Couple
from parity.porting.edits import assignments, attribute_path
from parity.porting.gradients import agree_in_training
from parity.porting.keras_trace import Trace, is_stock
from parity.porting.links import Pair
from parity.porting.masks import MEASURED_TOLERANCE, RANDOM_CALLS, Mask, keras_mask, mask_style, torch_mask
from parity.porting.report import Finding, Placed
from parity.porting.sides import copy_of
from parity.porting.torch_graph import Graph, Node, Value

KERAS_NOISE = {
    layers.SpatialDropout1D: "Dropout1d",
    layers.SpatialDropout2D: "Dropout2d",
    layers.SpatialDropout3D: "Dropout3d",
    layers.Dropout: "Dropout",
    layers.AlphaDropout: "AlphaDropout",
    layers.GaussianDropout: "GaussianDropout",
    layers.GaussianNoise: "GaussianNoise",
}
TORCH_NOISE = {f"dropout{rank}d": f"Dropout{rank}d" for rank in (1, 2, 3)} | {"alpha_dropout": "AlphaDropout"}


@dataclass(frozen=True, eq=False)
class Noise:
    """Dropout of some `style`, placed by the names of the Keras layers with weights that feed it.

    Noise that is written `by_hand` has a measured rate, which is NaN if it could not be measured.
    """

    name: str
    style: str
    rate: float
    after: frozenset[str]
    node: Node | None = None
    by_hand: bool = False

    def is_near(self, other: "Noise") -> bool:
        return self.after == other.after or bool(self.after & other.after)

    def acts_like(self, other: "Noise") -> bool:
        slack = MEASURED_TOLERANCE if self.by_hand else 2e-5
        return self.style == other.style and abs(self.rate - other.rate) <= slack


def training_findings(couple: Couple) -> tuple[list[Placed], list[str]]:
    """The findings, and what could not be checked."""
    model = copy_of(couple.torch.model).train()
    found = [*_frozen(couple), *_batch_norms(couple, model)]
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()  # It refuses a batch of one, and has no bearing on dropout.
    dropouts, unchecked = _dropouts(couple, couple.torch.trace(model))
    return found + dropouts, unchecked


def _of_family(couple: Couple, family: str) -> list[Pair]:
    return [pair for pair in couple.pairing.pairs if pair.unit.family == family]


def _frozen(couple: Couple) -> Iterator[Placed]:
    parameters = dict(couple.torch.model.named_parameters())
    for link in couple.pairing.links:
        in_keras = link.recipe.variables[0].trainable
        if link.name in parameters and not link.spare and parameters[link.name].requires_grad != in_keras:
            sides = ("PyTorch", "Keras") if in_keras else ("Keras", "PyTorch")
            cause = f"The layer is frozen in {sides[0]}, and trainable in {sides[1]}."
            fix = f"{attribute_path(link.torch_module)}.requires_grad_({in_keras})"
            yield link.position, Finding("training", link.keras_layer, link.torch_module, 1.0, cause, fix)


def _batch_norms(couple: Couple, training_model: nn.Module) -> Iterator[Placed]:
    for pair in _of_family(couple, "batch_norm"):
        layer, node = pair.unit.layer, pair.node
        module: Any = training_model.get_submodule(node.path)
        momentum = module.momentum if node.layer else node.arguments["momentum"]
        wanted = round(1 - layer.momentum, 10)
        if layer.trainable != module.training:
            sides = ("Keras", "PyTorch") if layer.trainable else ("PyTorch", "Keras")
            size, cause = (
                1.0,
                f"In training, {sides[0]} uses the batch's statistics and {sides[1]}'s stay frozen.",
            )
            fix = f"{attribute_path(node.path)}.train({layer.trainable})  # after each model.train()"
        elif layer.trainable and (size := difference(wanted, momentum or 0)) > 1e-6:
            cause = (
                f"BatchNorm momentum is {layer.momentum} in Keras, which PyTorch calls {wanted} "
                f"(1 minus Keras's), but PyTorch has {momentum}."
            )
            fix = assignments(node, {"momentum": wanted})
        else:
            continue
        yield node.index, Finding("training", pair.unit.name, node.path, size, cause, fix)


def _keras_noise(trace: Trace) -> Iterator[Noise]:
    for call in trace.calls:
        layer, after = call.layer, frozenset(trace.units[position].name for position in call.follows)
        style = next((name for kind, name in KERAS_NOISE.items() if isinstance(layer, kind)), None)
        if not call.arguments.get("training"):
            continue
        if style == "Dropout" and layer.noise_shape:
            style = mask_style(layer.noise_shape)
        if style:
            yield Noise(call.name, style, layer.stddev if style == "GaussianNoise" else layer.rate, after)
        elif isinstance(layer, layers.MultiHeadAttention) and call.outputs:
            yield Noise(call.name, "Dropout", layer.dropout, frozenset([call.name]))
        elif isinstance(layer, layers.RNN) and call.outputs:
            yield Noise(call.name, "dropout with one mask for all steps", layer.cell.dropout, after)
            yield Noise(call.name, "recurrent dropout", layer.cell.recurrent_dropout, after)
        elif _is_custom_leaf(layer) and (mask := keras_mask(call)):
            yield Noise(call.name, *mask, after, by_hand=True)


def _is_custom_leaf(layer: Any) -> bool:
    is_custom = isinstance(layer, layers.Layer) and not is_stock(layer)
    return is_custom and not layer.weights and len(layer._flatten_layers()) == 1


def _turns(nodes: list[Node]) -> dict[Node, tuple[str, str, int]]:
    """A name for each call that holds from one pass to another: its module, its function and its turn."""
    counters: dict[tuple[str, str], Iterator[int]] = defaultdict(itertools.count)
    return {node: (node.path, node.name, next(counters[node.path, node.name])) for node in nodes}


def _torch_noise(couple: Couple, graph: Graph) -> Iterator[Noise]:
    """`graph` is a pass in training mode, which may make other calls than the one that was paired."""
    paired_turns, turns = _turns(couple.graph.nodes), _turns(graph.nodes)
    partners = {paired_turns[pair.node]: pair.unit.name for pair in couple.pairing.pairs}
    in_evaluation = set(paired_turns.values())
    follows: dict[Value, frozenset[str]] = {}
    masked: dict[Node, Mask] = {}
    for node in graph.nodes:
        after = frozenset().union(*(follows.get(value, ()) for value in node.inputs))
        after = frozenset([partners[turns[node]]]) if turns[node] in partners else after
        follows.update(dict.fromkeys(node.outputs, after))
        arguments = node.arguments
        rate = arguments.get("p") if "dropout" in node.name else arguments.get("dropout_p")
        if rate and arguments.get("training", arguments.get("train", True)):
            style = TORCH_NOISE.get(node.name, "Dropout")
            yield Noise(graph.module_near(node), style, rate, after, node)
        elif node.name.startswith(RANDOM_CALLS) and turns[node] not in in_evaluation:
            if node.name in ("randn", "randn_like") and agree_in_training(couple):
                continue
            mask, user = torch_mask(graph, node) or (("noise", math.nan), node)
            masked[user] = mask
        if node in masked:
            yield Noise(node.path or graph.module_near(node), *masked[node], after, by_hand=True)


def _dropouts(couple: Couple, graph: Graph) -> tuple[list[Placed], list[str]]:
    trace = couple.keras.trace(couple.torch.example, {}, couple.graph, training=True)
    theirs = list(_torch_noise(couple, graph))
    with couple.keras.holding({}):
        ours = [noise for noise in _keras_noise(trace) if noise.rate]

    def take_pairs(match: Callable[[Noise, Noise], bool]) -> Iterator[tuple[Noise, Noise]]:
        for noise in list(ours):
            if other := next((other for other in theirs if match(noise, other)), None):
                ours.remove(noise)
                theirs.remove(other)
                yield noise, other

    list(take_pairs(lambda a, b: a.after == b.after and a.acts_like(b)))
    list(take_pairs(lambda a, b: a.is_near(b) and a.acts_like(b)))
    odd: list[tuple[Noise | None, Noise | None]] = [*take_pairs(Noise.is_near)]
    odd += [*((noise, None) for noise in ours), *((None, other) for other in theirs)]
    # Keras's own code may draw a mask where no layer shows it.
    may_hide = any(not type(layer).__module__.startswith("keras.") for layer in trace.entered.values())
    findings, unchecked = [], []
    for noise, other in odd:
        if other and other.by_hand and (math.isnan(other.rate) or (may_hide and not noise)):
            unchecked.append(f"the random numbers that PyTorch draws in training at {other.name!r}.")
        else:
            findings.append(_dropout_finding(couple, noise, other))
    return findings, unchecked


def _dropout_finding(couple: Couple, noise: Noise | None, other: Noise | None) -> Placed:
    def told(side: Noise | None) -> str:
        return f"{side.style} at rate {side.rate:g}" if side else "no dropout call"

    after = next(side.after for side in (noise, other) if side)
    pairs = couple.pairing.pairs
    position = max((pair.node.index for pair in pairs if pair.unit.name in after), default=0)
    following = next((pair for pair in pairs if pair.node.index > position), pairs[-1] if pairs else None)
    if other and other.by_hand and (not noise or noise.style == other.style):
        fix = f"Give the mask in {attribute_path(other.name)} a drop rate of {noise.rate if noise else 0:g}."
    elif noise and noise.style == "StochasticDepth":
        fix = f'torchvision.ops.StochasticDepth({noise.rate:g}, "row")'
    elif noise and not hasattr(nn, noise.style):
        fix = f"PyTorch has no stock {noise.style}: write it yourself, or remove it from the Keras model."
    elif other and other.node and (not noise or noise.style == other.style):
        argument = "p" if "p" in other.node.arguments else "dropout" if other.node.layer else "dropout_p"
        fix = assignments(other.node, {argument: noise.rate if noise else 0.0})
    else:
        fix = f"nn.{noise.style}({noise.rate:g})" if noise else ""
    layer = noise.name if noise else following.unit.name if following else None
    module = other.name if other else following.node.path if following else None
    size = difference(*(side.rate if side else 0 for side in (noise, other))) or 1.0
    cause = f"The dropout differs here: Keras has {told(noise)}, and PyTorch {told(other)}."
    return position + 1, Finding("training", layer, module, size, cause, fix)


def unavoidable(couple: Couple) -> Iterator[Finding]:
    """Where stock layers train differently whatever their settings."""
    for pair in _of_family(couple, "batch_norm"):
        if pair.unit.layer.trainable and type(pair.unit.layer).call is layers.BatchNormalization.call:
            cause = (
                "BatchNorm's running variance divides by n in Keras and by n − 1 in PyTorch, for n values a "
                "channel in a batch. The difference given is that at the example's batch size."
            )
            count = pair.unit.input.size // math.prod(pair.unit.layer.moving_mean.shape)
            yield Finding("training", pair.unit.name, pair.node.path, 1 / count, cause)
    parameters = dict(couple.torch.model.named_parameters())
    for link in couple.pairing.links:
        if link.spare and parameters[link.name].requires_grad:
            cause = "PyTorch trains two biases where Keras has one, so their sum moves twice as fast."
            fix = f"{attribute_path(link.name)}.requires_grad_(False)"
            yield Finding("training", link.keras_layer, link.torch_module, 0.5, cause, fix)
