"""PyTorch on a CUDA card, beside Keras on whichever back end reaches it."""

import numpy as np
import pytest

import twinzoo
from model_specs.catalog import MAIN_MODELS
from tests.support import EVERYTHING, images, widest_gap

pytestmark = pytest.mark.gpu


def train(model, data, device, **options):
    return twinzoo.train(model, data, framework="torch", device=device, progress=False, **options)


@pytest.mark.parametrize("model", [*MAIN_MODELS, EVERYTHING], ids=[*MAIN_MODELS, "everything"])
def test_parity_on_one_card(model):
    import torch

    import parity
    from keras_models.devices import find_device

    if find_device() == "cpu:0":
        pytest.skip("Keras finds no GPU")
    before = torch.backends.cudnn.conv.fp32_precision
    report = parity.check(model, device="cuda")
    assert report.ok, report
    assert report.devices["PyTorch"] == "cuda:0"
    assert report.devices["Keras"].startswith(("gpu:0", "cuda:0"))
    assert torch.backends.cudnn.conv.fp32_precision == before


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (EVERYTHING, images(46), {"shift": 1}),
        ("conv_vae", "digits", {"kl_warmup_steps": 20, "max_rows": 100}),
        ("cnn", "digits", {"batch_norm": True, "dropout": 0.2, "max_rows": 100}),
        *(
            ("mlp_regressor", "norm", {"optimizer": name, "learning_rate": 1e-3})
            for name in ("sgd", "rmsprop", "adagrad")
        ),
    ],
)
def test_cuda_graphs_train_as_the_cpu_does(model, data, options):
    runs = [
        train(model, data, device, precision="float64", epochs=3, batch_size=16, **options)
        for device in ("cuda", "cpu")
    ]
    assert widest_gap(*(run.checkpoint.weights for run in runs)) < 1e-9


def test_a_run_moves_from_the_card_to_the_cpu(tmp_path):
    options = {"recipe": "classic", "precision": "float64"}
    train("mlp", "digits", "cuda", out=tmp_path, epochs=1, **options)
    moved = train("mlp", "digits", "cpu", out=tmp_path, epochs=2, resume=True)
    assert (
        widest_gap(moved.checkpoint.weights, train("mlp", "digits", "cpu", epochs=2, **options).checkpoint.weights)
        < 1e-9
    )


def test_bfloat16_training_and_float32_prediction():
    run = train("cnn", "mnist-sample", "cuda")
    assert run.settings.precision == "bfloat16"
    assert twinzoo.evaluate(run, "mnist-sample", device="cuda")["accuracy"] > 0.96
    x = twinzoo.load_data("mnist-sample").test
    np.testing.assert_allclose(
        *(twinzoo.Predictor(run, device=device).outputs(x) for device in ("cuda", "cpu")), atol=1e-4
    )
