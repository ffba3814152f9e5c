import pickle
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from model_specs import InputError, tensor_file
from model_specs.checkpoint import Checkpoint
from model_specs.preprocessing import Preprocessing

SMALL = Checkpoint.fresh("mlp", input_shape=4, widths=3, classes=2)


@pytest.fixture
def path(tmp_path):
    SMALL.write(tmp_path / "small.safetensors")
    return tmp_path / "small.safetensors"


def test_it_is_plain_safetensors(path):
    stored = safetensors.numpy.load_file(path)
    assert {name: tensor.shape for name, tensor in stored.items()} == {
        "dense_1.kernel": (4, 3),
        "dense_1.bias": (3,),
        "dense_2.kernel": (3, 2),
        "dense_2.bias": (2,),
    }


def test_a_file_is_replaced_only_when_asked(path):
    other, before = Checkpoint.fresh("perceptron"), path.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        other.write(path)
    assert path.read_bytes() == before
    other.write(path, overwrite=True)
    assert Checkpoint.read(path).spec.name == "perceptron"


def test_a_new_head_keeps_the_rest_and_drops_the_names():
    named = Preprocessing(kind="table", shape=(4,), class_names=("cat", "dog"), background="dark")
    trained = Checkpoint(SMALL.spec, {name: weight + 1 for name, weight in SMALL.weights.items()}, named)
    for classes in (2, 5):
        changed = trained.with_new_head(classes)
        assert (changed.weights["dense_1.kernel"] == trained.weights["dense_1.kernel"]).all()
        assert changed.weights["dense_2.bias"].tolist() == [0] * classes
        assert (changed.preprocessing.class_names, changed.preprocessing.background) == (None, None)
    renamed = trained.with_new_head(["b", "a", "c"])
    assert (renamed.spec.class_count, renamed.preprocessing.class_names) == (3, ("b", "a", "c"))


def test_truncated_foreign_and_newer_files(path, monkeypatch):
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="cut short"):
        Checkpoint.read(path)
    safetensors.numpy.save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(InputError, match="not saved by twinzoo"):
        Checkpoint.read(path)
    with monkeypatch.context() as later:
        later.setattr(tensor_file, "FORMAT_VERSION", 2)
        SMALL.write(path, overwrite=True)
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        Checkpoint.read(path)


def test_a_pickle_is_never_run(path):
    class Trap:
        def __reduce__(self):
            return open, (str(path.with_name("sprung")), "w")

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="another format"):
        Checkpoint.read(path)
    assert not path.with_name("sprung").exists()


def test_a_header_that_declares_too_much(path):
    path.write_bytes((2**50).to_bytes(8, "little") + b"{}")
    with pytest.raises(InputError, match="too large"):
        Checkpoint.read(path)


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_read_whole_or_refused(path, data):
    content = bytearray(path.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.sampled_from(b'09"{}[],:-ae\0\xff'))
    damaged = path.with_name("damaged.safetensors")
    damaged.write_bytes(content)
    with suppress(InputError):
        read = Checkpoint.read(damaged)
        assert {name: weight.shape for name, weight in read.weights.items()} == read.spec.weight_shapes
