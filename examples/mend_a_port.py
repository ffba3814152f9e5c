"""Find why a hand-made PyTorch port disagrees with its Keras original, mend it, and keep the check as a test.

Run it with `python examples/mend_a_port.py`, and the test with `pytest examples/mend_a_port.py`.
"""

import keras
import numpy as np
from keras import layers
from torch import nn

import parity

IMAGES = np.random.default_rng(0).random((2, 28, 28, 1), dtype=np.float32)


def original() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(8, 3, strides=2, padding="same", name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.LeakyReLU(name="leaky"),
            layers.Flatten(),
            layers.Dense(10, name="head"),
        ]
    )


def first_port() -> nn.Module:
    """Layer for layer, with the same shapes. It raises no error."""
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.LeakyReLU(),
        nn.Flatten(),
        nn.Linear(8 * 14 * 14, 10),
    )


def mended_port() -> nn.Module:
    """With the four fixes from the report."""
    return nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(1, 8, 3, stride=2),
        nn.BatchNorm2d(8, eps=0.001, momentum=0.01),
        nn.LeakyReLU(0.3),
        nn.Flatten(),
        nn.Linear(8 * 14 * 14, 10),
    )


def test_the_port_matches_the_original() -> None:
    parity.transfer(original(), mended_port().eval(), IMAGES).assert_ok()


def main() -> None:
    model = original()
    for port in (first_port, mended_port):
        print(f"\n{port.__name__}:")
        print(parity.transfer(model, port().eval(), IMAGES))


if __name__ == "__main__":
    main()
