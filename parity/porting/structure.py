"""Weights that have no partner, or whose partner has another shape."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from parity.porting.couple import Couple
from parity.porting.links import Pair
from parity.porting.report import Finding

# What turns an optional weight on or off, by the weight's role: (in Keras, in PyTorch).
SWITCHES = {
    ("batch_norm", "weight"): ("scale", "affine"),
    ("batch_norm", "bias"): ("center", "affine"),
    ("batch_norm", "running_mean"): (None, "track_running_stats"),
    ("batch_norm", "running_var"): (None, "track_running_stats"),
    ("group_norm", "weight"): ("scale", "affine"),
    ("group_norm", "bias"): ("center", "affine"),
    ("layer_norm", "weight"): ("scale", "elementwise_affine"),
    ("layer_norm", "bias"): ("center", "bias"),
}


@dataclass
class Orphans:
    """Weights that cannot be copied, by their full names, and the finding that says why."""

    position: int
    names: list[str]
    finding: Finding
    lone_layer: str | None = None  # Set where the whole layer has no partner.


def orphans(couple: Couple) -> list[Orphans]:
    found = [group for pair in couple.pairing.pairs if (group := _within_pair(couple, pair))]
    found += [*_keras_only(couple), *_torch_only(couple)]
    once = {tuple(group.names): group for group in reversed(found)}  # A shared layer is in several pairs.
    return sorted(once.values(), key=lambda group: group.position)


def _within_pair(couple: Couple, pair: Pair) -> Orphans | None:
    unit, node, arguments = pair.unit, pair.node, pair.node.weights
    if not pair.unmatched or couple.pins.ignores(unit.path) or couple.pins.ignores(node.path):
        return None
    variables = [v for role in pair.unmatched if role in unit.recipes for v in unit.recipes[role].variables]
    values = [arguments[role] for role in pair.unmatched if role in arguments]
    keras_names = [f"{unit.name}/{variable.name} {tuple(variable.shape)}" for variable in variables]
    torch_names = [f"{couple.graph.weights[value]} {value.shape}" for value in values]
    module = type(node.layer).__name__ if node.layer else node.name
    settings = {}
    if pair.misshapen and unit.family == "prelu":
        cause, fix = _prelu_slopes(pair)
    elif pair.misshapen or not pair.fits:
        ours, theirs = (next(iter(names), "none") for names in (keras_names, torch_names))
        cause = f"The weights' shapes differ: {ours} against {theirs}."
        fix, settings = "Give both layers the same sizes.", {"keras": str(unit), "torch": str(node)}
    else:
        role = pair.unmatched[0]
        in_keras = role in unit.recipes
        keras_switch, torch_switch = SWITCHES.get((unit.family or "", role), ("use_bias", "bias"))
        sides = ("Keras", "PyTorch") if in_keras else ("PyTorch", "Keras")
        cause = f"The {sides[0]} layer has a {' and a '.join(pair.unmatched)}, and the {sides[1]} layer has none."
        fix = f"nn.{module}(..., {torch_switch}={in_keras})"
        if not in_keras and torch_switch == "affine":  # That switch would take both weights away.
            fix = f"keras.layers.{type(unit.layer).__name__}(..., {keras_switch}=True)"
    finding = Finding("architecture", unit.name, node.path, pair.difference, cause, fix, settings)
    return Orphans(node.index, list(dict.fromkeys(keras_names + torch_names)), finding)


def _prelu_slopes(pair: Pair) -> tuple[str, str]:
    shape, count = tuple(pair.unit.layer.alpha.shape), math.prod(pair.node.weights["weight"].shape)
    cause = f"PReLU has {math.prod(shape)} slopes in Keras, of shape {shape}, and {count} in PyTorch."
    if math.prod(shape[:-1]) == 1:
        return cause, f"nn.PReLU(num_parameters={shape[-1]})"
    shared = list(range(1, len(shape) + (count == 1)))
    return cause, f"keras.layers.PReLU(shared_axes={shared})"


def _keras_only(couple: Couple) -> Iterator[Orphans]:
    pairs, keras = couple.pairing.pairs, couple.keras
    taken = {id(v) for link in couple.pairing.loose for v in link.recipe.variables}
    taken |= {id(v) for pair in pairs for v in pair.unit.variables}
    units = {id(v): (position, unit) for position, unit in enumerate(couple.trace.units) for v in unit.variables}
    layers = defaultdict(list)
    for variable in (v for v in keras.variables if id(v) not in taken):
        position, unit = units.get(id(variable), (None, None))
        name = unit.name if unit else keras.owner[id(variable)].name
        if not couple.pins.ignores(unit.path if unit else name):
            layers[name].append((variable, position, unit))
    for name, entries in layers.items():
        _, position, unit = entries[0]
        after = next((pair.node for pair in pairs if position in pair.unit.follows), None)
        names = [f"{name}/{variable.name} {tuple(variable.shape)}" for variable, *_ in entries]
        cause = f"The Keras weights {', '.join(names)} have no partner in PyTorch."
        settings = {"keras": str(unit)} if unit else {}
        node = after or couple.graph.nodes[-1]
        module = couple.graph.module_near(node)
        finding = Finding("architecture", name, module, np.inf, cause, _way_out(name), settings)
        yield Orphans(node.index - 1, names, finding, name)


def _torch_only(couple: Couple) -> Iterator[Orphans]:
    graph, pairs = couple.graph, couple.pairing.pairs
    taken = {graph.weights[value] for pair in pairs for value in pair.node.weights.values()}
    taken |= {link.name for link in couple.pairing.loose}
    parameters = dict(couple.torch.model.named_parameters())
    modules = defaultdict(list)
    for value, name in graph.weights.items():
        # Other buffers are constants, such as masks and position tables.
        is_weight = name in parameters or name.endswith(("running_mean", "running_var"))
        if is_weight and name not in taken and not couple.pins.ignores(name):
            modules[name.rpartition(".")[0] or name].append(value)
    for module, values in modules.items():
        names = [f"{graph.weights[value]} {value.shape}" for value in values]
        users = graph.consumers[values[0]]
        cause = f"The PyTorch weights {', '.join(names)} have no partner in Keras."
        position = users[0].index if users else len(graph.nodes)
        later = set(graph.downstream(users[0])) if users else set()
        layer = next((pair.unit.name for pair in pairs if pair.node in later), None)
        cause += "" if users else " The forward pass does not use them."
        finding = Finding("architecture", layer, module, np.inf, cause, _way_out(module))
        yield Orphans(position, names, finding, module)


def _way_out(name: str) -> str:
    return f"Add the missing layer, name its partner in mapping={{...}}, or pass ignore=[{name!r}]."
