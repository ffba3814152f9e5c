"""The zoo's parity suite."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from keras_models import devices as keras_devices
from model_specs import layers as L
from model_specs.checkpoint import Checkpoint
from model_specs.devices import automatic_precision
from model_specs.errors import InputError
from model_specs.model import ModelSpec
from model_specs.options import ModelSource, get_spec, is_checkpoint
from parity import checks, lockstep
from parity.cases import Case, random_weights
from parity.results import CheckReport, Measurement
from parity.twins import Twins
from torch_models import devices as torch_devices

STABLE_RATE = 1e-3
"""The highest learning rate of a lockstep run, unless the caller sets one."""


def check(model: ModelSource, *, steps: int = 200, device: str = "auto", seed: int = 0, **options: Any) -> CheckReport:
    """Build a model on both sides and measure every difference between them.

    Args:
        model: A catalog name, a spec or a spec file, checked with random weights; or a checkpoint, a run
            folder or `name:dataset`, checked with its trained weights too.
        steps: Optimizer steps in lockstep. 0 leaves training out.
        device: auto, cpu, cuda, cuda:N or mps.
        seed: Draws the weights, the inputs and the noise.
        **options: As `create` takes them, and `recipe`.
    """
    if not isinstance(steps, int) or steps < 0:
        raise InputError(f"steps must be a whole number from 0 up, not {steps!r}.")
    trained = Checkpoint.read(model) if not isinstance(model, ModelSpec) and is_checkpoint(model) else None
    spec = get_spec(trained.spec if trained else model, **options)
    if trained and spec.weight_shapes != trained.spec.weight_shapes:
        raise InputError(f"These options change the shapes of the weights in {model}. Leave them out.")
    if "learning_rate" not in options:
        spec = get_spec(spec, learning_rate=min(spec.recipe.learning_rate, STABLE_RATE))

    twins = Twins.on(device, Checkpoint(spec, random_weights(spec, seed)))
    with keras_devices.exact_float32(), torch_devices.exact_float32():
        devices = {name: side.device() for name, side in twins.sides("float32").items()}
        found = list(_measure(twins, steps, seed))
        if trained:
            again = _measure(twins.having(trained.weights), 0, seed)
            found += [replace(one, check=f"{one.check} (trained)") for one in again if one.tolerance]
    return CheckReport(
        Path(model).name if trained and not isinstance(model, ModelSpec) else spec.name, devices, tuple(found)
    )


def _measure(twins: Twins, steps: int, seed: int) -> Iterator[Measurement]:
    spec = twins.spec
    # Dense layers take their fast path only on a batch of some size.
    case = Case.draw(spec, 8 if spec.has(L.Convolution) else 64, seed)
    sides = twins.sides("float32")
    shapes = list(checks.structure(twins, sides, case))
    yield from shapes
    if any(one.status == "FAIL" for one in shapes):
        return
    yield from checks.outputs_and_losses(twins, sides, case, "float32")
    yield from checks.finite_losses(twins, sides, case)
    yield from checks.round_trip(twins, "float32")

    if obstacle := _float64_obstacle(twins):
        for name in ("outputs, float64", "loss terms, float64", "gradients, float64", lockstep.CHECK):
            yield Measurement(name, "", "not run", note=obstacle)
        return
    sides = twins.sides("float64")
    yield from checks.outputs_and_losses(twins, sides, case, "float64")
    yield from checks.lone_sample(twins, sides, case)
    trainers = twins.trainers("float64")
    yield from checks.gradients(twins, trainers, case)
    if steps:
        yield from lockstep.Lockstep(twins, trainers, steps, seed).run()
    if steps and _may_train_in_bfloat16(spec):
        if twins.has_bfloat16():
            yield from checks.bfloat16(twins, case)
        else:
            yield Measurement("bfloat16 loss", "", "not run", note="this hardware has no bfloat16")


def _float64_obstacle(twins: Twins) -> str | None:
    if not keras_devices.on_tensorflow():
        return f"it needs TensorFlow, and Keras runs on {keras.backend.backend()}"
    return "mps has no float64" if twins.torch_device == "mps" else None


def _may_train_in_bfloat16(spec: ModelSpec) -> bool:
    recipe = spec.recipe
    batch_size = 1024 if recipe.batch_size == "full" else recipe.batch_size
    return "bfloat16" in (recipe.precision, automatic_precision(spec, batch_size, hardware_has_bfloat16=True))
