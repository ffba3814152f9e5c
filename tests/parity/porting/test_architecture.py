import pytest
import torch
from keras import layers, ops
from torch import nn

from parity.porting import compare, transfer
from tests.parity.porting.faulty_ports import FAULTS
from tests.parity.porting.pairs import Net, batch, chain, functional, places, port, scramble


def in_architecture(report):
    return [finding for finding in report.findings if finding.kind == "architecture"]


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_fault_is_placed_and_explained_and_its_mend_passes(fault):
    report = compare(*fault.build(True))
    assert report.same_architecture is False
    assert [(f.keras_layer, f.torch_module) for f in in_architecture(report)] == [fault.place], report
    (finding,) = in_architecture(report)
    assert fault.words in f"{finding.cause} {finding.fix}"

    transfer(*fault.build(False)).assert_ok()


def test_several_faults_show_in_one_run_and_their_fixes_mend_them():
    model = chain(
        (8, 8, 2),
        layers.Conv2D(4, 3, padding="same", name="conv"),
        layers.BatchNormalization(name="norm"),
        layers.LeakyReLU(name="leaky"),
        layers.AveragePooling2D(3, 1, "same", name="pool"),
        layers.Flatten(),
        layers.Dense(3),
    )
    net = port(
        nn.Conv2d(2, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.LeakyReLU(inplace=True),
        nn.AvgPool2d(3, 1, 1),
        nn.Flatten(),
        nn.Linear(256, 3),
    )
    report = transfer(scramble(model), net, batch(8, 8, 2))
    assert places(report) == [("norm", "1"), ("norm", "1"), ("leaky", "2"), ("pool", "3")]
    for finding in report.findings:
        exec(finding.fix, {"model": net})
    compare(model, net, batch(8, 8, 2)).assert_ok()


def test_same_padding_with_a_stride_is_no_fault_on_an_odd_size():
    model = chain((7, 7, 1), layers.Conv2D(2, 3, 2, "same"))
    assert transfer(model, port(nn.Conv2d(1, 2, 3, 2, 1)), batch(7, 7, 1)).ok


def test_a_pooling_that_changes_the_next_layers_size_is_named_first():
    pool = layers.MaxPooling2D(2, padding="same", name="pool")
    model = chain((7, 7, 2), pool, layers.Flatten(), layers.Dense(3, name="head"))
    report = compare(model, port(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 3)), batch(7, 7, 2))
    rounding, size = in_architecture(report)
    assert (rounding.keras_layer, rounding.fix) == ("pool", "model[0].ceil_mode = True")
    assert "head/kernel (32, 3) against 2.weight (3, 18)" in size.cause


def test_an_unknown_difference_gets_a_place_and_settings_and_no_cause():
    model = chain((4,), layers.Dense(4), layers.ReLU(), layers.Lambda(ops.sin, name="wave"), layers.Dense(2))
    net = port(nn.Linear(4, 4), nn.ReLU(), nn.Tanhshrink(), nn.Linear(4, 2))
    (finding,) = transfer(model, net, batch(4)).findings
    assert (finding.keras_layer, finding.torch_module, finding.confirmed, finding.fix) == (
        "wave",
        "2",
        False,
        None,
    )
    assert finding.settings == {"keras": "Lambda()", "torch": "Tanhshrink()"}


@pytest.mark.parametrize("side", ["keras", "torch"])
def test_a_layer_that_only_one_side_has_is_one_finding(side):
    ours = [layers.BatchNormalization(name="extra")] * (side == "keras")
    model = chain((4,), layers.Dense(4), *ours, layers.Dense(4, name="next"), layers.BatchNormalization())
    theirs = nn.BatchNorm1d(4) if side == "torch" else nn.Identity()
    net = port(nn.Linear(4, 4), theirs, nn.Linear(4, 4), nn.BatchNorm1d(4, 1e-3, 0.01))
    (finding,) = in_architecture(compare(model, net, batch(4)))
    assert (finding.keras_layer, finding.torch_module) == (("extra", "2") if side == "keras" else ("next", "1"))
    assert "no partner" in finding.cause


def test_swapped_states_get_no_false_cause_and_no_try_gives_the_kernel_wrong_shapes():
    def connect(source, target):
        _, *state = layers.LSTM(4, return_state=True)(source)
        return layers.LSTM(4, return_sequences=True, name="it")(target, initial_state=state)

    parts = {name: nn.LSTM(2, 4, batch_first=True) for name in ("encoder", "decoder")}
    net = Net(lambda m, a, b: m.decoder(b, m.encoder(a)[1][::-1])[0], **parts)
    (finding,) = transfer(functional(connect, (5, 2), (4, 2)), net, [batch(5, 2), batch(4, 2) + 1]).findings
    assert (finding.keras_layer, finding.confirmed) == ("it", False)


def test_a_misplaced_normalisation_does_not_pair_layers_of_other_sizes():
    def connect(x):
        x = layers.LayerNormalization()(x + layers.Dense(4)(layers.Dense(8, "relu")(x)))
        return layers.Dense(2, name="head")(x)

    parts = {"norm": nn.LayerNorm(4, 1e-3), "a": nn.Linear(4, 8), "b": nn.Linear(8, 4), "head": nn.Linear(4, 2)}
    net = Net(lambda m, x: m.head(x + m.b(m.a(m.norm(x)).relu())), **parts)
    report = transfer(functional(connect, (4,)), net, batch(4))
    assert report.same_architecture is False
    assert ("head", "head") in report.pairs


def test_uniform_noise_is_not_reported_as_agreeing():
    net = Net(lambda m, x: m.b(m.a(x) + torch.rand(3, 4)), a=nn.Linear(4, 4), b=nn.Linear(4, 2))
    report = transfer(chain((4,), layers.Dense(4), layers.Dense(2)), net, batch(4))
    assert (report.ok, report.same_architecture) == (False, None)
    assert "random numbers" in report.unchecked[0]


def test_a_right_crop_is_not_blamed_for_the_fault_after_it():
    model = chain((3, 3, 2), layers.Conv2DTranspose(2, 3, 2, "same", activation="tanh"))
    net = Net(lambda m, x: m.up(x)[..., :-1, :-1].sigmoid(), up=nn.ConvTranspose2d(2, 2, 3, 2))
    (finding,) = transfer(model, net, batch(3, 3, 2)).findings
    assert "Tanh() in Keras" in finding.cause


def test_an_extra_output_is_a_finding():
    net = Net(lambda m, x: (m.a(x), x), a=nn.Linear(4, 2))
    (finding,) = transfer(chain((4,), layers.Dense(2)), net, batch(4)).findings
    assert "1 in Keras, and 2 in PyTorch" in finding.cause


def test_outputs_in_another_order_are_named():
    model = functional(lambda x: [layers.Dense(2)(x), layers.Dense(3)(x)], (4,))
    net = Net(lambda m, x: (m.b(x), m.a(x)), a=nn.Linear(4, 2), b=nn.Linear(4, 3))
    assert "returns Keras's output 1 here" in transfer(model, net, batch(4)).findings[0].cause


def test_a_branch_that_only_large_values_take_is_not_reported_as_agreeing():
    net = Net(lambda m, x: m.a(x / 2 if x.max() > 10 else x), a=nn.Linear(4, 2))
    report = transfer(chain((4,), layers.Dense(2)), net, batch(4))
    assert (report.same_outputs, report.same_architecture, report.ok) == (True, None, False)
