PYTHON ?= python3
BIN := .venv/bin
PLATFORM_MODULES := plugins/esker_runtime/execution/process_tree.py plugins/esker_runtime/storage/store/lock.py

.PHONY: demo test lint bench

demo: .venv/.has-esker
	$(BIN)/esker run rosenbrock --dim 10 --seed 1

test: .venv/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

lint: .venv/.has-lint lint-win32 lint-darwin
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux --num-workers auto
	$(BIN)/lint-imports

# The libraries' stubs take minutes. So only the modules that branch on the platform are checked in
# full, and the others for names that the platform's standard library lacks.
lint-%: .venv/.has-lint
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$* $(PLATFORM_MODULES)
	! $(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*-stdlib --no-site-packages 2>&1 \
		| grep -E 'error: Module( "[a-z_.]+")? has no attribute'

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
