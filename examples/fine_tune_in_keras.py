"""Fine-tune the pretrained CNN in Keras on images of other classes, and hand it over as TorchScript."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import torch
from PIL import Image, ImageDraw

import keras_models
import twinzoo

SHAPES = ("ellipse", "line", "rectangle")


def draw_shapes(folder: Path) -> None:
    """Stands in for your own pictures: a folder a class, dark ink on white, in mixed sizes."""
    random = np.random.default_rng(0)
    for split, count in (("train", 60), ("test", 20)):
        for shape in SHAPES:
            (folder / split / shape).mkdir(parents=True)
            for number in range(count):
                size = int(random.integers(40, 80))
                corners = random.uniform([0.1, 0.1, 0.7, 0.7], [0.3, 0.3, 0.9, 0.9]) * size
                image = Image.new("L", (size, size), "white")
                ink = {"fill" if shape == "line" else "outline": "black"}
                getattr(ImageDraw.Draw(image), shape)(corners.tolist(), width=size // 12, **ink)
                image.save(folder / split / shape / f"{number}.png")


def main(out: Path) -> float:
    draw_shapes(out / "shapes")
    model = keras_models.load("cnn:mnist", classes=SHAPES)
    data = twinzoo.load_data(out / "shapes", like=model.preprocessing)  # at the model's size

    model.get_layer("conv_1").trainable = False
    model.compile(optimizer=keras.optimizers.Adam(3e-3), metrics=["accuracy"])
    rows = np.random.default_rng(0).permutation(len(data.train))  # Keras validates on the last rows
    stop = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    model.fit(
        data.train.inputs(rows),
        data.train.y[rows],
        epochs=15,
        validation_split=0.2,
        callbacks=[stop],
        verbose=2,
    )
    twinzoo.export(model, "torchscript", out / "shapes.pt")

    # The colleague needs only PyTorch.
    about = {"twinzoo.json": ""}
    net = torch.jit.load(out / "shapes.pt", _extra_files=about)
    answers = net(torch.from_numpy(data.test.inputs()).permute(0, 3, 1, 2)).argmax(1).numpy()
    accuracy = float((answers == data.test.y).mean())
    print(f"{accuracy:.0%} right on {json.loads(about['twinzoo.json'])['class_names']}")
    return accuracy


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/fine-tune"))
