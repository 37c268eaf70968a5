PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint broker image bench generate pins

demo: .venv/installed
	@$(BIN)/gridmedian demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 3 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

broker: .venv/installed
	@$(BIN)/python -m tests.broker

image: .venv/installed-dev
	$(BIN)/python -m tests.deploy.image $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

generate: .venv/installed-dev
	$(BIN)/python -m deploy.generate

pins:
	$(PYTHON) -m venv --clear .cache/pins
	.cache/pins/bin/python -m pip install --quiet .
	.cache/pins/bin/python -m pip freeze --exclude gridmedian > deploy/requirements.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("gridmedian needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
