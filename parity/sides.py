"""Each side's model behind one face, in NumPy and channels last, for the checks to measure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import torch

from keras_models import checkpoints as keras_checkpoints
from keras_models import inference as keras_inference
from model_specs.checkpoint import Checkpoint
from model_specs.context import Context, Trace
from parity.cases import Case
from torch_models import checkpoints as torch_checkpoints
from torch_models.layout import channels_first, channels_last

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Observation:
    """One pass."""

    layers: Arrays
    """Each layer's output, in the order in which they ran."""
    terms: Arrays
    trace: Trace[np.ndarray]

    @property
    def values(self) -> dict[tuple[str, str], np.ndarray]:
        """Both, by what they are and their name."""
        outputs = {("outputs", name): value for name, value in self.layers.items()}
        return outputs | {("loss terms", name): value for name, value in self.terms.items()}


class Side(ABC):
    _outputs: Arrays

    @abstractmethod
    def device(self) -> str: ...

    @abstractmethod
    def parameter_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def observe(self, case: Case, training: bool) -> Observation: ...

    @abstractmethod
    def checkpoint(self) -> Checkpoint: ...

    def outputs_so_far(self, case: Case) -> Arrays:
        """A wrong shape breaks a later layer. The outputs before that show where it began."""
        with suppress(RuntimeError, ValueError):
            self.observe(case, training=False)
        return self._outputs


def _observation(
    layers: Arrays, terms: dict[str, Any], trace: Trace[Any], array: Callable[[Any], np.ndarray]
) -> Observation:
    parts: dict[str, Any] = {name: None if value is None else array(value) for name, value in vars(trace).items()}
    return Observation(layers, {name: np.asarray(array(value)) for name, value in terms.items()}, Trace(**parts))


class KerasSide(Side):
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._device = device
        self.model = keras_inference.place(checkpoint, device)
        self._layers = keras_checkpoints.named_layers(self.model)
        self._outputs = {}
        for layer in self._layers.values():
            layer.call = self._recording(layer.name, layer.call)

    def _recording(self, name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*arguments: Any, **keywords: Any) -> Any:
            output = call(*arguments, **keywords)
            self._outputs[name] = keras.ops.convert_to_numpy(output)
            return output

        return recorded

    def device(self) -> str:
        where = str(self.model.trainable_weights[0].value.device).rpartition("device:")[2].lower()
        return f"{where} ({keras.backend.backend()})"

    def parameter_counts(self) -> dict[str, int]:
        def own(layer: keras.Layer) -> int:
            inner = [*getattr(layer, "main", ()), *getattr(layer, "shortcut", ())]
            return 0 if inner else sum(math.prod(weight.shape) for weight in layer.trainable_weights)

        return {name: own(layer) for name, layer in self._layers.items()}

    def observe(self, case: Case, training: bool) -> Observation:
        self._outputs = {}
        context = Context(training, case.noise if training else {})
        with keras.device(self._device):
            trace = self.model.trace(case.x, context)
            terms = self.model.terms_of(trace, context, case.x, case.y)
            self._outputs["output"] = keras.ops.convert_to_numpy(self.model.finish(trace.logits))
        return _observation(self._outputs, terms, trace, keras.ops.convert_to_numpy)

    def checkpoint(self) -> Checkpoint:
        return keras_checkpoints.to_checkpoint(self.model)


class TorchSide(Side):
    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self.model = torch_checkpoints.from_checkpoint(checkpoint).to(device)
        planned = {node.name for node in checkpoint.spec.nodes}
        self._layers = {name: m for name, m in torch_checkpoints.named_layers(self.model).items() if name in planned}
        self._outputs = {}
        for name, module in self._layers.items():
            module.register_forward_hook(self._recording(name))

    def _recording(self, name: str) -> Callable[..., None]:
        return lambda module, inputs, output: self._outputs.update({name: _array(output)})

    def device(self) -> str:
        return str(next(self.model.parameters()).device)

    def parameter_counts(self) -> dict[str, int]:
        return {name: sum(p.numel() for p in m.parameters(recurse=False)) for name, m in self._layers.items()}

    def observe(self, case: Case, training: bool) -> Observation:
        weight = next(self.model.parameters())

        def tensor(values: np.ndarray) -> torch.Tensor:
            given = channels_first(torch.tensor(values))
            return given.to(weight) if given.is_floating_point() else given.to(weight.device)

        self._outputs = {}
        x, y = tensor(case.x), None if case.y is None else tensor(case.y)
        context = Context(training, {name: tensor(noise) for name, noise in case.noise.items() if training})
        # Some layers take another way when no gradient is wanted.
        with torch.set_grad_enabled(training):
            trace = self.model.train(training).trace(x, context)
            terms = self.model.terms_of(trace, context, x, y)
            self._outputs["output"] = _array(self.model.finish(trace.logits))
        return _observation(self._outputs, terms, trace, _array)

    def checkpoint(self) -> Checkpoint:
        return torch_checkpoints.to_checkpoint(self.model)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return channels_last(tensor).numpy(force=True)
