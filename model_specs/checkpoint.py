"""A model apart from any framework: its spec, its weights and how its data is read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from model_specs.errors import InputError, suggest
from model_specs.files import PathLike
from model_specs.initial import Weights, initial_weights
from model_specs.model import ModelSpec
from model_specs.options import ModelSource, get_spec
from model_specs.preprocessing import Preprocessing
from model_specs.pretrained import pretrained_files
from model_specs.record import Record
from model_specs.tensor_file import read_tensors, write_tensors

MODEL_FILE = "model.safetensors"
"""The checkpoint in a run folder."""
STATE_FILE = "state.safetensors"


class Header(Record):
    spec: ModelSpec
    preprocessing: Preprocessing | None = None
    origin: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    weights: Weights
    preprocessing: Preprocessing | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    """Where the weights come from: data, seed, precision and, for pretrained ones, test scores."""

    @classmethod
    def fresh(cls, model: ModelSource, seed: int = 0, data: np.ndarray | None = None, **options: Any) -> Self:
        spec = get_spec(model, **options)
        return cls(spec, initial_weights(spec, seed, data))

    @classmethod
    def read(cls, ref: PathLike) -> Self:
        """Open a checkpoint file, a run folder or `name:dataset`."""
        path = _locate(ref)
        if path.name == STATE_FILE and (path.parent / MODEL_FILE).exists():
            raise InputError(f"{path} is a run's state for resuming. Pass its folder.")
        header, weights = read_tensors(path, Header)
        require_shapes(f"{path} is damaged", weights, header.spec.weight_shapes)
        return cls(header.spec, weights, header.preprocessing, header.origin)

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        require_shapes("The model no longer fits its spec", self.weights, self.spec.weight_shapes)
        if Path(path).suffix in (".keras", ".h5"):
            raise InputError(f"Keras could not open a checkpoint named {path}. End it in .safetensors, or export.")
        header = Header(spec=self.spec, preprocessing=self.preprocessing, origin=self.origin)
        write_tensors(path, header, self.weights, overwrite)

    @property
    def dtype(self) -> str:
        return str(np.result_type(*{weight.dtype for weight in self.weights.values()}))

    def with_new_head(self, classes: int | Sequence[str] | None, seed: int = 0) -> Self:
        """A classifier whose last layer is drawn anew for other classes, given by number or by name."""
        if classes is None:
            return self
        names = tuple(map(str, classes)) if isinstance(classes, Iterable) else None
        spec = get_spec(self.spec, classes=len(names) if names else classes)
        head = [node.name for node in spec.nodes if "kernel" in node.weight_shapes][-1]
        weights = {
            name: new if name.startswith(f"{head}.") or new.shape != self.weights[name].shape else self.weights[name]
            for name, new in initial_weights(spec, seed).items()
        }
        # The new images may have another ground than the old ones, and must not be inverted to match those.
        read = (self.preprocessing or Preprocessing.bare(spec.input_shape)).replace(class_names=names, background=None)
        return replace(self, spec=spec, weights=weights, preprocessing=read, origin={})


def require_shapes(complaint: str, tensors: Weights, expected: dict[str, tuple[int, ...]]) -> None:
    found = {name: tensor.shape for name, tensor in tensors.items()}
    for name in {**expected, **found}:
        if found.get(name) != expected.get(name):
            raise InputError(
                f"{complaint}: tensor {name!r} has shape {found.get(name)}, "
                f"and its spec calls for {expected.get(name)}."
            )


def _locate(ref: PathLike) -> Path:
    path, pretrained = Path(ref), pretrained_files()
    if path.is_file():
        return path
    if (path / MODEL_FILE).is_file():
        return path / MODEL_FILE
    if path.is_dir():
        raise InputError(f"{path} is not a run folder: it has no {MODEL_FILE}.")
    if str(ref) in pretrained:
        return pretrained[str(ref)]
    meant = f"{ref}:mnist" if f"{ref}:mnist" in pretrained else str(ref)
    advice = "" if path.suffix or path.parent != Path() else f" {suggest(meant, pretrained)}"
    raise InputError(f"There is no checkpoint, run folder or pretrained model {str(ref)!r}.{advice}")
