PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)

.PHONY: build demo test lint format bench clean

build: $(VENV)/.built

demo: build
	$(BIN)/kwokfast demo

test: build
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo test --workspace --locked
	$(BIN)/pytest -n 3 --dist loadfile

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest kwokfast._core
	$(BIN)/lint-imports
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --workspace --all-targets --locked -- -D warnings

format: build
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	cargo fmt --all

bench: build
	$(BIN)/python -m benches $(ARGS)

clean:
	rm -rf $(VENV) target python/kwokfast/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml $(SOURCES) | $(BIN)/python
	@echo "Building kwokfast. The first build takes a few minutes."
	$(BIN)/pip install --quiet --editable '.[cluster,dev]'
	touch $@
