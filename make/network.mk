.PHONY: network-sweep

network-sweep: $(DEVELOPMENT) $(SIMULATORS) ## simulate the network front end at a full port's rate, and plant faults in its HLS
	$(BIN)/pytest -s -m slow tests/network $(ARGS)
