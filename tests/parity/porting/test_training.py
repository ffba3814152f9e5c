from functools import partial

import keras
import numpy as np
import pytest
import torch
from keras import layers, losses, optimizers
from torch import nn, optim
from torch.nn import functional as F

from model_specs.errors import InputError
from parity.porting import compare, transfer
from tests.parity.porting.pairs import Net, batch, chain, places, port

LABELS = np.array([0, 2, 1])
VALUES = np.array([0.5, -1.0, 2.0], "float32")


def around(keras_layer, module):
    model = chain((4,), layers.Dense(4), keras_layer, layers.Dense(3, name="head"))
    net = port(nn.Linear(4, 4), module, nn.Linear(4, 3))
    return model, net, transfer(model, net, batch(4))


def frozen(layer):
    layer.trainable = False
    return layer


@pytest.mark.parametrize(
    ("keras_layer", "module", "words"),
    [
        (lambda: layers.BatchNormalization(name="it"), lambda: nn.BatchNorm1d(4, 1e-3, 0.99), "momentum"),
        (lambda: layers.Dropout(0.2, name="it"), lambda: nn.Dropout(0.8), "rate 0.8"),
        (lambda: frozen(layers.Dense(4, name="it")), lambda: nn.Linear(4, 4), "frozen in Keras"),
    ],
    ids=["momentum", "dropout", "frozen"],
)
def test_a_setting_that_only_training_shows_is_found_and_its_fix_mends_it(keras_layer, module, words):
    model, net, report = around(keras_layer(), module())
    assert (report.same_architecture, report.same_outputs, places(report)) == (True, True, [("it", "1")])
    assert words in report.findings[0].cause
    exec(report.findings[0].fix, {"model": net})
    compare(model, net, batch(4)).assert_ok()


def test_dropout_that_only_one_side_has_is_found():
    *_, report = around(layers.Dropout(0.2, name="it"), nn.Identity())
    assert [(f.keras_layer, f.torch_module, f.fix) for f in report.findings] == [("it", "2", "nn.Dropout(0.2)")]


def test_functional_dropout_that_ignores_the_mode_is_found():
    net = Net(lambda m, x: m.head(F.dropout(x, 0.5)), head=nn.Linear(4, 2))
    (finding,) = transfer(chain((4,), layers.Dropout(0.5), layers.Dense(2)), net, batch(4)).findings
    assert (finding.torch_module, finding.fix) == ("head", "training=self.training")


class DropPath(layers.Layer):
    def call(self, x, training=None):
        return x / 0.8 * keras.ops.floor(0.8 + keras.random.uniform((x.shape[0], 1))) if training else x


def drop_path(draw, keep):
    return Net(lambda m, x: x / keep * draw(x, keep) if m.training else x)


@pytest.mark.parametrize(
    ("keras_layer", "draw"),
    [
        (DropPath, lambda x, keep: (keep + torch.rand(len(x), 1)).floor_()),
        (partial(layers.Dropout, 0.2, (None, 1)), lambda x, keep: x.new_empty(len(x), 1).bernoulli_(keep)),
        (DropPath, lambda x, keep: torch.bernoulli(torch.full((len(x), 1), keep)).div(keep) * keep),
    ],
)
def test_stochastic_depth_written_by_hand_is_measured(keras_layer, draw):
    around(keras_layer(), drop_path(draw, 0.8))[-1].assert_ok()
    *_, report = around(keras_layer(name="it"), drop_path(draw, 0.7))
    assert places(report) == [("it", "1")]
    assert "at rate 0.2, and PyTorch StochasticDepth at rate 0.3" in report.findings[0].cause


def test_other_noise_written_by_hand_is_neither_a_finding_nor_agreeing():
    noise = Net(lambda m, x: x + 0.1 * torch.randn_like(x) if m.training else x)
    *_, report = around(layers.GaussianNoise(0.1), noise)
    assert (report.ok, report.findings) == (False, [])
    assert "draws in training" in report.unchecked[0]


def test_a_model_left_in_training_mode_is_found():
    model, net, report = around(layers.BatchNormalization(name="it"), nn.BatchNorm1d(4, 1e-3, 0.01))
    assert report.ok
    report = compare(model, net.train(), batch(4))
    assert (report.same_architecture, report.same_outputs, places(report)) == (True, False, [("it", "1")])
    assert report.findings[0].fix == "model.eval()"


def test_the_running_variance_is_a_note_of_the_size_that_the_frameworks_show():
    x = np.array([[1.0], [2.0], [3.0], [4.0]], "float32")
    model, net = chain((1,), layers.BatchNormalization(momentum=0.0)), port(nn.BatchNorm1d(1, 1e-3, 1.0))
    report = transfer(model, net, x)
    model(x, training=True), net.train()(torch.tensor(x))
    ours, theirs = float(model.layers[0].moving_variance[0]), net[0].running_var.item()
    assert (ours, theirs) == pytest.approx((1.25, 5 / 3))
    assert report.ok
    assert report.notes[0].difference == pytest.approx(1 - ours / theirs)


def head(units, activation=None, module=None, **settings):
    model = chain((4,), layers.Dense(units, activation, name="head", **settings))
    net = port(nn.Linear(4, units), *([module] if module else []))
    transfer(net, model, batch(4))
    return model, net


def saturated():
    model, net = head(1, None, nn.Hardsigmoid())
    model = chain((4,), model.layers[0], layers.Activation("hard_sigmoid"))
    net[0].bias.data.fill_(-20)
    transfer(net, model, batch(4))
    return model, net


LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)
# The words of the cause: the models, the target, the Keras loss, a wrong PyTorch loss and the right one.
LOSSES = {
    "given probabilities": (
        lambda: head(3, "softmax", nn.Softmax(1)),
        LABELS,
        "sparse_categorical_crossentropy",
        nn.CrossEntropyLoss(),
        lambda y, target: F.nll_loss(y.log(), target),
    ),
    "broadcasts": (
        lambda: head(1),
        VALUES,
        "mse",
        nn.MSELoss(),
        lambda y, target: F.mse_loss(y[:, 0], target),
    ),
    "sum of 3": (
        lambda: head(3),
        LABELS,
        LOGITS,
        nn.CrossEntropyLoss(reduction="sum"),
        nn.CrossEntropyLoss(),
    ),
    "label_smoothing": (
        lambda: head(3),
        LABELS,
        LOGITS,
        nn.CrossEntropyLoss(label_smoothing=0.1),
        F.cross_entropy,
    ),
    "clips probabilities": (
        saturated,
        np.ones(3),
        "binary_crossentropy",
        nn.BCELoss(),
        lambda y, target: F.binary_cross_entropy(y.clamp(1e-7, 1 - 1e-7), target),
    ),
}


@pytest.mark.parametrize("words", LOSSES)
def test_a_difference_of_losses_is_explained_and_its_mend_passes(words):
    build, target, keras_loss, wrong, right = LOSSES[words]
    arguments = {"example": batch(4), "target": target, "keras_loss": keras_loss}
    models = build()
    (finding,) = compare(*models, **arguments, torch_loss=wrong).findings
    assert (finding.kind, finding.keras_layer, finding.torch_module) == ("loss", "head", "0")
    assert words in finding.cause
    compare(*models, **arguments, torch_loss=right).assert_ok()


def classify(model, net, **arguments):
    return compare(model, net, batch(4), target=LABELS, keras_loss=LOGITS, torch_loss=F.cross_entropy, **arguments)


def test_a_regulariser_that_only_keras_has_is_found():
    (finding,) = classify(*head(3, kernel_regularizer="l2")).findings
    assert "regularisation" in finding.cause


def test_a_detached_tensor_is_found_by_its_gradients():
    model = chain((4,), layers.Dense(4), layers.Dense(4, name="cut"), layers.Dropout(0.5), layers.Dense(3))
    parts = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "drop": nn.Dropout(0.5), "c": nn.Linear(4, 3)}
    net = Net(lambda m, x: m.c(m.drop(m.b(m.a(x)).detach())), **parts)
    transfer(model, net, batch(4))
    report = classify(model, net)
    assert places(report) == [("cut", "b")]
    assert "detach" in report.findings[0].cause


def halving(optimizer):
    return optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


def halved(rate):
    return optimizers.schedules.ExponentialDecay(rate, 1, 0.5)


# Each is the Keras optimizer, the PyTorch one and its settings: first wrong, then mended.
OPTIMIZERS = {
    "epsilon is 1e-07 in Keras, and 1e-08": [
        (lambda: optimizers.Adam(), optim.Adam, {"eps": eps}) for eps in (1e-8, 1e-7)
    ],
    "learning rate is 0.01": [(lambda: optimizers.SGD(0.01), optim.SGD, {"lr": rate}) for rate in (0.1, 0.01)],
    "rho at 0.9": [
        (lambda: optimizers.RMSprop(epsilon=1e-16), optim.RMSprop, {"lr": 1e-3, "alpha": a}) for a in (0.99, 0.9)
    ],
    "inside the square root": [
        (
            lambda e=epsilon: optimizers.RMSprop(epsilon=e),
            optim.RMSprop,
            {"lr": 1e-3, "alpha": 0.9, "eps": eps},
        )
        for epsilon, eps in ((0.1, 0.1), (1e-16, 1e-8))
    ],
    "initial_accumulator_value at 0.1": [
        (lambda: optimizers.Adagrad(0.01, epsilon=1e-20), optim.Adagrad, {"initial_accumulator_value": start})
        for start in (0, 0.1)
    ],
    "decoupled": [
        (lambda: optimizers.Adam(weight_decay=0.1), kind, {"eps": 1e-7, "weight_decay": 0.1})
        for kind in (optim.Adam, optim.AdamW)
    ],
    "folds the learning rate": [
        (lambda m=momentum: optimizers.SGD(halved(0.1), m), optim.SGD, {"lr": 0.1, "momentum": momentum})
        for momentum in (0.9, 0.0)
    ],
}


@pytest.mark.parametrize("words", OPTIMIZERS)
def test_a_difference_of_optimizers_is_explained_and_its_mend_passes(words):
    model, net = head(3)
    wrong, mended = (
        classify(
            model,
            net,
            keras_optimizer=ours(),
            torch_optimizer=theirs(net.parameters(), **settings),
            torch_scheduler=halving if "folds" in words else None,
        )
        for ours, theirs, settings in OPTIMIZERS[words]
    )
    assert [finding.kind for finding in wrong.findings] == ["optimizer"], wrong
    assert words in wrong.findings[0].cause
    mended.assert_ok()


def test_the_steps_are_those_of_keras_itself_and_adams_epsilon_is_a_note():
    model, net, _ = around(layers.BatchNormalization(), nn.BatchNorm1d(4, 1e-3, 0.01))
    theirs = optim.Adam(net.parameters(), 0.01, eps=1e-7)
    report = classify(model, net, keras_optimizer=optimizers.Adam(0.01), torch_optimizer=theirs, steps=2)
    report.assert_ok()
    assert "before the bias correction" in report.notes[-1].cause
    assert not theirs.state

    model.compile(optimizers.Adam(0.01), LOGITS, run_eagerly=True)
    fitted = model.fit(batch(4), LABELS, epochs=3, shuffle=False, verbose=0).history["loss"]
    np.testing.assert_allclose(report.losses, np.transpose([fitted, fitted]), rtol=1e-3)


def test_adams_epsilon_is_a_finding_where_gradients_are_as_small_and_its_fix_mends_it():
    model, net = head(1)

    def run(scheduler=None):
        return compare(
            model,
            net,
            np.ones((3, 4), "float32"),
            target=VALUES,
            keras_loss=lambda _, y: 1e-6 * keras.ops.mean(y),
            torch_loss=lambda y, _: 1e-6 * y.mean(),
            keras_optimizer=optimizers.Adam(),
            torch_optimizer=optim.Adam(net.parameters(), eps=1e-7),
            torch_scheduler=scheduler,
        )

    (finding,) = run().findings
    assert "before the bias correction" in finding.cause

    class Mend(optim.lr_scheduler.LRScheduler):
        def get_lr(self):
            (group,) = self.optimizer.param_groups
            exec(finding.fix, {"group": group, "step": self.last_epoch + 1})
            return self.base_lrs

    mended = run(Mend)
    assert (mended.ok, mended.notes) == (True, [])


def test_a_layer_that_the_optimizer_does_not_hold_is_found():
    model, net, _ = around(layers.ReLU(), nn.ReLU())
    report = classify(model, net, keras_optimizer="sgd", torch_optimizer=optim.SGD(net[0].parameters(), 0.01))
    assert places(report) == [("head", "2")]


def test_gradients_are_not_reported_as_agreeing_on_another_back_end(monkeypatch):
    models = head(3)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    report = classify(*models)
    assert (report.ok, report.findings) == (False, [])
    assert "gradients" in report.unchecked[0]


def test_half_a_request_is_an_error():
    with pytest.raises(InputError, match="also pass target and torch_loss"):
        compare(*head(3), batch(4), keras_loss="mse")
