"""Data sets that have a name: shipped, generated, or fetched once into the user's cache."""

import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np

from model_specs.errors import InputError
from twinzoo.data.contents import Contents, Part
from twinzoo.data.files import canonical_name, read_path
from twinzoo.data.generated import GENERATORS, generate
from twinzoo.data.labels import PUBLISHED_CLASSES
from twinzoo.data.request import Request

MNIST_SAMPLE = Path(__file__).with_name("mnist_sample")
TORCHVISION_IDX_SETS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "kmnist": "KMNIST"}
IDX_FILES = [f"{split}-{content}-ubyte" for split in ("train", "t10k") for content in ("images-idx3", "labels-idx1")]
DATASET_NAMES = ("mnist-sample", *TORCHVISION_IDX_SETS, "cifar10", "digits", *GENERATORS)


def read_named(name: str, request: Request) -> Contents:
    if name in GENERATORS:
        return generate(name, request.seed)
    if name == "digits":
        return _digits()
    if name == "cifar10":
        contents = _cifar10()
    else:
        contents = read_path(MNIST_SAMPLE if name == "mnist-sample" else _idx_folder(name), request)
    return replace(contents, name=name, class_names=PUBLISHED_CLASSES.get(name))


def cache_folder() -> Path:
    """Where downloads are kept, in torchvision's layout."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("TWINZOO_DATA") or Path(user_cache, "twinzoo")).expanduser()


def _digits() -> Contents:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = digits.images.astype(np.uint8), digits.target
    # Every fifth image of each digit: stratified, and the same under any random generator.
    is_test = np.zeros(len(labels), bool)
    for digit in digits.target_names:
        is_test[np.flatnonzero(labels == digit)[4::5]] = True
    train, test = (Part("digits", images[rows], labels[rows], pixel_max=16) for rows in (~is_test, is_test))
    return Contents("digits", {"train": train, "test": test})


def _idx_folder(name: str) -> Path:
    folder = cache_folder() / TORCHVISION_IDX_SETS[name] / "raw"
    present = {canonical_name(path) for path in folder.glob("*")}
    if not present.issuperset(IDX_FILES):
        by_hand = f"put {', '.join(IDX_FILES)} (gzipped or not) in {folder}"
        _fetch(name, TORCHVISION_IDX_SETS[name], by_hand)
    return folder


def _cifar10() -> Contents:
    # Its batches are pickles, which torchvision opens only if they have the published checksums.
    by_hand = f"put cifar-10-python.tar.gz in {cache_folder()}"
    fetched = (_fetch("cifar10", "CIFAR10", by_hand, train=train) for train in (True, False))
    train, test = (Part("cifar10", split.data, np.array(split.targets)) for split in fetched)
    return Contents("cifar10", {"train": train, "test": test})


def _fetch(name: str, torchvision_name: str, by_hand: str, train: bool = True) -> Any:
    try:
        from torchvision import datasets
    except ImportError as error:
        raise InputError(f"Fetching {name} needs torchvision: pip install torchvision.") from error
    try:
        with redirect_stdout(sys.stderr):
            return getattr(datasets, torchvision_name)(cache_folder(), train=train, download=True)
    except (OSError, RuntimeError, HTTPException) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(
            f"{name} could not be downloaded ({cause}). To work offline, {by_hand}. "
            "The data sets mnist-sample and digits need no download."
        ) from error
