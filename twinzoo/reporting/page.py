"""`report`: scores, baselines and pictures, gathered and written as one page."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from model_specs.files import PathLike, staged
from twinzoo.evaluation import Scores, evaluate
from twinzoo.plots.baselines import Baseline
from twinzoo.plots.canvas import SIDE_NAMES
from twinzoo.plots.subject import Subject
from twinzoo.prediction.output import require_file
from twinzoo.predictor import Predictor, Ref
from twinzoo.reporting.hover import hover_map
from twinzoo.reporting.pictures import data_uri, pictures
from twinzoo.runs import STATE_FILE, Run

_SCORE_NAMES = {
    "accuracy": "Accuracy",
    "r2": "R²",
    "mse": "Mean squared error",
    "pca_mse": "PCA's mean squared error",
    "mae": "Mean absolute error",
    "neg_elbo": "−ELBO, nats",
    "kl": "KL, nats",
    "loss": "Loss",
    "mean_activation": "Mean activation",
    "dead_units": "Dead units",
}


@dataclass(frozen=True)
class Report:
    path: Path
    scores: Scores
    """Those of `evaluate` and, for an autoencoder, `pca_mse`."""
    pictures: tuple[str, ...]
    """The titles of the pictures on the page."""
    source: str
    """What was read, and what was guessed in reading it."""


def report(
    ref: Ref,
    data: Any,
    out: PathLike,
    *,
    framework: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    reading: Mapping[str, Any] | None = None,
) -> Report:
    """Write a page with a model's scores and the pictures that fit it. It needs no other file and no network.

    The arguments are those of `predict`. A run or its folder adds the training curves.
    """
    path = require_file(out, (".html", ".htm"), overwrite)
    predictor = Predictor(ref, framework, device)
    subject = Subject(predictor, data, **reading or {})
    # One posterior draw a row estimates the ELBO without bias, but says nothing more of the likelihood.
    scores = evaluate(predictor, subject.dataset, samples=1)
    scores.pop("log_likelihood", None)
    pca = Baseline("pca", subject) if subject.spec.reconstructs else None
    if pca:
        scores["pca_mse"] = _mean_error(pca, subject)
    hover = hover_map(subject) if pca and subject.spec.latent_shape == (2,) else None
    drawn = list(pictures(subject, pca, _run_of(ref)))
    source = subject.dataset.describe()
    page = _template().render(
        spec=subject.spec,
        side=SIDE_NAMES[predictor.framework],
        dataset=subject.dataset,
        source=source,
        scores=scores,
        score_names=_SCORE_NAMES,
        pca=pca,
        hover=hover,
        pictures=drawn,
    )
    with staged(path, overwrite) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Report(path, scores, tuple(picture.title for picture in drawn), source)


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("twinzoo.reporting", "template"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = data_uri
    return environment.get_template("page.html")


def _run_of(ref: Ref) -> Run | None:
    if isinstance(ref, Run):
        return ref
    return Run.open(ref) if isinstance(ref, str | os.PathLike) and Path(ref, STATE_FILE).is_file() else None


def _mean_error(baseline: Baseline, subject: Subject) -> float:
    predictor, split = subject.predictor, subject.split
    inputs = map(split.inputs, predictor.batches(len(split)))
    return float(np.concatenate([predictor.errors(x, baseline.outputs(x)) for x in inputs]).mean())
