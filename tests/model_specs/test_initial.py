import numpy as np
import pytest
from scipy.special import logit

from model_specs import InputError, get_spec
from model_specs.initial import initial_weights
from tests.support import images

FAN_IN, FAN_OUT = 3 * 3 * 40, 3 * 3 * 60


def kernel(initializer):
    return initial_weights(get_spec("cnn", widths=(40, 60), initializer=initializer), 0)["conv_2.kernel"]


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        ("glorot_uniform", (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        ("glorot_normal", (2 / (FAN_IN + FAN_OUT)) ** 0.5),
        ("he_uniform", (2 / FAN_IN) ** 0.5),
        ("he_normal", (2 / FAN_IN) ** 0.5),
        ("small_uniform", 0.05 / 3**0.5),
        ("small_normal", 0.05),
    ],
)
def test_initializers_have_their_spread_and_shape(initializer, deviation):
    values = kernel(initializer)
    assert values.std() == pytest.approx(deviation, rel=0.02)
    assert (np.abs(values).max() < 1.74 * deviation) == initializer.endswith("uniform")


def test_orthogonal():
    columns = kernel("orthogonal").reshape(-1, 60)
    np.testing.assert_allclose(columns.T @ columns, np.eye(60), atol=1e-6)


def test_the_seed_decides():
    first, again, other = (initial_weights(get_spec("mlp"), seed)["dense_1.kernel"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_biases_start_from_the_data():
    x = images(50, (28, 28, 1))
    weights = initial_weights(get_spec("sparse_ae"), 0, x)
    np.testing.assert_allclose(weights["dense_1.bias"], logit(0.01), rtol=1e-6)
    np.testing.assert_allclose(weights["dense_2.bias"], logit(x.mean(axis=0).ravel()), atol=1e-5)
    with pytest.raises(InputError, match=r"0\.\.1"):
        initial_weights(get_spec("sparse_ae"), 0, x * 255)


def test_colour_data_in_the_wrong_layout_is_refused():
    with pytest.raises(InputError, match="channels last"):
        initial_weights(get_spec("sparse_ae", input_shape=(8, 8, 3)), 0, images(4, (3, 8, 8)))
