PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# To save minutes, pip compiles nothing, and Python caches each module when it is first imported.
# Some containers forbid that cache, and every process would then compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all setup test test-slow lint docs

all: setup
	@$(BIN)/replaybench build

# Many tests wait, so three workers fill two cores.
test: setup
	$(BIN)/python -m compileall -q src  # the workflow's tests start hundreds of processes
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow"

test-slow: setup
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3 --dist worksteal -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[docs]'
	$(BIN)/mkdocs build  # it fails on a broken link or anchor

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11, 4) and sys.exit("Python 3.11.4 or later is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
