PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
UV := .uv/bin/uv

.PHONY: demo test test-all lint docs install pins

demo: $(READY)
	$(BIN)/sr-agents demo

test: $(READY)
	$(BIN)/pytest -q -n auto

test-all: $(READY)
	$(BIN)/pytest -q -n auto -m ""

docs: $(READY)
	$(BIN)/mkdocs build --strict

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Moves every pin to the latest release.
pins: $(UV)
	$(UV) pip compile --quiet --upgrade --universal --extra dev --no-annotate --custom-compile-command "make pins" \
		--output-file constraints.txt pyproject.toml

# uv finds or fetches the Python in .python-version, and unlike pip it can leave out a dependency's dependency.
$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

# A .venv made for another Python is out of date, however new its files are.
ifneq ($(shell cat $(READY) 2>/dev/null),$(shell cat .python-version))
.PHONY: $(READY)
endif

$(READY): pyproject.toml setup.cfg constraints.txt .python-version | $(UV)
	test "$$(cat $@ 2>/dev/null)" = "$$(cat .python-version)" || $(UV) venv --quiet --clear $(VENV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraints constraints.txt --editable ".[dev]"
	cp .python-version $@
