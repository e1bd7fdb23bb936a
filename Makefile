# Each target makes the environment that it needs, in .venv. Only Python 3.11 or later is required.
#   make run           build the starter's mixes and print its overlap report
#   make test          the quick tests; SLOW=1 adds the slow ones, ARGS="..." goes to pytest
#   make lint          ruff on everything, mypy on the source
#   make benchmarks    DATA=folder of corpora and eval sets; see docs/performance.md

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint benchmarks

run: $(VENV)/.has-package
	$(BIN)/datatrove run decay_mix
	$(BIN)/decontam report

# Many tests start a process, which would compile the source anew where Python may not store it.
test: $(VENV)/.has-test
	$(BIN)/python -m compileall -q pipelines decontam shards
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(if $(SLOW),,-m "not slow") $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: $(VENV)/.has-package
	$(BIN)/python -m benchmarks --data "$(DATA)" $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.has-package
