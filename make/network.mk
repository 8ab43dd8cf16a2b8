.PHONY: network-sweep line-rate host-share

network-sweep: $(DEVELOPMENT) $(SIMULATORS) ## run the network kernels' long tests, and plant faults in them
	$(BIN)/pytest -s -m slow tests/network tests/live/test_card.py $(ARGS)

line-rate: $(DEVELOPMENT) $(SIMULATORS) ## simulate the RTL network kernel with five modules at a 100G port's full rate
	$(BIN)/python benchmarks/line_rate.py $(ARGS)

host-share: $(DEVELOPMENT) ## time what a network kernel leaves to the host, and count the bytes over PCIe
	$(BIN)/python benchmarks/host_share.py $(ARGS)
