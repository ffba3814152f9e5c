"""`compare` and `transfer`."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import keras
import torch
from torch import nn
from torch.optim import Optimizer

from model_specs.errors import InputError
from parity.porting.architecture import Walk
from parity.porting.couple import Couple, couple_up
from parity.porting.links import to_keras
from parity.porting.optimizers import Scheduler
from parity.porting.report import Finding, Placed, Report
from parity.porting.sides import TorchInputs, isolated
from parity.porting.standing import as_left, output_difference, torch_outputs
from parity.porting.structure import orphans
from parity.porting.training import Training, TrainingCheck
from parity.porting.training_settings import training_findings, unavoidable
from parity.porting.unbuilt import left_unbuilt
from parity.porting.weight_faults import weight_findings

# Large activations reach saturation and clipping. Small ones let a normalisation's ε show.
SCALES = (1.0, 20.0, 0.05)
MOST_NAMES = 12


def compare(
    keras_model: Any,
    torch_model: nn.Module,
    example: Any,
    *,
    mapping: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    torch_inputs: TorchInputs | None = None,
    target: Any = None,
    keras_loss: Any = None,
    torch_loss: Any = None,
    keras_optimizer: Any = None,
    torch_optimizer: Optimizer | None = None,
    torch_scheduler: Scheduler | None = None,
    steps: int = 3,
) -> Report:
    """Find where and why two models disagree. Neither is changed.

    Args:
        example: A small NumPy batch as the Keras model takes it, or a list or dict of them.
        mapping: Keras layer names to PyTorch module names, where the data flow does not settle the pairing.
        ignore: Layers of either side whose weights need no partner.
        torch_inputs: A function from the example to the PyTorch model's arguments. By default the example
            goes in channels-first or as it is, whichever the model takes.
        target: With `keras_loss` and `torch_loss`, compares the losses and gradients. Models with several
            outputs take a list of each.
        keras_optimizer: With `torch_optimizer`, also compares `steps` training steps, on fresh copies.
        torch_scheduler: A function from an optimizer to a scheduler that is stepped after each step.
    """
    if not _is_one_of_each(keras_model, torch_model):
        raise InputError(
            "compare takes a Keras 3 model and then a torch.nn.Module, but got "
            f"{type(keras_model).__name__} and {type(torch_model).__name__}."
        )
    training = Training(target, keras_loss, torch_loss, keras_optimizer, torch_optimizer, torch_scheduler, steps)
    wanted = training if training.is_asked_for() else None
    with isolated(), left_unbuilt(keras_model):
        couple = couple_up(keras_model, torch_model, example, mapping, ignore, torch_inputs)
        return _report(couple, torch_model, wanted)


def transfer(
    source: Any,
    target: Any,
    example: Any,
    *,
    mapping: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
    torch_inputs: TorchInputs | None = None,
) -> Report:
    """Copy the weights from a Keras model to a PyTorch one or back, and report as `compare` does.

    A weight without a partner raises `InputError` and leaves `target` unchanged. The arguments are those of
    `compare`: in either direction, `example` is a batch as the Keras model takes it.
    """
    to_torch = isinstance(source, keras.Layer)
    keras_model, torch_model = (source, target) if to_torch else (target, source)
    if not _is_one_of_each(keras_model, torch_model):
        raise InputError(
            "transfer takes one Keras 3 model and one torch.nn.Module, but got "
            f"{type(source).__name__} and {type(target).__name__}."
        )
    with isolated():
        couple = couple_up(keras_model, torch_model, example, mapping, ignore, torch_inputs)
        _require_partners(couple)
        links = couple.pairing.links
        if to_torch:
            own = couple.keras.own_weights()
            state = {link.name: torch.tensor(link.to_torch(own).copy()) for link in links}
            getattr(torch_model, "_orig_mod", torch_model).load_state_dict(state, strict=False)
        else:
            weights = to_keras(links, couple.torch_weights())
            for variable in (variable for variable in keras_model.weights if id(variable) in weights):
                variable.assign(weights[id(variable)])
    return compare(keras_model, torch_model, example, mapping=mapping, ignore=ignore, torch_inputs=torch_inputs)


def _is_one_of_each(keras_model: Any, torch_model: Any) -> bool:
    # On Keras's torch back end a Keras layer is an nn.Module too.
    is_torch = isinstance(torch_model, nn.Module) and not isinstance(torch_model, keras.Layer)
    return is_torch and isinstance(keras_model, keras.Layer)


def _require_partners(couple: Couple) -> None:
    if groups := orphans(couple):
        names = [name for group in groups for name in group.names]
        more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
        first = groups[0].finding
        raise InputError(
            f"Nothing was copied. These weights have no partner: {', '.join(names[:MOST_NAMES])}{more}."
            f"\n{first.cause} {first.fix}\nparity.compare lists every difference."
        )


def _architecture(couple: Couple, own_weights_agree: bool) -> tuple[list[Placed], list[str]]:
    walk = Walk(couple, [couple.random_trial(scale) for scale in SCALES])
    if not (walk.findings or walk.unchecked or own_weights_agree):
        # Trained weights can reach values that random ones do not, such as a variance as small as ε.
        walk = Walk(couple, [couple.trial(couple.keras.own_weights(), couple.torch.example)])
    counts = len(couple.keras.outputs), len(couple.graph.outputs)
    if counts[0] != counts[1]:
        cause = f"The number of outputs is {counts[0]} in Keras, and {counts[1]} in PyTorch."
        fix = "Return the same tensors in the same order."
        walk.findings.append((len(couple.graph.nodes), Finding("architecture", None, None, math.inf, cause, fix)))
    return walk.findings, walk.unchecked


def _report(couple: Couple, torch_model: nn.Module, training: Training | None) -> Report:
    tolerance = couple.tolerance
    in_evaluation = torch_outputs(couple, couple.torch.model)
    size, mode = as_left(couple, torch_model, in_evaluation)
    weights, initialisers = weight_findings(couple)
    architecture, unchecked = _architecture(couple, output_difference(couple, in_evaluation) <= tolerance)
    same_architecture = False if architecture else None if unchecked else True
    settings, unmeasured = training_findings(couple)
    placed = sorted([*architecture, *mode, *weights, *settings], key=lambda item: item[0])
    # A shared layer, or a tensor that several layers read, shows one fault more than once.
    findings = list({(f.keras_layer, f.torch_module, f.cause): f for _, f in placed}.values())
    if size > tolerance and not (architecture or mode or weights or unchecked):
        findings.append(Finding("weights", None, None, size))
    unchecked += unmeasured
    notes, losses = [*initialisers, *unavoidable(couple)], []
    if training:
        check = TrainingCheck(couple, training, torch_model)
        check.run(bool(same_architecture))
        findings, notes, losses = findings + check.findings, notes + check.notes, check.losses
        unchecked += check.unchecked
    pairs = [(pair.node.index, pair.unit.name, pair.node.path) for pair in couple.pairing.pairs]
    pairs += [(link.position, link.keras_layer, link.torch_module) for link in couple.pairing.loose]
    return Report(
        same_architecture=same_architecture,
        same_outputs=size <= tolerance,
        difference=size,
        findings=findings,
        notes=notes,
        unchecked=unchecked,
        pairs=list(dict.fromkeys((layer, module) for _, layer, module in sorted(pairs))),
        torch_input_shapes=[value.shape for value in couple.graph.inputs],
        losses=losses,
    )
