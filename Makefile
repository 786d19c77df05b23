PYTHON ?= python3
BIN := .venv/bin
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
bench: .venv/.installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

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
