import csv
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import torch_models
import twinzoo
from model_specs import Dense, InputError, ModelSpec
from model_specs.preprocessing import Preprocessing

SMALL_VAE = ModelSpec(kind="vae", input_shape=(6, 5, 3), latent_dim=2, encoder=(Dense(),), decoder=(Dense(),))


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def native(net, method, x):
    """What the PyTorch model itself gives, channels last."""
    tensor = torch.from_numpy(x)
    output = getattr(net.eval(), method)(tensor.movedim(-1, 1)).detach()
    return output.movedim(1, -1).numpy()


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).random((70, 6, 5, 3), np.float32)


@pytest.fixture(scope="module")
def classifier():
    return torch_models.create("mlp", input_shape=(6, 5, 3), classes=3)


@pytest.fixture(scope="module")
def vae():
    return torch_models.create(SMALL_VAE)


@pytest.fixture(scope="module")
def sensors():
    """Three columns of very different sizes on one line, but for the row named "r7"."""
    t = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"id": [f"r{n}" for n in range(200)], "a": 1000 + 50 * t, "b": t / 100, "c": -t})
    table.loc[7, "b"] += 0.04
    return table


def test_probabilities_are_the_softmax_of_the_models_logits(classifier, images):
    expected = torch.from_numpy(native(classifier, "forward", images)).softmax(dim=1).numpy()
    found = twinzoo.predict(classifier, images)
    np.testing.assert_allclose(found.probabilities, expected, atol=1e-6)
    assert found.labels.tolist() == [str(number) for number in expected.argmax(axis=1)]
    assert list(found.ids) == list(range(70))


def test_predictions_in_csv_and_npy(classifier, images, tmp_path):
    found = twinzoo.predict(classifier, images, out=tmp_path / "new" / "answers.csv")
    table = pd.read_csv(tmp_path / "new" / "answers.csv")
    assert list(table) == ["id", "label", "probability", "p_0", "p_1", "p_2"]
    assert table["id"].tolist() == list(range(70))
    assert table["label"].tolist() == found.probabilities.argmax(axis=1).tolist()
    np.testing.assert_array_equal(table[["p_0", "p_1", "p_2"]].astype("float32"), found.probabilities)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["answers.csv"]

    twinzoo.predict(classifier, images, out=tmp_path / "answers.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "answers.npy"), found.probabilities)


def test_a_regressor_answers_in_the_targets_units(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    run = twinzoo.train("linear_regression", (x, 500 + x @ [30, -10]), framework="torch", progress=False)
    found = twinzoo.predict(run, np.array([[1.0, 1.0], [0.0, -2.5]]), out=tmp_path / "values.csv")
    np.testing.assert_allclose(found.values, [[520], [525]], atol=0.1)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "values.csv")["value"], [520, 525], atol=0.1)
    with pytest.raises(InputError, match="regressor gives no labels"):
        _ = found.labels


def test_scans_of_any_size_in_dark_ink_on_paper_are_read_rightly(tmp_path):
    digits = twinzoo.load_data("mnist-sample")
    run = twinzoo.train("cnn", digits, epochs=1, framework="torch", progress=False)
    for row in range(20):
        paper = (235 - 0.8 * digits.test.x[row, ..., 0]).astype(np.uint8)
        scan = Image.fromarray(paper).resize((90 + 11 * row,) * 2, Image.Resampling.BICUBIC)
        scan.convert("RGB").save(tmp_path / f"{row:02}.jpg")

    found = twinzoo.predict(run, tmp_path)
    truth = digits.test.y[:20].astype(str)
    assert list(found.ids) == [f"{row:02}.jpg" for row in range(20)]
    assert (found.labels == truth).sum() >= 18
    assert "Inverted 20 images" in found.source
    as_they_are = twinzoo.predict(run, tmp_path, reading={"polarity": "keep"})
    assert (as_they_are.labels == truth).sum() <= 12


def test_folders_that_are_no_classes_stop_no_prediction(classifier, tmp_path):
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        Image.new("RGB", (5, 6)).save(tmp_path / day / "scan.png")
    assert list(twinzoo.predict(classifier, tmp_path).ids) == ["monday/scan.png", "tuesday/scan.png"]


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    net = torch_models.create("mlp", input_shape=(2,), classes=3)
    names = ("=SUM(A1)", "=sum(a1)", "@home")
    net.preprocessing = Preprocessing(kind="table", shape=(2,), columns=("a", "b"), class_names=names)
    ids = ["=1+1", "-1", "+2.5e3", "-1+2", 'say "hi", ü', "@x"]
    table = pd.DataFrame({"name": ids, "a": np.linspace(-1, 1, 6), "b": np.linspace(3, 0, 6)})

    found = twinzoo.predict(net, table, out=tmp_path / "out.csv", reading={"id_column": "name"})
    header, *rows = rows_of(tmp_path / "out.csv")
    assert header[3:] == ["p_=SUM(A1)", "p_=sum(a1)", "p_@home"]
    assert [row[0] for row in rows] == ["'=1+1", "-1", "+2.5e3", "'-1+2", 'say "hi", ü', "'@x"]
    assert [row[1] for row in rows] == [f"'{label}" for label in found.labels]
    assert list(found.ids) == ids


def test_a_column_named_like_a_formula_stays_text(tmp_path):
    net = torch_models.create(SMALL_VAE.replace(input_shape=(2,)))
    net.preprocessing = Preprocessing(kind="table", shape=(2,), columns=("=A1", "-3"))
    twinzoo.sample(net, 1, out=tmp_path / "rows.csv")
    assert rows_of(tmp_path / "rows.csv")[0] == ["'=A1", "-3"]


def test_codes_are_the_models_own(vae, images, tmp_path):
    found = twinzoo.encode(vae, images, out=tmp_path / "codes.csv")
    np.testing.assert_allclose(found.codes, native(vae, "encode", images), atol=1e-6)
    table = pd.read_csv(tmp_path / "codes.csv", index_col="id")
    assert list(table) == ["code_0", "code_1"]
    np.testing.assert_array_equal(table.astype("float32"), found.codes)


def test_images_get_their_errors_and_a_picture(vae, images, tmp_path):
    rebuilt = native(vae, "forward", images)
    errors = np.square(rebuilt - images).mean(axis=(1, 2, 3))
    found = twinzoo.reconstruct(vae, images, out=tmp_path / "pairs.png")
    np.testing.assert_allclose(found.errors, errors, rtol=1e-5)
    assert found.worst(5).tolist() == np.argsort(-errors)[:5].tolist()
    assert len(found.worst(1000)) == 70

    picture = np.asarray(Image.open(tmp_path / "pairs.png")) / 255
    np.testing.assert_allclose(picture[:6, 6:11], images[1], atol=1 / 255)
    np.testing.assert_allclose(picture[6:12, 6:11], rebuilt[1], atol=1 / 255)


def test_the_odd_row_of_a_table_ranks_first_though_its_column_is_tiny(sensors, tmp_path):
    run = twinzoo.train("shallow_ae", sensors, activation="elu", epochs=200, framework="torch", progress=False)
    found = twinzoo.reconstruct(run, sensors, out=tmp_path / "errors.csv")
    assert found.ids[found.worst(1)[0]] == "r7"
    table = pd.read_csv(tmp_path / "errors.csv", index_col="id")
    assert list(table) == ["error", "reconstructed_a", "reconstructed_b", "reconstructed_c"]
    assert table["error"].idxmax() == "r7"
    assert np.median(np.abs(table["reconstructed_a"].to_numpy() - sensors["a"])) < 10


def test_samples_are_decoded_draws_from_the_standard_normal(vae, tmp_path):
    found = twinzoo.sample(vae, 9000, seed=3)
    assert abs(found.codes.mean()) < 0.03
    assert abs(found.codes.std() - 1) < 0.03
    np.testing.assert_allclose(found.samples, native(vae, "decode", found.codes), atol=1e-6)

    few = twinzoo.sample(vae, 9, seed=3, out=tmp_path / "samples.png")
    np.testing.assert_array_equal(few.codes, found.codes[:9])
    assert not np.array_equal(twinzoo.sample(vae, 9, seed=4).codes, few.codes)
    picture = np.asarray(Image.open(tmp_path / "samples.png")) / 255
    np.testing.assert_allclose(picture[-6:, -5:], few.samples[8], atol=1 / 255)


def test_keras_gives_the_same_answers(classifier, vae, images):
    for call, field in (
        (lambda side: twinzoo.predict(classifier, images, framework=side), "probabilities"),
        (lambda side: twinzoo.reconstruct(vae, images, framework=side), "errors"),
        (lambda side: twinzoo.sample(vae, framework=side), "samples"),
    ):
        np.testing.assert_allclose(getattr(call("keras"), field), getattr(call("torch"), field), atol=1e-5)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("taken.csv", "already exists"),
        ("answers.xlsx", "must end in .csv or .npy"),
        ("answers.png", "must end in .csv or .npy"),
        ("taken.csv/deep/answers.csv", "is a file, not a folder"),
        (".", "is a folder"),
    ],
)
def test_a_bad_path_is_refused_before_the_model_and_the_data_are_opened(out, message, tmp_path):
    (tmp_path / "taken.csv").write_text("mine")
    with pytest.raises(InputError, match=message):
        twinzoo.predict("no such model", "no such data", out=tmp_path / out)
    assert (tmp_path / "taken.csv").read_text() == "mine"


def test_overwrite_replaces_a_file_only_with_a_whole_one(classifier, images, tmp_path):
    out = tmp_path / "answers.npy"
    out.write_text("mine")
    with pytest.raises(InputError, match="shape"):
        twinzoo.predict(classifier, images[:, :4], out=out, overwrite=True)
    assert out.read_text() == "mine"
    twinzoo.predict(classifier, images, out=out, overwrite=True)
    assert np.load(out).shape == (70, 3)


def test_requests_that_do_not_fit_the_model_are_refused(classifier, vae, images, tmp_path):
    table_vae = torch_models.create(SMALL_VAE.replace(input_shape=(4,)))
    for call, message in (
        (lambda: twinzoo.predict(vae, images), "Predicting needs a model of kind classifier or regressor"),
        (lambda: twinzoo.encode(classifier, images), "Encoding needs"),
        (lambda: twinzoo.reconstruct(classifier, images), "Reconstructing needs"),
        (lambda: twinzoo.sample(torch_models.create("shallow_ae")), "Sampling needs a model of kind vae"),
        (lambda: twinzoo.sample(vae, 0), "at least 1"),
        (lambda: twinzoo.sample(vae, 5000, out=tmp_path / "many.png"), "1,024 samples at most"),
        (lambda: twinzoo.sample(table_vae, out=tmp_path / "rows.png"), "not images"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert not list(tmp_path.iterdir())


def test_a_result_that_streams_equals_one_made_in_memory(tmp_path):
    net = torch_models.create("shallow_ae", input_shape=(40,), latent_dim=3)
    x = np.random.default_rng(0).random((60_000, 40), np.float32)
    whole = twinzoo.reconstruct(net, x)
    streamed = twinzoo.reconstruct(net, x, out=tmp_path / "rows.csv")
    assert isinstance(streamed.reconstructions, np.memmap)
    np.testing.assert_array_equal(streamed.reconstructions, whole.reconstructions)
    table = pd.read_csv(tmp_path / "rows.csv")
    assert table["id"].tolist() == list(range(60_000))
    np.testing.assert_allclose(table["error"], whole.errors)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


PEAK_GROWTH = """
import re, sys, numpy, torch_models, twinzoo
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
net = torch_models.create("shallow_ae", latent_dim=2, activation="tanh")
images = numpy.load(sys.argv[1], mmap_mode="r")
twinzoo.reconstruct(net, images[:12_000], out=sys.argv[2])
before = peak()
twinzoo.reconstruct(net, images, out=sys.argv[2], overwrite=True)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_large_file_streams_in_bounded_memory(tmp_path):
    source, out = tmp_path / "images.npy", tmp_path / "rebuilt.npy"
    np.lib.format.open_memmap(source, "w+", np.uint8, (60_000, 28, 28))[-1] = 255
    command = [sys.executable, "-c", PEAK_GROWTH, source, out]
    # Left to itself, glibc keeps freed blocks, which would blur the measurement.
    growth = int(subprocess.check_output(command, env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}))
    rebuilt = np.load(out, mmap_mode="r")
    assert rebuilt.shape == (60_000, 28, 28, 1)
    assert not np.array_equal(rebuilt[-1], rebuilt[-2])
    assert growth < rebuilt.nbytes / 10
