# docs/reference/performance.md describes these.
OWN_RUNS := $(PRESETS:%=$(SIMULATED_RUNS)/%.h5)
PLOTTING := $(VENV)/plotting.stamp

.PHONY: reproduce reproduce-mpfast model-trial

reproduce: reproduce-mpfast ## redo the papers' tables and figures on RUNS, into build/reproduce

reproduce-mpfast: $(PEER) $(PLOTTING) $(filter $(strip $(RUNS))/%,$(OWN_RUNS))
	$(BIN)/python benchmarks/reproduce_mpfast.py $(RUNS) --output $(BUILD)/reproduce $(ARGS)

model-trial: $(PACKAGE) $(OWN_RUNS) ## compare a general model with the count rule, on detectors new to it
	$(BIN)/python benchmarks/model_trial.py $(SIMULATED_RUNS) $(RUNS) $(ARGS)

$(PLOTTING): $(PACKAGE)
	$(PIP_INSTALL) matplotlib
	@touch $@
