"""Files that run without twinzoo. Each is reloaded and compared with the model before it is put in place."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from model_specs.checkpoint import Checkpoint
from model_specs.difference import difference
from model_specs.errors import InputError, MismatchError, suggest
from model_specs.exported import DESCRIPTION_FILE, Entry
from model_specs.files import PathLike, require_free, staged
from model_specs.model import ModelSpec
from model_specs.randomness import generator
from model_specs.record import Shape, channels_first_shape
from twinzoo.frameworks import Framework, Side, require
from twinzoo.predictor import Predictor, Ref, checkpoint_of

FORMATS: dict[str, Framework] = {
    "savedmodel": "keras",
    "keras": "keras",
    "torchscript": "torch",
    "pt2": "torch",
    "onnx": "torch",
}
TOLERANCE = 1e-5
_ONE_FUNCTION = ("pt2", "onnx")
_BATCH_SIZES = (1, 2, 7)


@dataclass(frozen=True)
class Export:
    path: Path
    description: dict[str, Any]
    """What the file carries under the name twinzoo.json."""
    difference: float
    """The largest between the reloaded file and the model."""


def export(ref: Ref, format: str, out: PathLike, *, part: str = "model", overwrite: bool = False) -> Export:
    """Export a model trained on either side, for any batch size.

    Args:
        ref: A run, a checkpoint, `name:dataset` or a model of either side.
        format: savedmodel or keras, which take NHWC; torchscript, pt2 or onnx, which take NCHW.
        out: The file to write, or a SavedModel's folder.
        part: "model", or an autoencoder's "encoder" or "decoder" alone.
        overwrite: Replace what is at `out`, once the new file has passed its check.
    """
    if format not in FORMATS:
        raise InputError(f"{format!r} is not an export format. {suggest(format, FORMATS)}")
    path = _require_target(format, out, overwrite)
    stored = checkpoint_of(ref)
    checkpoint = replace(stored, weights={name: w.astype(np.float32) for name, w in stored.weights.items()})
    entries = _entries(checkpoint.spec, part)[: 1 if format in _ONE_FUNCTION else None]
    require(FORMATS[format], f"The {format} format")
    predictor = Predictor(checkpoint, FORMATS[format], "cpu")
    description = _describe(predictor, format, entries)
    exporter = Side(FORMATS[format]).export
    with staged(path, overwrite) as draft:
        exporter.write(format, checkpoint, entries, json.dumps(description, indent=1), draft)
        functions = exporter.read(format, entries, draft)
        gap = max(_gap(predictor, checkpoint, *pair) for pair in zip(entries, functions, strict=True))
        if not gap <= TOLERANCE:
            raise MismatchError(
                f"The {format} file differs from the model by {gap:.1e}, above {TOLERANCE:.0e}. Nothing was written."
            )
    return Export(path, description, gap)


def _require_target(format: str, out: PathLike, overwrite: bool) -> Path:
    path = require_free(out, overwrite)
    if format == "keras" and path.suffix != ".keras":
        raise InputError(f"Keras opens only files whose names end in .keras. Use {path.name}.keras.")
    # Replacing a folder deletes all that is in it.
    if path.is_dir() and any(path.iterdir()) and not (path / "assets.extra" / DESCRIPTION_FILE).exists():
        raise InputError(f"{path} is a folder that holds other things than an export. Choose another path.")
    return path


def _entries(spec: ModelSpec, part: str) -> list[Entry]:
    parts = {"model": [Entry("call", spec.input_shape, spec.output_shape)]}
    if spec.reconstructs:
        parts["encoder"] = [Entry("encode", spec.input_shape, spec.latent_shape)]
        parts["decoder"] = [Entry("decode", spec.latent_shape, spec.output_shape)]
        parts["model"] += parts["encoder"] + parts["decoder"]
    if part not in parts:
        raise InputError(f"{spec.name} has no part {part!r}. {suggest(part, parts)}")
    return parts[part]


def _describe(predictor: Predictor, format: str, entries: list[Entry]) -> dict[str, Any]:
    spec, read, first = predictor.spec, predictor.preprocessing, FORMATS[format] == "torch"

    def tensor(shape: Shape, holds: str) -> dict[str, Any]:
        layout = "NC" if len(shape) == 1 else "NCHW" if first else "NHWC"
        native = channels_first_shape(shape) if first else shape
        return {"shape": [None, *native], "dtype": "float32", "layout": layout, "holds": holds}

    samples = "pixels in 0..1" if read.kind == "image" else "raw columns; any scaling is inside the model"
    answers = {"classifier": "logits", "regressor": "targets, in their own units"}.get(spec.kind, samples)
    holds = {"call": (samples, answers), "encode": (samples, "codes"), "decode": ("codes", samples)}
    functions = {
        "call" if entry is entries[0] else entry.method: {
            "input": tensor(entry.input_shape, holds[entry.method][0]),
            "output": tensor(entry.output_shape, holds[entry.method][1]),
        }
        for entry in entries
    }
    about = read.model_dump(mode="json", include={"columns", "background"}, exclude_none=True)
    if read.kind == "image":
        about |= {
            "range": [0, 1],
            "divide_pixels_by": read.pixel_max if predictor.model.preprocessing else 255,
        }
    if spec.kind == "classifier":
        about["class_names"] = list(predictor.class_names)
    return {"model": spec.name, "kind": spec.kind, "format": format, "functions": functions} | about


def _gap(predictor: Predictor, checkpoint: Checkpoint, entry: Entry, function: Any) -> float:
    source, scaling = generator(0, "export"), checkpoint.spec.input_scaling
    x = source.random((sum(_BATCH_SIZES), *entry.input_shape))
    x = (x * scaling.spread + scaling.offset if scaling and entry.method != "decode" else x).astype(np.float32)
    expected = {"call": predictor.outputs, "encode": predictor.encode, "decode": predictor.decode}[entry.method](x)
    found = np.concatenate([function(batch) for batch in np.split(x, np.cumsum(_BATCH_SIZES)[:-1])])
    return difference(found, expected)
