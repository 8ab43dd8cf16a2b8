# docs/reference/performance.md describes the benchmark.
# MPICH's own wheel brings the tests their launcher, on x86-64 and Arm.
MPI := $(VENV)/mpi.stamp
FILES_RUN ?= $(BUILD)/files/counter.h5 ## the run that `make bench-files` times

.PHONY: bench-files bench-stills bench-detectors bench-commands

test: $(MPI)

bench-detectors: $(PEER) $(TESTING) ## time find on real detectors' formats, beside release 0.2.0 and peakfinder8; needs MPFAST_TEST_DATA
	$(BIN)/python benchmarks/detectors.py $(ARGS)

bench-commands: $(PACKAGE) ## time the other commands on a short run and a long one
	$(BIN)/python benchmarks/commands.py $(ARGS)

bench-files: $(PACKAGE) $(FILES_RUN) ## time find from file to results, beside h5py, on one core and two
	$(BIN)/python benchmarks/files.py $(FILES_RUN) --times 60 $(ARGS)

bench-stills: $(PACKAGE) $(BUILD)/files/stills.h5 ## the same on 450 real Pilatus 6M stills; needs MPFAST_TEST_DATA
	$(BIN)/python benchmarks/files.py $(BUILD)/files/stills.h5 $(ARGS)

$(BUILD)/files/stills.h5: | $(PACKAGE)
	@mkdir -p $(@D)
	$(BIN)/python benchmarks/real_stills.py $(MPFAST_TEST_DATA) $@

$(BUILD)/files/counter.h5: | $(PACKAGE)
	@mkdir -p $(@D)
	$(BIN)/mpfast simulate --size 1024 --frames 500 --hit-rate 0.1 --output $@ --overwrite

$(MPI): $(DEVELOPMENT)
	$(PIP_INSTALL) --editable '.[mpi]' mpich
	@touch $@

.PHONY: bench-reduce reduce-trials

bench-reduce: $(PACKAGE) ## time reduce and its check beside cp and sha256sum; needs 15 GB of temporary space
	$(BIN)/python benchmarks/reduce.py $(ARGS)

reduce-trials: $(DEVELOPMENT) ## all 200 seeded trials of reduce with kills, full disks, changed inputs and damage
	$(BIN)/pytest --numprocesses $(JOBS) -m '' tests/reduction/test_reduction_faults.py -k in_any_order $(ARGS)

.PHONY: audit-runs

audit-runs: $(PACKAGE) ## audit simulated runs with 100,000 indexable frames together, beside the true loss
	$(BIN)/python benchmarks/audit_runs.py $(ARGS)
