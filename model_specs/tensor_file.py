"""Safetensors files with a versioned JSON header: the container of checkpoints and of training state."""

from pathlib import Path
from typing import TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from model_specs.errors import InputError
from model_specs.files import PathLike, staged
from model_specs.record import Record
from model_specs.validation import explained

FORMAT_VERSION = 1

Header = TypeVar("Header", bound=Record)


def write_tensors(path: PathLike, header: Record, tensors: dict[str, np.ndarray], overwrite: bool) -> None:
    metadata = {"twinzoo_format": str(FORMAT_VERSION), "twinzoo": header.model_dump_json()}
    content = safetensors.numpy.save({name: np.ascontiguousarray(t) for name, t in tensors.items()}, metadata)
    with staged(path, overwrite) as draft:
        draft.write_bytes(content)


def read_tensors(path: Path, header_type: type[Header]) -> tuple[Header, dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = _parse(path, file.metadata() or {}, header_type)
            names = file.keys()
            if any(file.get_slice(name).get_dtype() not in ("F32", "F64") for name in names):
                raise InputError(f"{path} is damaged: it holds tensors that are not float32 or float64.")
            return header, {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is not a whole safetensors file: it is cut short, or of another format ({error}). "
            "Use a file that twinzoo saved."
        ) from None


def _parse(path: Path, metadata: dict[str, str], header_type: type[Header]) -> Header:
    if "twinzoo" not in metadata:
        raise InputError(f"{path} was not saved by twinzoo: it has no spec. parity.transfer copies other weights.")
    if (version := metadata.get("twinzoo_format")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, and this twinzoo reads version {FORMAT_VERSION}. Upgrade twinzoo."
        )
    with explained(f"{path} has a damaged header"):
        return header_type.model_validate_json(metadata["twinzoo"])
