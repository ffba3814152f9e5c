"""Recording a Keras forward pass, on any back end and for subclassed models too."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from parity.porting.keras_weights import SEPARABLE, Recipes, recipes_of, stacked
from parity.porting.layouts import Fingerprint, fingerprint

ROUTINE_SETTINGS = ("name", "trainable", "dtype", "seed", "initializer", "regularizer", "constraint")


@dataclass(eq=False)
class Call:
    """One call of a layer or an operation. With a `family` it has weights, and is called a unit.

    A unit's `outputs` are taken before the layer's own activation, and `result` after it. `follows` holds the
    positions of the nearest units upstream of its input, and `leads` of its result. `name` is the layer that
    the user wrote, which may wrap `layer`.
    """

    layer: Any
    name: str
    path: str
    follows: frozenset[int]
    input: np.ndarray
    outputs: list[np.ndarray]
    result: np.ndarray
    arguments: dict[str, Any]
    leads: frozenset[int] = frozenset()
    family: str | None = None
    recipes: Recipes = field(default_factory=dict)

    @cached_property
    def input_print(self) -> Fingerprint:
        return fingerprint(self.input)

    @cached_property
    def result_print(self) -> Fingerprint:
        return fingerprint(self.result)

    @property
    def variables(self) -> list[Any]:
        return list({id(v): v for recipe in self.recipes.values() for v in recipe.variables}.values())

    def __str__(self) -> str:
        stock = is_stock(self.layer)
        config = self.layer.get_config() if stock and not isinstance(self.layer, layers.Lambda) else {}
        shown = (f"{k}={v!r}" for k, v in config.items() if v is not None and not k.endswith(ROUTINE_SETTINGS))
        return f"{type(self.layer).__name__}({', '.join(shown)})"


@dataclass
class Trace:
    """`units` are the calls with weights, `calls` all of them, and `entered` the layers in order of entry."""

    calls: list[Call] = field(default_factory=list)
    units: list[Call] = field(default_factory=list)
    entered: dict[int, Any] = field(default_factory=dict)
    outputs: list[np.ndarray] = field(default_factory=list)
    output_follows: list[frozenset[int]] = field(default_factory=list)


def as_numpy(tensor: Any) -> np.ndarray:
    if keras.backend.standardize_dtype(tensor.dtype) == "bfloat16":
        tensor = ops.cast(tensor, "float32")
    return np.asarray(ops.convert_to_numpy(tensor))


@contextmanager
def overridden(target: Any, **attributes: Any) -> Iterator[None]:
    """Set attributes for a while, past Keras's tracking of what is assigned to a layer."""
    own = vars(target)
    previous = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(previous)


def is_stock(layer: Any) -> bool:
    return type(layer).__module__.startswith("keras.src.layers")


def _tensors(structure: Any) -> list[Any]:
    return [leaf for leaf in keras.tree.flatten(structure) if ops.is_tensor(leaf)]


def recurrent_outputs(layer: Any, call: Callable[[], Any]) -> list[np.ndarray]:
    """The whole sequence in the order of time and the last states, whatever the layer is set to return."""
    with overridden(layer, return_sequences=True, return_state=True):
        sequence, *states = map(as_numpy, _tensors(call()))
    return [sequence[:, ::-1] if layer.go_backwards else sequence, *states]


class _Recorder:
    def __init__(self, whole_attention: bool, fused_sizes: frozenset[tuple[int, ...]]) -> None:
        self.trace = Trace()
        self.whole_attention = whole_attention
        self.fused_sizes = fused_sizes
        self.stack: list[Any] = []
        self.inside_unit = False
        # Holding each tensor keeps its id from being used again.
        self.origins: dict[int, tuple[Any, frozenset[int]]] = {}
        self.latest: frozenset[int] = frozenset()

    def follows(self, tensors: list[Any]) -> frozenset[int]:
        """A tensor that no layer made comes from bare operations, most likely on the latest result."""
        return frozenset().union(*(self.origins.get(id(t), (t, self.latest))[1] for t in tensors))

    def call(self, layer: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        run = partial(original, *args, **kwargs)
        inputs = _tensors((args, kwargs.get("query"), [v for k, v in kwargs.items() if "mask" not in k]))
        if self.inside_unit or not inputs:
            return run()
        if not self.stack:
            self.origins.update({id(tensor): (tensor, frozenset()) for tensor in inputs})
        self.trace.entered.setdefault(id(layer), layer)
        self.stack.append(layer)
        follows, units_before = self.follows(inputs), len(self.trace.units)
        in_parts = isinstance(layer, layers.MultiHeadAttention) and not self.whole_attention
        parts = [] if in_parts else recipes_of(layer)
        if parts:
            result, outputs = self._run_unit(layer, run)
        elif isinstance(layer, layers.TimeDistributed):
            result, outputs = _over_all_steps(layer.layer, inputs[0], kwargs.get("training")), []
        else:
            result, outputs = run(), []
        if results := _tensors(result):
            arguments = inspect.signature(original).bind(*args, **kwargs).arguments
            name = next((outer.name for outer in self.stack if is_stock(outer)), layer.name)
            path = "/".join(outer.name for outer in self.stack)
            call = Call(layer, name, path, follows, as_numpy(inputs[0]), outputs, as_numpy(results[0]), arguments)
            self._record(call, parts)
            if in_parts:
                self._fuse_projections(units_before)
            self.latest = follows if len(self.trace.units) == units_before else self.latest
            call.leads = self.latest
            for tensor in results:
                self.origins.setdefault(id(tensor), (tensor, self.latest))
        self.stack.pop()
        return result

    def _run_unit(self, layer: Any, run: Callable[[], Any]) -> tuple[Any, list[np.ndarray]]:
        outputs: list[np.ndarray] = []
        activation: Any = vars(layer).get("activation")

        def spy(tensor: Any) -> Any:
            outputs.append(as_numpy(tensor))
            return activation(tensor)

        with (
            overridden(self, inside_unit=True),
            overridden(layer, **({"activation": spy} if activation else {})),
        ):
            if isinstance(layer, layers.RNN):
                outputs = recurrent_outputs(layer, run)
            result = run()
        return result, outputs or [as_numpy(_tensors(result)[0])]

    def _record(self, call: Call, parts: list[tuple[str, Recipes]]) -> None:
        if not isinstance(call.layer, keras.Model):
            self.trace.calls.append(call)
        stages = [(call.input, call.outputs)]
        if isinstance(layer := call.layer, SEPARABLE):
            settings = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
            x = ops.convert_to_tensor(call.input)
            middle = as_numpy(ops.depthwise_conv(x, layer.depthwise_kernel, *settings))
            stages = [(call.input, [middle]), (middle, call.outputs)]
        follows = call.follows
        for (family, recipes), (x, outputs) in zip(parts, stages, strict=False):
            unit = replace(call, follows=follows, input=x, outputs=outputs, family=family, recipes=recipes)
            self.latest = follows = frozenset([len(self.trace.units)])
            self.trace.units.append(unit)

    def _fuse_projections(self, start: int) -> None:
        """Offer query, key and value as one more unit, where the PyTorch model has a layer of that size."""
        parts = self.trace.units[start : start + 3]
        outputs = [part.outputs[0].reshape(*part.input.shape[:-1], -1) for part in parts]
        size = sum(output.shape[-1] for output in outputs), parts[0].input.shape[-1]
        if size in self.fused_sizes and all(np.array_equal(part.input, parts[0].input) for part in parts):
            recipes = {role: stacked([part.recipes for part in parts], role) for role in parts[0].recipes}
            self.trace.units.append(replace(parts[0], outputs=[np.concatenate(outputs, -1)], recipes=recipes))


def _over_all_steps(layer: Any, x: Any, training: bool | None) -> Any:
    """TimeDistributed as one call of its layer, with time folded into the batch as a port does it."""
    y = layer(ops.reshape(x, (-1, *x.shape[2:])), training=training)
    return ops.reshape(y, (*x.shape[:2], *y.shape[1:]))


def trace_keras(
    model: Any, run: Callable[[], list[Any]], whole_attention: bool, fused_sizes: frozenset[tuple[int, ...]]
) -> Trace:
    """Record `run()`, which calls `model`. Attention is one unit, or else its projections are units."""
    recorder = _Recorder(whole_attention, fused_sizes)
    nested = model._flatten_layers()
    operations = [operation for layer in nested for operation in getattr(layer, "operations", [])]
    with ExitStack() as stack:
        for operation in {id(operation): operation for operation in (*nested, *operations)}.values():
            stack.enter_context(overridden(operation, call=partial(recorder.call, operation, operation.call)))
        outputs = run()
    recorder.trace.outputs = [as_numpy(tensor) for tensor in outputs]
    recorder.trace.output_follows = [recorder.follows([tensor]) for tensor in outputs]
    return recorder.trace
