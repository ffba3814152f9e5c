"""Recording a PyTorch forward pass: stock layers and functional calls alike."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from parity.porting.torch_graph import Graph, Node, Value, tap, tensors_in
from parity.porting.torch_rnn import can_unstack, unstacked_forward

FAMILIES = {
    "linear": "linear",
    "conv": "linear",
    "conv_transpose": "transposed",
    "batch_norm": "batch_norm",
    "layer_norm": "layer_norm",
    "rms_norm": "layer_norm",
    "group_norm": "group_norm",
    "instance_norm": "group_norm",
    "prelu": "prelu",
    "embedding": "embedding",
    "recurrent": "recurrent",
    "multi_head_attention_forward": "attention",
}


VALUE_READERS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__")


def family(node: Node) -> str | None:
    """The type of layer with weights that this call is, in the words that the Keras side uses too."""
    return FAMILIES.get(re.sub(r"\dd$", "", node.name)) if node.args else None


def _is_stock(module: nn.Module) -> bool:
    childless = isinstance(module, nn.MultiheadAttention) or not any(module.children())
    return childless and type(module).forward.__module__.startswith("torch.nn.")


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.graph = Graph()
        self.modules: list[tuple[str, nn.Module]] = []
        # Holding each tensor keeps its id from being used again.
        self._seen: dict[int, tuple[Tensor, Value]] = {}
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            self.graph.weights[self.value_of(tensor)] = name

    def _new_value(self, tensor: Tensor) -> Value:
        value = Value(tuple(tensor.shape), tensor.dtype)
        self._seen[id(tensor)] = tensor, value
        return value

    def value_of(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._seen:
            self.graph.given[self._new_value(tensor)] = tensor.detach().clone()
        return self._seen[id(tensor)][1]

    def add_tap(self, source: Value, rebind: Tensor | None = None) -> Value:
        output = Value(source.shape, source.dtype) if rebind is None else self._new_value(rebind)
        self.graph.nodes.append(Node(len(self.graph.nodes), tap, (source,), {}, (output,)))
        return output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        traced_args, traced_kwargs = pytree.tree_map_only(Tensor, self.value_of, (tuple(args), kwargs))
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version = None if first is None else first._version
        result = func(*args, **kwargs)
        in_place = first is not None and first._version != version
        if func.__name__ in VALUE_READERS or (in_place and args[0]._base is not None):
            self.graph.has_side_channels = True
        if result is first and first is not None and not in_place:
            if "dropout" not in func.__name__:
                return result
            result = first.view_as(first)  # Idle dropout returns its input, which others may use as well.
        if outputs := tensors_in(first if in_place else result):
            self._record(Node(0, func, traced_args, traced_kwargs, in_place=in_place), outputs)
        return result

    def _record(self, call: Node, outputs: list[Tensor]) -> None:
        path, module = self.modules[-1] if self.modules else ("", None)
        has_weights = family(call) is not None
        args = (self.add_tap(call.args[0]), *call.args[1:]) if has_weights else call.args
        layer = module if module is not None and _is_stock(module) else None
        values = tuple(map(self._new_value, outputs))
        index = len(self.graph.nodes)
        self.graph.nodes.append(Node(index, call.function, args, call.kwargs, values, path, layer, call.in_place))
        if has_weights:
            self.add_tap(values[0], rebind=outputs[0])

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        def enter(path: str, module: nn.Module, _: Any) -> None:
            self.modules.append((path, module))

        def leave(*_: Any) -> None:
            self.modules.pop()

        with ExitStack() as stack:
            for path, module in model.named_modules():
                stack.enter_context(module.register_forward_pre_hook(partial(enter, path)))
                stack.enter_context(module.register_forward_hook(leave))
                if can_unstack(module):
                    stack.enter_context(patch.object(module, "forward", partial(unstacked_forward, module)))
            with self, torch.no_grad():
                yield


def trace_torch(model: nn.Module, inputs: list[Tensor], call: Callable[[list[Tensor]], list[Tensor]]) -> Graph:
    """Record `call(inputs)`, which runs `model`. Taps frame the pass and every call with weights."""
    recorder = _Recorder(model)
    graph = recorder.graph
    for tensor in inputs:
        graph.inputs.append(recorder.value_of(tensor))
        recorder.add_tap(graph.inputs[-1], rebind=tensor)
    with recorder.watching(model):
        outputs = call(inputs)
    graph.outputs = [recorder.add_tap(recorder.value_of(tensor)) for tensor in outputs]
    return graph
