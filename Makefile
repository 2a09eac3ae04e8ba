# Each target installs what it needs into .venv. To choose the interpreter: make PYTHON=python3.12
CANDIDATES := python3 python3.14 python3.13 python3.12 python3.11 python
IS_RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in $(CANDIDATES); do \
	$$p -c '$(IS_RECENT)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
VERSIONS ?= 3.11 3.12 3.13 3.14
ISOLATED := $(BIN)/uv run --isolated --no-project --with-editable ".[test]"

.PHONY: demo test test-slow test-all test-gpu test-cupy test-frameworks test-packages lint fuzz bench docs

demo: .venv/installed-examples
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/python -m compileall -q adcompiler rules
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -n 2 -m slow $(ARGS)

# Each Python that we support, and the oldest NumPy and SciPy, in environments that uv makes.
test-all: .venv/installed-test
	$(BIN)/python -m pip install --disable-pip-version-check --quiet uv
	for version in $(VERSIONS); do $(ISOLATED) --python $$version pytest -n 2 $(ARGS) || exit 1; done
	$(ISOLATED) --python 3.11 --with "numpy==2.0.*" --with "scipy==1.13.*" pytest -n 2 $(ARGS)

# On a GPU with CUDA 13: make test-gpu CUPY=cupy-cuda13x
# With the packages that a Python already has, installing nothing: make test-gpu GPU_PYTHON=python
CUPY ?= cupy
GPU_PYTHON ?= .venv/$(CUPY)/bin/python
ON_GPU = ADCOMPILER_TEST_CUPY=real $(GPU_PYTHON)

test-gpu: $(if $(filter file,$(origin GPU_PYTHON)),.venv/$(CUPY)/installed)
	@$(ON_GPU) tests/gpu/library.py
	$(ON_GPU) -m pytest tests/gpu $(ARGS)
	$(ON_GPU) tests/checkout.py benchmarks/gpu.py

# What can be checked against the real CuPy without a GPU.
test-cupy: .venv/test-cupy/installed
	.venv/test-cupy/bin/python -m pytest tests/gpu/package $(ARGS)

# The bridges to PyTorch and JAX, which are large to install.
test-frameworks: .venv/frameworks/installed
	.venv/frameworks/bin/python -m pytest tests/frameworks $(ARGS)

# Losses through other people's packages. pyet pins an older pandas than it needs.
test-packages: .venv/scipy/installed
	.venv/scipy/bin/python -m pip install --quiet -r tests/packages/requirements.txt
	.venv/scipy/bin/python -m pip install --quiet --no-deps pyet==1.5.0
	.venv/scipy/bin/python -m pytest tests/packages/check_packages.py \
		$(addprefix tests/tape/test_,tables.py numba.py other_libraries.py) $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS goes to the script, as in: make bench ARGS="cholesky --backend native"
fuzz: .venv/installed-test
	$(BIN)/python tests/fuzz/run.py $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(or $(ARGS),--plot docs/performance.png)

# The manual as a site, in build/docs.
docs: .venv/installed-docs
	$(BIN)/sphinx-build -q -W -E -b html docs build/docs

# pip stands for the environment, since one whose creation failed halfway has none.
$(BIN)/pip:
	@"$(PYTHON)" -c '$(IS_RECENT)' 2>/dev/null || \
		{ echo "Python 3.11 or later is needed: make PYTHON=/path/to/python"; exit 1; }
	"$(PYTHON)" -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --editable ".[$*]"
	@touch $@

# An environment of its own for an extra, so that the other targets never see CuPy or PyTorch.
.venv/%/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --disable-pip-version-check --quiet pytest --editable ".[scipy,$*]"
	@touch $@
