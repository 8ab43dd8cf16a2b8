# docs/performance.md describes the benchmark. MPICH's own wheel brings the tests their launcher, on x86-64 and Arm.
MPI := $(VENV)/mpi.stamp
FILES_RUN ?= $(BUILD)/files/counter.h5 ## the run that `make bench-files` times

.PHONY: bench-files

test: $(MPI)

bench-files: $(PACKAGE) $(FILES_RUN) ## time find from file to results, beside h5py, on one worker and two
	$(BIN)/python benchmarks/files.py $(FILES_RUN) $(ARGS)

$(BUILD)/files/counter.h5: | $(PACKAGE)
	@mkdir -p $(@D)
	$(BIN)/mpfast simulate --size 1024 --frames 500 --output $@ --overwrite

$(MPI): $(DEVELOPMENT)
	$(PIP_INSTALL) --editable '.[mpi]' mpich
	@touch $@
