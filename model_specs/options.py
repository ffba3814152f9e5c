"""From a catalog name, a spec or a spec file, and flat options, to one spec."""

import inspect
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
    if isinstance(model, str) and model in CATALOG:
        with explained(model):
            spec, options = _from_catalog(model, options)
    else:
        spec = model if isinstance(model, ModelSpec) else _from_file(Path(model))
        _refuse_unknown(spec.name, options, OPTIONS)
    with explained(spec.name):
        return _apply(_with_recipe(spec, recipe) if recipe else spec, options)


def _from_catalog(name: str, options: dict[str, Any]) -> tuple[ModelSpec, dict[str, Any]]:
    """The architecture, and the options that its function did not take."""
    build = CATALOG[name]
    own = [*Hidden.model_fields, *(key for key in inspect.signature(build).parameters if key != "options")]
    _refuse_unknown(name, options, (*own, *OPTIONS))
    taken = {key: value for key, value in options.items() if key in own}
    if "input_shape" in taken:
        taken["input_shape"] = TypeAdapter(Sizes).validate_python(taken["input_shape"])
    return build(**taken).replace(name=name), {key: value for key, value in options.items() if key not in own}


def _from_file(path: Path) -> ModelSpec:
    if path.is_file():
        return read_spec(path)
    if path.suffix or path.parent != Path():
        raise InputError(f"There is no spec file {path}.")
    raise InputError(
        f"{str(path)!r} is neither a catalog model nor a spec file. {suggest(str(path), CATALOG)}"
    )


def _refuse_unknown(name: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in options:
        if key not in known:
            advice = (
                "Change its layers in the spec itself." if key in Hidden.model_fields else suggest(key, known)
            )
            raise InputError(f"{name} has no option {key!r}. {advice}")


def _with_recipe(spec: ModelSpec, name: str) -> ModelSpec:
    recipes = {"tuned": spec.recipe, "classic": spec.classic_recipe}
    if name not in recipes:
        raise InputError(f"There is no recipe {name!r}. {suggest(name, recipes)}")
    if (recipe := recipes[name]) is None:
        raise InputError(
            f"{spec.name} has no classic recipe. Add [classic_recipe] to it, or use the default."
        )
    _refuse_unknown(f"The recipe of {spec.name}", recipe.changes, OPTIONS)
    return _apply(spec.replace(recipe=recipe.replace(changes={}), classic_recipe=None), recipe.changes)


def _apply(spec: ModelSpec, options: dict[str, Any]) -> ModelSpec:
    def among(names: Any) -> dict[str, Any]:
        return {key: value for key, value in options.items() if key in names}

    if not options:
        return spec
    # A number of epochs that is asked for is meant.
    exact = {"min_steps": 0} if "epochs" in options else {}
    return spec.replace(
        **among(_MODEL_OPTIONS),
        objective=spec.objective.replace(**among(Objective.model_fields)),
        recipe=spec.recipe.replace(**exact | among(_RECIPE_OPTIONS)),
    )
