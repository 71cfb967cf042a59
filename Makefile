PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
OLDEST ?= .venv-oldest

.PHONY: demo test test-all test-oldest lint docs install

demo: $(READY)
	$(BIN)/sr-agents demo

test: $(READY)
	$(BIN)/pytest -q -n auto

test-all: $(READY)
	$(BIN)/pytest -q -n auto -m ""

# Every `>=` in pyproject.toml becomes `==`. rl_zoo3 is left out, because it pins a later stable-baselines3.
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	grep -oE '"[a-z][^"]*>=[0-9.]+' pyproject.toml | sed -E 's/"//; s/\[.*\]//; s/>=/==/' > $(OLDEST)/oldest.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-compile --constraint $(OLDEST)/oldest.txt \
		--editable ".[minari,ray,tensorboard]" build pytest pytest-xdist setuptools
	$(OLDEST)/bin/pytest -q -n auto --ignore tests/test_zoo.py

docs: $(READY)
	$(BIN)/mkdocs build --strict

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
