PYTHON ?= python3
# The release that the tests run on. Any torch from 2.11 works: make setup TORCH=torch
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: setup vulkan chromium check test test-slow test-newest lint

setup: .venv/.installed vulkan

# With no GPU, WGSL runs on Mesa's software Vulkan driver. Without one, those tests skip.
VULKAN := mesa-vulkan-drivers libvulkan1
HAS_ADAPTER := import sys, wgpu; \
	sys.exit(all("GL" in a.info["backend_type"] for a in wgpu.gpu.enumerate_adapters_sync()))
APT := $(if $(filter 0,$(shell id -u)),,sudo -n) env DEBIAN_FRONTEND=noninteractive apt-get -qq
INSTALL = { $(APT) --version >/dev/null 2>&1 \
	&& { $(APT) update; $(APT) install --yes --no-install-recommends $(1); }; }

vulkan: .venv/.installed
	@$(BIN)/python -c '$(HAS_ADAPTER)' 2>/dev/null \
	|| $(call INSTALL,$(VULKAN)) \
	|| echo 'WGSL needs a Vulkan driver: sudo apt-get install $(VULKAN)'

# One test opens the HTML report in a browser. Without one, it skips.
chromium:
	@command -v chromium >/dev/null || $(call INSTALL,chromium) || true

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(TORCH)' --editable '.[dev]'
	touch $@

check: setup
	$(BIN)/oracle check

# The tests keep both cores busy already, and a library's idle threads would only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# Where Python may not write bytecode, each of some hundred workers would compile the source anew.
test: setup
	$(BIN)/python -m compileall -q oracle reference optimized
	$(PYTEST) -m 'not slow'

test-slow: setup
	$(PYTEST) -m slow

# A quick part of the tests, on the newest Python and JAX that can be installed.
test-newest:
	.ci/newest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
