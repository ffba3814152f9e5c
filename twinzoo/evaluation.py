"""Scores, computed in NumPy from a model's float32 outputs, so that both sides are scored alike."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from model_specs import reference
from model_specs.errors import InputError
from model_specs.randomness import generator
from twinzoo.data import Split
from twinzoo.predictor import Predictor, Ref, mean_squared_errors, probabilities

Scores = dict[str, Any]

# What an error leaves out of a negative log-likelihood, for each element: a normal's or a Laplace's constant.
_NORMALISERS = {"squared_error": math.log(math.pi) / 2, "absolute_error": math.log(2)}


def evaluate(
    ref: Ref,
    data: Any,
    *,
    framework: str | None = None,
    device: str = "auto",
    samples: int = 16,
    seed: int = 0,
    reading: Mapping[str, Any] | None = None,
) -> Scores:
    """Score a model on the test split of `data`, or on all rows where there is none.

    `samples` is the number of posterior draws a row behind a VAE's `neg_elbo` and `log_likelihood`, and `seed`
    draws them. `reading` holds options for `load_data`.
    """
    if samples < 1:
        raise InputError(f"samples must be at least 1, not {samples}.")
    predictor = Predictor(ref, framework, device)
    dataset = predictor.read(data, **reading or {})
    if dataset.held_out.y is None and not predictor.spec.reconstructs:
        raise InputError(
            f"{dataset.name} has no labels to score against. Name them with --label or --labels, or use predict."
        )
    return score(predictor, dataset.held_out, samples=samples, seed=seed)


def score(
    predictor: Predictor, split: Split, rows: np.ndarray | None = None, samples: int = 1, seed: int = 0
) -> Scores:
    """The scores of `rows` of a split, or of all. `loss` is the model's whole objective, in inference mode."""
    spec, count = predictor.spec, len(split if rows is None else rows)
    chunks = (part if rows is None else rows[part] for part in predictor.batches(count))
    activity = None
    if spec.reconstructs:
        inputs = (split.inputs(chunk) for chunk in chunks)
        scores, activity = _autoencoder_scores(predictor, inputs, count, samples, seed)
    else:
        assert split.y is not None
        outputs = np.concatenate([predictor.outputs(split.inputs(chunk)) for chunk in chunks])
        truth = split.y if rows is None else split.y[rows]
        logits = reference.scale(outputs, spec.output_scaling)
        scores = {"loss": float(reference.sample_losses(spec, logits, truth).mean())}
        scores |= _class_scores(predictor, outputs, truth) if spec.kind == "classifier" else _fit_scores(outputs, truth)
    weights = predictor.checkpoint.weights if spec.objective.l1 or spec.objective.l2 else {}
    scores["loss"] += sum(reference.penalties(spec, weights, activity).values())
    return {"count": count} | scores


def _class_scores(predictor: Predictor, logits: np.ndarray, truth: np.ndarray) -> Scores:
    names, answers = predictor.class_names, probabilities(predictor.spec, logits).argmax(axis=1)
    present, answered, right = (np.bincount(v, minlength=len(names)) for v in (truth, answers, truth[answers == truth]))

    def share(part: int, whole: int) -> float | None:
        return float(part / whole) if whole else None

    per_class = {
        name: {
            "count": int(n),
            "precision": share(hits, said),
            "recall": share(hits, n),
            "f1": share(2 * hits, n + said),
        }
        for name, n, said, hits in zip(names, present, answered, right, strict=True)
    }
    return {"accuracy": float(np.mean(answers == truth)), "per_class": per_class}


def _fit_scores(outputs: np.ndarray, truth: np.ndarray) -> Scores:
    """R² is the mean over the targets, and None where one of them does not vary."""
    targets = truth.reshape(outputs.shape).astype(np.float64)
    miss, spread = outputs - targets, targets.var(axis=0)
    r2 = float(np.mean(1 - np.square(miss).mean(axis=0) / spread)) if spread.all() else None
    return {"mse": float(np.square(miss).mean()), "mae": float(np.abs(miss).mean()), "r2": r2}


def _autoencoder_scores(
    predictor: Predictor, inputs: Iterator[np.ndarray], count: int, samples: int, seed: int
) -> tuple[Scores, np.ndarray]:
    """The scores, and each code unit's mean."""
    spec, source = predictor.spec, generator(seed, "evaluation")
    means: dict[str, float] = defaultdict(float)
    activity, peaks = np.zeros(spec.latent_shape), np.zeros(spec.latent_shape)
    for x in inputs:
        if spec.kind == "vae":
            code, log_variance = predictor.posterior(x)
            noise = source.standard_normal((len(x), samples, *spec.latent_shape), np.float32)
            each = _bounds(predictor, x, code, log_variance, noise)
            logits = predictor.decode_logits(code)
        else:
            code = predictor.encode(x)
            logits = predictor.decode_logits(code)
            each = {"loss": reference.sample_losses(spec, logits, x)}
        rebuilt = reference.sigmoid(logits) if spec.squashes else logits
        each["mse"] = mean_squared_errors(rebuilt, reference.scale(x, spec.input_scaling))
        for name, values in each.items():
            means[name] += float(values.sum()) / count
        activity += code.sum(axis=0, dtype=np.float64) / count
        peaks = np.maximum(peaks, np.abs(code).max(axis=0))
    if spec.kind == "vae":
        return dict(means), activity
    # A convolutional code's unit is a channel.
    peaks = peaks.reshape(-1, peaks.shape[-1]).max(axis=0)
    dead = peaks < 0.5 if spec.sigmoid_code else peaks == 0
    return dict(means) | {"mean_activation": float(activity.mean()), "dead_units": int(dead.sum())}, activity


def _bounds(
    predictor: Predictor, x: np.ndarray, mean: np.ndarray, log_variance: np.ndarray, noise: np.ndarray
) -> dict[str, np.ndarray]:
    """Each sample's ELBO and importance-sampled log-likelihood, from the same (rows, draws, latent) noise."""
    spec = predictor.spec
    codes = mean[:, None] + np.exp(log_variance / 2)[:, None] * noise
    errors = np.stack([reference.sample_losses(spec, predictor.decode_logits(z), x) for z in codes.swapaxes(0, 1)], 1)
    kl, constant = reference.sample_kl(mean, log_variance), _NORMALISERS.get(spec.loss, 0) * x[0].size
    prior_over_posterior = (np.square(noise) + log_variance[:, None] - np.square(codes)).sum(axis=2) / 2
    log_weights = prior_over_posterior - errors - constant
    return {
        "loss": errors.mean(axis=1) + spec.objective.beta * kl,
        "neg_elbo": errors.mean(axis=1) + constant + kl,
        "kl": kl,
        "log_likelihood": np.logaddexp.reduce(log_weights, axis=1) - math.log(noise.shape[1]),
    }
