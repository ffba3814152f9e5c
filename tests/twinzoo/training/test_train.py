import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import keras_models
import torch_models
import twinzoo
from tests.support import EVERYTHING, images, python, widest_gap
from twinzoo.data import linear_coefficients
from twinzoo.frameworks import FRAMEWORKS
from twinzoo.training import DivergedError

both_sides = pytest.mark.parametrize("framework", FRAMEWORKS)


def train(model, data, framework="torch", **options):
    return twinzoo.train(model, data, framework=framework, progress=False, **options)


def test_one_seed_gives_one_run_on_both_sides():
    options = {"precision": "float64", "epochs": 3, "batch_size": 8, "shift": 1, "flip": True, "seed": 5}
    ours, theirs = (train(EVERYTHING, images(46), framework, **options) for framework in FRAMEWORKS)
    assert widest_gap(ours.checkpoint.weights, theirs.checkpoint.weights) < 1e-9
    for a, b in zip(ours.history, theirs.history, strict=True):
        assert a | {"seconds": 0} == pytest.approx(b | {"seconds": 0}, rel=1e-9)
    other = train(EVERYTHING, images(46), **options | {"seed": 6})
    assert widest_gap(other.checkpoint.weights, theirs.checkpoint.weights) > 0.1


@both_sides
def test_a_run_folder_loads_and_scores_alike_on_both_sides(framework, tmp_path):
    run = train("cnn", "digits", framework, out=tmp_path, epochs=6)
    scores = [twinzoo.evaluate(tmp_path, "digits", framework=side) for side in FRAMEWORKS]
    assert scores[0]["accuracy"] == scores[1]["accuracy"] > 0.93
    assert scores[0]["loss"] == pytest.approx(scores[1]["loss"], rel=1e-5)
    assert json.loads((tmp_path / "history.json").read_text()) == run.history
    assert [epoch["epoch"] for epoch in run.history] == [1, 2, 3, 4, 5, 6]
    assert keras_models.load(tmp_path).preprocessing.class_names == tuple("0123456789")
    assert not torch_models.load(tmp_path).training


def test_test_and_validation_rows_take_no_part_in_training():
    data = twinzoo.load_data("digits")
    blanked = replace(data, test=replace(data.test, x=0 * data.test.x))
    runs = [train("shallow_ae", source, epochs=2, patience=5) for source in (data, blanked)]
    assert widest_gap(*(run.checkpoint.weights for run in runs)) == 0

    table = twinzoo.load_data(images(40, (3,)) + 5, kind="table")
    runs = [
        train("shallow_ae", replace(table, validation=replace(table.train, x=table.train.x * k)), epochs=2)
        for k in (1, 9)
    ]
    assert widest_gap(*(run.checkpoint.weights for run in runs)) == 0
    assert runs[1].spec.input_scaling.offset == pytest.approx(table.train.x.mean(axis=0))
    assert runs[1].spec.input_scaling.spread == pytest.approx(table.train.x.std(axis=0), rel=1e-5)


def test_the_epochs_loss_is_the_mean_over_its_rows():
    x = images(21)
    run = train("shallow_ae", x, epochs=1, batch_size=8, learning_rate=1e-12, validation_split=0, precision="float64")
    assert run.history[0]["loss"] == pytest.approx(run.model.loss(torch.tensor(x).permute(0, 3, 1, 2).double()).item())


def test_early_stopping_keeps_the_best_weights():
    source = np.random.default_rng(0)
    noise, other = (twinzoo.load_data(source.normal(size=(60, 8)), source.integers(2, size=60)) for _ in range(2))
    data = replace(noise, validation=other.train)
    run = train("mlp", data, epochs=200, patience=3, schedule="constant")
    losses = [epoch["val_loss"] for epoch in run.history]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 200
    assert twinzoo.evaluate(run, other)["loss"] == pytest.approx(min(losses))


def test_a_table_model_takes_raw_columns_and_gives_raw_targets():
    x = np.random.default_rng(0).normal(size=(400, 3)) * [1, 100, 0.01] + [0, 5000, 2]
    y = x @ [30, 0.5, 1000] + 7
    run = train("linear_regression", (x, y))
    np.testing.assert_allclose(run.model(torch.tensor(x).float()).detach().ravel(), y, rtol=1e-4)


def test_the_sparse_autoencoder_is_sparse_and_reconstructs():
    data = twinzoo.load_data("mnist-sample")
    scores = twinzoo.evaluate(train("sparse_ae", data), data)
    mean_image_error = np.square(data.test.inputs() - data.train.inputs().mean(axis=0)).mean()
    assert scores["mse"] < mean_image_error / 2.8
    assert scores["mean_activation"] < 0.035


def seeds_and_sides(test):
    """Two cases each time, and all ten in the slow suite."""
    quick = [(0, "keras"), (1, "torch")]
    cases = [(seed, side) for seed in range(5) for side in FRAMEWORKS]
    marked = [pytest.param(*case, marks=[] if case in quick else [pytest.mark.slow]) for case in cases]
    return pytest.mark.parametrize(("seed", "framework"), marked)(test)


@seeds_and_sides
def test_the_small_models_reach_their_goals(seed, framework):
    def scored(model, data):
        return twinzoo.evaluate(train(model, data, framework, seed=seed), data)

    assert scored("xor_mlp", "xor")["accuracy"] == 1
    assert scored("perceptron", "xor")["accuracy"] <= 0.75
    assert scored("spiral_mlp", "spirals")["accuracy"] >= 0.99
    assert scored("shallow_ae_2d", "mnist-sample")["dead_units"] == 0
    weights = train("linear_regression", "linear", framework, seed=seed).checkpoint.weights
    for found, true in zip(weights.values(), linear_coefficients(), strict=True):
        np.testing.assert_allclose(found.ravel(), np.ravel(true), atol=1e-3)


@both_sides
def test_a_loss_that_turns_nan_stops_the_run_and_keeps_good_weights(framework, tmp_path):
    with pytest.raises(DivergedError, match=r"at step \d+\. The learning rate, 5, is probably too high") as stopped:
        train(
            "linear_regression",
            "linear",
            framework,
            out=tmp_path,
            recipe="classic",
            learning_rate=5,
            epochs=99,
        )
    kept = twinzoo.Run.open(tmp_path)
    assert f"at step {kept.progress.step + 1}." in str(stopped.value)
    assert all(np.isfinite(weight).all() for weight in kept.checkpoint.weights.values())


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        ("cnn", "digits", {"classes": 3}, "digits has 10"),
        ("cnn", images(9), {}, "label"),
        ("cnn", "xor", {}, "conv_1 is impossible"),
        ("mlp", "digits", {"batch_norm": True, "batch_size": 1}, "two rows or more"),
        ("xor_mlp", "xor", {"patience": 2}, "needs validation rows"),
        ("mlp", "digits", {"recipe": "clasic"}, "Did you mean 'classic'"),
        ("mlp", "digits", {"device": "cuda:99"}, "cannot use device"),
        ("mlp", "digits", {"device": "cuda:99", "framework": "keras"}, "cannot use device"),
        ("mlp", "digits", {"framework": "pytorch"}, "Did you mean 'torch'"),
        ("mlp", "digits", {"seed": -1}, "A seed is"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(model, data, options, message, tmp_path):
    with pytest.raises(twinzoo.InputError, match=message):
        train(model, data, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_mapped_file_trains_and_predicts_in_bounded_memory(tmp_path):
    path = tmp_path / "large.npy"
    large = np.lib.format.open_memmap(path, "w+", np.uint8, (100_000, 64, 64, 1))
    large[::7, 20:40] = 255
    large.flush()
    code = (
        "import re, sys, numpy, twinzoo\n"
        "peak = lambda: int(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1]) * 1024\n"
        "options = dict(framework='torch', widths=2, epochs=1, progress=False)\n"
        "twinzoo.train('shallow_ae', numpy.load(sys.argv[1], mmap_mode='r')[:2000].copy(), **options)\n"
        "before = peak()\n"
        "twinzoo.evaluate(twinzoo.train('shallow_ae', sys.argv[1], **options), sys.argv[1])\n"
        "print(peak() - before)"
    )
    assert int(python(code, path)) < large.nbytes / 3


def test_relu_units_survive_bright_colour_images():
    digits = twinzoo.load_data("mnist-sample").train.inputs(slice(1000))
    bright = 0.3 + 0.7 * digits * images(1000, (1, 1, 3))
    assert twinzoo.evaluate(train("shallow_ae", bright, min_steps=300), bright)["dead_units"] <= 2


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop", "adagrad"])
def test_every_optimizer_learns_without_further_settings(optimizer):
    assert train("cnn", "digits", optimizer=optimizer, epochs=8).history[-1]["val_accuracy"] > 0.85
    losses = [epoch["val_loss"] for epoch in train("conv_vae", "digits", optimizer=optimizer, epochs=2).history]
    assert losses[1] < losses[0] < 64 * np.log(2)


def test_a_short_vae_run_uses_its_code():
    """Always answering the mean image scores 206 nats, with no KL."""
    scores = twinzoo.evaluate(train("conv_vae", "mnist-sample", epochs=2), "mnist-sample", samples=1)
    assert scores["neg_elbo"] < 190
    assert scores["kl"] > 2
