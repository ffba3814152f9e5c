import copy
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from keras import Sequential, layers
from torch import nn

from examples import mend_a_port
from model_specs.errors import InputError
from parity.porting import compare, transfer
from tests.parity.porting.pairs import Net, Subclassed, batch, chain, port, scramble


def test_compare_changes_neither_model_nor_the_random_state():
    model = scramble(chain((4,), layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)))
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2))
    optimizer = torch.optim.Adam(net.parameters())

    def everything():
        return copy.deepcopy(
            {
                "keras": [variable.numpy() for variable in model.variables],
                "attributes": [sorted(vars(layer)) for layer in model.layers],
                "torch": {name: tensor.numpy() for name, tensor in net.state_dict().items()},
                "modes": [module.training for module in net.modules()],
                "gradients": [parameter.grad for parameter in net.parameters()],
                "random": (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()),  # noqa: NPY002
            }
        )

    before = everything()
    training = {"keras_loss": "mse", "torch_loss": nn.MSELoss(), "keras_optimizer": "adam"}
    assert not compare(model, net, batch(4), target=batch(3), torch_optimizer=optimizer, **training).ok
    np.testing.assert_equal(everything(), before)


@pytest.mark.parametrize("kind", ["sequential", "subclassed"])
def test_compare_leaves_an_unbuilt_model_unbuilt(kind):
    rnn, head = layers.GRU(3, return_sequences=True), layers.Dense(2)
    subclassed = Subclassed(lambda m, x: m.head(m.rnn(x)), rnn=rnn, head=head)
    model = Sequential([rnn, head]) if kind == "sequential" else subclassed
    net = Net(lambda m, x: m.head(m.rnn(x)[0]), rnn=nn.GRU(4, 3, batch_first=True), head=nn.Linear(3, 2))
    assert compare(model, net, batch(5, 4)).same_architecture
    assert (model.built, rnn.cell.built, model.weights) == (False, False, [])

    net.rnn = nn.GRU(6, 3, batch_first=True)
    transfer(net, model, batch(5, 6)).assert_ok()
    assert len(model.trainable_weights) == 5


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (batch(5), "The Keras model does not take the example"),
        (np.full((1, 4), np.nan), "NaN"),
        ("image.png", "must be a NumPy batch"),
        (np.zeros((0, 4)), "must be a NumPy batch"),
    ],
)
def test_a_bad_example_is_named(example, message):
    with pytest.raises(InputError, match=message):
        compare(chain((4,), layers.Dense(2)), port(nn.Linear(4, 2)), example)


def test_a_port_that_does_not_run_is_reported_with_its_own_error():
    with pytest.raises(InputError, match=r"As \[\(3, 4\)\]: (addmm: )?mat1 and mat2 .* `torch_inputs`"):
        compare(chain((4,), layers.Dense(2)), port(nn.Linear(5, 2)), batch(4))


def test_models_of_the_wrong_kind_are_refused():
    model, net = chain((4,), layers.Dense(2)), port(nn.Linear(4, 2))
    with pytest.raises(InputError, match="Keras 3 model and then"):
        compare(net, model, batch(4))
    with pytest.raises(InputError, match="one Keras 3 model and one"):
        transfer(net, net, batch(4))


def test_the_example_script_finds_four_faults_and_mends_them(capsys):
    mend_a_port.main()
    first, mended = capsys.readouterr().out.split("mended_port")
    assert all(word in first for word in ("F.pad", "eps = 0.001", "momentum = 0.01", "negative_slope = 0.3"))
    assert "The models agree." in mended


@pytest.mark.gpu
def test_a_model_on_a_gpu_gets_its_weights_and_stays_there():
    model, net = chain((4,), layers.Dense(2)), port(nn.Linear(4, 2)).cuda()
    assert transfer(model, net, batch(4)).ok
    assert net[0].weight.is_cuda
    np.testing.assert_array_equal(net[0].weight.numpy(force=True).T, model.layers[0].kernel)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_back_ends(backend):
    """A process has one back end, so a sample of the tests runs again in another."""
    files = [f"tests/parity/porting/test_{name}.py" for name in ("architecture", "transfer", "weights")]
    sample = "several_faults or reset_after or functional_calls or stock_transformer or transposed"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", sample, *files]
    run = subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
