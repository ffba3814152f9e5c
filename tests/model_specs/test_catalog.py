import pytest

import model_specs as specs
from model_specs import InputError, get_spec

PARAMETERS = {
    "shallow_ae": 784 * 32 + 32 + 32 * 784 + 784,
    "sparse_ae": 314_584,
    "conv_vae": 248_357,
    "cnn": 110_634,
    "conv_vae_16": 248_357 + 1153 * 28 + 14 * 1152,
    "shallow_ae_2d": 3_923,
    "mlp": 407_050,
    "perceptron": 3,
    "xor_mlp": 9,
    "spiral_baseline": 49,
    "spiral_mlp": 8_577,
    "linear_regression": 33,
    "mlp_regressor": 2_178,
}


@pytest.mark.parametrize("name", specs.CATALOG)
def test_parameter_counts(name):
    assert get_spec(name).parameter_count == PARAMETERS[name]


def test_the_vae_grows_as_the_textbook_one():
    sides = [node.output_shape[0] for node in get_spec("conv_vae").parts["decoder"] if len(node.output_shape) == 3]
    assert list(dict.fromkeys(sides)) == [3, 6, 12, 14, 28]


@pytest.mark.parametrize("shape", [(8, 8, 1), (32, 32, 3), (27, 41, 3), (9, 64, 2)])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_vae_gives_back_any_shape(shape, depth):
    assert get_spec("conv_vae", input_shape=shape, depth=depth).output_shape == shape


def test_options_change_the_hidden_layers():
    spec = get_spec("mlp", input_shape=20, widths=[8, 4], activation="tanh", dropout=0.1, batch_norm=True, classes=3)
    stage = ["dense", "batch_norm", "tanh", "dropout"]
    assert [node.name.rpartition("_")[0] for node in spec.nodes] == [*stage, *stage, "dense"]
    assert spec.parameter_count == (20 * 8 + 2 * 8) + (8 * 4 + 2 * 4) + (4 * 3 + 3)  # no bias before a norm
    assert get_spec("mlp", input_shape=20, widths=8, depth=2).parameter_count == 21 * 8 + 9 * 8 + 9 * 10


def test_options_come_after_the_recipes_own_changes():
    assert get_spec("cnn").objective.label_smoothing == 0
    assert get_spec("cnn", "tuned").objective.label_smoothing == 0.1
    assert get_spec("cnn", "tuned", label_smoothing=0.2).objective.label_smoothing == 0.2
    assert get_spec("cnn", "classic").recipe.validation_split == 0.2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cnn", {"input_shape": (3, 3, 1)}, "max_pool_2 is impossible"),
        ("conv_vae", {"input_shape": (784,)}, "conv_1 is impossible"),
        ("cnn", {"input_shape": (28, 28)}, "1 channel"),
        ("cnn", {"classes": 1}, "classes"),
        ("cnn", {"latent_dim": 4}, "'latent_dim' is for"),
        ("cnn", {"dense_width": -1}, "greater than 0"),
        ("conv_vae", {"latent_dims": 4}, "Did you mean 'latent_dim'"),
        ("mlp", {"activation": "rleu"}, "Did you mean 'relu'"),
        ("mlp", {"momentum": 0.9}, "belongs to sgd"),
        ("mlp", {"widths": 10**6}, "past the limit"),
        ("mlp", {"learning_rate": float("nan")}, "learning_rate"),
        ("sparse_ae", {"activation": "relu"}, "ends in a sigmoid"),
        ("conv_vea", {}, "Did you mean 'conv_vae'"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        get_spec(name, **options)


def test_an_option_outlasts_a_recipe_that_is_chosen_later():
    assert get_spec(get_spec("cnn", label_smoothing=0.3), "tuned").objective.label_smoothing == 0.3


def test_another_optimizer_does_not_inherit_the_rate_and_the_decay():
    recipe = get_spec("conv_vae", optimizer="rmsprop").recipe
    assert (recipe.learning_rate, recipe.weight_decay) == (1e-3, 0)
    assert get_spec("conv_vae", optimizer="rmsprop", learning_rate=0.5).recipe.learning_rate == 0.5
