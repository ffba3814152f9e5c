import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import typer
from keras import layers
from typer.testing import CliRunner

from model_specs.errors import InputError
from parity.porting import compare_sources
from tests.parity.porting.pairs import chain, scramble
from twinzoo.cli.compare import compare

FACTORIES = """
import keras
from torch import nn

print("noise from the user's file")

def original():
    return keras.Sequential([keras.layers.Dense(2), keras.layers.LeakyReLU(name="leaky")])

def port():
    return nn.Sequential(nn.Linear(4, 2), nn.LeakyReLU(0.3), nn.Dropout(0.0))

def faulty_port():
    return nn.Sequential(nn.Linear(4, 2), nn.LeakyReLU())

def text_port():
    return nn.Embedding(7, 2)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(FACTORIES)
    model = scramble(chain((4,), layers.Dense(2), layers.LeakyReLU()))
    model.save("model.keras")
    kernel, bias = model.get_weights()
    state = {"0.weight": torch.tensor(kernel.T.copy()), "0.bias": torch.tensor(bias)}
    torch.save(state, "port.pt")
    safetensors.torch.save_file(state, "port.safetensors")


def run(command):
    app = typer.Typer()
    app.command()(compare)
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.mark.parametrize("weights", ["port.pt", "port.safetensors"])
def test_a_saved_model_agrees_with_a_state_dict(weights):
    result = run(f"model.keras nets.py:port --state-dict {weights}")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "The models agree.")


def test_a_difference_exits_with_1_and_prints_nothing_but_json():
    result = run("nets.py:original nets.py:faulty_port --input-shape 4 --copy-weights --json")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.exit_code, finding["keras_layer"], finding["torch_module"]) == (1, "leaky", "1")


def test_factories_with_weights_of_their_own_have_the_same_architecture_and_differ():
    np.save("batch.npy", np.ones((5, 4)))
    report = compare_sources("nets.py:original", "nets.py:port", example="batch.npy")
    assert (report.same_architecture, report.ok, report.torch_input_shapes) == (True, False, [(5, 4)])


def test_a_model_that_starts_with_an_embedding_gets_tokens():
    chain((3,), layers.Embedding(7, 2)).save("text.keras")
    assert compare_sources("text.keras", "nets.py:text_port", copy_weights=True).ok


class TouchesAFile:
    def __reduce__(self):
        return Path("ran").touch, ()


def test_pickled_code_is_not_run():
    torch.save({"0.weight": TouchesAFile()}, "pickled.pt")
    with pytest.raises(InputError, match="pickled code is never run"):
        compare_sources("model.keras", "nets.py:port", state_dict="pickled.pt")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("model.keras", "nets.py:prot"), "Did you mean 'port'"),
        (("model.keras", "nets.py"), "file.py:factory"),
        (("absent.keras", "nets.py:port"), "no file absent.keras"),
        (("nets.py:port", "nets.py:port", "4"), "not a Keras model"),
        (("nets.py:original", "nets.py:port"), "Pass --input-shape"),
        (("nets.py:original", "nets.py:port", "28x28"), "such as 28,28,1"),
        (("model.keras", "nets.py:text_port", None, "port.pt"), "does not fit the PyTorch model"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        compare_sources(*arguments)
