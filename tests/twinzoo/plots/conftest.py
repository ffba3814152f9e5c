import numpy as np
import pytest
from sklearn.datasets import load_wine

import twinzoo


def quickly_trained(model, data, **options):
    return twinzoo.train(model, data, framework="torch", progress=False, **options)


@pytest.fixture(scope="package")
def digits():
    return twinzoo.load_data("digits")


@pytest.fixture(scope="package")
def autoencoder(digits):
    return quickly_trained("shallow_ae_2d", digits, epochs=10)


@pytest.fixture(scope="package")
def sparse(digits):
    return quickly_trained("sparse_ae", digits, latent_dim=6, epochs=2)


@pytest.fixture(scope="package")
def classifier(digits):
    return quickly_trained("mlp", digits, epochs=2)


@pytest.fixture(scope="package")
def wine():
    return load_wine(as_frame=True).frame


@pytest.fixture(scope="package")
def wine_autoencoder(wine):
    return quickly_trained("shallow_ae_2d", wine, epochs=5)


@pytest.fixture
def tiles():
    """Cuts the grid in a panel back into (rows, columns, height, width, colours)."""

    def cut(ax, side=8, gap=1):
        grid = np.pad(ax.images[0].get_array(), [(0, gap), (0, gap), (0, 0)])
        pitch = side + gap
        return grid.reshape(-1, pitch, grid.shape[1] // pitch, pitch, 3).swapaxes(1, 2)[:, :, :side, :side]

    return cut
