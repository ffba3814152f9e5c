"""The checks that take one batch: structure, outputs, losses, gradients and the weights' round trip."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import keras_models
import torch_models
from keras_models.checkpoints import from_checkpoint, to_checkpoint
from model_specs import reference
from model_specs.difference import difference, differences
from model_specs.layers import STATISTICS, LayerSpec
from model_specs.plan import Node, walk
from model_specs.speedups import speed_up
from parity.cases import Case
from parity.results import Measurement
from parity.sides import Side
from parity.twins import Twins

OUTPUT_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
GRADIENT_TOLERANCE = 1e-10
BFLOAT16_LOSS_TOLERANCE = 2e-2
BFLOAT16_GRADIENT_TOLERANCE = 2e-1
EXTREME_INPUTS = {"all-zero": 0.0, "all-one": 1.0, "saturated": 1e3, "saturated below": -1e3}


def structure(twins: Twins, sides: dict[str, Side], case: Case) -> Iterator[Measurement]:
    """Each layer's output shape and trainable parameters, on both sides and by the spec's arithmetic."""
    outputs = {name: side.outputs_so_far(case) for name, side in sides.items()}
    counts = {name: side.parameter_counts() for name, side in sides.items()}
    for node in _built_nodes(twins):
        shapes = {name: found[node.name].shape[1:] if node.name in found else None for name, found in outputs.items()}
        sizes = {name: found[node.name] for name, found in counts.items()}
        yield _agreement("shapes", node.label, {"spec": node.output_shape} | shapes)
        yield _agreement("parameters", node.label, {"spec": node.parameter_count} | sizes)
    totals = {name: sum(found.values()) for name, found in counts.items()}
    yield _agreement("parameters", "all layers", {"spec": twins.spec.parameter_count} | totals)


def _built_nodes(twins: Twins) -> Iterator[Node[LayerSpec]]:
    return walk(node for part in twins.spec.parts.values() for node in speed_up(part))


def _agreement(check: str, place: str, values: dict[str, Any]) -> Measurement:
    same = len(set(values.values())) == 1
    note = str(values["spec"]) if same else ", ".join(f"{name} {value}" for name, value in values.items())
    return Measurement.that(check, place, same, note)


def outputs_and_losses(twins: Twins, sides: dict[str, Side], case: Case, dtype: str) -> Iterator[Measurement]:
    """In inference mode, and then in training mode with the same noise and masks."""
    tolerance, labels = OUTPUT_TOLERANCE[dtype], {node.name: node.label for node in _built_nodes(twins)}
    weights = sides["Keras"].checkpoint().weights
    for mode, training in (("", False), (" in training", True)):
        seen = {name: side.observe(case, training) for name, side in sides.items()}
        ours, theirs = (found.values for found in seen.values())
        exact = None
        for key, value in ours.items():
            kind, name = key
            # A back end may fall back to float32 without a word.
            gap = difference(value, theirs[key]) if value.dtype == dtype else math.inf
            found = Measurement.of(f"{kind}, {dtype}", labels.get(name, name) + mode, gap, tolerance)
            if found.status == "FAIL" and dtype == "float32":
                exact = exact or twins.exact_side().observe(case, training).values
                found = _unless_both_round(found, [difference(side[key], exact[key]) for side in (ours, theirs)])
            yield found
        if dtype == "float64":
            for name, one in seen.items():
                formulas = reference.loss_terms(twins.spec, weights, one.trace, case.truth)
                for term, gap in differences(_arrays(one.terms), _arrays(formulas)).items():
                    yield Measurement.of("loss terms against NumPy", f"{name} {term}{mode}", gap, tolerance)
    yield from _running_statistics(twins, sides, case, dtype)


def lone_sample(twins: Twins, sides: dict[str, Side], case: Case) -> Iterator[Measurement]:
    """Some PyTorch layers take another way for a batch of one. It must give what Keras gives in a larger batch."""
    batch = sides["Keras"].observe(case, training=False).layers
    alone = sides["PyTorch"].observe(case.first_sample(), training=False).layers
    for node in _built_nodes(twins):
        # The other rows set the scale, since one sample's output may happen to be near zero.
        gap = difference(np.concatenate([alone[node.name], batch[node.name][1:]]), batch[node.name])
        yield Measurement.of("outputs, float64", f"{node.label} for one sample", gap, OUTPUT_TOLERANCE["float64"])


def _running_statistics(twins: Twins, sides: dict[str, Side], case: Case, dtype: str) -> Iterator[Measurement]:
    """As one pass over `case` in training mode has left them."""
    moved = [side.checkpoint().weights for side in sides.values()]
    gaps = {name: gap for name, gap in differences(*moved).items() if name.endswith(STATISTICS)}
    for name, gap in gaps.items():
        found = Measurement.of(f"running statistics, {dtype}", name, gap, OUTPUT_TOLERANCE[dtype])
        if found.status == "FAIL" and dtype == "float32":
            (exact := twins.exact_side()).observe(case, training=True)
            found = _unless_both_round(found, [differences(side, exact.checkpoint().weights)[name] for side in moved])
        yield found


def _unless_both_round(failure: Measurement, gaps_to_float64: list[float]) -> Measurement:
    own = min(gaps_to_float64)
    return failure.unless_rounding(own, f"both sides are {own:.0e} or more from float64")


def _arrays(terms: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array([value]) for name, value in terms.items()}


def finite_losses(twins: Twins, sides: dict[str, Side], case: Case) -> Iterator[Measurement]:
    for label, value in EXTREME_INPUTS.items():
        for name, side in sides.items():
            terms = side.observe(case.filled(value, twins.spec), training=True).terms
            broken = [term for term, found in terms.items() if not math.isfinite(found)]
            yield Measurement.that("finite on extreme inputs", f"{name}, {label}", not broken, ", ".join(broken))


def gradients(twins: Twins, trainers: dict[str, Any], case: Case) -> Iterator[Measurement]:
    """From the last layer back, as the gradient flows."""
    ours, theirs = (trainer.gradients(case.as_block())[1] for trainer in trainers.values())
    gaps, own = differences(ours, theirs), None
    for name in reversed(gaps):
        found = Measurement.of("gradients, float64", name, gaps[name], GRADIENT_TOLERANCE)
        if found.status == "FAIL":
            own = own or differences(theirs, twins.nudged().torch_trainer("float64").gradients(case.as_block())[1])
            found = found.unless_rounding(own[name], f"PyTorch parts from its own nudged copy by {own[name]:.0e}")
        yield found


def bfloat16(twins: Twins, case: Case) -> Iterator[Measurement]:
    """Each side's bfloat16 step against float32.

    Rounding flips single ReLUs and pools, so the gradient is judged whole: the length of its error over its own.
    """

    def measured(trainer: Any) -> tuple[float, np.ndarray]:
        terms, found = trainer.gradients(case.as_block())
        return float(terms.sum()), np.concatenate([gradient.ravel() for gradient in found.values()])

    exact_loss, exact_gradient = measured(twins.torch_trainer("float32"))
    for name, trainer in twins.trainers("bfloat16").items():
        loss, gradient = measured(trainer)
        error = float(np.linalg.norm(gradient - exact_gradient) / np.linalg.norm(exact_gradient))
        yield Measurement.of("bfloat16 loss", name, difference(loss, exact_loss), BFLOAT16_LOSS_TOLERANCE)
        yield Measurement.of("bfloat16 gradient", name, error, BFLOAT16_GRADIENT_TOLERANCE)


def round_trip(twins: Twins, dtype: str) -> Iterator[Measurement]:
    """Keras → file → PyTorch → file → Keras."""
    start = from_checkpoint(twins.checkpoint, dtype)
    with TemporaryDirectory() as folder:
        there, back = Path(folder, "there.safetensors"), Path(folder, "back.safetensors")
        keras_models.save(start, there)
        torch_models.save(torch_models.load(there), back)
        returned = to_checkpoint(keras_models.load(back)).weights
    for name, weight in to_checkpoint(start).weights.items():
        same = weight.tobytes() == returned[name].tobytes()
        yield Measurement.that("round trip, bit for bit", name, same, "" if same else "changed")
