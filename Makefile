PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name '*.s' -o -name Cargo.toml)

.PHONY: build demo test test-slow test-long test-real test-lowest lock lint format bench soak fuzz manifests clean

# The tests start hundreds of processes. Where Python may write no bytecode, each would compile us anew.
build: $(VENV)/.built
	@$(BIN)/python -m compileall -q python

demo: build
	rm -rf $(VENV)/demo
	$(BIN)/kwokfast study examples/studies/demo.yaml -o $(VENV)/demo

# With the whole workspace, the dependencies get the features that `build` compiled them with.
test: build
	cargo test --release --locked --workspace
	$(BIN)/pytest -n 3 --dist loadfile -m 'not slow'

test-slow: build
	$(BIN)/pytest -n 3 -m 'slow and not long'

test-long: build
	$(BIN)/pytest -n 2 -m long

# It says what the machine lacks, and installs none of it. ARGS=--help has more.
test-real: build
	$(BIN)/python -m tests.real $(ARGS)

# A short suite that touches every run-time requirement, at the lowest version that we allow.
test-lowest: build
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml > $(LOWEST)/requirements.txt
	grep -E '^pytest(-xdist|-timeout)?==' requirements-dev.txt >> $(LOWEST)/requirements.txt
	$(LOWEST)/bin/pip install --quiet --requirement $(LOWEST)/requirements.txt
	$(BIN)/python -c 'from kwokfast.cluster.runtime.binaries import installed_directory as it; it(["kubectl"])'
	PYTHONPATH=$(abspath python) $(LOWEST)/bin/pytest -n 2 --dist loadfile tests/released tests/registry \
		tests/unit/config/test_catalogs.py tests/unit/cli/test_usage.py tests/unit/study/test_files.py \
		tests/unit/study/test_answers.py tests/cluster/test_command.py \
		tests/cluster/test_credentials.py tests/cluster/test_kubelet_port.py tests/cluster/test_scale.py \
		tests/cluster/test_sessions.py tests/cluster/test_port_auth.py

lock: build
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[cluster,dev]'
	{ head -n 1 requirements-dev.txt; $(BIN)/pip freeze --exclude-editable; } > $(VENV)/lock
	mv $(VENV)/lock requirements-dev.txt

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

soak: build
	SOAK_ROUNDS=$(or $(ROUNDS),10) SOAK_SEED=$(or $(SEED),1) $(BIN)/pytest -s --timeout=0 tests/cluster/test_soak.py

# libFuzzer's coverage flags, which need no nightly toolchain.
COVERAGE := -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 -Cdebug-assertions \
	-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
	-Cllvm-args=-sanitizer-coverage-trace-compares
HOST = $(shell rustc --print host-tuple)
FUZZ_FLAGS = -dict=fuzz/words.dict -len_control=0 -max_len=512 -max_total_time=$(or $(DURATION),600) -artifact_prefix=fuzz/target/

fuzz: build
	$(BIN)/pip install --quiet atheris==3.0.0
	mkdir -p fuzz/target && $(BIN)/python fuzz/index_options.py > fuzz/target/index.json
	RUSTFLAGS="$(COVERAGE)" cargo build --release --manifest-path fuzz/Cargo.toml --target $(HOST)
	for name in references frames programs; do fuzz/target/$(HOST)/release/$$name $(FUZZ_FLAGS) || exit; done
	for name in selectors quantities durations catalogs; do $(BIN)/python fuzz/parsers.py $$name $(FUZZ_FLAGS) || exit; done

manifests: build
	$(BIN)/python -m tests.support.helm > deploy/manifests/kwokfast.yaml

clean:
	rm -rf $(VENV) target python/kwokfast/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml requirements-dev.txt $(SOURCES) | $(BIN)/python
	@echo "Building kwokfast. The first build takes a few minutes."
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[cluster,dev]'
	touch $@
