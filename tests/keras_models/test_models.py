import keras
import numpy as np
import pytest
import torch

import keras_models
import model_specs as specs
import torch_models
from keras_models import inference
from keras_models.checkpoints import to_checkpoint
from model_specs.catalog import MAIN_MODELS
from tests.support import EVERYTHING, images, python, widest_gap

SHAPE = (8, 8, 1)
X, Y = images(12, SHAPE) / 4, np.arange(12) % 10


@pytest.mark.parametrize("name", MAIN_MODELS)
def test_fit_lowers_the_whole_objective(name):
    twin, y = keras_models.create(name, input_shape=SHAPE), Y if name == "cnn" else None
    terms = {term: float(value) for term, value in twin.loss_terms(X, y).items()}
    twin.compile(optimizer="adam")
    assert twin.evaluate(X, y, verbose=0, return_dict=True) == pytest.approx(terms | {"loss": sum(terms.values())})
    history = twin.fit(X, y, epochs=8, verbose=0).history
    assert history.keys() == {"loss", *terms}
    assert twin.evaluate(X, y, verbose=0, return_dict=True)["loss"] < sum(terms.values())


def test_a_step_of_fit_is_a_step_of_the_twin():
    options = {"input_shape": SHAPE, "widths": (6, 4), "batch_norm": True, "seed": 3}
    twin, net = keras_models.create("sparse_ae", **options), torch_models.create("sparse_ae", **options)
    twin.compile(optimizer=keras.optimizers.SGD(0.01))
    twin.fit(X, verbose=0)
    net.loss(torch.tensor(X).permute(0, 3, 1, 2)).backward()
    torch.optim.SGD(net.parameters(), 0.01).step()
    assert widest_gap(to_checkpoint(twin).weights, torch_models.checkpoints.to_checkpoint(net).weights) < 1e-4


def test_weights_labels_metrics_and_a_loss_of_ones_own():
    twin = keras_models.create("mlp", input_shape=SHAPE, widths=5)
    logits, weights = twin.predict(X, verbose=0), np.linspace(0, 2, 12)
    each = keras.losses.sparse_categorical_crossentropy(Y, logits, from_logits=True).numpy()
    twin.compile(metrics=["accuracy"])
    scores = twin.evaluate(X, Y, sample_weight=weights, verbose=0, return_dict=True)
    assert scores["loss"] == pytest.approx((each * weights).mean())
    assert scores["accuracy"] == pytest.approx((logits.argmax(1) == Y).mean())
    assert float(twin.loss_terms(X, np.eye(10)[Y])["cross_entropy"]) == pytest.approx(each.mean())
    assert np.isnan(twin.loss_terms(X, Y + 1)["cross_entropy"])
    twin = keras_models.create("mlp", input_shape=SHAPE, widths=5)
    twin.compile(loss="mse")
    scores = twin.evaluate(X, np.eye(10)[Y], verbose=0, return_dict=True)
    assert scores["loss"] == pytest.approx(np.square(logits - np.eye(10)[Y]).mean())


def test_frozen_layers_stay_and_a_keras_file_keeps_everything(tmp_path):
    twin, x = keras_models.create(EVERYTHING), images(6)
    for layer in twin.layers[:2]:
        layer.trainable = False
    before = to_checkpoint(twin).weights
    twin.compile(optimizer="adam")
    twin.fit(
        x,
        validation_data=(x,),
        verbose=0,
        callbacks=[keras.callbacks.ModelCheckpoint(tmp_path / "twin.keras")],
    )
    moved = {name.partition(".")[0] for name, w in to_checkpoint(twin).weights.items() if (w != before[name]).any()}
    assert moved == {name.partition(".")[0] for name in before} - {"conv_1", "batch_norm_1"}

    loaded = keras.saving.load_model(tmp_path / "twin.keras")
    assert (loaded(x).numpy() == twin(x).numpy()).all()
    assert int(loaded.optimizer.iterations) == 1
    assert [layer.trainable for layer in loaded.layers[:3]] == [False, False, True]


def test_it_is_a_layer_of_a_larger_model():
    vae, inputs = keras_models.create("conv_vae", input_shape=SHAPE), keras.Input(SHAPE)
    probe = keras.Model(inputs, [vae(inputs), vae.encode(inputs)])
    reconstruction, code = probe(X)
    np.testing.assert_allclose(reconstruction, vae.decode(code), atol=1e-6)


def test_training_mode_draws_noise():
    vae = keras_models.create("conv_vae", input_shape=SHAPE)
    assert (vae(X).numpy() == vae(X).numpy()).all()
    assert (vae(X, training=True).numpy() != vae(X, training=True).numpy()).any()


def test_wrong_inputs_are_named():
    twin = keras_models.create("shallow_ae", input_shape=SHAPE)
    assert twin(X.reshape(12, 64)).shape == (12, 64)
    with pytest.raises(specs.InputError, match="Divide by 255"):
        twin((X * 255).astype(np.uint8))
    with pytest.raises(specs.InputError, match="Leave y out"):
        twin.loss_terms(X, Y)


def test_it_imports_no_torch():
    assert python("import sys, keras_models; keras_models.create('cnn'); print('torch' in sys.modules)") == "False"


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_fit_on_another_back_end(backend):
    code = (
        "import keras_models; from tests.support import EVERYTHING, images\n"
        "twin = keras_models.create(EVERYTHING); twin.compile(optimizer='adam')\n"
        "twin.fit(images(8), epochs=20, verbose=0)\n"
        "print(twin.evaluate(images(8), verbose=0, return_dict=True)['loss'])"
    )
    start = float(sum(keras_models.create(EVERYTHING).loss_terms(images(8)).values()))
    assert 0 < float(python(code, KERAS_BACKEND=backend)) < start


def test_losses_and_metrics_given_by_name_know_of_the_logits():
    twin, x = keras_models.create("perceptron"), images(40, (2,)) - 0.5
    twin.set_weights([np.array([[0.3], [0]]), np.zeros(1)])
    twin.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    scores = twin.evaluate(x, (x[:, 0] > 0).astype(int), verbose=0, return_dict=True)
    assert scores["accuracy"] == 1
    assert scores["loss"] == pytest.approx(np.log1p(np.exp(-0.3 * np.abs(x[:, 0]))).mean())
    with pytest.raises(specs.InputError, match="from_logits=True"):
        twin.compile("adam", keras.losses.BinaryCrossentropy())
    with pytest.raises(specs.InputError, match="y runs from 1 to 2"):
        twin.fit(x, np.arange(40) % 2 + 1)


@pytest.mark.filterwarnings("ignore:.*were skipped")
def test_a_quantized_model_answers_nearly_the_same_and_is_no_checkpoint(tmp_path):
    twin = keras_models.create("mlp", input_shape=SHAPE)
    before = twin(X).numpy()
    twin.quantize("int8")
    assert 0 < np.abs(twin(X) - before).max() < 0.03 * np.abs(before).max()
    with pytest.raises(specs.InputError, match="dense_1 is quantized"):
        keras_models.save(twin, tmp_path / "twin.safetensors")


def test_a_low_rank_update_is_computed_and_saved(tmp_path):
    twin = keras_models.create("cnn", input_shape=SHAPE)
    before = twin(X).numpy()
    for layer in map(twin.get_layer, ("conv_2", "dense_1")):
        layer.enable_lora(2, b_initializer="ones")
    keras_models.save(twin, tmp_path / "twin.safetensors")
    assert np.abs(twin(X) - before).max() > 0.01
    np.testing.assert_allclose(keras_models.load(tmp_path / "twin.safetensors")(X), twin(X), rtol=1e-4, atol=1e-4)


def test_a_clone_starts_as_a_new_model():
    twin = keras_models.create(EVERYTHING, seed=3)
    assert widest_gap(to_checkpoint(keras.models.clone_model(twin)).weights, to_checkpoint(twin).weights) == 0


def test_a_model_that_is_used_often_is_compiled_and_answers_the_same():
    twin = keras_models.create("conv_vae", input_shape=SHAPE)
    first, *_, last = (inference.apply(twin, "posterior", X) for _ in range(30))
    assert list(twin.scratch.compiled) == [("posterior", len(X))]
    np.testing.assert_allclose(last, first, atol=1e-6)
