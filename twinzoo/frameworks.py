"""Importing a side only when a task needs it."""

import importlib
import os
import sys
from importlib.util import find_spec
from typing import Any, Literal

from model_specs.errors import InputError, suggest

Framework = Literal["keras", "torch"]
FRAMEWORKS: tuple[Framework, ...] = ("keras", "torch")


def missing_package(framework: str) -> str | None:
    needs = ["torch"] if framework == "torch" else ["keras", os.environ.get("KERAS_BACKEND") or "tensorflow"]
    return next((package for package in needs if find_spec(package) is None), None)


def choose_framework(name: str | None = None) -> Framework:
    """The one that is named; else the one that is already imported; else PyTorch, which starts sooner."""
    if name is None:
        in_use = "keras" in sys.modules and "torch" not in sys.modules
        name = "keras" if in_use or missing_package("torch") else "torch"
    if name not in FRAMEWORKS:
        raise InputError(f"{name!r} is not a framework. {suggest(name, FRAMEWORKS)}")
    require(name, f"The {name} side")
    return "keras" if name == "keras" else "torch"


def require(framework: str, task: str) -> None:
    if package := missing_package(framework):
        raise InputError(f"{task} needs {package}, which is not installed. Run: pip install {package}")


def require_both(task: str) -> None:
    for framework in FRAMEWORKS:
        require(framework, task)


class Side:
    """One side's package. The two mirror each other, so `Side(framework).training.Trainer` suits either."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def __getattr__(self, module: str) -> Any:
        if module.startswith("_"):
            raise AttributeError(module)
        return importlib.import_module(f"{self.framework}_models.{module}")
