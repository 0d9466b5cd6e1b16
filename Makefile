PYTHON ?= python3
# The release that the tests run on. Any torch from 2.11 works: make setup TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup check test lint

setup: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

check: setup
	$(BIN)/oracle check

test: setup
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
