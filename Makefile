PYTHON ?= python3
BIN := .venv/bin
# Apart from .venv: torch-to-nnef registers a Pygments lexer that cannot load, which fails a test.
BENCH := .bench_cache/venv
FUZZ_SECONDS ?= 600

.PHONY: demo test lint docs bench fuzz

demo: .venv/.installed
	$(BIN)/python examples/demo.py

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/nnefkit ops --markdown > docs/operations.md

# Where they are set, these two variables halve the speed of BLAS.
bench: $(BENCH)/.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BENCH)/bin/python -m benchmarks $(ONLY)

fuzz: .venv/.installed-dev .venv/.installed-fuzz
	HYPOTHESIS_PROFILE=long $(BIN)/pytest -q -n auto
	for target in text quantization weights archive arrays; do \
		$(BIN)/python tests/fuzzing/guided.py $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; \
	done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(BENCH)/.installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --editable '.[bench]'
	touch $@
