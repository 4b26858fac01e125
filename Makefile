PYTHON ?= python3
BIN := .venv/bin
C_FILES := $(shell find ucxlab tests benchmarks -name '*.[ch]')
NATIVE := $(filter ucxlab/%,$(C_FILES)) $(shell find ucxlab -name '*_build.py') setup.py

.PHONY: demo test test-rdma lab wheel bench lint format build clean

demo: build
	$(BIN)/ucxlab demo

test: build .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-rdma: build .venv/dev
	$(BIN)/pytest tests/rdma --rdma

lab: build
	$(BIN)/pip install --quiet 'jupyterlab>=4'
	$(BIN)/jupyter lab notebooks

wheel: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" packaging/wheels.sh x86_64 aarch64

bench: build .venv/dev
	$(BIN)/python benchmarks/overhead.py

lint: build .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports
	UCXLAB_WERROR=1 $(BIN)/python setup.py --quiet build_ext --force -b build/werror -t build/werror

format: .venv/dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

build: .venv/built

clean:
	rm -rf .venv build dist *.egg-info ucxlab/native/bundled ucxlab/native/ucxlab_trial
	find ucxlab -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable . libucx-cu12
	touch $@

.venv/dev: pyproject.toml | .venv/built
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
