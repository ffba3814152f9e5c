"""Comparing two models that are named by files, as `twinzoo compare` does."""

import importlib.util
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.torch
import torch
from torch import nn

from model_specs.errors import InputError, suggest
from model_specs.files import PathLike
from parity.porting.api import compare, transfer
from parity.porting.report import Report
from parity.porting.sides import first_line, isolated

BATCH_SIZE = 2


def compare_sources(
    keras_source: PathLike,
    torch_source: PathLike,
    input_shape: str | Sequence[int] | None = None,
    state_dict: PathLike | None = None,
    *,
    example: PathLike | None = None,
    copy_weights: bool = False,
    mapping: Mapping[str, str] | None = None,
    ignore: Collection[str] = (),
) -> Report:
    """Load two models and compare them, the PyTorch one in evaluation mode.

    Args:
        keras_source: `file.py:factory` or a `.keras` file. The file is run, and `factory()` called.
        torch_source: `file.py:factory`.
        input_shape: One sample's shape in Keras, such as "28,28,1". By default the Keras model's own.
        state_dict: PyTorch's weights, as safetensors or from `torch.save`. No pickled code is run.
        example: A `.npy` batch, or a `.npz` file with a batch for each input, in place of random values.
        copy_weights: Give the PyTorch model Keras's weights first, in memory, to compare architectures alone.
    """
    if copy_weights and state_dict:
        raise InputError("--copy-weights would replace the weights from --state-dict. Pass one of the two.")
    if example and input_shape:
        raise InputError("--example has a shape of its own. Pass it or --input-shape, not both.")
    shape = None if input_shape is None else _parsed_shape(input_shape)
    with isolated():
        is_saved = Path(keras_source).suffix == ".keras"
        # The PyTorch file goes first: it may register custom layers that a saved Keras model needs.
        torch_model = _from_factory(str(torch_source), nn.Module, "a torch.nn.Module").eval()
        keras_model = (
            _saved(Path(keras_source)) if is_saved else _from_factory(str(keras_source), keras.Layer, "a Keras model")
        )
    if state_dict:
        _load_state(torch_model, Path(state_dict))
    batch = _stored_example(Path(example)) if example else _random_example(keras_model, shape)
    run = transfer if copy_weights else compare
    return run(keras_model, torch_model, batch, mapping=mapping, ignore=ignore)


def _require_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")


@contextmanager
def _reading(path: Path, way_out: str) -> Iterator[None]:
    _require_file(path)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot use {path}: {type(error).__name__}: {first_line(error)} {way_out}") from error


def _from_factory(source: str, kind: Any, description: str) -> Any:
    file, _, name = source.rpartition(":")
    path = Path(file)
    if path.suffix != ".py" or not name:
        raise InputError(f"Name {description} as file.py:factory, not as {source!r}.")
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # As for a script, the files beside it can be imported.
    try:
        with _reading(path, f"Check that {name}() runs without arguments."):
            spec = importlib.util.spec_from_file_location(f"_compared_{path.stem}", path)
            assert spec is not None and spec.loader is not None  # noqa: PT018
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            if not hasattr(module, name):
                known = [key for key, value in vars(module).items() if callable(value)]
                raise InputError(f"{path} has no {name!r}. {suggest(name, known)}")
            found = getattr(module, name)
            model = found if isinstance(found, keras.Layer | nn.Module) else found()
    finally:
        sys.path.remove(folder)
    if not isinstance(model, kind):
        raise InputError(f"{source} gives a {type(model).__name__}, not {description}. Keras goes first.")
    return model


def _saved(path: Path) -> Any:
    with _reading(path, "For custom or Lambda layers, load the model in a factory and pass file.py:factory."):
        return keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)


def _load_state(model: nn.Module, path: Path) -> None:
    _require_file(path)
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is not a plain state dict, and pickled code is never run. Save the weights with "
            "torch.save(model.state_dict(), path) or as safetensors."
        ) from error
    try:
        model.load_state_dict(state.get("state_dict", state) if isinstance(state, Mapping) else state)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path} does not fit the PyTorch model. {' '.join(str(error).split())}") from error


def _parsed_shape(shape: str | Sequence[int]) -> tuple[int, ...]:
    parts = [str(part).strip() for part in (shape.split(",") if isinstance(shape, str) else shape)]
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise InputError(f"The input shape must be positive sizes such as 28,28,1, not {shape!r}.")
    return tuple(map(int, parts))


def _stored_example(path: Path) -> Any:
    with _reading(path, "Save the batch with numpy.save, or several with numpy.savez."):
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            return list(stored.values()) if stored.files[1:] else stored[stored.files[0]]


def _random_example(model: Any, shape: tuple[int, ...] | None) -> Any:
    """Values in 0..1, or token ids for a model that starts with an embedding."""
    inputs = getattr(model, "inputs", None) or []
    shapes = [shape] if shape else [tuple(tensor.shape[1:]) for tensor in inputs]
    if not shapes or any(None in sizes for sizes in shapes):
        raise InputError("The Keras model does not fix its input shape. Pass --input-shape or --example.")
    embeddings = [layer for layer in model._flatten_layers() if isinstance(layer, keras.layers.Embedding)]
    tokens = min((layer.input_dim for layer in embeddings), default=2)
    rng, batch = np.random.default_rng(0), []
    for index, sizes in enumerate(shapes):
        declared = index < len(inputs) and "int" in inputs[index].dtype
        whole = declared or (embeddings and len(shapes) == len(sizes) == 1)
        size = (BATCH_SIZE, *sizes)
        batch.append(rng.integers(tokens, size=size) if whole else rng.random(size, np.float32))
    return batch if batch[1:] else batch[0]
