"""Train the four main models on both sides with their default recipes, and print their test scores.

    python scripts/scores.py [MNIST]

Each run is also scored on the other side, and exported, which compares the file with the model.
"""

import sys
import tempfile
from pathlib import Path

import twinzoo
from model_specs.catalog import MAIN_MODELS
from twinzoo.frameworks import FRAMEWORKS

SHOWN = ("accuracy", "neg_elbo", "mse", "mean_activation", "dead_units")

if __name__ == "__main__":
    data = twinzoo.load_data(sys.argv[1] if sys.argv[1:] else "mnist")
    for name in MAIN_MODELS:
        for trained_in in FRAMEWORKS:
            run = twinzoo.train(name, data, framework=trained_in, progress=False)
            for side in FRAMEWORKS:
                scores = twinzoo.evaluate(run, data, framework=side, samples=4)
                print(name, f"trained in {trained_in}, scored in {side}:", {k: scores[k] for k in SHOWN if k in scores})
            with tempfile.TemporaryDirectory() as folder:
                for format in ("savedmodel", "torchscript"):
                    print(f"  {format} within {twinzoo.export(run, format, Path(folder, format)).difference:.0e}")
