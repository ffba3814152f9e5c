"""The user's two models behind one way of calling them, which leaves both as they were."""

import copy
import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import torch
from torch import Tensor, nn

from model_specs.errors import InputError
from parity.porting.keras_trace import Trace, as_numpy, trace_keras
from parity.porting.keras_weights import Weights
from parity.porting.layouts import channels_first
from parity.porting.noise import FixedTorchNoise, fixed_keras_noise
from parity.porting.torch_graph import Graph, tensors_in
from parity.porting.torch_trace import family, trace_torch
from parity.porting.unbuilt import is_built

# For one layer on the same input. Rounding in float32 stays ten times below; tanh GELU is five times above.
TOLERANCE = 2e-5
HALF_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
MOST_FEEDS = 32

TorchInputs = Callable[[Any], Any]
Conversion = tuple[Any, Callable[[np.ndarray], np.ndarray]]  # A dtype, and an arrangement of the axes.


@contextmanager
def isolated() -> Iterator[None]:
    """Leave every global random state as it was, and keep the warnings of failed tries from the user."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            np.errstate(all="ignore"),
            warnings.catch_warnings(action="ignore"),
        ):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def first_line(error: Exception) -> str:
    """The message of an error, without the call details that Keras wraps around it."""
    lines = [line for line in str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines() if line]
    return next((line for line in lines if not line.startswith("Exception encountered")), repr(error))


def to_array(data: Any) -> np.ndarray:
    return data.numpy(force=True) if isinstance(data, Tensor) else np.asarray(data)


def batches(data: Any, what: str) -> Any:
    """One array, or a list or dict of them."""
    several = isinstance(data, list | tuple) and all(hasattr(item, "shape") for item in data)
    if isinstance(data, Mapping):
        data = {key: to_array(item) for key, item in data.items()}
    else:
        data = [to_array(item) for item in data] if several else to_array(data)
    arrays = leaves(data)
    if not arrays or not all(a.ndim and a.size and a.dtype.kind in "biuf" for a in arrays):
        raise InputError(f"The {what} must be a NumPy batch of numbers, or a list or dict of such batches.")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"The {what} holds NaN or infinity. Pass finite numbers.")
    return data


def leaves(structure: Any) -> list[Any]:
    """Like `keras.tree.flatten`, but a dict keeps its own order."""
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in leaves(item)]
    return [] if structure is None else [structure]


class KerasSide:
    """Runs the model with any weights in place of its own. A model that is not built yet gets built."""

    def __init__(self, model: Any, example: Any) -> None:
        self.model = model
        try:
            if not is_built(model):
                with keras.StatelessScope():
                    model(keras.tree.map_structure(keras.ops.convert_to_tensor, example))
            with self.holding({}):
                outputs = self.call(example)
        except Exception as error:
            raise InputError(
                f"The Keras model does not take the example: {first_line(error)} Pass a batch, with its "
                "batch axis, as the Keras model takes it."
            ) from error
        self.output_names = list(outputs) if isinstance(outputs, Mapping) else []
        self.outputs = [as_numpy(tensor) for tensor in leaves(outputs)]
        nested = model._flatten_layers()
        self.owner = {id(v): layer for layer in nested for v in layer.weights}
        # Normalization's statistics are preprocessing: a port holds them as constants.
        self.variables = [
            v
            for v in model.weights
            if "float" in v.dtype and not isinstance(self.owner[id(v)], keras.layers.Normalization)
        ]
        self.tolerance = max(HALF_TOLERANCES.get(layer.compute_dtype, TOLERANCE) for layer in nested)

    def own_weights(self) -> dict[int, np.ndarray]:
        return {id(variable): as_numpy(variable.value) for variable in self.variables}

    @contextmanager
    def holding(self, weights: Mapping[int, Any]) -> Iterator[None]:
        """Give the model these weights and drop updates to its state. On the CPU, no TF32 blurs results."""
        mapping = [(variable, weights.get(id(variable), variable)) for variable in self.model.weights]
        with keras.device("cpu"), keras.StatelessScope(mapping, collect_losses=True):
            yield

    def call(self, example: Any, training: bool = False) -> Any:
        with fixed_keras_noise():
            return self.model(keras.tree.map_structure(keras.ops.convert_to_tensor, example), training=training)

    def trace(self, example: Any, weights: Weights, graph: Graph, training: bool = False) -> Trace:
        """Record a pass, with attention cut up as the PyTorch model in `graph` has it."""
        whole = any(family(node) == "attention" for node in graph.nodes)
        sizes = frozenset(value.shape for value in graph.weights)
        with self.holding(weights):
            return trace_keras(self.model, lambda: leaves(self.call(example, training)), whole, sizes)


@dataclass(frozen=True)
class Feed:
    """One way to hand the example to the PyTorch model."""

    convert: TorchInputs
    style: str = "positional"

    def __call__(self, model: nn.Module, tensors: list[Tensor], example: Any) -> Any:
        if self.style == "positional":
            return model(*tensors)
        if not isinstance(example, Mapping):
            return model(tensors)
        named = dict(zip(example, tensors, strict=True))
        return model(**named) if self.style == "keywords" else model(named)


def _converted(steps: Sequence[Conversion], example: Any) -> list[np.ndarray]:
    return [arrange(x).astype(dtype) for x, (dtype, arrange) in zip(leaves(example), steps, strict=True)]


def _feeds(example: Any) -> Iterator[Feed]:
    """The usual conventions, the likeliest first: images go channels-first, and sequences as they are."""

    def conversions(array: np.ndarray) -> list[Conversion]:
        plain, moved = tuple(range(array.ndim)), channels_first(array.ndim)
        orders = dict.fromkeys([moved, plain] if array.ndim > 3 else [plain, moved])
        arrangements = [partial(np.transpose, axes=axes) for axes in orders]
        if array.ndim in (2, 3):  # Keras models often add a single channel themselves.
            arrangements.append(partial(np.expand_dims, axis=1))
        dtypes: list[Any] = [array.dtype] if array.dtype.kind == "b" else []
        if array.dtype.kind == "f" and np.array_equal(array, array.round()):
            dtypes += [np.float64, np.int64]
        else:
            dtypes += [np.float64] if array.dtype.kind == "f" else [np.int64, np.float64]
        return list(itertools.product(dtypes, arrangements))

    styles: dict[type, tuple[str, ...]] = {
        dict: ("keywords", "positional", "one"),
        list: ("positional", "one"),
    }
    for style in styles.get(type(example), ("positional",)):
        for steps in itertools.islice(itertools.product(*map(conversions, leaves(example))), MOST_FEEDS):
            yield Feed(partial(_converted, steps), style)


def copy_of(model: nn.Module) -> nn.Module:
    """A copy on the CPU, in float32 unless the model is in float64."""
    # Tensors that a module kept from its last pass refuse to be copied while they are part of a graph.
    kept = [t for module in model.modules() for t in vars(module).values() if isinstance(t, Tensor)]
    try:
        clone = copy.deepcopy(model, {id(tensor): tensor.detach().cpu().clone() for tensor in kept}).cpu()
    except Exception as error:
        raise InputError(
            f"The PyTorch model cannot be copied to the CPU: {first_line(error)} The comparison runs on a "
            "copy, so pass a model that `copy.deepcopy(model).cpu()` accepts."
        ) from error
    return clone if any(p.dtype == torch.float64 for p in clone.parameters()) else clone.float()


@dataclass
class TorchSide:
    """A copy of the model in evaluation mode, and the way to call it."""

    model: nn.Module
    feed: Feed
    example: Any
    output_names: Sequence[str]

    def tensors(self, example: Any) -> list[Tensor]:
        dtype = next((p.dtype for p in self.model.parameters()), torch.float32)
        converted = [torch.tensor(np.array(to_array(x), order="C")) for x in leaves(self.feed.convert(example))]
        return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in converted]

    def call(self, model: nn.Module, tensors: list[Tensor] | None = None) -> list[Tensor]:
        tensors = tensors or self.tensors(self.example)
        with FixedTorchNoise():
            outputs = self.feed(model, tensors, self.example)
        if isinstance(outputs, Mapping) and set(outputs) == set(self.output_names):
            outputs = [outputs[name] for name in self.output_names]
        return tensors_in(leaves(outputs))

    def trace(self, model: nn.Module) -> Graph:
        return trace_torch(model, self.tensors(self.example), lambda tensors: self.call(model, tensors))

    @cached_property
    def graph(self) -> Graph:
        return self.trace(self.model)


def torch_sides(
    model: nn.Module, example: Any, output_names: Sequence[str], torch_inputs: TorchInputs | None
) -> Iterator[TorchSide]:
    """Each different way of feeding the example that the model accepts. There is at least one."""
    clone = copy_of(model).eval()
    failures, accepted = [], set()
    for feed in [Feed(torch_inputs)] if torch_inputs else _feeds(example):
        side = TorchSide(clone, feed, example, output_names)
        tensors = side.tensors(example)
        key = tuple((tensor.shape, tensor.double().numpy().tobytes()) for tensor in tensors)
        if key in accepted:
            continue
        try:
            with torch.no_grad():
                side.call(clone, tensors)
        except Exception as error:
            failures.append(([tuple(tensor.shape) for tensor in tensors], error))
        else:
            accepted.add(key)
            yield side
    if not accepted:
        reasons = {str(shapes): first_line(failure) for shapes, failure in reversed(failures)}
        tried = " ".join(f"As {shapes}: {reason}." for shapes, reason in reversed(reasons.items()))
        raise InputError(
            f"The PyTorch model does not take the example. {tried} Mend the model, or pass `torch_inputs`, "
            "a function from the example to the model's arguments."
        ) from failures[0][1]
