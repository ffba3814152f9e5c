import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest

from model_specs.errors import InputError
from twinzoo.data import linear_coefficients, load_data
from twinzoo.data.named import MNIST_SAMPLE


@pytest.fixture(autouse=True)
def torchvision_sets(monkeypatch):
    """Stands in for `torchvision.datasets`, so that no test can start a download."""
    sets = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=sets))
    return sets


def test_mnist_sample_is_balanced():
    data = load_data("mnist-sample")
    assert np.bincount(data.train.y).tolist() == [500] * 10
    assert np.bincount(data.test.y).tolist() == [100] * 10
    assert str(data) == (
        "mnist-sample: 6,000 images (5,000 train, 1,000 test) of 28×28×1, pixels 0..255; "
        "10 classes (0, 1, 2, 3, 4, 5, 6, 7, 8, 9)."
    )


def test_digits_hold_out_a_fifth_of_each_class():
    data = load_data("digits")
    assert (data.preprocessing.shape, data.preprocessing.pixel_max) == ((8, 8, 1), 16)
    assert len(data.train) + len(data.test) == 1_797
    np.testing.assert_allclose(np.bincount(data.train.y) / np.bincount(data.test.y), 4, atol=0.12)


def test_xor():
    data = load_data("xor")
    assert len(np.unique(data.test.x, axis=0)) == 4
    assert data.test.y.tolist() == [int(a) ^ int(b) for a, b in data.test.x]
    assert not data.needs_scaling


def test_spirals_lie_beside_the_curve():
    train = load_data("spirals").train
    t = np.radians(np.linspace(0, 780, 2_000))
    middle_of_noise = np.column_stack([-t * np.cos(t), t * np.sin(t)]) + 0.5
    arm = train.x[train.y == 0]
    assert np.abs(arm[:, None] - middle_of_noise).max(axis=2).min(axis=1).max() < 0.53
    assert np.array_equal(train.x[train.y == 1], -arm)
    assert np.bincount(train.y[:200]).tolist() == [100, 100]


def test_least_squares_recovers_the_coefficients_of_linear():
    data = load_data("linear", seed=3)
    solution = np.linalg.lstsq(np.column_stack([data.test.x, np.ones(1_000)]), data.test.y[:, 0])[0]
    np.testing.assert_allclose(solution, np.append(*linear_coefficients(seed=3)))
    assert not np.isin(data.test.x, data.train.x).any()


def test_norm_has_the_rows_of_linear():
    train = load_data("norm").train
    assert np.array_equal(train.x, load_data("linear").train.x)
    np.testing.assert_allclose(train.y[:, 0] ** 2, (train.x**2).sum(axis=1))


def test_a_set_is_fetched_once_and_its_classes_named(torchvision_sets, capsys):
    def download(root, train, download):
        print("Downloading")
        shutil.copytree(MNIST_SAMPLE, Path(root, "FashionMNIST", "raw"))

    torchvision_sets.FashionMNIST = download
    first, second = load_data("fashion-mnist"), load_data("fashion-mnist")
    assert second.preprocessing.class_names[9] == "Ankle boot"
    assert capsys.readouterr() == ("", "Downloading\n")
    from_files = load_data("cache", like=first.preprocessing)
    assert np.array_equal(from_files.test.y, load_data("mnist-sample").test.y)


def test_cifar10(torchvision_sets):
    torchvision_sets.CIFAR10 = lambda root, train, download: SimpleNamespace(
        data=np.zeros((2, 32, 32, 3), np.uint8), targets=[3, 5] if train else [5, 3]
    )
    data = load_data("cifar10")
    assert [data.preprocessing.class_names[number] for number in data.test.y] == ["dog", "cat"]


def test_offline_the_message_says_where_to_put_the_files(torchvision_sets):
    def offline(root, train, download):
        raise URLError("no route")

    torchvision_sets.KMNIST = offline
    with pytest.raises(InputError, match=r"no route.*train-images-idx3-ubyte.*cache.KMNIST.raw"):
        load_data("kmnist")


def test_without_torchvision(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match="needs torchvision"):
        load_data("mnist")


def test_misspellings():
    with pytest.raises(InputError, match="Did you mean 'fashion-mnist'"):
        load_data("fashion_mnist")
    with pytest.raises(InputError, match="Did you mean 'label'"):
        load_data("xor", lable="y")
