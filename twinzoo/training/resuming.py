"""Whether a request is the stored run going on, or another run."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from model_specs.errors import InputError
from model_specs.preprocessing import Preprocessing
from twinzoo.data import Dataset
from twinzoo.data.memory import blocks
from twinzoo.runs import Run, Settings

_WAY_OUT = "Resume it as it was started, or train into another folder."
_MAY_CHANGE = ("spec.name", "spec.recipe.epochs", "spec.recipe.min_steps", "spec.recipe.precision")


def fingerprint(data: Dataset, with_labels: bool) -> dict[str, int]:
    """Sizes and checksums of all that training reads."""
    found: dict[str, int] = {}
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


def require_same_data(stored: Run, checksums: dict[str, int], read: Preprocessing) -> None:
    earlier = stored.settings
    start = f"{stored.folder} was trained on other data: {earlier.data} had"
    for name, before, now in _changes(earlier.preprocessing.model_dump(), read.model_dump()):
        raise InputError(f"{start} {name} {before!r:.80} and this has {now!r:.80}. {_WAY_OUT}")
    for name, before, now in _changes(earlier.fingerprint, checksums):
        if name.endswith("rows"):
            raise InputError(f"{start} {before or 0:,} {name} and this has {now or 0:,}. {_WAY_OUT}")
        if before and now:  # labels are missing only where the model is of another kind, which has its own message
            raise InputError(f"{start} other {name}. {_WAY_OUT}")


def require_same_run(stored: Run, asked: Settings) -> None:
    """Only the framework and the number of epochs may change."""
    compared = {"recipe", "seed", "precision", "spec"}
    old, new = (settings.model_dump(mode="json", include=compared) for settings in (stored.settings, asked))
    said = [
        f"{name.removeprefix('spec.')} was {before!r:.60} and is now {now!r:.60}"
        for name, before, now in _changes(old, new)
        if name not in _MAY_CHANGE
    ]
    if said:
        listed = "; ".join(said[:3]) + (f", and {len(said) - 3} more" if len(said) > 3 else "")
        raise InputError(f"{stored.folder} holds another run, of {stored.spec.name}: {listed}. {_WAY_OUT}")


def _changes(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for number, pair in enumerate(zip(old, new, strict=True)):
            yield from _changes(*pair, f"{path}[{number}]")
    elif old != new:
        yield path, old, new
