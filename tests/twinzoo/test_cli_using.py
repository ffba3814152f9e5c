import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_iris
from typer.testing import CliRunner

import torch_models
import twinzoo
from model_specs import Dense, ModelSpec
from twinzoo.cli import app


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def facts(*words):
    result = run(*words, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """iris.csv with a classifier's run, and images.npy with a VAE."""
    folder, iris = tmp_path_factory.mktemp("using"), load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv(folder / "iris.csv", index=False)
    twinzoo.train("mlp", folder / "iris.csv", out=folder / "run", epochs=40, framework="torch", progress=False)
    spec = ModelSpec(kind="vae", input_shape=(8, 8, 1), latent_dim=3, encoder=(Dense(),), decoder=(Dense(),))
    torch_models.save(torch_models.create(spec), folder / "vae.safetensors")
    images = np.full((12, 8, 8), 0.5)
    images[4] = np.eye(8)
    np.save(folder / "images.npy", images)
    return folder


def test_predict_prints_the_first_rows_and_says_what_it_read(folder):
    result = run("predict", folder / "run", "--data", folder / "iris.csv")
    assert result.stdout.count("setosa") == 10
    assert "first of 150 rows" in result.stdout
    assert "150 rows of 4 features" in result.stderr


def test_predict_gives_every_row_as_json_or_in_a_file(folder, tmp_path):
    species = pd.read_csv(folder / "iris.csv")["species"]
    command = ("predict", folder / "run", "--data", folder / "iris.csv")
    answer = facts(*command)
    assert (species == answer["labels"]).mean() > 0.9
    assert np.shape(answer["probabilities"]) == (150, 3)

    assert facts(*command, "--out", tmp_path / "out.csv")["count"] == 150
    assert pd.read_csv(tmp_path / "out.csv")["label"].tolist() == answer["labels"]


def test_a_taken_path_needs_overwrite(folder, tmp_path):
    out = tmp_path / "codes.npy"
    out.write_text("mine")
    command = ("encode", folder / "vae.safetensors", "--data", folder / "images.npy", "--out", out)
    refused = run(*command)
    assert (refused.exit_code, out.read_text()) == (2, "mine")
    assert "--overwrite" in refused.stderr
    assert facts(*command, "--overwrite")["code_shape"] == [3]
    assert np.load(out).shape == (12, 3)


def test_reconstruct_lists_the_odd_image_first(folder, tmp_path):
    command = ("reconstruct", folder / "vae.safetensors", "--data", folder / "images.npy", "--out")
    assert facts(*command, tmp_path / "errors.csv")["worst"][0]["id"] == 4
    assert run(*command, tmp_path / "pairs.png").stdout.splitlines()[2].split()[0] == "4"


def test_sample_draws_a_grid(folder, tmp_path):
    assert facts("sample", folder / "vae.safetensors", "--count", 9, "--out", tmp_path / "new.png")["count"] == 9
    assert Image.open(tmp_path / "new.png").size == (3 * 8 + 2, 3 * 8 + 2)


def test_report_gives_the_scores_on_its_page(folder, tmp_path):
    answer = facts("report", folder / "run", "--data", folder / "iris.csv", "--out", tmp_path / "page.html")
    assert f"{answer['accuracy']:.2%}" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Training" in answer["pictures"]


def test_the_wrong_kind_of_model_is_one_message(folder, tmp_path):
    result = run("sample", folder / "run", "--out", tmp_path / "new.csv")
    assert result.exit_code == 2
    assert result.stderr == "Error: Sampling needs a model of kind vae, and mlp is of kind classifier.\n"


def test_the_commands_import_nothing_heavy_until_they_run():
    code = "import sys, twinzoo.cli.using; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"duckdb", "jinja2", "keras", "matplotlib", "sklearn", "torch"} & set(loaded)
