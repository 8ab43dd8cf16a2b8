# Vitis 2022.2's systems have Python 3.10 at most. Debian has none, so it comes from conda-forge.
OLDEST := $(BUILD)/python3.10
OLDEST_PYTHON ?= $(OLDEST)/conda/bin/python ## a Python 3.10 for `make test-oldest`, if not one from conda-forge

# A part of every layer.
OLDEST_TESTS := tests/test_imports.py tests/test_api.py tests/test_decide_command.py tests/fpga tests/fuzz tests/live \
	tests/readers tests/report tests/results tests/learning/test_learning_commands.py tests/spi/test_spi_commands.py \
	tests/network tests/view/test_runs_command.py --ignore tests/readers/test_read_faults.py \
	--deselect tests/readers/test_inspect_command.py::test_real_files

.PHONY: test-oldest
test-oldest: $(OLDEST)/testing.stamp ## run a part of the tests on Python 3.10
	$(OLDEST)/venv/bin/python -m compileall -q python benchmarks host tests rtl_tests
	OMP_NUM_THREADS=1 $(OLDEST)/venv/bin/pytest --numprocesses $(JOBS) --dist loadfile -m 'not slow and not tools' \
		$(OLDEST_TESTS) $(ARGS)

$(OLDEST)/testing.stamp: pyproject.toml | $(OLDEST_PYTHON)
	$(OLDEST_PYTHON) -m venv $(OLDEST)/venv
	$(OLDEST)/venv/bin/pip install --quiet --disable-pip-version-check --editable '.[test]'
	@touch $@

$(OLDEST)/conda/bin/python: | $(PACKAGE)
	$(PIP_INSTALL) py-rattler
	$(BIN)/python make/conda_python.py 3.10 $(abspath $(OLDEST))/conda
