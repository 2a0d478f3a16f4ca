# Each target sets up .venv on first use. Pass arguments with ARGS, as in: make run ARGS='preset=fast seed=1'

SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run install test test-slow check-gpu check-wheel lint dashboard bench

run: $(INSTALLED)
	$(BIN)/python train.py $(ARGS)

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow $(ARGS)

check-gpu: $(INSTALLED)
	$(BIN)/python -m scripts.check_gpu $(ARGS)

check-wheel: $(INSTALLED)
	.ci/check-wheel

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dashboard: $(INSTALLED)
	$(BIN)/mine-dashboard $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m scripts.bench $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

$(BIN)/pip:
	@$(or $(PYTHON),false) -c '$(SUPPORTED)' || \
		{ echo 'This needs Python 3.11, 3.12 or 3.13. Install one, or name it: make PYTHON=/path/to/python' >&2; exit 1; }
	$(PYTHON) -m venv .venv
