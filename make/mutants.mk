.PHONY: mutants
mutants: $(TESTING) ## switch off each rule of the decision in turn, and name the test that notices
	$(BIN)/python tests/mutants/run_mutants.py $(ARGS)
