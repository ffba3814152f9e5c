"""Specs as TOML files."""

import tomllib
from pathlib import Path

import tomli_w

from model_specs.errors import InputError
from model_specs.files import PathLike
from model_specs.model import ModelSpec
from model_specs.validation import explained

MAX_BYTES = 1_000_000


def read_spec(path: PathLike) -> ModelSpec:
    file = Path(path)
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is past the limit of {MAX_BYTES:,} bytes for a spec file.")
    try:
        fields = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a TOML file in UTF-8: {error}") from None
    with explained(str(file)):
        return ModelSpec.model_validate({"name": file.stem} | fields)


def to_toml(spec: ModelSpec) -> str:
    """The text of a spec file, with defaults left out."""
    return tomli_w.dumps(spec.model_dump(mode="json", exclude_defaults=True, exclude_none=True))
