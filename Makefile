PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
BIN := .venv/bin
INSTALLED := .venv/installed
INSTALLED_DEV := .venv/installed-dev

.PHONY: demo test test-slow test-install lint docs bench

demo: $(INSTALLED)
	$(BIN)/epiloom forecast examples/baltimore/seir.toml examples/baltimore/baltimore_1918.csv

# The tests spend their time compiling, and these flags of the pinned JAX save a third of it.
test: export XLA_FLAGS ?= --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1 \
	--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1
test: $(INSTALLED_DEV)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

test-slow: $(INSTALLED_DEV)
	$(BIN)/pytest -m slow

test-install:
	for python in $(PYTHONS); do tests/install.sh $$python || exit 1; done

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

docs: $(INSTALLED_DEV)
	$(BIN)/mkdocs build --strict --quiet

bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(INSTALLED_DEV): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ $(INSTALLED)
