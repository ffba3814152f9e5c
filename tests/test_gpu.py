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


def test_two_workers_give_one_workers_weights_on_any_number_of_cards():
    options = {"precision": "float64", "batch_size": 7, "epochs": 3, "validation_split": 0}
    shared, alone = (
        train(EVERYTHING, images(24), "cuda", workers=2, **options),
        train(EVERYTHING, images(24), "cpu", **options),
    )
    assert widest_gap(shared.checkpoint.weights, alone.checkpoint.weights) < 1e-9


def test_a_model_on_the_card_is_exported_and_stays_there(tmp_path):
    import torch

    import torch_models

    net, x = torch_models.load("cnn:mnist").cuda(), torch.rand(3, 1, 28, 28)
    exported = torch.jit.load(twinzoo.export(net, "torchscript", tmp_path / "net.pt").path)
    assert all(weight.is_cuda for weight in net.parameters())
    torch.testing.assert_close(exported(x), net.cpu()(x))


def test_weights_are_transferred_to_a_module_on_the_card():
    import keras
    import torch
    from torch import nn

    import parity

    source = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3), keras.layers.Flatten(), keras.layers.Dense(5)]
    )
    target, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 5)).cuda(), torch.rand(6, 8, 8, 3)
    report = parity.transfer(source, target, x.numpy())
    assert report.ok, report
    outputs = target(x.cuda().permute(0, 3, 1, 2)).numpy(force=True)
    np.testing.assert_allclose(outputs, source(x.numpy()), atol=5e-3)  # the user's own calls use TF32


def test_bfloat16_training_and_float32_prediction():
    run = train("cnn", "mnist-sample", "cuda")
    assert run.settings.precision == "bfloat16"
    assert twinzoo.evaluate(run, "mnist-sample", device="cuda")["accuracy"] > 0.96
    x = twinzoo.load_data("mnist-sample").test
    np.testing.assert_allclose(
        *(twinzoo.Predictor(run, device=device).outputs(x) for device in ("cuda", "cpu")), atol=1e-4
    )
