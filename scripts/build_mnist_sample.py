"""Rebuild the shipped `mnist-sample` from a folder of MNIST's IDX files."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

from twinzoo.data import load_data
from twinzoo.data.named import MNIST_SAMPLE


def balanced_rows(labels: np.ndarray, per_class: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers in rounds of one of each class, so that the first rows are balanced too."""
    drawn = [rng.choice(np.flatnonzero(labels == label), per_class, replace=False) for label in range(10)]
    return rng.permuted(np.column_stack(drawn), axis=1).ravel()


def write_idx(path: Path, values: np.ndarray) -> None:
    header = struct.pack(f">HBB{values.ndim}I", 0, 0x08, values.ndim, *values.shape)
    path.write_bytes(gzip.compress(header + values.astype(np.uint8).tobytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=MNIST_SAMPLE)
    arguments = parser.parse_args()

    mnist = load_data(arguments.folder, task="classifier")
    rng = np.random.default_rng(0)
    for prefix, split, per_class in [("train", mnist.train, 500), ("t10k", mnist.test, 100)]:
        if split is None or split.y is None:
            parser.error(f"{arguments.folder} lacks the {prefix} images or their labels.")
        rows = balanced_rows(split.y, per_class, rng)
        write_idx(arguments.out / f"{prefix}-images-idx3-ubyte.gz", split.x[rows, :, :, 0])
        write_idx(arguments.out / f"{prefix}-labels-idx1-ubyte.gz", split.y[rows])


if __name__ == "__main__":
    main()
