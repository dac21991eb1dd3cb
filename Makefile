PYTHON ?= python$(shell cat .python-version)
DATA ?= $(HOME)/.cache/fuseface-data
RESNET ?= $(DATA)/resnet18.safetensors
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable
MISSING_PYTHON := Install $(PYTHON) (for example: uv python install $(shell cat .python-version)), \
since ONNX Runtime has no build for a later Python yet.

.PHONY: demo test check-source run-tests benchmark model

demo: .venv/base
	$(BIN)/fuseface detect examples/astronaut.jpg --format table --draw demo --overwrite
	@echo "Drawn in demo/astronaut.jpg"

test: .venv/dev
	$(MAKE) --jobs 2 --output-sync --no-print-directory check-source run-tests

check-source:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

run-tests:
	$(BIN)/pytest --numprocesses 2 --dist loadfile

benchmark: .venv/dev
	$(BIN)/python -m benchmarks detectors $(DATA) --baselines $(DATA)/peers --plot docs/accuracy-time.png

# Without these settings, glibc hands each step's large buffers back and faults them in again.
TRAIN := MALLOC_TRIM_THRESHOLD_=2000000000 MALLOC_MMAP_THRESHOLD_=33000000 $(BIN)/fuseface train

model: build/accurate.fuseface

build/first.fuseface: | .venv/dev
	$(TRAIN) fast --data $(DATA) -o $@

build/fast.fuseface: build/first.fuseface
	$(TRAIN) fast --from $< --minutes 85 --seed 1 --data $(DATA) -o $@

build/accurate.fuseface: build/fast.fuseface
	$(TRAIN) accurate --from $< --resnet $(RESNET) --seed 2 --data $(DATA) -o $@

.venv/base: pyproject.toml
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(MISSING_PYTHON)" >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) .
	touch $@

.venv/dev: .venv/base
	$(INSTALL) ".[dev]"
	touch $@
