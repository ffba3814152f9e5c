"""Training passes of both models from the same weights, with dropout switched off."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from model_specs.difference import difference, differences
from parity.porting.couple import Couple
from parity.porting.keras_trace import as_numpy, is_stock, overridden
from parity.porting.keras_weights import Weights
from parity.porting.links import Checkpoint
from parity.porting.losses import Objective
from parity.porting.report import UNKNOWN_CAUSE, Finding
from parity.porting.sides import copy_of, leaves
from parity.porting.torch_graph import CALL_ERRORS, Node, as_array, tap

TOLERANCE = 1e-3
JITTER = 1e-6
NOISE_MARGIN = 10
NOISE_SETTINGS = ("rate", "stddev", "dropout", "recurrent_dropout")

Rewrite = Callable[[Node], Node]


@dataclass(frozen=True)
class Obstacle:
    """Something that changes gradients and not outputs, and the rewrite of a call that takes it away."""

    cause: str
    fix: str | None
    rewrite: Rewrite


OBSTACLES = (
    Obstacle(
        "PyTorch detaches a tensor after this layer, which stops its gradient, and Keras does not.",
        "Remove the .detach().",
        lambda call: Node(0, tap, call.args, {}) if call.name == "detach" else call,
    ),
    Obstacle(
        "PyTorch's embedding gives its padding_idx row no gradient, and Keras's does.",
        "nn.Embedding(..., padding_idx=None)",
        lambda call: call.changed({"padding_idx": None}) if call.name == "embedding" else call,
    ),
    Obstacle(
        "At an input of exactly 0, PReLU's gradient is 0 in Keras and the slope in PyTorch.",
        None,
        lambda call: Node(0, _keras_prelu, call.args, {}) if call.name == "prelu" else call,
    ),
)


def _keras_prelu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.prelu(x, slope) * (x != 0)


class _Rewriting(TorchFunctionMode):
    """Switches dropout off, and passes every call through `rewrite`."""

    def __init__(self, rewrite: Rewrite | None) -> None:
        super().__init__()
        self.rewrite = rewrite

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Node(0, func, tuple(args), kwargs or {})
        if "dropout" in call.name:
            return args[0]
        if "attention" in call.name:
            call = call.changed({"dropout_p": 0.0})
        call = self.rewrite(call) if self.rewrite else call
        return call.function(*call.args, **call.kwargs)


def torch_twin(couple: Couple, weights: Weights) -> nn.Module:
    """A copy of the PyTorch model with these Keras weights."""
    model = copy_of(couple.torch.model)
    links = couple.pairing.links
    model.load_state_dict({link.name: torch.tensor(link.to_torch(weights).copy()) for link in links}, strict=False)
    for link in (link for link in links if link.spare):
        model.get_parameter(link.name).requires_grad_(False)  # Training both biases has a note of its own.
    for module in (module for module in model.modules() if isinstance(module, nn.RNNBase)):
        module.dropout = 0.0
    return model


def torch_pass(couple: Couple, model: nn.Module, objective: Objective, rewrite: Rewrite | None = None) -> float:
    """The loss in training mode. The gradients are left in the parameters."""
    model.train().zero_grad()
    with torch.enable_grad():
        with _Rewriting(rewrite):
            outputs = couple.torch.call(model)
        loss = objective.in_torch(outputs)
        if loss.requires_grad:
            loss.backward()
    return loss.item()


def torch_gradients(model: nn.Module) -> dict[str, np.ndarray]:
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    return {name: as_array(torch.zeros_like(p) if p.grad is None else p.grad) for name, p in trained.items()}


@contextmanager
def _without_dropout(model: keras.Model) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if is_stock(layer) or isinstance(layer, keras.layers.Dropout):
                stack.enter_context(overridden(layer, **{n: 0.0 for n in NOISE_SETTINGS if n in vars(layer)}))
        yield


def agree_in_training(couple: Couple) -> bool:
    """Whether the outputs agree in training mode, where both sides' normal draws are fixed to one value."""
    side, weights = couple.keras, couple.keras.own_weights()
    try:
        model = torch_twin(couple, weights).train()
        with torch.no_grad(), _Rewriting(None):
            theirs = list(map(as_array, couple.torch.call(model)))
    except (*CALL_ERRORS, KeyError):
        return False
    with _without_dropout(side.model), side.holding({}):
        outputs = map(as_numpy, leaves(side.call(couple.torch.example, training=True)))
        ours = list(map(Checkpoint.laid_out, couple.pairing.outputs, outputs, theirs))
    same = (a is not None and difference(a, b) <= side.tolerance for a, b in zip(ours, theirs, strict=False))
    return len(ours) == len(theirs) and all(same)


def keras_pass(couple: Couple, weights: Weights, objective: Objective) -> tuple[float, dict[int, np.ndarray]]:
    """The loss in training mode and the gradient of each trainable variable. This needs TensorFlow."""
    import tensorflow as tf

    side = couple.keras
    tensors = {id(v): tf.constant(weights[id(v)], v.dtype) for v in side.variables if v.trainable}
    with _without_dropout(side.model), tf.GradientTape() as tape:
        tape.watch(tensors)
        with side.holding(tensors):
            outputs = leaves(side.call(couple.torch.example, training=True))
            loss = objective.in_keras(outputs, side.model.losses)
    gradients = tape.gradient(loss, tensors, unconnected_gradients="zero")
    return float(loss), {key: tf.convert_to_tensor(gradient).numpy() for key, gradient in gradients.items()}


def gradient_findings(couple: Couple, objective: Objective) -> Iterator[Finding]:
    """The last layer whose gradients differ: the layers before it only inherit the difference."""
    weights = couple.keras.own_weights()
    _, in_keras = keras_pass(couple, weights, objective)

    def in_torch(start: Weights, rewrite: Rewrite | None = None) -> Mapping[str, np.ndarray]:
        model = torch_twin(couple, start)
        torch_pass(couple, model, objective, rewrite)
        return torch_gradients(model)

    plain = in_torch(weights)
    links = [
        link
        for link in couple.pairing.links
        if link.name in plain and all(id(variable) in in_keras for variable in link.recipe.variables)
    ]
    expected = {link.name: link.recipe(in_keras) for link in links}

    def apart(a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray]) -> dict[str, float]:
        return differences({name: a[name] for name in expected}, {name: b[name] for name in expected})

    sizes = apart(expected, plain)
    if max(sizes.values(), default=0) <= TOLERANCE:
        return
    rng = np.random.default_rng(0)
    jittered = {key: w * (1 + JITTER * rng.standard_normal(w.shape, np.float32)) for key, w in weights.items()}
    allowed = TOLERANCE + NOISE_MARGIN * max(apart(plain, in_torch(jittered)).values())
    if wrong := [link for link in links if not sizes[link.name] <= allowed < np.inf]:
        works = (o for o in OBSTACLES if max(apart(expected, in_torch(weights, o.rewrite)).values()) <= allowed)
        obstacle, link = next(works, None), wrong[-1]
        cause, fix = (obstacle.cause, obstacle.fix) if obstacle else (UNKNOWN_CAUSE, None)
        largest = {"keras": expected[link.name], "torch": plain[link.name]}
        settings = {side: f"largest gradient {np.abs(array).max():.3g}" for side, array in largest.items()}
        yield Finding("gradient", link.keras_layer, link.torch_module, sizes[link.name], cause, fix, settings)
