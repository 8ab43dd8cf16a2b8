# docs/performance.md describes this.
LIVE := $(VENV)/live.stamp

.PHONY: bench-live bench-live-stills

bench-live: $(LIVE) ## see whether live keeps up with one find worker, and time its finishing; ARGS=FILE
	$(BIN)/python benchmarks/live.py $(ARGS)

bench-live-stills: $(LIVE) $(BUILD)/files/stills.h5 ## the same on real Pilatus 6M stills; needs MPFAST_TEST_DATA
	$(BIN)/python benchmarks/live.py $(BUILD)/files/stills.h5 $(ARGS)

$(LIVE): $(PACKAGE)
	$(PIP_INSTALL) --editable '.[live]'
	@touch $@

.PHONY: test-senders
test-senders: $(LIVE) $(BUILD)/tickit/installed.stamp ## take both DECTRIS streams from Diamond's simulated EIGER
	TICKIT_PYTHON=$(BUILD)/tickit/bin/python $(BIN)/pytest tests/live -m slow $(ARGS)

# It has an environment of its own, since it needs an older cbor2.
$(BUILD)/tickit/installed.stamp: | $(PACKAGE)
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check tickit-devices==0.4.1 'cbor2<6'
	@touch $@
