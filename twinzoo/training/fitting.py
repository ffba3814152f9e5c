"""Fitting a spec to the data that it is to be trained on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from model_specs.errors import InputError
from model_specs.layers import Convolution
from model_specs.model import ModelSpec, Scaling
from model_specs.options import ModelSource, get_spec, in_catalog
from model_specs.randomness import generator
from model_specs.recipe import Recipe
from twinzoo.data import Dataset, Split
from twinzoo.data.memory import BLOCK_BYTES, gather, sample

_TUNED_PIXEL_SUM = 120.0
_SHORT_RUN_STEPS = 2000


@dataclass(frozen=True)
class Rows:
    """Some rows of a split, by number, so that nothing is copied."""

    split: Split
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)


def fit_shapes(model: ModelSource, recipe: str, options: dict[str, Any], data: Dataset) -> ModelSpec:
    """The spec with the data's input shape, and its number of classes or targets."""
    plain, read, y = get_spec(model), data.preprocessing, data.train.y
    if plain.input_scaling or plain.target_scaling:  # they belong to earlier data
        model = plain.replace(input_scaling=None, target_scaling=None)
    facts: dict[str, Any] = {"input_shape": read.shape}
    if not plain.reconstructs:
        if y is None:
            raise InputError(f"A {plain.kind} needs labels, and {data.name} has none. Use --label or --labels.")
        facts |= {"classes": len(read.class_names or ())} if plain.kind == "classifier" else {"targets": y[0].size}
    for key, fact in facts.items():
        if key in options and not np.array_equal(np.ravel(options[key]), np.ravel(fact)):
            raise InputError(f"{key} is set to {options[key]}, and {data.name} has {fact}. Leave {key} out.")
    if facts.get("classes", 2) < 2:
        raise InputError(f"A classifier needs two classes or more, and {data.name} has one class.")
    suited: dict[str, Any] = {}
    if read.kind == "table" and plain.reconstructs:
        suited = _table_defaults(model, plain, options, read.shape[0])
    elif read.kind == "image" and in_catalog(model) and recipe == "tuned" and not plain.has(Convolution):
        rate = get_spec(model, **{key: options[key] for key in options.keys() & {"optimizer"}}).recipe.learning_rate
        suited = {"learning_rate": _rate_for_brightness(rate, data.train)}
    spec = get_spec(model, recipe, **suited | options | facts)
    if spec.kind == "vae" and in_catalog(model) and recipe == "tuned" and _is_short(spec.recipe, len(data.train)):
        # From Glorot weights the code hardly depends on the input at first, and a short run ends before it does.
        return get_spec(spec, initializer=options.get("initializer", "he_uniform"))
    return spec


def _is_short(recipe: Recipe, rows: int) -> bool:
    epoch_steps = (
        1 if recipe.batch_size == "full" else math.ceil(min(rows, recipe.max_rows or rows) / recipe.batch_size)
    )
    return epoch_steps * recipe.epoch_count(epoch_steps) < _SHORT_RUN_STEPS


def _rate_for_brightness(rate: float, images: Split) -> float:
    """A dense model's tuned rate, lowered for images that are larger or brighter than MNIST's.

    Pixels are all positive, so a step of Adam moves a unit's input by the rate times their sum. Left at MNIST's
    rate, most ReLU units die on photographs.
    """
    some = sample(images.x, 1000)
    pixel_sum = some.sum(dtype=np.float64) / len(some) / images.pixel_max
    return float(f"{rate * _TUNED_PIXEL_SUM / max(pixel_sum, _TUNED_PIXEL_SUM):.2g}")


def _table_defaults(model: ModelSource, spec: ModelSpec, options: dict[str, Any], columns: int) -> dict[str, Any]:
    """An autoencoder's defaults are made for pixels. Where the user chose nothing else, these suit columns."""
    defaults: dict[str, Any] = {}
    if "output_activation" not in spec.model_fields_set and options.get("loss", spec.objective.loss) != "bce":
        defaults["output_activation"] = "linear"
    # A code as wide as the input only learns to copy it.
    too_wide = in_catalog(model) and not spec.objective.sparsity_weight and (spec.latent_dim or 0) >= columns
    if too_wide and "widths" not in options:
        defaults["latent_dim"] = max(columns // 2, 1)
    return defaults


def hold_out(data: Dataset, recipe: Recipe, seed: int) -> tuple[Rows, Rows | None]:
    """The rows to train on, and those to validate on. The test split has no part in either."""
    order = generator(seed, "split").permutation(len(data.train))
    if data.validation is not None:
        held, validation = 0, Rows(data.validation, np.arange(len(data.validation)))
    else:
        held = int(len(order) * recipe.validation_split)
        validation = Rows(data.train, np.sort(order[:held]))
    if recipe.patience and not len(validation):
        raise InputError("Early stopping needs validation rows. Raise --validation-split, or leave patience out.")
    return Rows(data.train, np.sort(order[held:][: recipe.max_rows])), validation if len(validation) else None


def fit_scaling(spec: ModelSpec, data: Dataset, training: Rows) -> ModelSpec:
    """The spec with the scaling of a table's columns, from the training rows alone."""
    to_unit_range = spec.reconstructs and spec.squashes
    if data.preprocessing.kind == "table" and (data.needs_scaling or to_unit_range):
        spec = spec.replace(input_scaling=_scaling(training.split.x, training.numbers, to_unit_range))
    generated = data.preprocessing.kind == "table" and not data.needs_scaling
    if spec.kind == "regressor" and training.split.y is not None and not generated:
        targets = training.split.y.reshape(len(training.split), -1)
        spec = spec.replace(target_scaling=_scaling(targets, training.numbers, to_unit_range=False))
    return spec


def _scaling(table: np.ndarray, rows: np.ndarray, to_unit_range: bool) -> Scaling:
    # Sums are taken from the first row on, so that a large offset does not swallow a small spread.
    origin = table[rows[0]].astype(np.float64)
    total, squares, low, high = (np.zeros_like(origin) for _ in range(4))
    for chunk in np.array_split(rows, min(len(rows) * origin.nbytes // BLOCK_BYTES + 1, len(rows))):
        values = gather(table, chunk) - origin
        total, squares = total + values.sum(axis=0), squares + np.square(values).sum(axis=0)
        low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
    mean = total / len(rows)
    deviation = np.sqrt(np.maximum(squares / len(rows) - np.square(mean), 0))
    offset, spread = (origin + low, high - low) if to_unit_range else (origin + mean, deviation)
    # Rounded to float32, so that they are the same numbers in every precision.
    offset, spread = offset.astype(np.float32), spread.astype(np.float32)
    return Scaling(offset=offset.tolist(), spread=np.where(spread > 0, spread, 1).tolist())
