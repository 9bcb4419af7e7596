# Each target first builds the environment it needs in .venv, from nothing but Python 3.11 or later.
# ARGS reaches pytest, the fuzzer or a benchmark: make bench ARGS="--suite all".

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Many tests start a Python, which would otherwise compile the package each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-arm fuzz lint bench bench-loops bench-models bench-saturation

demo: $(VENV)/.core
	$(BIN)/python examples/demo.py

test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

# The whole package under qemu, with `host` an AArch64 machine. It is slow: choose tests with ARGS.
# Left out are the tests that load what this machine's own C compiler builds, and one in which
# qemu 7.2 itself aborts, as a threaded process forks and the child starts a thread.
test-arm:
	PYTHON=$(PYTHON) tests/backends/llvm/arm/python.sh -m pytest -n auto $(ARGS) \
		--ignore tests/backends/cuda --ignore tests/runtime/cuda \
		--ignore tests/saving/export --deselect tests/test_operation.py::test_the_same_on_a_gpu \
		--deselect tests/runtime/test_pool.py::test_fork_and_exit_during_calls_and_compiles

fuzz: $(VENV)/.extra-test
	$(BIN)/python -m fuzz $(or $(ARGS),--seconds 60)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: $(VENV)/.extra-bench
	$(BIN)/python -m bench.compare $(ARGS)

bench-loops: $(VENV)/.extra-bench
	$(BIN)/python -m bench.loops $(ARGS)

bench-models: $(VENV)/.extra-bench
	$(BIN)/python -m bench.models $(ARGS)

bench-saturation: $(VENV)/.extra-cuda
	$(BIN)/pip install -qq matplotlib
	$(BIN)/python -m bench.saturation $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --editable .
	@touch $@

$(VENV)/.extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --editable ".[$*]"
	@touch $@ $(VENV)/.core
