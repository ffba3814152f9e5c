import numpy as np
import pytest
import torch
from keras import Model, layers, ops, tree
from torch import nn

from model_specs.errors import InputError
from parity.porting import compare, transfer
from tests.parity.porting.correct_ports import CORRECT_PORTS
from tests.parity.porting.pairs import Net, batch, chain, functional, port, scramble


def assert_same_outputs(model, net, example, shapes):
    """Runs both models directly, so that the report is not the only witness."""
    inputs = []
    for array, shape in zip(tree.flatten(example), shapes, strict=True):
        moved = array.ndim > 3 or array.shape != shape or isinstance(getattr(net, "a", None), nn.Conv1d)
        tensor = torch.tensor(np.moveaxis(array, -1, 1).copy() if moved else array)
        inputs.append(tensor.float() if tensor.dtype == torch.uint8 else tensor)
    for ours, theirs in zip(tree.flatten(model(example)), tree.flatten(net(*inputs)), strict=True):
        actual = theirs.detach().numpy()
        actual = actual if actual.shape == ours.shape else np.moveaxis(actual, 1, -1)
        np.testing.assert_allclose(actual, ops.convert_to_numpy(ours), atol=1e-4)


@pytest.mark.parametrize("make", CORRECT_PORTS)
def test_weights_go_to_keras_and_come_back(make):
    model, net, example = make()
    report = transfer(scramble(net), model, example)
    report.assert_ok()
    assert_same_outputs(model, net, example, report.torch_input_shapes)

    transfer(scramble(model), net, example).assert_ok()
    assert_same_outputs(model, net, example, report.torch_input_shapes)


def test_a_weight_without_a_partner_is_named_and_nothing_is_copied():
    model = chain((4,), layers.Dense(4), layers.Dense(2, name="head"))
    net = port(nn.Linear(4, 4), nn.Linear(4, 2, bias=False))
    before = net[0].weight.clone()
    with pytest.raises(InputError, match=r"no partner: head/bias \(2,\)"):
        transfer(model, net, batch(4))
    assert torch.equal(net[0].weight, before)


def test_an_unused_module_is_an_error_unless_it_is_ignored():
    model = chain((4,), layers.Dense(2))
    net = Net(lambda m, x: m.head(x), auxiliary=nn.Linear(4, 2), head=nn.Linear(4, 2))
    with pytest.raises(InputError, match=r"auxiliary\.weight"):
        transfer(model, net, batch(4))
    assert transfer(model, net, batch(4), ignore=["auxiliary"]).ok


def test_a_layer_shared_on_one_side_only_is_an_error():
    shared = layers.Dense(4)
    with pytest.raises(InputError, match=r"1\.weight"):
        transfer(functional(lambda x: shared(shared(x)), (4,)), port(nn.Linear(4, 4), nn.Linear(4, 4)), batch(4))


def test_a_transfer_that_leaves_the_outputs_different_says_so():
    report = transfer(chain((4,), layers.Dense(2, activation="relu")), port(nn.Linear(4, 2)), batch(4) * 9)
    assert not report.ok
    assert "ReLU" in report.findings[0].cause


def test_a_mapping_decides_between_branches_that_the_flow_cannot_tell_apart():
    model = functional(lambda x: layers.Dense(2, name="one")(x) + layers.Dense(2, name="two")(x), (4,))
    net = Net(lambda m, x: m.a(x) + m.b(x), a=nn.Linear(4, 2), b=nn.Linear(4, 2))
    assert transfer(model, net, batch(4), mapping={"one": "b"}).ok
    np.testing.assert_array_equal(net.b.weight.detach().T, model.get_layer("one").get_weights()[0])
    assert compare(model, net, batch(4)).pairs == [("two", "a"), ("one", "b")]
    with pytest.raises(InputError, match=r"no layer named 'onee'\. Did you mean 'one'"):
        transfer(model, net, batch(4), mapping={"onee": "b"})


def test_an_image_without_a_channel_axis_gets_one():
    model = chain((6, 6), layers.Reshape((6, 6, 1)), layers.Conv2D(2, 3))
    report = transfer(model, port(nn.Conv2d(1, 2, 3)), batch(6, 6))
    assert (report.ok, report.torch_input_shapes) == (True, [(3, 1, 6, 6)])


def test_lazy_modules_get_their_weights():
    model, net = chain((4,), layers.Dense(2)), port(nn.LazyLinear(2))
    assert transfer(model, net, batch(4)).ok
    np.testing.assert_array_equal(net[0].weight.detach().T, model.get_weights()[0])


def test_dicts_go_in_and_come_out_by_name():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 2), nn.Linear(4, 2)

        def forward(self, b, a):
            return {"y": self.second(b), "x": self.first(a)}

    inputs = {name: layers.Input((4,), name=name) for name in "ab"}
    model = Model(inputs, {"x": layers.Dense(2, name="p")(inputs["a"]), "y": layers.Dense(2, name="q")(inputs["b"])})
    report = transfer(model, Named(), {"a": batch(4), "b": batch(4) + 1})
    assert report.ok
    assert report.pairs == [("q", "second"), ("p", "first")]


def test_torch_inputs_serves_a_model_with_conventions_of_its_own():
    net = Net(lambda m, x: m.rnn(x)[0][-1], rnn=nn.GRU(2, 4))
    model = chain((5, 2), layers.GRU(4))
    assert transfer(model, net, batch(5, 2), torch_inputs=lambda x: x.swapaxes(0, 1)).ok
