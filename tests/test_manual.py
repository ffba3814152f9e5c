"""The manual's Python samples and the examples run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_samples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in blocks(page, "toml"):
        (tmp_path / text.splitlines()[0].removeprefix("# ")).write_text(text)
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_fine_tuning_hands_over_a_working_torchscript_file(tmp_path):
    assert example("fine_tune_in_keras")(tmp_path) > 0.9


def test_a_colour_vae_learns_and_its_decoder_is_served(tmp_path):
    found = example("colour_vae_in_torch")(tmp_path)
    assert found["last_loss"] < 0.8 * found["first_loss"]
    assert found["served_difference"] < 1e-5


def test_an_autoencoder_ranks_anomalies_better_than_pca(tmp_path):
    found = example("rank_anomalies")(tmp_path)
    assert found["autoencoder"]["auc"] > max(found["PCA"]["auc"], 0.9)


def test_relu_collapses_and_prelu_does_not(tmp_path):
    found = example("why_relu_collapses")(tmp_path)
    assert found["ReLU"]["collapsed"] > found["PReLU"]["collapsed"] == 0
