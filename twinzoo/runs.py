"""Runs, and the folders that keep them.

A folder holds `state.safetensors`, which is all that resuming needs, and two files made from it:
`model.safetensors` and `history.json`. Each is replaced whole, the state last.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from model_specs.checkpoint import MODEL_FILE, STATE_FILE, Checkpoint, require_shapes
from model_specs.errors import InputError
from model_specs.files import STAGING_PREFIX, PathLike, staged
from model_specs.initial import Weights
from model_specs.layers import STATISTICS
from model_specs.model import ModelSpec
from model_specs.preprocessing import Preprocessing
from model_specs.recipe import Precision
from model_specs.record import Record
from model_specs.tensor_file import read_tensors, write_tensors
from twinzoo.frameworks import Framework, Side, choose_framework

HISTORY_FILE = "history.json"
_LOCK_FILE = ".lock"

Epoch = dict[str, int | float]
"""`epoch`, `step`, `seconds`, `learning_rate`, the mean `loss` and its terms, and scores that start with `val_`."""


class Settings(Record):
    """What a run was asked to do. With the step, the seed is its whole random state."""

    spec: ModelSpec
    preprocessing: Preprocessing
    recipe: str
    options: dict[str, Any]
    reading: dict[str, Any]
    seed: int
    precision: Precision
    framework: Framework
    data: str
    fingerprint: dict[str, int]


class Progress(Record):
    step: int = 0
    seconds: float = 0.0
    epoch_sums: tuple[float, ...] = ()
    """Each loss term, summed over the rows of the epoch under way."""
    history: tuple[Epoch, ...] = ()
    best_epoch: int | None = None
    """Under early stopping, the epoch whose weights are kept."""


class _Header(Record):
    settings: Settings
    progress: Progress


@dataclass(frozen=True)
class Run:
    """A run after some step. `twinzoo.train` returns one, and `Run.open` reads one from its folder."""

    settings: Settings
    progress: Progress
    tensors: dict[str, Weights] = field(repr=False)
    """The "weights", each of the optimizer's slots and, under early stopping, the "best" weights."""
    folder: Path | None = None

    @property
    def spec(self) -> ModelSpec:
        return self.settings.spec

    @property
    def framework(self) -> Framework:
        return self.settings.framework

    @property
    def history(self) -> list[Epoch]:
        return list(self.progress.history)

    @property
    def out_of_patience(self) -> bool:
        patience, best = self.spec.recipe.patience, self.progress.best_epoch
        return bool(patience and best and len(self.progress.history) - best >= patience)

    @property
    def checkpoint(self) -> Checkpoint:
        settings, weights = self.settings, self.tensors.get("best", self.tensors["weights"])
        origin = settings.model_dump(include={"data", "seed", "precision", "framework"}) | {"step": self.progress.step}
        return Checkpoint(settings.spec, weights, settings.preprocessing, origin)

    @cached_property
    def model(self) -> Any:
        """The trained model, in the framework that trained it."""
        return Side(choose_framework(self.framework)).checkpoints.from_checkpoint(self.checkpoint)

    def __fspath__(self) -> str:
        if self.folder is None:
            raise InputError("This run has no folder. Train with out=, or use run.model.")
        return str(self.folder)

    def __repr__(self) -> str:
        where = f" in {self.folder}" if self.folder else ""
        return f"<Run of {self.spec.name} on {self.settings.data}{where}: {len(self.history)} epochs>"

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        path = Path(folder, STATE_FILE)
        if not path.is_file():
            raise InputError(f"{folder} is not a run folder: it has no {STATE_FILE}.")
        header, flat = read_tensors(path, _Header)
        spec, groups = header.settings.spec, ["weights", *(["best"] if header.progress.best_epoch else [])]
        trainable = {name: shape for name, shape in spec.weight_shapes.items() if not name.endswith(STATISTICS)}
        layout = dict.fromkeys(groups, spec.weight_shapes) | dict.fromkeys(spec.recipe.slots, trainable)
        expected = {f"{group}/{name}": shape for group, shapes in layout.items() for name, shape in shapes.items()}
        require_shapes(f"{path} is damaged", flat, expected)
        tensors = {group: {name: flat[f"{group}/{name}"] for name in shapes} for group, shapes in layout.items()}
        return cls(header.settings, header.progress, tensors, Path(folder))

    def write(self, folder: Path) -> None:
        self.checkpoint.write(folder / MODEL_FILE, overwrite=True)
        with staged(folder / HISTORY_FILE, overwrite=True) as draft:
            draft.write_text(json.dumps(self.history, indent=1), encoding="utf-8")
        flat = {f"{group}/{name}": tensor for group, named in self.tensors.items() for name, tensor in named.items()}
        write_tensors(folder / STATE_FILE, _Header(settings=self.settings, progress=self.progress), flat, True)


def require_vacant(folder: Path, resume: bool, overwrite: bool) -> None:
    """Refuse to train into a folder where that would lose something."""
    if resume and overwrite:
        raise InputError("--resume goes on with a run and --overwrite replaces it. Pass one of them.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out names a folder for the run.")
    names = {path.name for path in folder.glob("*") if not path.name.startswith(".")}
    if overwrite or not names or (resume and STATE_FILE in names):
        return
    if STATE_FILE in names:
        raise InputError(f"{folder} holds a run. Pass --resume to go on with it, or --overwrite to replace it.")
    if resume and (folder / _LOCK_FILE).exists() and _never_stepped(folder):
        return
    raise InputError(f"{folder} is not empty, and holds no run to resume. Choose another --out, or pass --overwrite.")


def _never_stepped(folder: Path) -> bool:
    """Whether the run was killed in its very first save."""
    return (folder / MODEL_FILE).is_file() and Checkpoint.read(folder).origin.get("step") == 0


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold a run folder against other trainings. The system lets go of the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another training is using {folder}. Wait for it, or choose another --out.") from None
    with lock:
        for leftover in folder.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
