"""A PyTorch forward pass as a list of calls, any part of which can be run again with changes."""

import inspect
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import get_testing_overrides
from torch.utils import _pytree as pytree

# What a call raises when a change, or a tensor from the other side, does not suit it.
CALL_ERRORS = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Value:
    """One tensor of the traced pass. An in-place call makes a new one."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.array(array, order="C", copy=None), dtype=self.dtype)


def as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def tap(input: Tensor) -> Tensor:
    """Marks a place where the two sides meet, and where a call that is missing can be put in."""
    return input


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """Argument names and defaults. PyTorch keeps the signatures of its built-in functions in a table."""
    for candidate in (function, get_testing_overrides().get(function)):
        if inspect.isfunction(candidate):
            parameters = inspect.signature(candidate).parameters.values()
            if named := {p.name: p.default for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD}:
                return named
    return {}


@dataclass(frozen=True, eq=False)
class Node:
    """One call. `path` names the module that made it, and `layer` is that module if it is a stock layer."""

    index: int
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Value, ...] = ()
    path: str = ""
    layer: nn.Module | None = None
    in_place: bool = False
    before: Callable[[Tensor], Tensor] = tap
    after: Callable[[Tensor], Tensor] = tap

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__).strip("_")

    @cached_property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(leaf, Value)]

    @property
    def _positional(self) -> dict[str, Any]:
        names = list(_parameters(self.function))
        return {names[i] if i < len(names) else f"argument {i}": value for i, value in enumerate(self.args)}

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        defaults = {k: v for k, v in _parameters(self.function).items() if v is not inspect.Parameter.empty}
        defaults |= {"correction": 1} if self.name in ("var", "std") else {}  # The table lacks it.
        return {**self._positional, **defaults, **self._positional, **self.kwargs}

    @cached_property
    def weights(self) -> dict[str, Value]:
        """The tensors that the call takes as its weights, by their roles: the names of those arguments."""
        named = self.arguments.items()
        return {role: v for role, v in named if isinstance(v, Value) and re.search("weight|bias|running", role)}

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that hold no tensor."""
        return {
            name: value
            for name, value in self.arguments.items()
            if name not in ("inplace", "out")
            and not name.startswith("_")
            and not pytree.tree_any(lambda leaf: isinstance(leaf, Value), value)
        }

    def changed(self, changes: Mapping[str, Any]) -> "Node":
        positional = self._positional
        keywords = {name: value for name, value in changes.items() if name not in positional}
        args = tuple(changes.get(name, value) for name, value in positional.items())
        return replace(self, args=args, kwargs={**self.kwargs, **keywords})

    def run(self, values: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
        args, kwargs = pytree.tree_map_only(Value, values.__getitem__, (list(self.args), self.kwargs))
        if args:
            args[0] = self.before(args[0].clone() if self.in_place else args[0])
        result = self.function(*args, **kwargs)
        first, *rest = [args[0]] if self.in_place else tensors_in(result)
        return dict(zip(self.outputs, [self.after(first), *rest], strict=True))

    def __str__(self) -> str:
        if self.layer is not None and not any(self.layer.children()):
            return repr(self.layer)
        return f"{self.name}({listed({k: v for k, v in self.settings.items() if v is not None})})"


Patches = Mapping[int, Node]  # Changed calls, by the index of the call that each replaces.
NO_PATCHES: Patches = {}


def listed(arguments: Mapping[str, Any]) -> str:
    """Arguments as they are written in a call."""
    return ", ".join(f"{k}={v!r}" if k.isidentifier() else repr(v) for k, v in arguments.items())


def tensors_in(structure: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(structure) if isinstance(leaf, Tensor)]


@dataclass
class Graph:
    """`weights` names the parameters and buffers; `given` holds them, the inputs and all other constants.

    A replay may be unfaithful if the pass `has_side_channels`: it reads values into Python, or writes
    through a view.
    """

    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    weights: dict[Value, str] = field(default_factory=dict)
    given: dict[Value, Tensor] = field(default_factory=dict)
    has_side_channels: bool = False

    @cached_property
    def producer(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def consumers(self) -> dict[Value, list[Node]]:
        found: dict[Value, list[Node]] = {value: [] for value in (*self.given, *self.producer)}
        for node in self.nodes:
            for value in node.inputs:
                found[value].append(node)
        return found

    def cone(self, targets: Iterable[Value], known: Container[Value] = (), patches: Patches = NO_PATCHES) -> list[Node]:
        """The calls that lead from the `known` values to `targets`, in order."""
        found: set[Node] = set()
        pending = list(targets)
        while pending:
            value = pending.pop()
            node = self.producer.get(value)
            if node is not None and value not in known and node not in found:
                found.add(node)
                pending += patches.get(node.index, node).inputs
        return sorted(found, key=lambda node: node.index)

    def downstream(self, start: Node) -> list[Node]:
        """`start` and every call that depends on it, in order."""
        found, reached = [start], set(start.outputs)
        for node in self.nodes[start.index + 1 :]:
            if not reached.isdisjoint(node.inputs):
                found.append(node)
                reached.update(node.outputs)
        return found

    def run(self, targets: Iterable[Value], known: Mapping[Value, Tensor], patches: Patches) -> dict[Value, Tensor]:
        """`known` and the values on the way to `targets`. It ends early at a call that fails."""
        values = dict(known)
        for node in self.cone(targets, known, patches):
            try:
                values.update(patches.get(node.index, node).run(values))
            except CALL_ERRORS:
                break
        return values

    def module_near(self, node: Node) -> str:
        """The stock layer that made this call, or else the nearest one after it, or else the last before."""
        if node.layer is not None:
            return node.path
        nearby = [*self.downstream(node), *reversed(self.cone(node.inputs))]
        return next((other.path for other in nearby if other.layer is not None), node.path)
