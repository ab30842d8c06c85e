PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
PYTEST := pytest -n 2 --dist loadfile
LOWEST := build/lowest
INSTALLS := test-wheel test-git
INSTALLS_BESIDE := test-wheel-beside test-git-beside

# uv compiles nothing, so without a cache each child process would compile TensorFlow anew.
unexport PYTHONDONTWRITEBYTECODE

# A folder of wheels that pip is told of, as for a CPU build of PyTorch, serves uv too.
UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
export UV_FIND_LINKS

.PHONY: lab dev test test-full test-lowest lint bench docs $(INSTALLS) $(INSTALLS_BESIDE)

lab: $(VENV)/.base
	$(BIN)/graphlab lab

dev: $(VENV)/.dev

test: dev
	$(BIN)/$(PYTEST) -m "not full" $(TESTS)

test-full: dev
	$(BIN)/$(PYTEST) $(TESTS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev
	$(UV) pip install --quiet --python $(BIN)/python -e ".[bench]"
	$(BIN)/python -m tests.benchmarks

docs: dev
	$(BIN)/python -m scripts.manual

# Each installs graphlab without extras outside the checkout, and uses it there.
$(INSTALLS): test-%: dev
	$(BIN)/python -m tests.release.clean_install $*

# Each installs graphlab beside an older TensorFlow and pandas, and freezes a Keras model there.
$(INSTALLS_BESIDE): test-%-beside: dev
	$(BIN)/python -m tests.release.clean_install $* --beside

# The product's floors are resolved alone, and then bind the test tools, so that none can raise one.
# onnx-ir fails to import with the ml_dtypes of TensorFlow 2.15, so its tests skip.
test-lowest: | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra all pyproject.toml > $(LOWEST)/floors.txt
	$(UV) pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/floors.txt -e ".[dev]"
	$(UV) pip uninstall --quiet --python $(LOWEST) onnx-ir
	$(LOWEST)/bin/$(PYTEST) -m "not full" $(TESTS)

$(UV):
	@echo "Making an environment in $(VENV). Only the first run installs anything."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --disable-pip-version-check uv

$(VENV)/.base: pyproject.toml | $(UV)
	$(UV) pip install --python $(BIN)/python -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(UV)
	$(UV) pip install --python $(BIN)/python -e ".[dev]"
	touch $@
