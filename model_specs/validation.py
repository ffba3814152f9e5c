"""Pydantic's errors as one sentence: the key, the layer and a suggestion."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from model_specs.errors import InputError, suggest
from model_specs.layers import LayerSpec
from model_specs.model import ModelSpec
from model_specs.objective import Objective
from model_specs.recipe import Recipe
from model_specs.record import Record


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Turn a validation error into an `InputError` that starts with `source`."""
    try:
        yield
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is what helps.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{source}: {_sentence(first)}") from None


def _tables() -> dict[str, type[Record]]:
    """The record that each key or layer type stands for."""
    tables: dict[str, type[Record]] = {"objective": Objective, "recipe": Recipe, "classic_recipe": Recipe}
    pending = LayerSpec.__subclasses__()
    for layer in pending:
        pending += layer.__subclasses__()
        if not layer.model_fields["type"].is_required():
            tables[layer.model_fields["type"].default] = layer
    return tables


def _sentence(problem: Any) -> str:
    tables = _tables()
    table: type[Record] = ModelSpec
    places: list[str] = []
    for previous, key in zip((None, *problem["loc"]), problem["loc"], strict=False):
        if isinstance(key, int):
            if previous in ("layers", "encoder", "decoder", "shortcut"):
                places[-1] = f"layer {key + 1} of {previous!r}"
        elif isinstance(previous, int) and key in tables:
            places[-1] += f" ({key})"
            table = tables[key]
        elif key.isidentifier() or problem["type"] == "extra_forbidden":
            places.append(f"key {key!r}")
            if key in ("objective", "recipe", "classic_recipe"):
                table = tables[key]
    return ", ".join(places) + (": " if places else "") + _advice(problem, table)


def _advice(problem: Any, table: type[Record]) -> str:
    context, given = problem.get("ctx", {}), problem["input"]
    match problem["type"]:
        case "value_error":
            return str(context["error"])
        case "extra_forbidden":
            key = str(problem["loc"][-1])
            for home, record in (("objective", Objective), ("recipe", Recipe)):
                if table is ModelSpec and key in record.model_fields:
                    return f"it belongs under [{home}]."
            return f"there is no such key. {suggest(key, table.model_fields)}"
        case "missing":
            return "it is missing. Add it."
        case "union_tag_not_found":
            return "the key 'type' is missing. Add one, such as type = \"dense\"."
        case "literal_error" | "union_tag_invalid":
            word = str(context.get("tag", given))[:80]
            if word.lower() == "softmax":
                return "a classifier ends in logits, and its loss applies the softmax. Remove it."
            choices = re.findall(r"'(\w+)'", context.get("expected_tags") or context["expected"])
            return f"{word!r} is not known. {suggest(word, choices)}"
    return f"{problem['msg']}; got {given!r:.80}."
