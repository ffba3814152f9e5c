import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

import twinzoo.data


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINZOO_DATA", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def digits():
    """Forty MNIST images and their labels, unpacked without the reader under test."""
    folder = Path(twinzoo.data.__file__).with_name("mnist_sample")
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in [("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8)]
    )
    return images.reshape(-1, 28, 28)[:40], labels[:40]


@pytest.fixture(scope="session")
def mnist_model(digits):
    """The preprocessing of a model trained on those images."""
    return twinzoo.data.load_data(*digits, task="classifier").preprocessing


@pytest.fixture(scope="session")
def assert_digits(digits):
    def check(split, labelled=True):
        images, labels = digits
        np.testing.assert_allclose(split.inputs(), images[..., None] / 255, atol=1e-6)
        assert split.y.tolist() == labels.tolist() if labelled else split.y is None

    return check


@pytest.fixture(scope="session")
def idx_bytes():
    return lambda values: struct.pack(f">I{values.ndim}I", 0x800 + values.ndim, *values.shape) + values.tobytes()
