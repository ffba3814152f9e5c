"""Comparing the losses, the gradients, the optimizers and a few steps. Each starts from equal inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from model_specs.difference import difference
from model_specs.errors import InputError
from parity.porting.couple import Couple
from parity.porting.gradients import gradient_findings, keras_pass, torch_gradients, torch_pass, torch_twin
from parity.porting.layouts import UNRELATED, distance
from parity.porting.losses import Objective, compare_losses, torch_target
from parity.porting.optimizers import SAMPLE_SIZE, OptimizerProbe, Scheduler, fresh_keras, fresh_torch
from parity.porting.report import Finding
from parity.porting.sides import batches, first_line, leaves
from parity.porting.standing import keras_outputs_like, torch_outputs

STEP_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Training:
    """The training arguments of `compare`, which describes them."""

    target: Any
    keras_loss: Any
    torch_loss: Any
    keras_optimizer: Any
    torch_optimizer: Optimizer | None
    torch_scheduler: Scheduler | None
    steps: int

    def is_asked_for(self) -> bool:
        """Whether there is training to compare. Half a request is an error, and not a silent pass."""
        given = {name for name, value in vars(self).items() if value is not None} - {"steps"}
        needed = {"target", "keras_loss", "torch_loss"}
        if given - needed:
            needed |= {"keras_optimizer", "torch_optimizer"}
        if given and (missing := sorted(needed - given)):
            raise InputError(f"To compare training, also pass {' and '.join(missing)}.")
        if not isinstance(self.torch_optimizer, Optimizer | None):
            raise InputError("torch_optimizer must be an optimizer over the PyTorch model's parameters.")
        if not (self.torch_scheduler is None or callable(self.torch_scheduler)):
            raise InputError("torch_scheduler must be a function that makes a scheduler from an optimizer.")
        if self.steps < 1:
            raise InputError(f"steps must be at least 1, not {self.steps}.")
        return bool(given)


@dataclass
class TrainingCheck:
    couple: Couple
    training: Training
    original: nn.Module
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    losses: list[tuple[float, float]] = field(default_factory=list)

    def run(self, same_architecture: bool) -> None:
        twin = torch_twin(self.couple, self.couple.keras.own_weights())
        objective, mended = self._compare_losses(twin)
        if (backend := keras.backend.backend()) != "tensorflow":
            self.unchecked.append(f"gradients and steps, which need Keras on TensorFlow and not on {backend}.")
            return
        comparable = same_architecture and mended is not None
        if mended and comparable:
            for finding in gradient_findings(self.couple, mended):
                (self.notes if finding.confirmed and not finding.fix else self.findings).append(finding)
        else:
            self.unchecked.append("gradients and steps, until the architectures and the losses agree.")
        if (optimizer := self.training.torch_optimizer) is not None:
            torch_pass(self.couple, twin, mended or objective)
            self._compare_optimizers(optimizer, twin)
            if comparable:
                self._take_steps(optimizer, objective)

    @property
    def _last_place(self) -> tuple[str | None, str | None]:
        links = self.couple.pairing.links
        return (links[-1].keras_layer, links[-1].torch_module) if links else (None, None)

    def _for_each_output(self, given: Any, name: str) -> list[Any]:
        side = self.couple.keras
        if isinstance(given, Mapping) and set(given) == set(side.output_names):
            given = [given[output] for output in side.output_names]
        items = leaves(given) * (len(side.outputs) if len(leaves(given)) == 1 else 1)
        if len(items) != len(side.outputs):
            raise InputError(f"{name} has {len(items)} entries for {len(side.outputs)} outputs. Give one for each.")
        return items

    def _compare_losses(self, twin: nn.Module) -> tuple[Objective, Objective | None]:
        couple, training, side = self.couple, self.training, self.couple.keras
        own = torch_outputs(couple, twin)
        if len(own) != len(side.outputs):
            raise InputError("Losses cannot be compared while the models' numbers of outputs differ.")
        # Keras's outputs go to both losses, unless they are another thing altogether, as after a softmax.
        theirs = keras_outputs_like(couple, own)
        alike = all(a is not None and distance(a, b) < UNRELATED for a, b in zip(theirs, own, strict=True))
        outputs = [torch.tensor(np.array(array, order="C")) for array in (theirs if alike else own)]
        targets = self._for_each_output(batches(training.target, "target"), "target")
        torch_losses = self._for_each_output(training.torch_loss, "torch_loss")
        shapes = [output.shape for output in side.outputs]
        torch_targets = list(map(torch_target, torch_losses, outputs, targets, shapes))
        # `fit` takes a target without the last axis of an output that has one unit.
        targets = [y[..., None] if (*y.shape, 1) == s else y for y, s in zip(targets, shapes, strict=True)]
        with side.holding({}):
            results = leaves(side.call(couple.torch.example)), side.model.losses
        keras_losses = self._for_each_output(training.keras_loss, "keras_loss")
        try:
            objective = Objective([*map(keras.losses.get, keras_losses)], torch_losses, targets, torch_targets)
            objective.in_keras(*results)
        except Exception as error:
            raise InputError(
                f"keras_loss does not take the target and the outputs: {first_line(error)} Pass both as "
                "`compile` and `fit` take them."
            ) from error
        findings, mended = compare_losses(objective, results, outputs, self._last_place)
        if findings and not alike:
            self.unchecked.append("the losses, until the outputs agree.")
            return objective, None
        self.findings += findings
        return objective, mended

    def _groups(self, optimizer: Optimizer, twin: nn.Module) -> list[tuple[dict[str, Any], list[str]]]:
        """Each parameter group, with the names of those of its parameters that are trained."""
        names = {id(parameter): name for name, parameter in self.original.named_parameters()}
        if not any(id(p) in names for group in optimizer.param_groups for p in group["params"]):
            raise InputError("torch_optimizer holds another model's parameters. Build it over this model's.")
        trained = torch_gradients(twin)
        groups = [(g, [n for p in g["params"] if (n := names.get(id(p))) in trained]) for g in optimizer.param_groups]
        return [(group, members) for group, members in groups if members]

    def _compare_optimizers(self, optimizer: Optimizer, twin: nn.Module) -> None:
        training, gradients, state = self.training, torch_gradients(twin), twin.state_dict()
        places = {link.name: (link.keras_layer, link.torch_module) for link in self.couple.pairing.links}
        groups = self._groups(optimizer, twin)
        held = {name for _, members in groups for name in members}
        for place in dict.fromkeys(places[name] for name in places if name in gradients and name not in held):
            cause = "PyTorch's optimizer does not hold this layer's parameters, so it never trains them."
            self.findings.append(Finding("optimizer", *place, 1.0, cause, "Build it over model.parameters()."))
        for group, members in groups:
            weights, slopes = (np.concatenate([np.ravel(t[name]) for name in members]) for t in (state, gradients))
            every = slice(None, None, 1 + len(weights) // SAMPLE_SIZE)
            sample = weights[every], np.nan_to_num(slopes[every])
            sides = keras.optimizers.get(training.keras_optimizer), optimizer, training.torch_scheduler
            probe = OptimizerProbe(*sides, group, *sample, max(training.steps, 3))
            findings, notes = probe.findings(places.get(members[0], (None, None)) if groups[1:] else (None, None))
            self.findings += findings
            self.notes += notes

    def _take_steps(self, optimizer: Optimizer, objective: Objective) -> None:
        """Train both from Keras's weights, with the losses and optimizers as the user gave them."""
        couple, training = self.couple, self.training
        weights = couple.keras.own_weights()
        twin = torch_twin(couple, weights)
        groups = [{**g, "params": [*map(twin.get_parameter, names)]} for g, names in self._groups(optimizer, twin)]
        theirs = fresh_torch(optimizer, groups)
        scheduler = training.torch_scheduler and training.torch_scheduler(theirs)
        ours = fresh_keras(keras.optimizers.get(training.keras_optimizer), {})
        trained = [variable for variable in couple.keras.variables if variable.trainable]
        copies = {id(v): keras.Variable(weights[id(v)], dtype=v.dtype) for v in trained}
        for variable in trained:
            copies[id(variable)].constraint = variable.constraint
        for _ in range(training.steps + 1):
            loss, gradients = keras_pass(couple, {key: copy.numpy() for key, copy in copies.items()}, objective)
            self.losses.append((loss, torch_pass(couple, twin, objective)))
            ours.apply([keras.ops.convert_to_tensor(gradients[key]) for key in copies], list(copies.values()))
            theirs.step()
            if scheduler:
                scheduler.step()
        in_keras, in_torch = zip(*self.losses, strict=True)
        size = difference(in_keras, in_torch)
        if size > STEP_TOLERANCE and not self.findings:
            curves = {"keras": in_keras, "torch": in_torch}.items()
            settings = {side: "losses " + ", ".join(f"{loss:.4g}" for loss in curve) for side, curve in curves}
            self.findings.append(Finding("training", *self._last_place, size, settings=settings))
