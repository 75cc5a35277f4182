PYTHON3 ?= python3
ARGS ?= +experiment=sp_classical mode=fix_samp_curl
BIN := .venv/bin

.PHONY: train test lint benchmark gpu venv

train: venv
	$(BIN)/python train.py $(ARGS)

test: venv
	$(BIN)/python -m compileall -q src  # the tests start hundreds of processes, which may not write bytecode
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: venv
	$(BIN)/python benchmarks/speed.py

gpu: venv
	$(BIN)/python benchmarks/gpu_report.py

venv: .venv/installed

# torch goes first, so that a CPU build on the user's own index wins over the CUDA one.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON3) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
