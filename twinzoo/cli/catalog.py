"""`list` and `show`. Neither imports a framework."""

from typing import Annotated

import typer

from twinzoo.cli import shared


def list_models(as_json: shared.Json = False) -> None:
    """List the catalog's models and their pretrained weights."""
    from rich.table import Table

    from model_specs import CATALOG, get_spec
    from model_specs.pretrained import pretrained_files
    from model_specs.record import show_shape

    table, models = Table("model", "input", "parameters", "pretrained", "what it is", box=None), []
    for name, build in CATALOG.items():
        spec = get_spec(name)
        datasets = [ref.partition(":")[2] for ref in pretrained_files() if ref.startswith(f"{name}:")]
        facts = {
            "name": name,
            "kind": spec.kind,
            "input_shape": spec.input_shape,
            "parameters": spec.parameter_count,
        }
        models.append(facts | {"pretrained": datasets, "summary": build.__doc__})
        table.add_row(
            name, show_shape(spec.input_shape), f"{spec.parameter_count:,}", " ".join(datasets), build.__doc__
        )
    table.columns[0].no_wrap = True
    shared.emit(as_json, {"models": models}, table)


def show(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A catalog name, a spec file or a trained model.")],
    settings: shared.Settings = None,
    toml: Annotated[bool, typer.Option("--toml", help="Print it as a spec file to start from.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Show a model's layers, objective and recipes."""
    from rich.table import Table

    from model_specs import get_spec, to_toml
    from model_specs.options import ModelSource, is_checkpoint
    from model_specs.record import show_shape

    source: ModelSource = model
    origin = {}
    if is_checkpoint(model):
        from model_specs.checkpoint import Checkpoint  # imports NumPy

        stored = Checkpoint.read(model)
        source, origin = stored.spec, stored.origin
    spec = get_spec(source, **shared.parse_settings(settings))
    if toml:
        print(to_toml(spec), end="")
        return

    table = Table("layer", "output", "parameters", "settings", box=None)
    for node in spec.nodes:
        shown = node.layer.model_dump(exclude={"activation", "function", "layers", "shortcut"}, exclude_defaults=True)
        shown.pop("type")
        table.add_row(
            node.name,
            show_shape(node.output_shape),
            shared.figure(node.parameter_count or None),
            _pairs(shown),
        )
    lines = {
        "objective": _pairs({"loss": spec.loss} | spec.objective.model_dump(exclude_defaults=True, exclude={"loss"})),
        **{
            f"{name} recipe": _pairs(
                recipe.model_dump(include=_RECIPE_BASICS) | recipe.model_dump(exclude_defaults=True)
            )
            for name, recipe in (("default", spec.recipe), ("classic", spec.classic_recipe))
            if recipe
        },
        "trained": _pairs(origin),
    }
    layers = [{"name": n.name, "output_shape": n.output_shape, "parameters": n.parameter_count} for n in spec.nodes]
    facts = {"name": spec.name, "kind": spec.kind, "parameters": spec.parameter_count, "layers": layers}
    shared.emit(
        as_json,
        facts | {"spec": spec.model_dump(mode="json"), "origin": origin},
        f"{spec.name}: {spec.kind}, input {show_shape(spec.input_shape)}, {spec.parameter_count:,} parameters\n",
        table,
        "",
        *(f"{title}: {text}" for title, text in lines.items() if text),
    )


_RECIPE_BASICS = {"epochs", "batch_size", "optimizer", "learning_rate"}


def _pairs(settings: dict[str, object]) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())
