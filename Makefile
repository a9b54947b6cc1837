PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.has-esker
	$(BIN)/esker run rosenbrock --dim 10 --seed 1

test: .venv/.has-test
	$(BIN)/python -m pytest -q -n auto

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-peers
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/benchmarks/overhead.py

.venv/.has-esker: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
		echo "esker requires Python 3.15 or newer, but $(PYTHON) is $$($(PYTHON) -V 2>&1)." \
			"Install it, then run: make $(MAKECMDGOALS) PYTHON=python3.15" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.has-%: .venv/.has-esker
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
