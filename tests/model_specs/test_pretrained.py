import numpy as np
import pytest
from sklearn.decomposition import PCA

import keras_models
import torch_models
import twinzoo
from model_specs import get_spec
from model_specs.checkpoint import Checkpoint
from model_specs.difference import difference
from model_specs.pretrained import pretrained_files

NAMES = ("cnn", "mlp", "shallow_ae", "shallow_ae_2d", "sparse_ae", "conv_vae", "conv_vae_16")
REFS = [f"{name}:{dataset}" for name in NAMES for dataset in ("mnist", "fashion-mnist")]


def test_they_all_ship_within_12_mb():
    files = pretrained_files()
    assert sorted(files) == sorted(REFS)
    assert sum(file.stat().st_size for file in files.values()) < 12_000_000


@pytest.mark.parametrize("ref", REFS)
def test_each_is_the_catalogs_model_on_both_sides(ref):
    stored, x = Checkpoint.read(ref), twinzoo.load_data("mnist-sample").test.inputs(slice(20))
    assert stored.spec.weight_shapes == get_spec(ref.partition(":")[0]).weight_shapes
    assert (stored.origin["seed"], stored.origin["test_scores"]["count"]) == (0, 10_000)
    outputs = (twinzoo.Predictor(side.load(ref)).outputs(x) for side in (keras_models, torch_models))
    assert difference(*outputs) < 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_the_stated_scores_hold_on_the_shipped_tenth_of_the_test_set(name):
    stated = Checkpoint.read(f"{name}:mnist").origin["test_scores"]
    found = twinzoo.evaluate(f"{name}:mnist", "mnist-sample", framework="torch", samples=1)
    assert found["loss"] == pytest.approx(stated["loss"], rel=0.04)
    assert found.get("accuracy", 0) == pytest.approx(stated.get("accuracy", 0), abs=0.01)


@pytest.mark.parametrize(("name", "components"), [("shallow_ae", 32), ("shallow_ae_2d", 2)])
def test_the_autoencoders_beat_pca(name, components):
    data = twinzoo.load_data("mnist-sample")
    train, test = (split.inputs().reshape(len(split), -1) for split in (data.train, data.test))
    pca = PCA(components, random_state=0).fit(train)
    assert (
        twinzoo.evaluate(f"{name}:mnist", data)["mse"]
        < np.square(pca.inverse_transform(pca.transform(test)) - test).mean()
    )


def test_a_new_head_is_the_same_on_both_sides():
    x = twinzoo.load_data("mnist-sample").test.inputs(slice(4))
    ours, theirs = (
        twinzoo.Predictor(side.load("cnn:mnist", classes=5)).outputs(x) for side in (keras_models, torch_models)
    )
    assert ours.shape == (4, 5)
    assert difference(ours, theirs) < 1e-5
