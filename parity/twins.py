"""The pair under test."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from keras_models import devices as keras_devices
from model_specs.checkpoint import Checkpoint
from model_specs.initial import Weights
from model_specs.model import ModelSpec
from model_specs.randomness import generator
from model_specs.recipe import Precision
from parity.sides import KerasSide, Side, TorchSide
from torch_models import devices as torch_devices
from torch_models.training import Trainer as TorchTrainer


@dataclass(frozen=True)
class Twins:
    """Builds both sides of one checkpoint, each on its device."""

    checkpoint: Checkpoint
    keras_device: str
    torch_device: str

    @classmethod
    def on(cls, device: str, checkpoint: Checkpoint) -> Self:
        return cls(checkpoint, keras_devices.find_device(device), torch_devices.find_device(device))

    @property
    def spec(self) -> ModelSpec:
        return self.checkpoint.spec

    def having(self, weights: Weights) -> Self:
        return replace(self, checkpoint=replace(self.checkpoint, weights=weights))

    def nudged(self) -> Self:
        """With every weight off by a float64 rounding error."""
        source, error = generator(0, "parity nudge"), np.finfo(np.float64).eps
        weights = self.checkpoint.weights
        return self.having({name: w * (1 + source.choice([-error, error], w.shape)) for name, w in weights.items()})

    def sides(self, dtype: str) -> dict[str, Side]:
        cast = self._cast(dtype)
        return {"Keras": KerasSide(cast, self.keras_device), "PyTorch": TorchSide(cast, self.torch_device)}

    def exact_side(self) -> Side:
        """A float64 model, on any machine."""
        return TorchSide(self._cast("float64"), "cpu")

    def _cast(self, dtype: str) -> Checkpoint:
        return self.having({name: weight.astype(dtype) for name, weight in self.checkpoint.weights.items()}).checkpoint

    def trainers(self, precision: Precision) -> dict[str, Any]:
        """The same objects that `twinzoo.train` steps."""
        from keras_models.training import Trainer as KerasTrainer  # imports TensorFlow

        keras_trainer = KerasTrainer(self.checkpoint, precision, self.keras_device)
        return {"Keras": keras_trainer, "PyTorch": self.torch_trainer(precision)}

    def torch_trainer(self, precision: Precision) -> TorchTrainer:
        return TorchTrainer(self.checkpoint, precision, self.torch_device)

    def has_bfloat16(self) -> bool:
        return keras_devices.has_bfloat16(self.keras_device) and torch_devices.has_bfloat16(self.torch_device)
