"""Whether the models' own weights are the same, and if not, which slip in copying them explains it."""

import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import nn

from model_specs.difference import difference
from parity.porting.couple import Couple
from parity.porting.edits import attribute_path
from parity.porting.keras_weights import Weights
from parity.porting.layouts import fingerprint, same_fingerprint
from parity.porting.links import Link
from parity.porting.report import UNKNOWN_CAUSE, Finding, Placed

TRANSFER = "parity.transfer(keras_model, torch_model, example)"
GATES = {3: "z, r, h in Keras's GRU and r, z, n in PyTorch's", 4: "i, f, c, o in an LSTM on both sides"}
SPREAD_SAMPLE = 50
SPREAD_MARGIN = 3  # In standard errors.

# A cause, and the array that PyTorch would hold if that were it.
Slip = tuple[str, np.ndarray]


def weight_findings(couple: Couple) -> tuple[list[Placed], list[Finding]]:
    """One finding for each layer and cause, and a note for each layer that was initialised differently."""
    own, state, links = couple.keras.own_weights(), couple.torch_weights(), couple.pairing.links
    for spare in (link for link in links if link.spare):
        main = spare.name.replace("bias_hh", "bias_ih")
        state[main] = state[main] + state[spare.name]  # Only the sum of the two biases counts.
    layers: dict[tuple[str, str], list[tuple[Link, float]]] = defaultdict(list)
    for link in (link for link in links if not link.spare):
        if (size := difference(link.to_torch(own), state[link.name])) > couple.keras.tolerance:
            layers[link.keras_layer, link.torch_module].append((link, size))
    findings, notes = [], []
    for names, wrong in layers.items():
        slips = {link: _slip(link, links, own, state, couple.keras.tolerance) for link, _ in wrong}
        untouched = _initial_values(couple, [link for link, _ in wrong], own, state)
        for slip in dict.fromkeys(slips.values()):
            group = [(link, size) for link, size in wrong if slips[link] == slip]
            cause = slip or untouched or UNKNOWN_CAUSE
            settings = {} if slip else _spreads([link for link, _ in group], own, state)
            finding = Finding("weights", *names, max(size for _, size in group), cause, TRANSFER, settings)
            findings.append((group[0][0].position, finding))
        if not any(slips.values()) and (note := _initialisers(list(slips), own, state)):
            notes.append(note)
    return findings, notes


def _slip(
    link: Link, links: Sequence[Link], own: Weights, state: Mapping[str, np.ndarray], tolerance: float
) -> str | None:
    actual, expected = state[link.name], link.to_torch(own)
    if np.ptp(actual) == 0:
        return None  # A constant looks like any rearrangement of any other.
    actual_print = fingerprint(actual)
    rearranged = _rearrangements(link, own) if same_fingerprint(actual_print, fingerprint(expected)) else ()
    for cause, array in itertools.chain(rearranged, _other_values(link, links, own)):
        if difference(array, actual) <= tolerance:
            return cause
    if rearranged and difference(np.sort(actual, None), np.sort(expected, None)) <= tolerance:
        return "The weights have the same values, but in another order."
    return None


def _rearrangements(link: Link, own: Weights) -> Iterator[Slip]:
    expected, unordered = link.to_torch(own), link.unordered
    shape, stored = expected.shape, np.concatenate([own[id(v)].ravel() for v in link.recipe.variables])
    if unordered:
        yield (
            "The weights were copied without regard to the flatten order: Keras flattens and reshapes "
            "channels last (H, W, C), and PyTorch channels first (C, H, W).",
            unordered(own),
        )
    if "_l" in link.name and link.name.rpartition(".")[2].startswith(("weight_", "bias_")):
        for count in (count for count in GATES if len(expected) % count == 0):
            for order in itertools.permutations(np.split(expected, count)):
                yield (
                    f"The gates are in the wrong order: it is {GATES[count]}.",
                    np.concatenate(order),
                )
    for axes in itertools.permutations(range(len(shape))):
        if expected.transpose(axes).shape == shape:
            yield _axes_cause(axes), expected.transpose(axes)
    yield "The kernel is flipped along its spatial axes.", np.flip(expected, tuple(range(2, len(shape))))
    yield (
        "The kernel was reshaped to PyTorch's shape, where it had to be transposed.",
        stored.reshape(shape),
    )


def _axes_cause(axes: tuple[int, ...]) -> str:
    if len(axes) == 2:
        return "The kernel was not transposed, which its equal sizes hide."
    swaps = ["input and output channel"] if axes[:2] != (0, 1) else []
    swaps += ["spatial (height and width)"] if axes[2:] != tuple(range(2, len(axes))) else []
    return f"The kernel's {' and '.join(swaps)} axes are swapped, which their equal sizes hide."


def _other_values(link: Link, links: Sequence[Link], own: Weights) -> Iterator[Slip]:
    expected = link.to_torch(own)
    if any(other.spare and other.name == link.name.replace("bias_ih", "bias_hh") for other in links):
        cause = "Keras's one bias was copied into both bias_ih and bias_hh, which PyTorch adds."
        yield cause, 2 * expected
    if link.name.endswith("running_var"):
        yield "running_var holds the standard deviation, and not the variance.", np.sqrt(expected)
    size = expected.size
    for other in links:
        if other is not link and sum(math.prod(v.shape) for v in other.recipe.variables) == size:
            source = f"{other.keras_layer}/{other.recipe.variables[0].name}"
            cause = f"{link.name} holds the values of {source}, which belong in {other.name}."
            yield cause, other.to_torch(own)


def _initial_values(couple: Couple, wrong: Sequence[Link], own: Weights, state: Mapping[str, np.ndarray]) -> str | None:
    """Recognise weights that were never copied: they look like a fresh draw of the module's initialiser."""
    modules = dict(couple.torch.model.named_modules())
    fresh = _fresh_weights(modules.get(wrong[0].torch_module))
    for link in wrong:
        actual, drawn = state[link.name], fresh.get(link.name.removeprefix(f"{link.torch_module}."))
        if drawn is None or not _alike(actual, drawn) or _related(actual, link.to_torch(own)):
            return None
    return "The weights were never copied: PyTorch's look like its default initial values, not like Keras's."


def _initialisers(links: Sequence[Link], own: Weights, state: Mapping[str, np.ndarray]) -> Finding | None:
    """Unrelated weights whose spreads are further apart than those of two draws from one distribution."""
    sizes, lines = [], []
    for link in links:
        ours, theirs = link.to_torch(own), state[link.name]
        if _related(ours, theirs):
            return None
        size, weight = difference(ours.std(), theirs.std()), attribute_path(link.name)
        if "running" in link.name or not size > min(SPREAD_MARGIN / math.sqrt(ours.size), 0.99):
            continue
        sizes.append(size)
        drawn = f"nn.init.normal_({weight}, std={ours.std():.2g})"
        lines.append(drawn if np.ptp(ours) else f"nn.init.constant_({weight}, {ours.flat[0]:g})")
    if not sizes:
        return None
    cause = "The weights' spreads differ. If neither model is trained yet, their initialisers differ."
    place = links[0].keras_layer, links[0].torch_module
    return Finding("training", *place, max(sizes), cause, "; ".join(lines), _spreads(links, own, state))


def _fresh_weights(module: nn.Module | None) -> dict[str, np.ndarray]:
    clone = copy.deepcopy(module)
    reset = getattr(clone, "reset_parameters", None) or getattr(clone, "_reset_parameters", None)
    if clone is None or reset is None:
        return {}
    reset()
    return {name: tensor.numpy() for name, tensor in clone.state_dict().items()}


def _alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Two draws from one distribution, as far as their number can tell."""
    if np.ptp(b) == 0 and b.size > 1:
        return np.array_equal(a, b)
    return a.size < SPREAD_SAMPLE or 0.6 < a.std() / b.std() < 1.7


def _related(a: np.ndarray, b: np.ndarray) -> bool:
    return a.size >= 8 and np.ptp(a) > 0 and np.ptp(b) > 0 and abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) > 0.9


def _spreads(links: Sequence[Link], own: Weights, state: Mapping[str, np.ndarray]) -> dict[str, str]:
    def spread(name: str, array: np.ndarray) -> str:
        return f"{name} {array.mean():.2g} ± {array.std():.2g}"

    return {
        "keras": ", ".join(spread(link.recipe.variables[0].name, link.to_torch(own)) for link in links),
        "torch": ", ".join(spread(link.name.rpartition(".")[2], state[link.name]) for link in links),
    }
