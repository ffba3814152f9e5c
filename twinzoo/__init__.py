"""What users do with the zoo: load data, train, evaluate, predict, export and report.

Each name is imported on first use, and a framework only when a task needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from model_specs.errors import InputError as InputError
    from twinzoo import estimators as estimators
    from twinzoo import plots as plots
    from twinzoo.benchmark import bench as bench
    from twinzoo.data import Dataset as Dataset
    from twinzoo.data import load_data as load_data
    from twinzoo.demonstration import demo as demo
    from twinzoo.evaluation import evaluate as evaluate
    from twinzoo.exporting import export as export
    from twinzoo.prediction import encode as encode
    from twinzoo.prediction import predict as predict
    from twinzoo.prediction import reconstruct as reconstruct
    from twinzoo.prediction import sample as sample
    from twinzoo.predictor import Predictor as Predictor
    from twinzoo.reporting import report as report
    from twinzoo.runs import Run as Run
    from twinzoo.training import train as train

_HOMES = {
    "Dataset": "twinzoo.data",
    "InputError": "model_specs.errors",
    "Predictor": "twinzoo.predictor",
    "Run": "twinzoo.runs",
    "bench": "twinzoo.benchmark",
    "demo": "twinzoo.demonstration",
    "encode": "twinzoo.prediction",
    "evaluate": "twinzoo.evaluation",
    "export": "twinzoo.exporting",
    "load_data": "twinzoo.data",
    "predict": "twinzoo.prediction",
    "reconstruct": "twinzoo.prediction",
    "report": "twinzoo.reporting",
    "sample": "twinzoo.prediction",
    "train": "twinzoo.training",
}
_MODULES = ("estimators", "plots")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"twinzoo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'twinzoo' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
