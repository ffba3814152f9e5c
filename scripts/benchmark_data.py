"""Time `load_data` on a folder of MNIST's IDX files, and against `pandas.read_csv` on the same rows."""

import argparse
import gzip
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from twinzoo.data import load_data


def report(name: str, load: Callable[[], object]) -> None:
    print(f"{name:40}{min(timeit.repeat(load, number=1, repeat=3)):6.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the four gzipped files")
    folder = parser.parse_args().folder

    report("load_data, gzipped IDX", partial(load_data, folder))
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.glob("*ubyte.gz"):
            Path(scratch, file.stem).write_bytes(gzip.decompress(file.read_bytes()))
        report("load_data, plain IDX", partial(load_data, scratch))

        train, csv = load_data(folder).train, Path(scratch, "train.csv")
        rows = pd.DataFrame(train.x.reshape(len(train), -1)).add_prefix("pixel")
        rows.insert(0, "label", train.y)
        rows.to_csv(csv, index=False)
        report(f"load_data, CSV of {len(rows):,} rows", partial(load_data, csv))
        report("pandas.read_csv, the same file", partial(pd.read_csv, csv))


if __name__ == "__main__":
    main()
