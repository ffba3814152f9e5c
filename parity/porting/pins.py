"""What the user says about the pairing: layers that belong together, and layers that have no partner."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from model_specs.errors import InputError, suggest


def _within_keras(path: str, name: str) -> bool:
    return f"/{name}/" in f"/{path}/"


def _within_torch(path: str, name: str) -> bool:
    return f"{path}.".startswith(f"{name}.")


def _keras_paths(layer: Any) -> Iterable[str]:
    """Each nested layer by its name, and by its path from every layer around it."""
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield child.name
        for path in _keras_paths(child):
            yield from (path, f"{child.name}/{path}")


@dataclass(frozen=True)
class Pins:
    """`mapping` goes from Keras layers to PyTorch modules. A name also covers all that is nested in it."""

    mapping: Mapping[str, str]
    ignored: Collection[str]

    @classmethod
    def checked(
        cls, keras_model: Any, torch_model: nn.Module, mapping: Mapping[str, str], ignore: Collection[str]
    ) -> "Pins":
        layers = sorted(set(_keras_paths(keras_model)))
        modules = [name for name, _ in (*torch_model.named_modules(), *torch_model.named_parameters()) if name]
        if not set(mapping) <= set(layers) and set(mapping) <= set(modules):
            mapping = {layer: module for module, layer in mapping.items()}
        ignored = [ignore] if isinstance(ignore, str) else list(ignore)
        for names, known, what in (
            (mapping, layers, "The Keras model has no layer"),
            (mapping.values(), modules, "The PyTorch model has no module"),
            (ignored, layers + modules, "Neither model has a layer"),
        ):
            for name in names:
                if name not in known:
                    raise InputError(f"{what} named {name!r}. {suggest(str(name), known)}")
        return cls(mapping, ignored)

    def of_torch(self, path: str) -> set[str]:
        return {module for module in self.mapping.values() if _within_torch(path, module)}

    def allow(self, keras_path: str, torch_path: str) -> bool:
        wanted = {module for layer, module in self.mapping.items() if _within_keras(keras_path, layer)}
        return wanted == self.of_torch(torch_path)

    def ignores(self, path: str) -> bool:
        return any(_within_keras(path, name) or _within_torch(path, name) for name in self.ignored)
