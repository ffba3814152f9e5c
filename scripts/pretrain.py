"""Rebuild the pretrained weights, and print their test scores.

    python scripts/pretrain.py [NAME:DATASET ...] [--mnist DATA] [--fashion-mnist DATA]

With --validate, a tenth of the training rows is held out and scored instead, and nothing is written. That is how
to choose settings.
"""

import argparse
from dataclasses import replace
from typing import Any

import twinzoo
from model_specs.pretrained import FOLDER
from twinzoo.data.labels import PUBLISHED_CLASSES

VAE = {"batch_size": 64, "learning_rate": 5e-3, "weight_decay": 0.05}
SMOOTHED = {"batch_size": 128, "label_smoothing": 0.1}

# Each model's tuned recipe, with these changes.
SETTINGS: dict[str, dict[str, Any]] = {
    "cnn:mnist": SMOOTHED | {"epochs": 25, "shift": 2, "weight_decay": 0.05},
    "cnn:fashion-mnist": SMOOTHED | {"epochs": 50, "shift": 1, "flip": True, "weight_decay": 0.05},
    "mlp:mnist": SMOOTHED | {"epochs": 60, "shift": 1},
    "mlp:fashion-mnist": SMOOTHED | {"epochs": 60, "dropout": 0.1, "learning_rate": 3e-3},
    "shallow_ae:mnist": {"epochs": 40},
    "shallow_ae:fashion-mnist": {"epochs": 40},
    "shallow_ae_2d:mnist": {"epochs": 20},
    "shallow_ae_2d:fashion-mnist": {"epochs": 20},
    "sparse_ae:mnist": {"epochs": 30, "batch_size": 128},
    "sparse_ae:fashion-mnist": {"epochs": 30},
    "conv_vae:mnist": VAE | {"epochs": 42, "learning_rate": 4e-3},
    "conv_vae:fashion-mnist": VAE | {"epochs": 6},
    "conv_vae_16:mnist": VAE | {"epochs": 12},
    "conv_vae_16:fashion-mnist": VAE | {"epochs": 6},
}


def rebuild(ref: str, source: str, validate: bool) -> dict[str, Any]:
    name, dataset = ref.split(":")
    data = twinzoo.load_data(source)
    run = twinzoo.train(name, data, framework="torch", validation_split=0.1 * validate, **SETTINGS[ref])
    if validate:
        return dict(run.history[-1])
    scores = {key: value for key, value in twinzoo.evaluate(run, data).items() if key != "per_class"}
    origin = run.checkpoint.origin | {"data": dataset, "test_scores": scores}
    # Data from a folder has only numbers for its classes.
    named = data.preprocessing.replace(class_names=PUBLISHED_CLASSES.get(dataset, data.preprocessing.class_names))
    checkpoint = replace(run.checkpoint, preprocessing=named, origin=origin)
    checkpoint.write(FOLDER / f"{name}.{dataset}.safetensors", overwrite=True)
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("refs", nargs="*", default=list(SETTINGS), metavar="NAME:DATASET")
    parser.add_argument("--validate", action="store_true")
    for known in ("mnist", "fashion-mnist"):
        parser.add_argument(f"--{known}", dest=known, default=known, help="a folder, in place of the download")
    given = vars(parser.parse_args())
    for chosen in given["refs"]:
        print(chosen, rebuild(chosen, given[chosen.partition(":")[2]], given["validate"]), flush=True)
