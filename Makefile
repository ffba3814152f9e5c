PYTHON ?= python3
BIN := .venv/bin
PACKAGES := keras_models model_specs parity torch_models twinzoo

.PHONY: demo test test-slow lint

demo: .venv/.product
	$(BIN)/twinzoo demo

test: .venv/.tools
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: .venv/.tools
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	$(BIN)/python -m compileall -q $(PACKAGES)
	touch $@

.venv/.tools: .venv/.product
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
