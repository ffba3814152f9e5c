"""From a catalog name, a spec or a spec file, and flat options, to one spec."""

import inspect
import os
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from model_specs.catalog import CATALOG
from model_specs.errors import InputError, suggest
from model_specs.files import PathLike
from model_specs.hidden import Hidden
from model_specs.model import ModelSpec
from model_specs.objective import Objective
from model_specs.recipe import Recipe
from model_specs.record import Sizes
from model_specs.spec_file import read_spec
from model_specs.validation import explained

ModelSource = ModelSpec | PathLike

_MODEL_OPTIONS = ("input_shape", "classes", "targets", "latent_dim", "initializer", "output_activation")
_RECIPE_OPTIONS = tuple(name for name in Recipe.model_fields if name != "changes")
OPTIONS = (*_MODEL_OPTIONS, *Objective.model_fields, *_RECIPE_OPTIONS)
"""What every spec takes. Catalog models also take the fields of `Hidden`."""


def get_spec(model: ModelSource, /, recipe: str | None = None, **options: Any) -> ModelSpec:
    """The spec of `model`, with `options` applied.

    With a `recipe`, "tuned" or "classic", it is the spec as that recipe trains it: the recipe's own changes to
    the model are made, and the options come after them.
    """
    if not isinstance(model, ModelSpec | str | os.PathLike):
        raise InputError(f"Expected a catalog name, a spec or a spec file, and got a {type(model).__name__}.")
    if in_catalog(model):
        with explained(str(model)):
            spec, options = _from_catalog(str(model), options)
    else:
        spec = model if isinstance(model, ModelSpec) else _from_file(Path(model))
        _refuse_unknown(spec.name, options, OPTIONS)
    with explained(spec.name):
        return _apply(_with_recipe(spec, recipe) if recipe else spec, options)


def in_catalog(model: object) -> bool:
    return isinstance(model, str) and model in CATALOG


def is_checkpoint(ref: ModelSource) -> bool:
    """Whether `ref` is meant as stored weights, and not as a catalog name, a spec or a spec file."""
    if not isinstance(ref, str | os.PathLike) or in_catalog(ref):
        return False
    if not (path := Path(ref)).is_file():
        return path.is_dir() or path.suffix == ".safetensors" or ":" in path.name
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(9)[5:] == b"\0\0\0{"  # a header's length, then its JSON


def _from_catalog(name: str, options: dict[str, Any]) -> tuple[ModelSpec, dict[str, Any]]:
    """The architecture, and the options that its function did not take."""
    build = CATALOG[name]
    own = [*Hidden.model_fields, *(key for key in inspect.signature(build).parameters if key != "options")]
    _refuse_unknown(name, options, tuple(dict.fromkeys((*own, *OPTIONS))))
    taken = {key: value for key, value in options.items() if key in own}
    if "input_shape" in taken:
        taken["input_shape"] = TypeAdapter(Sizes).validate_python(taken["input_shape"])
    return build(**taken).replace(name=name), {key: value for key, value in options.items() if key not in own}


def _from_file(path: Path) -> ModelSpec:
    if is_checkpoint(path):
        raise InputError(
            f"{path} is a folder or a trained model, and a catalog name or a spec file is needed here. "
            "To go on training, use --resume, or load the model in Python."
        )
    if path.is_file():
        return read_spec(path)
    if path.suffix or path.parent != Path():
        raise InputError(f"There is no spec file {path}.")
    raise InputError(f"{str(path)!r} is neither a catalog model nor a spec file. {suggest(str(path), CATALOG)}")


def _refuse_unknown(name: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in options:
        if key not in known:
            advice = "Change its layers in the spec itself." if key in Hidden.model_fields else suggest(key, known)
            raise InputError(f"{name} has no option {key!r}. {advice}")


def _with_recipe(spec: ModelSpec, name: str) -> ModelSpec:
    recipes = {"tuned": spec.recipe, "classic": spec.classic_recipe}
    if str(name) not in recipes:
        raise InputError(f"There is no recipe {name!r}. {suggest(str(name), recipes)}")
    if (recipe := recipes[name]) is None:
        raise InputError(f"{spec.name} has no classic recipe. Add [classic_recipe] to it, or use the default.")
    _refuse_unknown(f"The recipe of {spec.name}", recipe.changes, OPTIONS)
    return _apply(spec.replace(recipe=recipe.replace(changes={}), classic_recipe=None), recipe.changes)


def _apply(spec: ModelSpec, options: dict[str, Any]) -> ModelSpec:
    def among(names: Any) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key in names}

    def yielding(recipe: Recipe) -> Recipe:
        return recipe.replace(changes={key: value for key, value in recipe.changes.items() if key not in options})

    if not options:
        return spec
    return spec.replace(
        **among(_MODEL_OPTIONS),
        objective=spec.objective.replace(**among(Objective.model_fields)),
        recipe=yielding(spec.recipe).replace(**_implied(spec, options) | among(_RECIPE_OPTIONS)),
        classic_recipe=spec.classic_recipe and yielding(spec.classic_recipe),
    )


def _implied(spec: ModelSpec, options: dict[str, Any]) -> dict[str, Any]:
    """Settings of the recipe that lose their sense under these options."""
    implied: dict[str, Any] = {"min_steps": 0} if "epochs" in options else {}
    old, new = spec.recipe.optimizer, str(options.get("optimizer", spec.recipe.optimizer))
    if new != old:
        # A rate suits one optimizer, and AdamW's decay would crush the weights as a part of the gradient.
        implied |= {"momentum": 0.0, "weight_decay": 0.01 if new == "adamw" else 0.0}
        if {old, new} != {"adam", "adamw"}:
            rates = {"sgd": 0.1 if spec.kind == "classifier" else 3e-3, "adagrad": 0.02}
            implied["learning_rate"] = rates.get(new, 1e-3)
    return implied
