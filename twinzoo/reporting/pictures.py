"""Which pictures fit a model, and what the page says of each."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from model_specs import layers as L
from twinzoo import plots
from twinzoo.plots.answers import MOST_CLASSES
from twinzoo.plots.baselines import Baseline
from twinzoo.plots.canvas import to_png
from twinzoo.plots.subject import Subject
from twinzoo.runs import Run


@dataclass(frozen=True)
class Shown:
    title: str
    caption: str
    figure: Figure

    @property
    def png(self) -> bytes:
        return to_png(self.figure)


def data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def pictures(subject: Subject, pca: Baseline | None, run: Run | None) -> Iterator[Shown]:
    yield from _of_autoencoder(subject, pca) if pca else _of_answers(subject)
    if run and run.history:
        yield Shown("Training", "The loss and the scores after each epoch.", plots.curves(run))
    if "seed" in subject.predictor.origin and subject.spec.has(L.Linear):
        caption = "Each layer's kernel before and after training."
        yield Shown("Weights", caption, plots.weight_histograms(subject.predictor))


def _of_autoencoder(subject: Subject, pca: Baseline) -> Iterator[Shown]:
    model, data, spec = subject.predictor, subject.dataset, subject.spec
    has_images = len(spec.input_shape) == 3
    count = 10 if has_images else 3
    yield Shown(
        "Reconstructions",
        "Inputs, and what the model and PCA make of them.",
        plots.reconstructions(model, data, count=count, baselines=[pca]),
    )
    yield Shown(
        "Largest errors",
        "The samples that the model rebuilds worst: the first to check for anomalies.",
        plots.anomalies(model, data, count=count),
    )
    if has_images:
        yield Shown(
            "Latent map",
            "Where the encoder puts the samples, and what the decoder makes of the same range.",
            plots.latent_map(model, data, marks="thumbnails"),
        )
    yield Shown("Against PCA", "The same samples in both latent spaces.", plots.latent_spaces(pca, model, data))
    if spec.kind == "vae":
        yield Shown("Samples", "Draws from the prior, decoded.", plots.samples(model))
    elif spec.latent_shape[-1] > 2:
        caption = "Each code unit's mean over the data."
        yield Shown("Mean activations", caption, plots.mean_activations(model, data))
    if has_images and len(subject.split) > 1:
        caption = "Decoded points on the line from one sample's code to another's."
        yield Shown("Interpolations", caption, plots.interpolations(model, data))
    if spec.has(L.Linear):
        caption = "PCA's components beside the weights of the model's first layer."
        yield Shown("Components", caption, plots.components(model, data, baselines=[pca]))


def _of_answers(subject: Subject) -> Iterator[Shown]:
    model, data, spec = subject.predictor, subject.dataset, subject.spec
    if spec.kind == "regressor":
        yield Shown("Predictions", "A right answer lies on the dashed line.", plots.predictions(model, data))
    else:
        if spec.input_shape == (2,):
            caption = "The answer at every point, paler where the model is less sure."
            yield Shown("Decision boundary", caption, plots.decision_boundary(model, data))
        if spec.class_count <= MOST_CLASSES:
            caption = "How many rows of each true class got each answer."
            yield Shown("Confusion matrix", caption, plots.confusion_matrix(model, data))
        caption = "The wrong answers that the model was surest of."
        yield Shown("Worst mistakes", caption, plots.mistakes(model, data))
    if spec.has(L.Linear) and spec.input_shape != (2,):
        caption = "The weights of the first layer's units, each on its own scale."
        yield Shown("Filters", caption, plots.filters(model, count=32))
