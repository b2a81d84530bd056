# Every target sets up .venv first. Overrides go in ARGS: make train ARGS="model=mlp alpha=0.9"
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: train test lint paper bench

train: $(READY)
	$(BIN)/python train.py $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

paper: $(READY)
	$(BIN)/python benchmarks/paper.py

bench: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/steps.py
	$(BIN)/python benchmarks/pendulum.py $(ARGS)
	$(BIN)/python benchmarks/limits.py $(ARGS)
	$(BIN)/python benchmarks/right_or_refused.py $(ARGS)
	$(BIN)/python benchmarks/neural.py --jobs 2 $(ARGS)
	$(BIN)/python benchmarks/environments.py --jobs 2 $(ARGS)
	$(BIN)/python benchmarks/logs.py $(ARGS)
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/processes.py
	$(BIN)/python benchmarks/tabular.py
	$(BIN)/python benchmarks/alpha.py $(ARGS)
	$(BIN)/python benchmarks/large_grids.py $(ARGS)
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/neural_peers.py --jobs 2
	$(BIN)/python benchmarks/gpu.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
