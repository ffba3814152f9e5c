"""Files of format version 1, which every later release must open. Never rebuild them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import twinzoo
from model_specs.difference import difference
from tests.support import widest_gap
from twinzoo.frameworks import FRAMEWORKS

STORED = Path(__file__).parent.parent / "stored" / "v1"
THEN = np.load(STORED / "then.npz")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_checkpoint_answers_as_it_did(framework):
    found = twinzoo.predict(STORED / "pets.safetensors", STORED / "pets.csv", framework=framework)
    assert list(found.labels) == ["cat", "dog"] * 6
    assert difference(found.probabilities, THEN["probabilities"]) < 1e-5


def test_a_run_resumes_to_where_it_was_going(tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    assert len(twinzoo.Run.open(tmp_path / "run").history) == 2
    spec = twinzoo.Run.open(tmp_path / "run").spec
    weights = twinzoo.train(spec, THEN["x"], out=tmp_path / "run", resume=True).checkpoint.weights
    assert widest_gap(weights, {name: THEN[name] for name in weights}) < 1e-9
