PYTHON ?= python3
BIN := .venv/bin
C_FILES := $(shell find ucxlab tests benchmarks -name '*.[ch]')
NATIVE := $(filter ucxlab/%,$(C_FILES)) $(shell find ucxlab -name '*_build.py') setup.py
PARALLEL := --numprocesses auto --maxprocesses 8 --dist loadfile
OLDEST := tests/datasets tests/plot/test_result_plots.py tests/formats/test_versions.py tests/formats/test_otf2.py \
	tests/analysis/test_coverage.py tests/experiments/test_spec.py tests/experiments/test_statistics.py

.PHONY: demo test test-oldest test-rdma lab docs wheel bench lint format build clean

demo: build
	$(BIN)/ucxlab demo

test: build .venv/dev
	$(BIN)/pytest $(PARALLEL)

test-oldest: .venv/dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip install --quiet --python build/oldest --resolution lowest-direct --requirements pyproject.toml --extra otf2
	$(BIN)/uv pip install --quiet --python build/oldest --no-deps 'libucx-cu12>=1.22'
	$(BIN)/uv pip install --quiet --python build/oldest hypothesis perfetto playwright protobuf pytest pytest-timeout pytest-xdist
	PYTHONPATH="$(CURDIR)" build/oldest/bin/python -m pytest $(PARALLEL) $(OLDEST)

test-rdma: build .venv/dev
	$(BIN)/pytest tests/rdma --rdma

lab: build
	$(BIN)/pip install --quiet 'jupyterlab>=4'
	$(BIN)/jupyter lab notebooks

docs: .venv/dev
	$(BIN)/mkdocs build --quiet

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
