import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA

import torch_models
import twinzoo
from model_specs import Dense, InputError, ModelSpec

VAE = ModelSpec(kind="vae", latent_dim=2, encoder=(Dense(),), decoder=(Dense(),))
MARKUP = '<script src="x.js">&'


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text, self.html = [], "", report.path.read_text(encoding="utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag} | dict(attrs))

    def handle_data(self, data):
        self.text += data

    def with_id(self, name):
        return next((tag for tag in self.tags if tag.get("id") == name), None)

    @property
    def grid(self):
        return json.loads(re.search(r'id="grid">(.*?)</script>', self.html)[1])


def image_in(text):
    return Image.open(io.BytesIO(base64.b64decode(re.search(r"base64,([\w+/=]+)", text)[1])))


def top_left_code(grid):
    (left, right), (bottom, top) = grid["ranges"]
    half = 0.5 / grid["cells"]
    return torch.tensor([[left + half * (right - left), top - half * (top - bottom)]])


def trained(model, data, **options):
    return twinzoo.train(model, data, epochs=2, framework="torch", progress=False, **options)


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    return trained(VAE, "digits", out=tmp_path_factory.mktemp("vae"))


@pytest.fixture(scope="module")
def vae_report(vae, tmp_path_factory):
    return twinzoo.report(vae.folder, "digits", tmp_path_factory.mktemp("report") / "vae.html")


def test_the_page_needs_no_other_file(vae_report):
    page = Page(vae_report)
    links = [tag[key] for tag in page.tags for key in ("src", "href") if key in tag]
    assert len(links) == len(vae_report.pictures) + 1
    assert all(image_in(link).width > 300 for link in links)
    assert set(re.findall(r"url\((\w+)", page.html)) == {"data"}
    assert list(vae_report.path.parent.iterdir()) == [vae_report.path]


def test_a_vaes_run_gets_its_pictures_and_the_pca_baseline(vae_report):
    assert {"Reconstructions", "Latent map", "Samples", "Training", "Weights"} <= set(vae_report.pictures)
    digits = twinzoo.load_data("digits")
    train, test = (split.inputs().reshape(-1, 64) for split in (digits.train, digits.test))
    pca = PCA(2).fit(train)
    expected = np.square(pca.inverse_transform(pca.transform(test)) - test).mean()
    assert vae_report.scores["pca_mse"] == pytest.approx(expected, rel=1e-4)
    assert f"{expected:.4g}" in Page(vae_report).text


def test_each_cell_of_the_hover_map_holds_the_image_of_its_code(vae, vae_report):
    page = Page(vae_report)
    sheet = np.asarray(image_in(page.with_id("decoded")["style"])) / 255
    assert sheet.shape == (8 * page.grid["cells"],) * 2
    expected = vae.model.decode(top_left_code(page.grid)).detach()[0, 0]
    np.testing.assert_allclose(sheet[:8, :8], expected, atol=1 / 255)


def test_the_pointers_area_lies_on_the_maps_axes(vae_report):
    page = Page(vae_report)
    picture = np.asarray(image_in(next(tag["src"] for tag in page.tags if tag["tag"] == "img")).convert("L"))
    left, top, _, height = (float(n) / 100 for n in re.findall(r"[\d.]+", page.with_id("plane")["style"]))
    is_dark = picture < 100
    assert is_dark.sum(axis=0).argmax() == pytest.approx(left * picture.shape[1], abs=2)
    assert is_dark.sum(axis=1).argmax() == pytest.approx((top + height) * picture.shape[0], abs=2)


def test_a_tables_hover_map_holds_rows_and_its_column_names_stay_text(tmp_path):
    table = load_wine(as_frame=True).data.iloc[:, :4].rename(columns={"alcohol": MARKUP})
    run = trained("shallow_ae_2d", table)
    page = Page(twinzoo.report(run, table, tmp_path / "wine.html"))
    expected = run.model.decode(top_left_code(page.grid)).detach()[0]
    np.testing.assert_allclose(np.array(page.grid["rows"][0], float), expected, rtol=1e-4)
    assert MARKUP in page.text
    assert MARKUP not in page.html
    assert "may have trained on them" in page.text


def test_a_live_classifier_gets_no_curves_and_its_class_names_stay_text(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 2))
    labels = np.where(x[:, 0] > 0, MARKUP, "$b^$")
    net = trained("spiral_mlp", (x, labels)).model
    report = twinzoo.report(net, (x, labels), tmp_path / "page.html")
    page = Page(report)
    assert report.pictures == ("Decision boundary", "Confusion matrix", "Worst mistakes")
    assert f"{np.mean(twinzoo.predict(net, x).labels == labels):.2%}" in page.text
    assert MARKUP in page.text
    assert "script" not in [tag["tag"] for tag in page.tags]


def test_a_regressor_gets_its_predictions(tmp_path):
    report = twinzoo.report(trained("linear_regression", "linear"), "linear", tmp_path / "page.html")
    assert report.pictures == ("Predictions", "Filters", "Training", "Weights")
    assert "R²" in Page(report).text


def test_one_colour_image_and_a_wide_code_make_a_page_without_a_hover_map(tmp_path):
    net = torch_models.create("shallow_ae", input_shape=(6, 9, 3), latent_dim=4)
    report = twinzoo.report(net, np.random.default_rng(0).random((1, 6, 9, 3)), tmp_path / "page.html")
    assert "Mean activations" in report.pictures
    assert Page(report).with_id("plane") is None


@pytest.mark.parametrize(("name", "message"), [("taken.html", "already exists"), ("page.pdf", "must end in")])
def test_a_bad_path_is_refused_before_the_work(name, message, tmp_path):
    (tmp_path / "taken.html").write_text("mine")
    with pytest.raises(InputError, match=message):
        twinzoo.report("no such model", "no such data", tmp_path / name)
    assert (tmp_path / "taken.html").read_text() == "mine"
