# Every target sets up what it needs. Text after ## is what `make help` prints, here and in make/*.mk.

PYTHON ?= python3 ## the interpreter of .venv; naming another rebuilds it
JOBS ?= auto ## test processes
ARGS ?= ## more arguments for the demo, pytest or a benchmark
RUNS ?= $(SIMULATED_RUNS) ## the folder of labelled runs that `make accuracy` and `make indexing` score

VENV := .venv
BIN := $(VENV)/bin
BUILD := build
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Prerequisites: the package; that with pytest; that with all tools for tests and lint; the package with peakfinder8.
PACKAGE := $(VENV)/package.stamp
TESTING := $(VENV)/testing.stamp
DEVELOPMENT := $(VENV)/development.stamp
PEER := $(VENV)/peer.stamp

SIMULATED_RUNS := $(BUILD)/runs
PRESETS := counter pilatus jungfrau cspad ccd large-cell
RUNS_TO_SIMULATE := $(filter $(strip $(RUNS))/%,$(PRESETS:%=$(SIMULATED_RUNS)/%.h5))

# $(call debian,PACKAGES,CHECK) is a recipe line that installs PACKAGES if the shell command CHECK fails.
debian = @{ $(2); } >/dev/null 2>&1 || make/debian-install $(1)

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help demo test test-python real-frames lint bench bench-all accuracy hard-runs ice indexing clean always compiler

help: ## list the targets and variables
	@echo Targets:
	@awk -F ':.*## ' '/^[a-z][a-z0-9_-]*:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@echo Variables:
	@awk -F ' [?]=.*## ' '/^[A-Z_]+ [?]=.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(PACKAGE) ## simulate a run, find its hits and print how it did
	$(BIN)/mpfast demo $(ARGS)

test: $(DEVELOPMENT) ## run the tests; MPFAST_TEST_DATA adds those on real detector files
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

# The ignored file imports CuPy as it is collected.
test-python: $(TESTING) ## run only the tests that need no compiler, simulator, MPI or CUDA
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile -m 'not slow and not tools' \
		tests --ignore tests/gpu/test_gpu_compiles.py $(ARGS)

real-frames: $(DEVELOPMENT) simulators ## run all the thaumatin frames of MPFAST_TEST_DATA through rtl-sim and hls-sim
	$(BIN)/pytest --numprocesses $(JOBS) -m slow tests/test_devices.py $(ARGS)

lint: $(DEVELOPMENT) ## check style with ruff and types with mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(PEER) ## time the decision beside peakfinder8
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-all: $(PEER) ## time every backend, rule, size and type beside all peers, and plot it in build/
	$(PIP_INSTALL) opencv-python-headless matplotlib
	mkdir -p $(BUILD) && rm -f $(BUILD)/speed.json
	$(BIN)/mpfast bench --json $(BUILD)/speed.json $(ARGS)
	$(BIN)/python benchmarks/plot_speed.py $(BUILD)/speed.json $(BUILD)/speed.png

accuracy: $(PEER) $(RUNS_TO_SIMULATE) ## score labelled runs beside peakfinder8
	$(BIN)/python benchmarks/accuracy.py $(RUNS) $(ARGS)

hard-runs: $(PEER) ## count hits lost and blanks kept over many kinds of experiment, beside peakfinder8
	$(BIN)/python benchmarks/hard_runs.py $(ARGS)

ice: $(PACKAGE) ## score resolution and the ice rule, with right and wrong distances
	$(BIN)/python benchmarks/ice.py $(ARGS)

indexing: $(PEER) $(RUNS_TO_SIMULATE) ## count the misses that CrystFEL can index; needs indexamajig with xgandalf
	$(BIN)/python benchmarks/indexing.py $(RUNS) $(ARGS)

clean: ## remove build products and caches, but not .venv
	rm -rf $(BUILD) .mypy_cache .pytest_cache .ruff_cache
	find . -path ./$(VENV) -prune -o -name __pycache__ -prune -exec rm -rf {} +

$(SIMULATED_RUNS)/%.h5: $(wildcard python/mpfast/simulation/*.py) | $(PACKAGE)
	@mkdir -p $(@D)
	$(BIN)/mpfast simulate --preset $* --output $@ --overwrite

$(VENV)/pyvenv.cfg: always
	@make/venv $(VENV) $(PYTHON) $(if $(filter file,$(origin PYTHON)),,chosen)

# pip compiles what has no wheel, such as pycbf on Arm.
compiler: $(VENV)/pyvenv.cfg
	$(call debian,g++,command -v g++)
	$(call debian,python3-dev,test -f "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h")

$(PACKAGE): pyproject.toml $(VENV)/pyvenv.cfg
	$(PIP_INSTALL) --editable .
	@touch $@

$(TESTING): $(PACKAGE)
	$(PIP_INSTALL) --editable '.[test]'
	@touch $@

$(DEVELOPMENT): $(PACKAGE) | compiler
	$(PIP_INSTALL) --editable '.[cbf,dev]'
	@touch $@

# Only its peakfinder8 extension is used, which needs none of its dependencies.
# The generated C++ that it ships does not compile for Python 3.13, so Cython makes it afresh.
$(PEER): $(PACKAGE) | compiler
	OM_USE_CYTHON=1 $(PIP_INSTALL) --no-deps ondamonitor==23.8.3
	@touch $@

include make/tools.mk # first, as the others name its variables in prerequisites
include $(filter-out make/tools.mk,$(sort $(wildcard make/*.mk)))
