import io
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from model_specs.errors import InputError
from model_specs.preprocessing import Preprocessing
from twinzoo.data import load_data

FORMS = {
    "flat": lambda x: x.reshape(-1, 784),
    "flat 0..1": lambda x: x.reshape(-1, 784) / 255,
    "float 0..255": lambda x: x.astype(np.float32),
    "channels first": lambda x: x[:, None],
    "channels last": lambda x: x[..., None].astype(np.int64),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_gives_the_same_inputs(form, digits, mnist_model, assert_digits):
    x, y = digits
    assert_digits(load_data(FORMS[form](x), y).train)
    assert_digits(load_data((FORMS[form](x), y), like=mnist_model).train)


def test_tensors(digits, assert_digits):
    import torch

    x = torch.tensor(digits[0][:, None] / 255, requires_grad=True)
    assert_digits(load_data(x, torch.tensor(digits[1])).train)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("flat", [False, True])
def test_colour_layouts(axes, flat, digits):
    colour = np.pad(digits[0], [(0, 0), (2, 2), (2, 2)])[:39].reshape(13, 3, 32, 32).transpose(0, 2, 3, 1)
    stored = colour.transpose(axes)
    assert np.array_equal(load_data(stored.reshape(13, -1) if flat else stored).train.x, colour)


@pytest.mark.parametrize(
    ("keys", "splits"),
    [
        ("x_train y_train x_test y_test", ["train", "test"]),
        ("X_train y_train X_valid y_valid", ["train", "validation"]),
        (
            "train_images train_labels val_images val_labels test_images test_labels",
            ["train", "validation", "test"],
        ),
        ("trainX trainY", ["train"]),
        ("images labels", ["train"]),
        ("arr_0 arr_1", ["train"]),
    ],
)
def test_archive_keys(keys, splits, digits, assert_digits):
    np.savez("a.npz", **dict(zip(keys.split(), [digits[0], digits[1][:, None]] * 3, strict=False)))
    data = load_data("a.npz", task="classifier")
    assert list(data.splits) == splits
    for split in data.splits.values():
        assert_digits(split)


def test_one_unnamed_array_with_labels_apart(digits, assert_digits):
    np.savez("a.npz", digits[0])
    np.savetxt("y.csv", digits[1])
    np.save("y.npy", np.eye(10)[digits[1]])
    assert_digits(load_data("a.npz").train, labelled=False)
    assert_digits(load_data("a.npz", "y.csv").train)
    assert_digits(load_data("a.npz", "y.npy").train)


def test_an_array_may_hold_its_labels(digits, assert_digits):
    assert_digits(load_data(np.column_stack([digits[1], digits[0].reshape(-1, 784)])).train)
    train = load_data([[1.5, 2, 7], [2.5, 3, 8]], label="last", task="regressor").train
    assert (train.x.tolist(), train.y.tolist()) == ([[1.5, 2], [2.5, 3]], [[7], [8]])


def test_without_a_test_split_all_rows_are_held_out(digits, assert_digits):
    x, y = digits
    np.savez("a.npz", x_train=x[:30], y_train=y[:30], x_val=x[30:] / 255, y_val=y[30:])
    assert_digits(load_data("a.npz").held_out)


def test_the_range_does_not_depend_on_the_rows(mnist_model):
    nearly_black = np.eye(28, dtype=np.uint8)
    assert load_data(nearly_black, like=mnist_model).train.inputs().max() == pytest.approx(1 / 255)


def test_class_numbers_do_not_depend_on_the_rows(digits, mnist_model):
    bare = Preprocessing(kind="image", shape=(28, 28, 1))
    for like in (mnist_model, bare):
        assert load_data(digits[0][:2], [7, 3], task="classifier", like=like).train.y.tolist() == [7, 3]


def test_a_dataset_is_read_again_for_a_model(digits, mnist_model):
    data = load_data(digits[0][:2], [7, 3])
    assert data.train.y.tolist() == [1, 0]
    for source in (data, replace(data, name="changed")):
        fitted = load_data(source, task="classifier", like=mnist_model)
        assert fitted.train.y.tolist() == [7, 3]
        assert np.shares_memory(fitted.train.x, digits[0])
        assert load_data(fitted, task="classifier", like=mnist_model) is fitted
    assert load_data(data, task="regressor").train.y.tolist() == [[7], [3]]


def test_classes_are_in_natural_order():
    data = load_data(np.eye(3), ["b10", "b2", "A"])
    assert data.preprocessing.class_names == ("A", "b2", "b10")
    assert data.train.y.tolist() == [2, 1, 0]


def test_an_autoencoder_accepts_new_classes(digits, mnist_model):
    data = load_data(digits[0][:2], ["smudge", "7"], task="autoencoder", like=mnist_model)
    assert [data.preprocessing.class_names[number] for number in data.train.y] == ["smudge", "7"]


def test_64_unrelated_columns_are_a_table():
    data = load_data(np.random.default_rng(0).integers(1, 6, (200, 64)))
    assert (data.preprocessing.kind, data.needs_scaling) == ("table", True)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((2, 28, 28)), [1, 12], "row 2: the label '12' is not among"),
        (np.zeros((2, 28, 28)), [1, np.nan], "row 2: the label is missing"),
        (np.zeros((2, 28, 28)), [1], "2 rows but 1 label"),
        (np.zeros((2, 32, 32)), None, "32×32×1, but the model takes 28×28×1"),
        (np.zeros((2, 783)), None, "783 values a row"),
        (np.full((2, 28, 28), np.inf), None, "row 1: the value is missing or infinite"),
        (np.full((2, 28, 28), -0.4), None, "images start at 0"),
        (np.full((2, 28, 28), 300), None, "--pixel-max"),
        (np.zeros((0, 28, 28)), None, "no rows"),
        ([[1, 2], [3]], None, "cannot be read as an array"),
    ],
)
def test_bad_arrays(x, y, message, mnist_model):
    with pytest.raises(InputError, match=message):
        load_data(x, y, task="classifier", like=mnist_model)


def test_an_unusual_range_is_asked_about():
    x = np.full((2, 28, 28), 2.5)
    with pytest.raises(InputError, match=r"range open.*--pixel-max"):
        load_data(x)
    assert load_data(x, pixel_max=10).train.inputs().max() == 0.25


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_never_run(name, save):
    save(name, np.array([Trap()]))
    with pytest.raises(InputError, match="pickled"):
        load_data(name)
    assert not Path("ran").exists()


def test_a_header_that_declares_too_much_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (10**12,)})
    Path("a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="declares 1,000,000,000,000 bytes"):
            load_data(name)


@pytest.mark.filterwarnings("ignore")  # NumPy comments on odd headers.
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez_compressed)])
@settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(changes=st.dictionaries(st.integers(0, 999), st.integers(0, 255), min_size=1, max_size=3))
def test_damaged_files_give_rows_or_a_message(name, save, changes):
    save(name, np.ones((3, 4)))
    content = bytearray(Path(name).read_bytes())
    for place, byte in changes.items():
        content[place % len(content)] = byte
    Path(name).write_bytes(content)
    with suppress(InputError):
        assert np.isfinite(load_data(name).train.x).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_file_is_checked_and_shuffled_in_bounded_memory():
    np.lib.format.open_memmap("big.npy", "w+", np.uint8, (600_000, 784))[-1, 400] = 255
    code = """
import re, sys, numpy as np
from twinzoo.data import load_data
train = load_data("big.npy").train
for rows in np.random.default_rng(0).permutation(len(train))[:12_800].reshape(-1, 128):
    train.inputs(rows)
assert train.inputs(slice(-1, None)).max() == 1
assert not {"torch", "tensorflow", "keras", "PIL", "duckdb", "sklearn", "pandas"} & set(sys.modules)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    peak_kib = int(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert peak_kib * 1024 < 600_000 * 784 / 2
