"""No lost work."""

import errno
import json
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import twinzoo
from model_specs.checkpoint import Checkpoint
from tests.support import COMMAND, EVERYTHING, images, widest_gap
from twinzoo.frameworks import FRAMEWORKS
from twinzoo.runs import STATE_FILE, claimed
from twinzoo.training import schedule

X = images(46)
SHORT = {"epochs": 4, "batch_size": 8, "patience": 9}


def train(framework="torch", model=EVERYTHING, data=X, **options):
    return twinzoo.train(model, data, framework=framework, progress=False, **options)


def interrupted(framework, folder, **options):
    def stop(run):
        if len(run.history) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(framework, out=folder, on_epoch=stop, **SHORT, **options)


def gap(a, b):
    return max(widest_gap(a.tensors[group], b.tensors[group]) for group in a.tensors)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_on_the_same_side_a_resumed_run_ends_bit_for_bit(framework, tmp_path):
    interrupted(framework, tmp_path)
    assert len(twinzoo.Run.open(tmp_path).history) == 2
    resumed, unbroken = train(None, out=tmp_path, resume=True), train(framework, **SHORT)
    assert gap(resumed, unbroken) == 0
    assert [epoch["loss"] for epoch in resumed.history] == [epoch["loss"] for epoch in unbroken.history]


@pytest.mark.parametrize(("first", "second"), [FRAMEWORKS, FRAMEWORKS[::-1]])
def test_a_run_moves_between_the_sides(first, second, tmp_path):
    interrupted(first, tmp_path, precision="float64")
    moved = train(second, out=tmp_path, resume=True)
    assert moved.framework == second
    assert gap(moved, train("torch", precision="float64", **SHORT)) < 1e-9


def test_a_run_resumes_in_the_middle_of_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_BLOCK_STEPS", 2)
    unbroken, whole_block = train(**SHORT), schedule.Schedule._block

    def stop_at_step_8(self, rows, step):
        if step == 8:
            raise KeyboardInterrupt
        return whole_block(self, rows, step)

    with monkeypatch.context() as patch:
        patch.setattr(schedule.Schedule, "_block", stop_at_step_8)
        with pytest.raises(KeyboardInterrupt):
            train(out=tmp_path, **SHORT)
    assert twinzoo.Run.open(tmp_path).progress.epoch_sums
    resumed = train(out=tmp_path, resume=True)
    assert gap(resumed, unbroken) == 0
    assert resumed.history[1]["loss"] == unbroken.history[1]["loss"]


def test_more_epochs_extend_a_finished_run(tmp_path):
    options = {"model": "mlp", "data": "digits", "recipe": "classic", "widths": 8}
    train(out=tmp_path, epochs=2, **options)
    assert gap(train(model="mlp", data="digits", out=tmp_path, resume=True, epochs=4), train(epochs=4, **options)) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": X[:40]}, "had 46 training rows and this has 40"),
        ({"data": X[::-1]}, "other training inputs"),
        ({"latent_dim": 3}, "latent_dim was 5 and is now 3"),
        ({"learning_rate": 0.5}, "learning_rate was 0.003 and is now 0.5"),
        ({"model": "shallow_ae"}, "another run, of everything"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"precision": "float64"}, "precision was 'float32'"),
        ({"epochs": 1}, "already past epoch 1"),
        ({"resume": False}, "--resume to go on with it, or --overwrite"),
    ],
)
def test_another_run_is_refused_with_the_difference_named(change, message, tmp_path):
    interrupted("torch", tmp_path)
    before = (tmp_path / STATE_FILE).read_bytes()
    with pytest.raises(twinzoo.InputError, match=message):
        train(out=tmp_path, **{"resume": True} | change)
    assert (tmp_path / STATE_FILE).read_bytes() == before


def test_users_files_and_running_trainings_are_left_alone(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    for resume in (False, True):
        with pytest.raises(twinzoo.InputError, match="not empty"):
            train(out=tmp_path, resume=resume, **SHORT)
    with claimed(tmp_path), pytest.raises(twinzoo.InputError, match="Another training"):
        train(out=tmp_path, overwrite=True, **SHORT)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_a_full_disk_leaves_the_run_whole(tmp_path, monkeypatch):
    interrupted("torch", tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        with pytest.raises(OSError, match="No space"):
            train(out=tmp_path, resume=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


LONG = {"model": "shallow_ae", "data": "digits", "epochs": 150, "dropout": 0.1}


def saved_epochs(folder):
    history = folder / "history.json"
    return len(json.loads(history.read_text())) if history.exists() else 0


def signalled(folder, framework, number, epochs, delay=0):
    """The status and messages of a training command that gets a signal `delay` seconds after saving `epochs`."""
    arguments = f"train shallow_ae --data digits --epochs 150 --set dropout=0.1 --framework {framework} --out"
    with subprocess.Popen([*COMMAND, *arguments.split(), folder], stderr=subprocess.PIPE, text=True) as process:
        while not (folder.exists() and saved_epochs(folder) >= epochs) and process.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        process.send_signal(number)
        return process.wait(), process.stderr.read()


@pytest.mark.parametrize(
    ("framework", "moments"),
    [("torch", 3), *(pytest.param(side, 15, marks=pytest.mark.slow) for side in FRAMEWORKS)],
)
def test_killed_at_any_moment_a_run_resumes_to_the_same_result(framework, moments, tmp_path):
    unbroken, source = train(framework, **LONG), random.Random(moments)
    for moment in range(moments):
        folder = tmp_path / str(moment)
        when = (source.randrange(80), source.uniform(0, 0.05)) if moment else (0, 0)
        assert signalled(folder, framework, signal.SIGKILL, *when)[0] == -signal.SIGKILL
        assert gap(train(framework, out=folder, resume=True, **LONG), unbroken) == 0
        assert widest_gap(Checkpoint.read(folder).weights, unbroken.checkpoint.weights) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_sigterm_leave_a_run_that_resumes(number, tmp_path):
    status, messages = signalled(tmp_path / "run", "torch", number, epochs=10)
    assert (status, messages.splitlines()[-1]) == (128 + number, "Stopped. Add --resume to go on.")
    assert gap(train(out=tmp_path / "run", resume=True, **LONG), train(**LONG)) == 0


def test_reading_options_stay_and_another_table_is_refused(tmp_path):
    table, options = tmp_path / "table.csv", {"model": "mlp_regressor", "out": tmp_path / "run"}
    np.savetxt(table, images(30, (3,)), delimiter=",", header="a,b,c", comments="")
    train(data=table, epochs=1, reading={"label": "b"}, **options)
    assert train(data=table, epochs=2, resume=True, **options).settings.preprocessing.columns == ("a", "c")
    with pytest.raises(twinzoo.InputError, match=r"shape \(2,\) and this has \(1,\)"):
        train(data=table, resume=True, reading={"ignore": "c"}, **options)


def test_a_dense_models_short_last_batch_is_the_same_on_both_sides():
    """Keras runs it without XLA, and the batches before it with."""
    options = {"model": "mlp", "data": "digits", "max_rows": 70, "batch_size": 16, "epochs": 3, "precision": "float64"}
    assert gap(*(train(framework, **options) for framework in FRAMEWORKS)) < 1e-9
