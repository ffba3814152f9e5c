import json
import subprocess

import pytest
from typer.testing import CliRunner

from model_specs import CATALOG
from model_specs.catalog import MAIN_MODELS
from tests.support import COMMAND, python
from twinzoo.cli import COMMANDS, app
from twinzoo.cli.shared import parse_settings


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def facts(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def test_a_spec_file_is_utf8_under_any_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "mine.toml").write_text(run("show mlp --toml").stdout.replace('"mlp"', '"Zoë"'), encoding="utf-8")
    shown = subprocess.run([*COMMAND, "show", "mine.toml", "--toml"], capture_output=True, check=True).stdout
    assert 'name = "Zoë"' in shown.decode()


def test_a_spec_file_works_with_every_command(tmp_path):
    (tmp_path / "mine.toml").write_text(run("show cnn --toml --set widths=4,6 --set batch_norm=true").stdout)
    assert facts("show mine.toml")["parameters"] == (9 * 4 + 8) + (9 * 4 * 6 + 12) + 294 * 64 + 128 + 650
    assert facts("parity mine.toml --steps 3 --set input_shape=8,8,1")["ok"]
    trained = facts("train mine.toml --framework keras --data digits --out run --epochs 2 --set optimizer=rmsprop")
    assert (trained["framework"], len(trained["history"])) == ("keras", 2)
    assert facts("train mine.toml --framework torch --data digits --out run --epochs 8 --resume")["epochs"] == 8
    assert facts("evaluate run --data digits")["accuracy"] > 0.8
    assert "precision" in run("evaluate run/model.safetensors --data digits").stdout
    assert facts("export run --format torchscript --out net.pt")["class_names"] == list("0123456789")
    assert "framework torch" in run("show run").stdout


def test_list():
    assert [model["name"] for model in facts("list")["models"]] == list(CATALOG)
    assert "110,634" in run("list").stdout


def test_a_difference_is_exit_status_1(monkeypatch):
    monkeypatch.setattr("torch_models.layers.Scale.forward", lambda self, x: x * self.weight.square())
    report = facts("parity mlp_regressor --steps 0", status=1)["models"][0]
    assert report["first_failure"]["place"] == "scale_1"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show cnnn", "Did you mean 'cnn'"),
        ("show missing.toml", "no spec file"),
        ("show cnn --set widths", "KEY=VALUE"),
        ("show cnn --set input_shape=2,2,1", "max_pool_2"),
        ("show cnn --set recipe=fast", "no recipe 'fast'"),
        ("train cnn --data nowhere --out run", "nowhere"),
        ("train cnn --data digits --out run --epochs 0", "epochs"),
        ("train cnn --data digits --out run --precision half", "bfloat16"),
        ("train cnn --data digits --out run --device gpu", "not a device"),
        ("train cnn --data digits --out run --workers 0", "workers must be"),
        ("train cnn --data digits --out run --set seed=3", "flag"),
        ("train cnn --data digits --out /dev/null/run", "Not a directory"),
        ("evaluate cnn --data digits", "Did you mean 'cnn:mnist'"),
        ("evaluate cnn:mnist --data xor", "xor"),
        ("export cnn:mnist --format tflite --out x", "not an export format"),
        ("export cnn:mnist --format keras --out x", "end in .keras"),
        ("export cnn:mnist --format onnx --part decoder --out x", "no part 'decoder'"),
        ("parity cnn --device mps:1", "not a device"),
    ],
)
def test_bad_input_is_one_message_and_exit_status_2(line, message, tmp_path):
    result = run(line, status=2)
    assert result.stderr.startswith("Error: ")
    assert message in result.stderr
    assert (result.stdout, list(tmp_path.iterdir())) == ("", [])


def test_settings():
    given = ["a=1", "b=1e-3", "c=relu", "d=True", "e=none", "f=8,4", "g=[8]", "h-i=(1, 2)"]
    expected = {"a": 1, "b": 0.001, "c": "relu", "d": True, "e": None, "f": [8, 4], "g": [8], "h_i": [1, 2]}
    assert parse_settings(given) == expected


def test_looking_around_imports_no_framework():
    lines = [["list"], ["show", "conv_vae"], ["--help"], *([name, "--help"] for name in COMMANDS)]
    code = (
        f"import sys; from twinzoo.cli import app\nfor line in {lines}: app(line, standalone_mode=False)\n"
        "print({'keras', 'numpy', 'tensorflow', 'torch'} & set(sys.modules))"
    )
    assert python(code).endswith("set()")


def test_noise_is_filtered_and_errors_are_not():
    code = (
        "import os, sys; from twinzoo.quiet import quiet_frameworks\n"
        "with quiet_frameworks():\n"
        "    import tensorflow as tf; tf.ones(1); os.write(2, b'E0000 00:00:01 out of memory\\n')"
    )
    done = subprocess.run([COMMAND[0], "-c", code], capture_output=True, text=True)
    assert done.stderr == "E0000 00:00:01 out of memory\n"


@pytest.mark.parametrize(("side", "format", "gone"), [("torch", "pt2", "tensorflow"), ("keras", "savedmodel", "torch")])
def test_one_side_works_without_the_other(side, format, gone):
    lines = [
        "train xor_mlp --data xor --out run",
        "predict run --data xor --out p.csv",
        f"export run --format {format} --out e",
    ]
    code = (
        "import sys; from importlib.machinery import PathFinder; find = PathFinder.find_spec\n"
        f"PathFinder.find_spec = lambda name, *rest: None if name == '{gone}' else find(name, *rest)\n"
        "sys.stderr = sys.stdout; from twinzoo.cli import app\n"
        f"for line in {[*lines, 'parity']}: print(app(line.split(), standalone_mode=False))"
    )
    printed = python(code)
    assert f"in {side} on cpu" in printed
    assert printed.count("None\n") == len(lines)
    assert printed.endswith(f"Parity needs {gone}, which is not installed. Run: pip install {gone}\n2")


def test_bench():
    found = facts("bench xor_mlp")["models"]["xor_mlp"]
    assert found.keys() == {"keras", "torch"}
    assert all(figures["train_per_second"] > 0 and figures["peak_memory_mb"] > 100 for figures in found.values())


def test_demo(tmp_path, monkeypatch):
    monkeypatch.setattr("twinzoo.demonstration._EPOCHS", dict.fromkeys(MAIN_MODELS, 1))
    monkeypatch.setattr("twinzoo.demonstration.MAIN_MODELS", ("shallow_ae", "cnn"))
    (tmp_path / "twinzoo-demo").mkdir()
    printed = run("demo").stdout
    assert all(word in printed for word in ("PyTorch", "accuracy", "lockstep", "twinzoo-demo-2"))
    written = {path.name for path in (tmp_path / "twinzoo-demo-2").iterdir()}
    assert {"report.html", "cnn.pt", "cnn.savedmodel", "shallow_ae-keras.png", "cnn-torch"} <= written
