import pytest

import keras_models
import parity
import torch_models
from tests.support import images

SHAPE = (8, 8, 1)


def compared(name, **options):
    twin, net = (side.create(name, input_shape=SHAPE, **options) for side in (keras_models, torch_models))
    return parity.compare(twin, net.eval(), images(4, SHAPE))


@pytest.mark.parametrize(("name", "options"), [("conv_vae", {}), ("cnn", {"batch_norm": True, "dropout": 0.2})])
def test_the_zoos_own_twins_agree(name, options):
    report = compared(name, **options)
    assert (report.ok, list(report.findings), list(report.notes)) == (True, [], [])


def test_noise_that_only_one_side_draws_in_training_is_not_passed(monkeypatch):
    monkeypatch.setattr(keras_models.VAE, "_noise", lambda *_: None)
    assert not compared("conv_vae").ok
