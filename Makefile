PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test test-slow lint tools reference

demo: .venv/.installed
	$(BIN)/topstitch demo

# Tests that need no Docker, no registry and no download.
QUICK := tests/edits tests/syntax tests/layers tests/recipe tests/python_env/test_locate.py \
	tests/serving/test_arithmetic.py tests/serving/test_faults.py \
	tests/deploy/pinning/test_pin_formats.py tests/test_docs.py

quick: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 $(QUICK)

test: lint tools
	$(BIN)/pytest -n 3 --dist loadfile --durations 15

test-slow: tools
	$(BIN)/pytest -m slow -n 2 --dist loadgroup --durations 15

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/vulture

tools: .venv/.installed-dev
	$(BIN)/python -m tests.support.tools

reference: .venv/.installed
	$(BIN)/python -m docs.write_reference

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable .
	$(BIN)/python -m compileall -q builder
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python --group dev
	touch $@

include tests/released/snapshot.mk
-include benchmarks/*.mk
