import json

import numpy as np
import pytest

import model_specs as specs
import parity
import twinzoo
from model_specs.catalog import MAIN_MODELS
from model_specs.difference import difference, differences
from parity.lockstep import CHECK as LOCKSTEP
from tests.support import EVERYTHING, python

SMALL = specs.get_spec("mlp", input_shape=(6,), widths=5, classes=3, batch_norm=True, dropout=0.2)


@pytest.mark.parametrize("name", specs.CATALOG)
def test_every_catalog_model_is_a_twin(name):
    report = parity.check(name)
    assert report.ok, report
    assert report.summary()[LOCKSTEP].status == "pass"
    assert max(found.step or 0 for found in report.measurements) == 200


@pytest.mark.parametrize("shape", [(8, 8, 1), (32, 32, 3), (27, 41, 3)])
@pytest.mark.parametrize("name", MAIN_MODELS)
def test_other_input_shapes(name, shape):
    sizes = {"classes": 3} if name == "cnn" else {"latent_dim": 5}
    report = parity.check(name, steps=0, input_shape=shape, **sizes)
    assert report.ok, report


def test_training_mode_with_masks_noise_and_running_statistics():
    report = parity.check(EVERYTHING)
    assert report.ok, report
    assert {"running statistics, float64", LOCKSTEP, "loss falls"} <= report.summary().keys()


def test_kl_warm_up_keeps_in_step():
    layers = {"encoder": (specs.Dense(),), "decoder": (specs.Dense(),)}
    vae = specs.ModelSpec(kind="vae", input_shape=(6,), latent_dim=2, **layers)
    report = parity.check(vae, steps=40, beta=3.0, kl_warmup_steps=25)
    assert report.ok, report


@pytest.mark.parametrize(
    "recipe",
    [
        {"optimizer": "sgd", "schedule": "constant"},
        {"optimizer": "sgd", "momentum": 0.9, "schedule": "one_cycle", "clip_norm": 0.3},
        {"optimizer": "adam", "schedule": "cosine"},
        {"optimizer": "adamw", "schedule": "one_cycle", "betas": (0.8, 0.95)},
        {"optimizer": "rmsprop", "schedule": "cosine"},
        {"optimizer": "adagrad", "schedule": "constant"},
    ],
    ids=lambda recipe: "-".join(map(str, recipe.values())),
)
def test_every_optimizer_and_schedule(recipe):
    report = parity.check(SMALL, **recipe)
    assert report.ok, report
    assert report.summary()[LOCKSTEP].status == "pass"


def test_a_run_that_magnifies_rounding_is_unstable_and_no_difference():
    chaotic = {"widths": (32, 32), "activation": "tanh", "optimizer": "rmsprop", "learning_rate": 0.1}
    report = parity.check("mlp", input_shape=(64,), schedule="constant", **chaotic)
    assert report.summary()[LOCKSTEP].status == "unstable"
    assert report.ok
    assert not report.complete


def test_trained_weights_are_checked_too(tmp_path):
    twinzoo.train("mlp", "digits", framework="torch", out=tmp_path, epochs=2, widths=16, progress=False)
    report = parity.check(tmp_path, steps=0)
    assert report.ok, report
    assert {"gradients, float64", "gradients, float64 (trained)"} <= report.summary().keys()


def test_another_back_end_checks_outputs_and_reports_the_rest_as_not_run():
    code = (
        "import json, sys, parity; from tests.support import EVERYTHING\n"
        "print(json.dumps([parity.check(model).to_dict() for model in (EVERYTHING, 'conv_vae')]))"
    )
    for report in json.loads(python(code, KERAS_BACKEND="jax")):
        status = {found["check"]: found["status"] for found in report["checks"]}
        assert (report["ok"], report["complete"]) == (True, False)
        assert (status["outputs, float32"], status["loss terms, float32"]) == ("pass", "pass")
        assert (status["gradients, float64"], status[LOCKSTEP]) == ("not run", "not run")


def test_the_measure_of_difference():
    assert difference([1.0, -4.0], [1.5, -5.0]) == 1 / 5
    assert difference([0.0], [0.0]) == 0
    assert difference([np.nan], [np.nan]) == difference([1.0], [1.0, 1.0]) == np.inf
    a, b = ({"kernel": np.array([100.0]), "bias": np.array([noise])} for noise in (1e-17, -1e-17))
    assert differences(a, b) == {"kernel": 0, "bias": pytest.approx(2e-17 / 0.1)}
