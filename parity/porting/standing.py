"""The two models as they stand: with their own weights, and PyTorch in the mode in which it was left."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from model_specs.difference import difference
from parity.porting.couple import Couple
from parity.porting.links import Checkpoint
from parity.porting.report import Finding, Placed
from parity.porting.sides import copy_of
from parity.porting.torch_graph import CALL_ERRORS, as_array


def torch_outputs(couple: Couple, model: nn.Module) -> list[np.ndarray]:
    with torch.no_grad():
        return [as_array(tensor) for tensor in couple.torch.call(model)]


def keras_outputs_like(couple: Couple, outputs: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    """The Keras model's own outputs in the layout of PyTorch's, or None where their shapes differ."""
    return list(map(Checkpoint.laid_out, couple.pairing.outputs, couple.keras.outputs, outputs))


def output_difference(couple: Couple, outputs: Sequence[np.ndarray]) -> float:
    """How far PyTorch's `outputs` are from the Keras model's own."""
    if len(outputs) != len(couple.keras.outputs):
        return math.inf
    pairs = zip(keras_outputs_like(couple, outputs), outputs, strict=True)
    return max((math.inf if a is None else difference(a, b) for a, b in pairs), default=math.inf)


def as_left(couple: Couple, original: nn.Module, in_evaluation: list[np.ndarray]) -> tuple[float, list[Placed]]:
    """The output difference in the mode that `original` is in, and a finding if that mode matters."""
    try:
        in_training = any(module.training for module in original.modules())
        outputs = torch_outputs(couple, copy_of(original)) if in_training else in_evaluation
    except CALL_ERRORS:  # As BatchNorm does on a batch of one.
        outputs = []
    size = max(map(difference, outputs, in_evaluation), default=0) if len(outputs) == len(in_evaluation) else math.inf
    if size <= couple.keras.tolerance or not all(np.isfinite(output).all() for output in in_evaluation):
        return output_difference(couple, outputs), []
    modes = {path: module.training for path, module in original.named_modules()}
    switched = (node for node in couple.graph.nodes if "training" in node.arguments and modes.get(node.path))
    node = next((n for n in switched if n.arguments.get("p", n.arguments.get("dropout_p")) != 0), None)
    layer = next((p.unit.name for p in couple.pairing.pairs if node and p.node.index >= node.index), None)
    cause = "The PyTorch model was left in training mode, in which dropout, BatchNorm or sampling change its outputs."
    module = couple.graph.module_near(node) if node else None
    finding = Finding("mode", layer, module, size, cause, "model.eval()")
    return output_difference(couple, outputs), [(node.index if node else 0, finding)]
