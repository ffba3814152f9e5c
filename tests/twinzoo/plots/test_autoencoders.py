from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import colormaps
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import torch_models
import twinzoo
from model_specs import Dense, InputError, ModelSpec
from twinzoo import plots


def encoded(run, images):
    return run.model.encode(torch.tensor(images).float().movedim(-1, 1)).detach().numpy()


def decoded(run, codes):
    return run.model.decode(torch.tensor(np.array(codes)).float()).detach().movedim(1, -1).numpy()


def test_inputs_stand_above_the_models_and_the_baselines_reconstructions(autoencoder, digits, tiles):
    (ax,) = plots.reconstructions(autoencoder, digits).axes
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["input", "shallow_ae_2d", "PCA (2)", "NMF (2)"]
    rows = [int(label.get_text().removeprefix("row ")) for label in ax.get_xticklabels()]
    assert digits.test.y[rows].tolist() == list(range(10))

    inputs, by_model, by_pca, by_nmf = tiles(ax)[..., :1]
    np.testing.assert_array_equal(inputs, digits.test.inputs()[rows])
    np.testing.assert_allclose(by_model, decoded(autoencoder, encoded(autoencoder, inputs)), atol=1e-5)
    pca = PCA(2).fit(digits.train.inputs().reshape(-1, 64))
    expected = pca.inverse_transform(pca.transform(inputs.reshape(-1, 64))).clip(0, 1)
    np.testing.assert_allclose(by_pca.reshape(-1, 64), expected, atol=1e-3)
    assert np.square(by_nmf - inputs).mean() < np.square(digits.train.inputs().mean(axis=0) - inputs).mean()


def test_baselines_never_see_the_test_rows(autoencoder, digits):
    other = replace(digits, test=replace(digits.test, x=digits.test.x[:, ::-1]))
    ours, theirs = (plots.components(autoencoder, data).axes for data in (digits, other))
    assert [ax.get_title() for ax in ours[:2]] == ["PCA (2)", "NMF (2)"]
    for one, two in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one.images[0].get_array(), two.images[0].get_array())


def test_a_tables_rows_are_lines_in_scaled_units(wine_autoencoder, wine):
    ax = plots.reconstructions(wine_autoencoder, wine, count=1).axes[0]
    row, _, by_pca, by_nmf = (line.get_ydata() for line in ax.lines)
    scaled = StandardScaler().fit_transform(wine.drop(columns="target"))
    pca = PCA(2).fit(scaled)
    # The model's own scaling left out the validation rows.
    np.testing.assert_allclose(row, scaled[0], atol=0.15)
    np.testing.assert_allclose(by_pca, pca.inverse_transform(pca.transform(scaled))[0], atol=0.15)
    assert np.square(by_nmf - row).mean() < np.square(row).mean() / 2
    assert ax.get_xticklabels()[0].get_text() == "alcohol"


def test_anomalies_show_the_odd_image_first(autoencoder, digits, tiles):
    x = digits.test.inputs()[:50]
    x[31] = 1 - x[31]
    (ax,) = plots.anomalies(autoencoder, x, count=3).axes
    assert ax.get_xticklabels()[0].get_text().startswith("row 31\n")
    np.testing.assert_array_equal(tiles(ax)[0, 0, ..., :1], x[31])


def test_the_decoder_grid_covers_the_range_of_the_encoder_map(autoencoder, digits, tiles):
    encoder, decoder = plots.latent_map(autoencoder, digits).axes
    points = encoder.collections[0]
    np.testing.assert_allclose(points.get_offsets(), encoded(autoencoder, digits.test.inputs()), atol=1e-5)
    np.testing.assert_allclose(points.get_facecolors()[:, :3], colormaps["tab10"](digits.test.y)[:, :3])

    (left, right), (bottom, top), grid = encoder.get_xlim(), encoder.get_ylim(), tiles(decoder, gap=0)
    assert (decoder.get_xlim(), decoder.get_ylim()) == ((left, right), (bottom, top))
    top_right = [right - (right - left) / len(grid) / 2, top - (top - bottom) / len(grid) / 2]
    np.testing.assert_allclose(grid[0, -1, ..., :1], decoded(autoencoder, [top_right])[0], atol=1e-5)


def test_labels_and_thumbnails_stand_at_their_samples_codes(autoencoder, digits):
    x, y = digits.test.inputs()[:40], digits.test.y[:40]
    codes = encoded(autoencoder, x)

    def row_at(point):
        distances = np.abs(codes - point).sum(axis=1)
        assert distances.min() < 1e-4
        return distances.argmin()

    texts = plots.latent_map(autoencoder, (x, y), marks="labels").axes[0].texts
    assert len(texts) > 20
    assert all(text.get_text() == str(y[row_at(text.get_position())]) for text in texts)

    thumbnails = plots.latent_map(autoencoder, (x, y), marks="thumbnails").axes[0].images
    assert len(thumbnails) > 20
    for image in thumbnails:
        row = row_at(np.reshape(image.get_extent(), (2, 2)).mean(axis=1))
        np.testing.assert_array_equal(image.get_array()[..., 3:], x[row])


def test_a_wide_code_is_shown_along_its_principal_axes(sparse, digits):
    points = plots.latent_map(sparse, digits).axes[0].collections[0].get_offsets()
    expected = PCA(2).fit_transform(encoded(sparse, digits.test.inputs()).astype(float))
    np.testing.assert_allclose(np.abs(points), np.abs(expected), atol=1e-5)


def test_latent_spaces_of_pca_and_of_both_sides(autoencoder, digits):
    pca = PCA(2).fit(digits.train.inputs().reshape(-1, 64))
    left, _ = plots.latent_spaces("pca", autoencoder, digits).axes
    expected = pca.transform(digits.test.inputs().reshape(-1, 64))
    np.testing.assert_allclose(left.collections[0].get_offsets(), expected, atol=1e-3)

    axes = plots.latent_spaces(twinzoo.Predictor(autoencoder, "keras"), autoencoder, digits).axes
    assert [ax.get_title() for ax in axes] == ["shallow_ae_2d in Keras", "shallow_ae_2d in PyTorch"]
    np.testing.assert_allclose(*(ax.collections[0].get_offsets() for ax in axes), atol=1e-4)


def test_interpolations_decode_the_line_between_two_codes(autoencoder, digits, tiles):
    x = digits.test.inputs()[:2]
    start, end = encoded(autoencoder, x)
    (path,) = tiles(plots.interpolations(autoencoder, x).axes[0])[..., :1]
    expected = decoded(autoencoder, [start, (start + end) / 2, end])
    np.testing.assert_allclose(path[[0, 5, 10]], expected, atol=1e-5)


def test_colour_images_keep_their_colours(tiles):
    spec = ModelSpec(kind="vae", input_shape=(8, 8, 3), latent_dim=1, encoder=(Dense(),), decoder=(Dense(),))
    vae, x = torch_models.create(spec), np.random.default_rng(0).random((5, 8, 8, 3), np.float32)
    drawn = tiles(plots.samples(vae, count=4, seed=2).axes[0])[0]
    np.testing.assert_array_equal(drawn, twinzoo.sample(vae, 4, seed=2).samples)
    np.testing.assert_array_equal(tiles(plots.reconstructions(vae, x).axes[0])[0], x)
    thumbnail = plots.latent_map(vae, x, marks="thumbnails").axes[0].images[0].get_array()
    assert any(np.allclose(thumbnail[1:-1, 1:-1], image) for image in x)


def test_mean_activations_stand_against_the_target(sparse, digits):
    (ax,) = plots.mean_activations(sparse, digits).axes
    means = encoded(sparse, digits.test.inputs()).mean(axis=0)
    np.testing.assert_allclose(ax.patches[0].get_data().values, sorted(means, reverse=True), rtol=1e-4)
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx([means.mean(), 0.01], rel=1e-4)


def test_pictures_that_do_not_fit_are_refused(autoencoder, classifier, wine_autoencoder, digits, wine):
    for draw, message in (
        (lambda: plots.reconstructions(classifier, digits), "needs a model of kind autoencoder or vae"),
        (lambda: plots.reconstructions(autoencoder, digits, count=0), "from 1 to 40"),
        (lambda: plots.reconstructions(autoencoder, digits, baselines=["ica"]), "not a baseline"),
        (lambda: plots.latent_map(autoencoder, digits, marks="thumbnail"), "Did you mean 'thumbnails'"),
        (lambda: plots.latent_map(autoencoder, digits.test.inputs(), marks="labels"), "no classes"),
        (lambda: plots.latent_map(wine_autoencoder, wine, marks="thumbnails"), "is a table"),
        (lambda: plots.latent_spaces("pca", "nmf", digits), "takes its size from a model"),
        (lambda: plots.interpolations(autoencoder, digits.test.inputs()[:1]), "needs two samples"),
    ):
        with pytest.raises(InputError, match=message):
            draw()
