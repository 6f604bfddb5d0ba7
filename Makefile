PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint benchmark

demo: $(INSTALLED)
	$(BIN)/interp-run layer-sim

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/capture.py
	$(BIN)/python benchmarks/costs.py
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/knockout.py
	$(BIN)/python benchmarks/tracing.py
	$(BIN)/python benchmarks/attribution.py
	$(BIN)/python benchmarks/function_vectors.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/calibration.py

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cluster,figures,tune,dev]'
	touch $@
