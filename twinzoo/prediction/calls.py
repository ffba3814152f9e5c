"""One call for each use of a model.

With `out`, rows stream through the model and into the file. The result is whole all the same: its large
arrays are then read-only memory maps.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from model_specs.errors import InputError
from model_specs.files import PathLike
from model_specs.randomness import generator
from twinzoo.data import Dataset
from twinzoo.prediction.output import Output
from twinzoo.prediction.results import Encoding, Ids, Prediction, Reconstruction, Samples
from twinzoo.predictor import Predictor, Ref

_NUMBERS = (".csv", ".npy")
_NUMBERS_OR_PICTURE = (*_NUMBERS, ".png")
_MOST_IN_A_PICTURE = 1024


def predict(
    ref: Ref,
    data: Any,
    *,
    out: PathLike | None = None,
    framework: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Prediction:
    """A classifier's labels and probabilities, or a regressor's values.

    Args:
        ref: A run, a checkpoint, `name:dataset` or a model of either side.
        data: Anything that `load_data` takes. Its test split is used, or all rows where there is none.
        out: A .csv file for ids and answers, or a .npy file for the probabilities or values alone.
        framework: "keras" or "torch".
        device: auto, cpu, cuda, cuda:N or mps.
        overwrite: Replace what is at `out`, once the new file is whole.
        reading: Options for `load_data`.
    """
    output = Output(out, _NUMBERS, overwrite)
    predictor = Predictor(ref, framework, device)
    predictor.require("Predicting", "classifier", "regressor")
    dataset = _read(predictor, data, reading or {})
    split, classifies = dataset.held_out, predictor.spec.kind == "classifier"
    answer = predictor.probabilities if classifies else predictor.outputs
    (values,) = output.collect([answer(split.inputs(rows))] for rows in predictor.batches(len(split)))
    class_names = predictor.class_names if classifies else None
    return output.write(Prediction(_ids(dataset), values, class_names, dataset.describe()))


def encode(
    ref: Ref,
    data: Any,
    *,
    out: PathLike | None = None,
    framework: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Encoding:
    """An autoencoder's codes, or a VAE's posterior means. The arguments are those of `predict`."""
    output = Output(out, _NUMBERS, overwrite)
    predictor = Predictor(ref, framework, device)
    predictor.require("Encoding", "autoencoder", "vae")
    dataset = _read(predictor, data, reading or {})
    split = dataset.held_out
    (codes,) = output.collect([predictor.encode(split.inputs(rows))] for rows in predictor.batches(len(split)))
    return output.write(Encoding(_ids(dataset), codes, dataset.describe()))


def reconstruct(
    ref: Ref,
    data: Any,
    *,
    out: PathLike | None = None,
    framework: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Reconstruction:
    """An autoencoder's reconstructions, with each sample's error. The arguments are those of `predict`.

    `out` is a .csv file for the errors and a table's columns, a .npy file for the reconstructions, or a .png
    file for the first images above their reconstructions.
    """
    output = Output(out, _NUMBERS_OR_PICTURE, overwrite)
    predictor = Predictor(ref, framework, device)
    predictor.require("Reconstructing", "autoencoder", "vae")
    output.require_drawable(predictor.spec)
    dataset = _read(predictor, data, reading or {})
    split = dataset.held_out
    inputs = map(split.inputs, predictor.batches(len(split)))
    pairs = ((x, predictor.outputs(x)) for x in inputs)
    rebuilt, errors = output.collect([again, predictor.errors(x, again)] for x, again in pairs)
    columns = predictor.preprocessing.columns
    return output.write(Reconstruction(_ids(dataset), rebuilt, errors, split, columns, dataset.describe()))


def sample(
    ref: Ref,
    count: int = 64,
    *,
    seed: int = 0,
    out: PathLike | None = None,
    framework: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Samples:
    """Decode `count` draws from a VAE's prior. One seed gives the same samples on both sides.

    `out` is a .csv, .npy or .png file. The other arguments are those of `predict`.
    """
    output, source = Output(out, _NUMBERS_OR_PICTURE, overwrite), generator(seed, "samples")
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}.")
    if output.is_picture and count > _MOST_IN_A_PICTURE:
        raise InputError(f"A picture holds {_MOST_IN_A_PICTURE:,} samples at most. Write more to a .npy file.")
    predictor = Predictor(ref, framework, device)
    predictor.require("Sampling", "vae")
    output.require_drawable(predictor.spec)
    sizes = (len(range(count)[rows]) for rows in predictor.batches(count))
    draws = (source.standard_normal((size, *predictor.spec.latent_shape), "float32") for size in sizes)
    codes, samples = output.collect([drawn, predictor.decode(drawn)] for drawn in draws)
    return output.write(Samples(samples, codes, predictor.preprocessing.columns))


def _read(predictor: Predictor, data: Any, reading: Mapping[str, Any]) -> Dataset:
    """Labels are looked for, to keep them from the features. Faulty or unknown ones stop no prediction."""
    try:
        return predictor.read(data, **reading)
    except InputError:
        if "label" not in reading:
            with suppress(InputError):
                return predictor.read(data, label="none", **reading)
        raise


def _ids(dataset: Dataset) -> Ids:
    split = dataset.held_out
    return range(len(split)) if split.ids is None else split.ids
