"""Whether a request is the stored run going on, or another run."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from model_specs.errors import InputError
from twinzoo.data import Dataset
from twinzoo.data.memory import blocks
from twinzoo.runs import Run, Settings

_MAY_CHANGE = ("spec.name", "spec.recipe.epochs", "spec.recipe.min_steps", "spec.recipe.precision")


def fingerprint(data: Dataset, with_labels: bool) -> dict[str, int]:
    """Sizes and checksums of all that training reads."""
    found = {}
    for name, split in (("training", data.train), ("validation", data.validation)):
        if split is not None:
            found |= {f"{name} rows": len(split), f"{name} inputs": _checksum(split.x)}
            if with_labels and split.y is not None:
                found[f"{name} labels"] = _checksum(split.y)
    return found


def _checksum(values: np.ndarray) -> int:
    total = 0
    for _, block in blocks(values):
        total = zlib.crc32(np.ascontiguousarray(block).data, total)
    return total


def require_same_run(stored: Run, asked: Settings) -> None:
    """Only the framework and the number of epochs may change."""
    way_out = "Resume it as it was started, or train into another folder."
    for name, before, now in _changes(stored.settings.fingerprint, asked.fingerprint):
        how = (
            f"had {before or 0:,} {name} and this has {now or 0:,}"
            if name.endswith("rows")
            else f"had other {name}"
        )
        raise InputError(
            f"{stored.folder} was trained on other data: {stored.settings.data} {how}. {way_out}"
        )
    compared = {"recipe", "seed", "precision", "spec", "preprocessing"}
    old, new = (settings.model_dump(mode="json", include=compared) for settings in (stored.settings, asked))
    found = [change for change in _changes(old, new) if change[0] not in _MAY_CHANGE]
    if found:
        said = [
            f"{name.removeprefix('spec.')} was {before!r:.60} and is now {now!r:.60}"
            for name, before, now in found
        ]
        more = f", and {len(said) - 3} more" if len(said) > 3 else ""
        raise InputError(
            f"{stored.folder} holds another run, of {stored.spec.name}: {'; '.join(said[:3])}{more}. {way_out}"
        )


def _changes(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, f"{path}[{number}]")
    elif old != new:
        yield path, old, new
