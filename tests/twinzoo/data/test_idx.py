import gzip
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from model_specs.errors import InputError
from twinzoo.data import load_data

damage = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.mark.parametrize(
    ("folder", "joint", "suffixes"),
    [("set", "-", [""]), ("set", ".", [".gz"]), ("set/MNIST/raw", "-", ["", ".gz"])],
)
def test_folders(folder, joint, suffixes, digits, idx_bytes, assert_digits):
    Path(folder).mkdir(parents=True)
    for split, rows in [("train", 40), ("t10k", 10)]:
        for name, values in zip([f"images{joint}idx3", f"labels{joint}idx1"], digits, strict=True):
            for suffix in suffixes:
                content = idx_bytes(values[:rows])
                Path(folder, f"{split}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    data = load_data("set")
    assert_digits(data.train)
    assert len(data.held_out) == 10


def test_a_file_of_images_finds_its_labels(digits, idx_bytes, assert_digits):
    Path("t10k-images-idx3-ubyte.gz").write_bytes(idx_bytes(digits[0]))
    Path("t10k-labels.idx1-ubyte").write_bytes(idx_bytes(digits[1]))
    assert_digits(load_data("t10k-images-idx3-ubyte.gz").train)


def test_values_are_big_endian():
    Path("a.idx").write_bytes(struct.pack(">III2f", 0x0D02, 1, 2, 1.5, -2))
    assert load_data("a.idx").train.inputs().tolist() == [[1.5, -2]]


def test_a_huge_declared_size_is_refused():
    Path("a.idx").write_bytes(struct.pack(">4I", 0x803, 2**31, 28, 28))
    with pytest.raises(InputError, match=r"a\.idx would take 1,568\.0 GiB"):
        load_data("a.idx")


@damage
@given(st.data(), st.booleans())
def test_any_cut_is_refused(idx_bytes, data, gzipped):
    content = idx_bytes(np.arange(48, dtype=np.uint8).reshape(3, 4, 4))
    content = gzip.compress(content, mtime=0) if gzipped else content
    Path("a.idx").write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(InputError, match=r"a\.idx"):
        load_data("a.idx")


@damage
@given(st.dictionaries(st.integers(0, 63), st.integers(0, 255), min_size=1, max_size=4), st.booleans())
def test_changed_bytes_give_the_stored_values_or_a_message(idx_bytes, changes, gzipped):
    values = np.arange(48, dtype=np.uint8).reshape(3, 4, 4)
    content = bytearray(gzip.compress(idx_bytes(values), mtime=0) if gzipped else idx_bytes(values))
    for place, byte in changes.items():
        content[place] = byte
    Path("a.idx").write_bytes(content)
    with suppress(InputError):
        read = load_data("a.idx").train.x
        assert read.tobytes() == (values.tobytes() if gzipped else content[16:])
