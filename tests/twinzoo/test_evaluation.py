import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import model_specs as specs
import twinzoo
from model_specs.checkpoint import Checkpoint
from tests.support import images


def trained(model, data, **options):
    return twinzoo.Predictor(twinzoo.train(model, data, framework="torch", epochs=1, progress=False, **options))


def test_classifier_scores_are_scikit_learns():
    model, test = trained("mlp", "digits", widths=8), twinzoo.load_data("digits").test
    probabilities, scores = model.probabilities(test), twinzoo.evaluate(model, "digits")
    answers = probabilities.argmax(axis=1)
    assert (scores["count"], scores["accuracy"]) == (len(test), metrics.accuracy_score(test.y, answers))
    assert scores["loss"] == pytest.approx(metrics.log_loss(test.y, probabilities), rel=1e-5)
    expected = metrics.precision_recall_fscore_support(test.y, answers, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "count"), expected, strict=True):
        assert [row[key] or 0 for row in scores["per_class"].values()] == pytest.approx(values)


def test_regressor_scores_are_scikit_learns():
    x = images(50, (4,))
    y = x[:, :2] * [10, 1000]
    model = trained("mlp_regressor", (x, y))
    scores, answers = twinzoo.evaluate(model, (x, y)), model.outputs(x)
    assert scores["count"] == 50
    assert scores["r2"] == pytest.approx(metrics.r2_score(y, answers))
    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(y, answers))


@pytest.mark.parametrize("name", ["shallow_ae", "sparse_ae"])
def test_autoencoder_scores(name):
    checkpoint, x = Checkpoint.fresh(name, input_shape=(4, 4, 1), latent_dim=5), images(30, (4, 4, 1))
    checkpoint.weights["dense_1.bias"][:] = [-9, -9, 9, 9, 9]
    model, scores = twinzoo.Predictor(checkpoint), twinzoo.evaluate(checkpoint, x)
    assert scores["dead_units"] == 2
    assert scores["mse"] == pytest.approx(np.square(model.outputs(x) - x).mean(), rel=1e-5)
    assert scores["mean_activation"] == pytest.approx(model.encode(x).mean())


def test_a_linear_vaes_log_likelihood_is_a_gaussians():
    """With a linear decoder and squared error, x is normal with covariance WᵀW + ½I."""
    parts = {"encoder": (specs.Dense(initializer="small_normal"),), "decoder": (specs.Dense(),)}
    vae = specs.ModelSpec(kind="vae", input_shape=(3,), latent_dim=2, output_activation="linear", **parts)
    checkpoint, x = Checkpoint.fresh(vae), images(20, (3,))
    kernel = checkpoint.weights["dense_2.kernel"]
    exact = stats.multivariate_normal(cov=kernel.T @ kernel + np.eye(3) / 2).logpdf(x).mean()
    scores = twinzoo.evaluate(checkpoint, x, samples=2000)
    assert scores["log_likelihood"] == pytest.approx(exact, abs=0.02)
    assert -scores["neg_elbo"] < exact - 0.1


def test_a_live_model_is_scored_in_inference_mode_and_left_as_it_was():
    import torch_models

    net = torch_models.create("mlp", input_shape=(8, 8, 1), dropout=0.5)
    assert twinzoo.evaluate(net, "digits") == twinzoo.evaluate(net, "digits")
    assert all(module.training for module in net.modules())
