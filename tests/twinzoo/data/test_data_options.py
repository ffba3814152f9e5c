from dataclasses import fields
from typing import Any

import pytest
import typer
from typer.testing import CliRunner

from twinzoo.cli.data_options import DATA_HELP, READING_OPTIONS, takes_data
from twinzoo.data import DATASET_NAMES
from twinzoo.data.request import Request

app = typer.Typer()


@app.command()
@takes_data
def show(model: str, data: str, reading: dict[str, Any], epochs: int = 1):
    print(model, data, epochs, reading)


def test_a_command_gets_the_options_that_were_given():
    result = CliRunner().invoke(app, "cnn --data a.csv --epochs 2 --shape 28x28 --no-header")
    assert result.stdout == "cnn a.csv 2 {'shape': (28, 28), 'header': False}\n"


@pytest.mark.parametrize("arguments", ["cnn", "cnn --data a.csv --shape large"])
def test_bad_usage(arguments):
    assert CliRunner().invoke(app, arguments).exit_code == 2


def test_the_command_line_offers_all_that_python_does():
    assert READING_OPTIONS.keys() - {"y"} == {field.name for field in fields(Request)} - {
        "task",
        "like",
        "seed",
    }
    assert [name for name in DATASET_NAMES if name not in DATA_HELP] == []
