"""Slips in copying weights by hand. The right copies here are written out too, not taken from `transfer`."""

import numpy as np
import pytest
import torch
from keras import layers
from torch import nn

from parity.porting import compare, transfer
from tests.parity.porting.pairs import Net, batch, chain, functional, places, port, scramble


def fill(module, *arrays):
    for parameter, array in zip(module.parameters(), arrays, strict=True):
        parameter.data = torch.tensor(np.array(array, order="C"), dtype=torch.float32)
    return module


def flatten_order(wrong, channels=3):
    model = scramble(chain((32, 32, 3), layers.Conv2D(channels, 3), layers.Flatten(), layers.Dense(10, name="it")))
    kernel, bias, dense, offset = model.get_weights()
    if not wrong:
        dense = dense.reshape(30, 30, channels, 10).transpose(2, 0, 1, 3).reshape(-1, 10)
    net = Net(lambda m, x: m.it(m.conv(x).flatten(1)), conv=nn.Conv2d(3, channels, 3), it=nn.Linear(len(dense), 10))
    return model, fill(net, kernel.transpose(3, 2, 0, 1), bias, dense.T, offset), batch(32, 32, 3)


def reshape_order(wrong):
    model = scramble(chain((4,), layers.Dense(12, name="it"), layers.Reshape((2, 2, 3))))
    order = np.arange(12) if wrong else np.arange(12).reshape(2, 2, 3).transpose(2, 0, 1).ravel()
    kernel, bias = model.get_weights()
    net = Net(lambda m, x: m.it(x).view(-1, 3, 2, 2), it=nn.Linear(4, 12))
    return model, fill(net, kernel.T[order], bias[order]), batch(4)


def kernel_copy(shape, keras_layer, module, right, slip):
    def build(wrong):
        model = scramble(chain(shape, keras_layer(name="it")))
        kernel, bias = model.get_weights()
        net = Net(lambda m, x: m.it(x), it=fill(module(), slip(kernel) if wrong else kernel.transpose(right), bias))
        return model, net, batch(*shape)

    return build


def convolution(slip):
    return kernel_copy(
        (5, 5, 2), lambda name: layers.Conv2D(4, 3, name=name), lambda: nn.Conv2d(2, 4, 3), (3, 2, 0, 1), slip
    )


def recurrent_copy(keras_kind, torch_kind, arrange):
    """Two bidirectional layers. `arrange(wrong, kernel, recurrent, bias)` gives PyTorch's four weights."""

    def build(wrong):
        stack = [layers.Bidirectional(keras_kind(2, return_sequences=True), name=name) for name in ("first", "it")]
        model = scramble(chain((4, 3), *stack))
        weights = model.get_weights()
        arrays = [a for start in range(0, 12, 3) for a in arrange(wrong and start >= 6, *weights[start : start + 3])]
        rnn = fill(torch_kind(3, 2, 2, batch_first=True, bidirectional=True), *arrays)
        return model, Net(lambda m, x: m.it(x)[0], it=rnn), batch(4, 3)

    return build


def gru_weights(wrong, kernel, recurrent, bias):
    return [a if wrong else a[[2, 3, 0, 1, 4, 5]] for a in (kernel.T, recurrent.T, *bias)]


def lstm_weights(wrong, kernel, recurrent, bias):
    return kernel.T, recurrent.T, *((bias, bias) if wrong else (0.25 * bias, 0.75 * bias))


SLIPS = {
    "flatten order": flatten_order,
    "flatten order: Keras flattens and reshapes": reshape_order,
    "not transposed": kernel_copy(
        (16,), lambda name: layers.Dense(16, name=name), lambda: nn.Linear(16, 16), (1, 0), lambda k: k
    ),
    "input and output channel axes": kernel_copy(
        (4, 4, 8),
        lambda name: layers.Conv2DTranspose(8, 3, name=name),
        lambda: nn.ConvTranspose2d(8, 8, 3),
        (3, 2, 0, 1),
        lambda kernel: kernel.transpose(2, 3, 0, 1),
    ),
    "height and width": convolution(lambda kernel: kernel.T),
    "had to be transposed": convolution(lambda kernel: kernel.reshape(4, 2, 3, 3)),
    "gates are in the wrong order": recurrent_copy(layers.GRU, nn.GRU, gru_weights),
    "both bias_ih and bias_hh": recurrent_copy(layers.LSTM, nn.LSTM, lstm_weights),
}


@pytest.mark.parametrize(("words", "build"), SLIPS.items(), ids=SLIPS)
def test_a_slip_is_placed_and_explained_and_the_right_copy_passes(words, build):
    report = compare(*build(True))
    assert (report.same_architecture, report.same_outputs) == (True, False)
    assert places(report) == [("it", "it")]
    assert words in report.findings[0].cause

    compare(*build(False)).assert_ok()


def test_the_flatten_order_does_not_matter_with_one_channel():
    assert compare(*flatten_order(wrong=True, channels=1)).ok


def test_default_initialisers_are_recognised():
    report = compare(chain((100,), layers.Dense(100)), port(nn.Linear(100, 100)), batch(100))
    (finding,) = report.findings
    assert "never copied" in finding.cause
    # Glorot's spread is √(2 / 200), and that of PyTorch's uniform in ±1/√100 is 0.1/√3.
    assert "± 0.1," in finding.settings["keras"] or "± 0.099," in finding.settings["keras"]
    assert "± 0.05" in finding.settings["torch"]


def test_different_initialisers_are_a_note_that_its_fix_removes():
    model, net = chain((100,), layers.Dense(100, name="it")), port(nn.Linear(100, 100))
    (note,) = compare(model, net, batch(100)).notes
    assert (note.keras_layer, note.torch_module) == ("it", "0")
    assert "initialisers differ" in note.cause
    assert note.difference == 1  # Keras's bias starts at zero.
    exec(note.fix, {"model": net, "nn": nn})
    assert not compare(model, net, batch(100)).notes


def test_weights_in_the_other_branch_are_traced_to_their_layer():
    model = functional(lambda x: [layers.Dense(2, name=name)(x) for name in ("mean", "spread")], (4,))
    net = Net(lambda m, x: (m.a(x), m.b(x)), a=nn.Linear(4, 2), b=nn.Linear(4, 2))
    transfer(scramble(model), net, batch(4))
    net.a.weight, net.b.weight = net.b.weight, net.a.weight
    report = compare(model, net, batch(4))
    assert places(report) == [("mean", "a"), ("spread", "b")]
    assert "a.weight holds the values of spread/kernel" in report.findings[0].cause


def test_one_changed_weight_is_found_though_the_example_does_not_reach_it():
    model, net = chain((2,), layers.Embedding(9, 4, name="table"), dtype="int32"), port(nn.Embedding(9, 4))
    transfer(net, model, np.array([[0, 1]]))
    net[0].weight.data[8] += 0.1
    report = compare(model, net, np.array([[0, 1]]))
    assert (report.same_outputs, report.ok, places(report)) == (True, False, [("table", "0")])


def test_an_epsilon_that_only_trained_weights_show_is_found():
    model = chain((4,), layers.BatchNormalization(epsilon=1.001e-5, momentum=0.9))
    model.layers[0].moving_variance.assign(np.full(4, 1e-7))
    (finding,) = transfer(model, port(nn.BatchNorm1d(4)), batch(4)).findings
    assert finding.fix == "model[0].eps = 1.001e-05"
