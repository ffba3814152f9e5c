"""Undoing the build of a Keras model. A subclassed model cannot be copied, so it is built and put back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

CONTAINERS = (dict, list, set)


def is_built(model: Any) -> bool:
    return all(layer.built for layer in model._flatten_layers())


@contextmanager
def left_unbuilt(model: Any) -> Iterator[None]:
    """Afterwards, the layers that were not built have no weights again and take any input shape."""
    saved = [] if is_built(model) else _contents(model)
    try:
        yield
    finally:
        for kind, container, items in saved:
            # Through the base class, because Keras's own containers track and lock what is put in them.
            kind.clear(container)
            (list.extend if kind is list else kind.update)(container, items)


def _contents(model: Any) -> list[tuple[Any, Any, Any]]:
    """Every container that the layers keep their state in, with its base class and a shallow copy."""
    found: dict[int, tuple[Any, Any, Any]] = {}
    pending = [model]
    while pending:
        item = pending.pop()
        if isinstance(item, keras.Layer):
            pending += [vars(item), vars(item._tracker)]
        elif (kind := next((k for k in CONTAINERS if isinstance(item, k)), None)) and id(item) not in found:
            items = kind.copy(item)
            found[id(item)] = kind, item, items
            pending += items.values() if isinstance(items, dict) else items
    return list(found.values())
