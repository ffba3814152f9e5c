"""The epoch loop, the same for both sides."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from model_specs.block import Block
from model_specs.errors import InputError, Terminated
from model_specs.initial import Weights
from twinzoo.evaluation import Scores
from twinzoo.runs import Epoch, Run
from twinzoo.training.schedule import Schedule

_VALIDATION_SCORES = ("loss", "accuracy", "mse", "r2", "neg_elbo", "mean_activation")
_SAVE_MID_EPOCH = 30.0
"""Seconds. An epoch's end is saved too, unless saving would then take over a twentieth of the time."""


class DivergedError(InputError):
    """The loss or a weight stopped being a finite number."""


class Loop:
    """Takes a run to its end. `run` is always a whole state, so whatever stops the loop, it can be saved."""

    def __init__(
        self,
        run: Run,
        schedule: Schedule,
        trainer: Any,
        validate: Callable[[Weights], Scores] | None,
        saves: bool,
    ) -> None:
        self.run, self.schedule, self.trainer, self.validate = run, schedule, trainer, validate
        self._folder = run.folder if saves else None
        self._saved: Run | None = None
        self._saved_at = self._save_took = 0.0

    def finish(self, watch: Callable[[Run], None]) -> Run:
        """`watch` sees the run after each block."""
        self.trainer.restore(self.run.tensors)
        self._save()
        clock = time.perf_counter() - self.run.progress.seconds
        with stopping_on_sigterm():
            try:
                for block in self.schedule.blocks(self.run.progress.step):
                    if self.run.out_of_patience:
                        break
                    self.run = self._after(block, clock)
                    wait = _SAVE_MID_EPOCH if self.run.progress.epoch_sums else 0
                    if time.perf_counter() - self._saved_at > max(wait, 20 * self._save_took):
                        self._save()
                    watch(self.run)
            finally:
                self._save()
        return self.run

    def _after(self, block: Block, clock: float) -> Run:
        terms = self.trainer.run(block)
        tensors = self.run.tensors | self.trainer.state()
        self._require_finite(block, terms, tensors["weights"])
        progress = self.run.progress
        sums = terms.sum(axis=0, dtype=np.float64) * block.batch_size + (progress.epoch_sums or 0)
        step = block.first_step + len(block)
        changes: dict[str, Any] = {"step": step, "epoch_sums": tuple(sums.tolist())}
        if step % self.schedule.epoch_steps == 0:
            epoch = self._epoch(step, sums, float(block.rates[-1]), tensors["weights"])
            epoch["seconds"] = time.perf_counter() - clock
            changes |= {"epoch_sums": (), "history": (*progress.history, epoch)}
            best = progress.history[progress.best_epoch - 1]["val_loss"] if progress.best_epoch else math.inf
            if self.run.spec.recipe.patience and epoch["val_loss"] < best:
                changes["best_epoch"], tensors["best"] = epoch["epoch"], tensors["weights"]
        changes["seconds"] = time.perf_counter() - clock
        return replace(self.run, progress=progress.model_copy(update=changes), tensors=tensors)

    def _epoch(self, step: int, sums: np.ndarray, rate: float, weights: Weights) -> Epoch:
        terms = dict(zip(self.run.spec.term_names, (sums / self.schedule.epoch_rows).tolist(), strict=True))
        scores = self.validate(weights) if self.validate else {}
        validation = {f"val_{name}": scores[name] for name in _VALIDATION_SCORES if scores.get(name) is not None}
        if not all(map(math.isfinite, validation.values())):
            raise self._diverged("The validation loss", step)
        counts = {"epoch": step // self.schedule.epoch_steps, "step": step, "learning_rate": rate}
        return {**counts, "loss": sum(terms.values()), **terms, **validation}

    def _require_finite(self, block: Block, terms: np.ndarray, weights: Weights) -> None:
        if not np.isfinite(terms).all():
            step, term = np.argwhere(~np.isfinite(terms))[0]
            raise self._diverged(f"The loss term {self.run.spec.term_names[term]!r}", block.first_step + step + 1)
        for name, weight in weights.items():
            if not np.isfinite(weight).all():
                raise self._diverged(f"The weight {name}", block.first_step + len(block))

    def _diverged(self, what: str, step: int) -> DivergedError:
        rate = self.run.spec.recipe.learning_rate
        cause = f"The learning rate, {rate:g}, is probably too high: lower learning_rate, or set clip_norm."
        if step == 1 and what.startswith("The loss term"):
            cause = "No update came before it, so the data's values are probably too large: scale them."
        kept = f" {self.run.folder} keeps the weights of step {self.run.progress.step}." if self.run.folder else ""
        return DivergedError(f"{what} became NaN or infinite at step {step}. {cause}{kept}")

    def _save(self) -> None:
        if self._folder and self._saved is not self.run:
            start = time.perf_counter()
            self.run.write(self._folder)
            self._saved, self._saved_at = self.run, time.perf_counter()
            self._save_took = self._saved_at - start


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    def stop(*_: object) -> None:
        # Schedulers repeat the signal, which must not break into the last save.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    except Exception as error:
        # Native code that the signal breaks into may wrap it in an error of its own.
        if signal.getsignal(signal.SIGTERM) is not stop and not isinstance(error, OSError):
            raise Terminated from error
        raise
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
