"""`train`: from what the user asked for to a finished run."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from model_specs.devices import automatic_precision
from model_specs.errors import InputError
from model_specs.files import PathLike
from model_specs.initial import Weights, initial_weights
from model_specs.layers import STATISTICS
from model_specs.model import ModelSpec
from model_specs.options import ModelSource, get_spec, in_catalog
from model_specs.recipe import Precision
from twinzoo.allocator import keep_freed_memory
from twinzoo.data import load_data
from twinzoo.data.request import Request
from twinzoo.evaluation import Scores, score
from twinzoo.frameworks import Side, choose_framework
from twinzoo.predictor import Predictor, task_of
from twinzoo.runs import STATE_FILE, Progress, Run, Settings, claimed, require_vacant
from twinzoo.training.display import showing
from twinzoo.training.fitting import Rows, fit_scaling, fit_shapes, hold_out
from twinzoo.training.launch import train_on_workers
from twinzoo.training.loop import Loop
from twinzoo.training.resuming import fingerprint, require_same_data, require_same_run
from twinzoo.training.schedule import Schedule

_VALUES_FOR_BIASES = 2**21


def train(
    model: ModelSource,
    data: Any,
    *,
    framework: str | None = None,
    out: PathLike | None = None,
    recipe: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    workers: int = 1,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    on_epoch: Callable[[Run], None] | None = None,
    reading: Mapping[str, Any] | None = None,
    **options: Any,
) -> Run:
    """Train a model. It takes its input shape and its classes from the data.

    Args:
        model: A catalog name, a spec or a spec file.
        data: Anything that `load_data` takes; `reading` holds that function's options.
        framework: "keras" or "torch".
        out: The run folder. Without one, nothing is written.
        recipe: "tuned" (the default) or "classic".
        seed: Gives the initial weights, the split, the batch order and all noise; 0 by default.
        device: auto, cpu, cuda, cuda:N or mps.
        workers: Processes on this machine that share each batch.
        resume: Go on with the run in `out`, on either side. What is not given again stays as it was.
        overwrite: Replace the run in `out`.
        progress: Show what was read, a bar and the epochs' scores on standard error.
        on_epoch: Called with the run so far after each epoch.
        **options: Settings of the model, its objective and its recipe, such as `epochs` or `latent_dim`.
    """
    if workers != 1:
        arguments = {
            "recipe": recipe,
            "seed": seed,
            "device": device,
            "resume": resume,
            "overwrite": overwrite,
        }
        if on_epoch:
            raise InputError("on_epoch cannot reach into other processes. Leave it out, or use one worker.")
        return train_on_workers(workers, model, data, framework, out, progress, **arguments, reading=reading, **options)
    if resume and out is None:
        raise InputError("resume needs the run's folder. Pass it as out.")

    folder = None if out is None else Path(out)
    stored = Run.open(folder) if folder and resume and (folder / STATE_FILE).exists() else None
    for key in options.keys() & {"y", *(field.name for field in fields(Request))}:
        raise InputError(f"{key} says how to read the data. Pass it as reading={{{key!r}: ...}}, or to load_data.")
    reading = dict(reading or {})
    options = to_jsonable_python(options, fallback=lambda value: value.tolist())
    if stored:
        earlier = stored.settings
        framework, recipe = framework or earlier.framework, recipe or earlier.recipe
        reading = earlier.reading | reading if isinstance(data, str | os.PathLike) else reading
        seed, options = earlier.seed if seed is None else seed, earlier.options | options
    recipe, seed = recipe or "tuned", seed or 0

    # Mistakes in the request and the data are found before a framework takes seconds to start.
    task = task_of(get_spec(model))
    dataset = load_data(data, task=task, **reading)
    checksums = fingerprint(dataset, with_labels=task != "autoencoder") if folder else {}
    if stored:
        require_same_data(stored, checksums, dataset.preprocessing)
    spec = fit_shapes(model, recipe, options, dataset)
    if stored and _same_catalog_request(stored, model, recipe, options):
        # The catalog's recipes may have changed since.
        spec = get_spec(stored.spec, **{key: options[key] for key in options.keys() & {"epochs"}})
    training, validation = hold_out(dataset, spec.recipe, seed)
    spec = fit_scaling(spec, dataset, training)
    schedule = Schedule(spec, training, seed)

    side = Side(choose_framework(framework))
    if side.framework == "keras":
        side.devices.require_tensorflow("Training in Keras")
    worker = side.distributed.find_worker()
    device, leads = side.devices.find_device(device, worker.local_rank), worker.rank == 0
    settings = Settings(
        spec=spec,
        preprocessing=dataset.preprocessing,
        recipe=recipe,
        options=options,
        reading=to_jsonable_python({key: value for key, value in reading.items() if not hasattr(value, "shape")}),
        seed=seed,
        precision=_precision(spec, schedule, stored, side, device),
        framework=side.framework,
        data=dataset.name,
        fingerprint=checksums,
    )
    with ExitStack() as stack:
        if folder and leads:
            require_vacant(folder, resume, overwrite)
            stack.enter_context(claimed(folder))
            require_vacant(folder, resume, overwrite)  # another training may have finished in between
        run = (
            _resumed(Run.open(stored.folder or ""), settings, schedule)
            if stored
            else _started(settings, training, folder)
        )
        stack.enter_context(side.distributed.join(worker, device))
        keep_freed_memory()
        trainer = side.training.Trainer(run.checkpoint, settings.precision, device, worker)
        show = stack.enter_context(showing(run, dataset, schedule, device, progress and leads))

        def watch(advanced: Run) -> None:
            show(advanced)
            if on_epoch and not advanced.progress.epoch_sums:
                on_epoch(advanced)

        validate = _validator(run, validation, side, trainer.device) if validation else None
        return Loop(run, schedule, trainer, validate, saves=leads).finish(watch)


def _same_catalog_request(stored: Run, model: ModelSource, recipe: str, options: dict[str, Any]) -> bool:
    before = stored.settings
    same_options = before.options | {"epochs": None} == options | {"epochs": None}
    return model == stored.spec.name and in_catalog(model) and recipe == before.recipe and same_options


def _precision(spec: ModelSpec, schedule: Schedule, stored: Run | None, side: Side, device: str) -> Precision:
    asked = spec.recipe.precision
    if asked == "float64" and device == "mps":
        raise InputError("mps has no float64. Use --precision float32, or --device cpu.")
    if asked != "auto":
        return asked
    if stored:
        return stored.settings.precision
    return automatic_precision(spec, schedule.batch_size, side.devices.has_bfloat16(device))


def _started(settings: Settings, training: Rows, folder: Path | None) -> Run:
    spec, sample = settings.spec, None
    if spec.recipe.biases_from_data and spec.reconstructs:
        stride = len(training) * training.split.x[0].size // _VALUES_FOR_BIASES + 1
        sample = training.split.inputs(training.numbers[::stride])
    dtype = "float64" if settings.precision == "float64" else "float32"
    weights = {name: weight.astype(dtype) for name, weight in initial_weights(spec, settings.seed, sample).items()}
    zeros = {name: np.zeros_like(weight) for name, weight in weights.items() if not name.endswith(STATISTICS)}
    return Run(settings, Progress(), {"weights": weights} | dict.fromkeys(spec.recipe.slots, zeros), folder)


def _resumed(stored: Run, settings: Settings, schedule: Schedule) -> Run:
    require_same_run(stored, settings)
    if stored.progress.step > schedule.steps:
        raise InputError(
            f"{stored.folder} is already past epoch {schedule.epochs}. Raise --epochs, or train into another folder."
        )
    return replace(stored, settings=settings)


def _validator(run: Run, rows: Rows, side: Side, device: Any) -> Callable[[Weights], Scores]:
    predictor = Predictor(side.inference.place(run.checkpoint, device))

    def validate(weights: Weights) -> Scores:
        predictor.set_weights(weights)
        with np.errstate(all="ignore"):  # the loop reports a loss that is not finite
            return score(predictor, rows.split, rows.numbers, seed=run.settings.seed)

    return validate
