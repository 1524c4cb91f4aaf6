# Each target makes its own virtual environment. OpenCode is fetched once, through npm, into your cache directory.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BIOME := npx --yes @biomejs/biome@2.6.13

.PHONY: demo test lint

demo: $(VENV)/.product
	$(BIN)/missiond demo

test: $(VENV)/.tools
	node --test tests/gate/plugin.test.js
	$(BIN)/python -m compileall -q .dev/missiond/ .dev/missiond_protocol/
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
