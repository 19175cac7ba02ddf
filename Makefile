# Each target sets up what it needs: a virtual environment in .venv, at the versions in deploy/constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint deploy/constraints.txt

.PHONY: install dev demo kernels test lint pins

install: .venv/installed
dev: .venv/dev
kernels: .venv/kernels

demo: install
	$(BIN)/twindex demo

# Three processes for two cores, as many tests wait for workers, servers or Slurm. See tests/scheduling.py.
test: kernels
	$(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. Run it after changing the dependencies in pyproject.toml.
pins:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --all-extras \
		pyproject.toml --output-file deploy/constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/installed

.venv/kernels: .venv/dev $(shell find pipeline -name '*.py')
	$(BIN)/python -m tests.compile_kernels
	touch $@
