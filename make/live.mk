# docs/reference/performance.md describes this.
LIVE := $(VENV)/live.stamp

.PHONY: bench-live bench-live-stills bench-shift live-kills

bench-live: $(LIVE) ## see whether live keeps up with one find worker on a first series; ARGS=FILE
	$(BIN)/python benchmarks/live.py $(ARGS)

bench-live-stills: $(LIVE) $(BUILD)/files/stills.h5 ## the same on real Pilatus 6M stills; needs MPFAST_TEST_DATA
	$(BIN)/python benchmarks/live.py $(BUILD)/files/stills.h5 $(ARGS)

bench-shift: $(PACKAGE) ## run live over a million small frames: memory, journals, delay and the time to stop
	$(BIN)/python benchmarks/shift.py $(ARGS)

live-kills: $(TESTING) $(LIVE) ## kill live at over 100 seeded moments, and check what it leaves
	$(BIN)/pytest tests/live/test_live_parts.py -m slow $(ARGS)

$(LIVE): $(PACKAGE)
	$(PIP_INSTALL) --editable '.[live]'
	@touch $@

.PHONY: test-senders
test-senders: $(LIVE) $(BUILD)/tickit/installed.stamp ## take both DECTRIS streams from Diamond's simulated EIGER
	TICKIT_PYTHON=$(BUILD)/tickit/bin/python $(BIN)/pytest tests/live -m slow --ignore tests/live/test_live_parts.py $(ARGS)

# It has an environment of its own, since it needs an older cbor2.
$(BUILD)/tickit/installed.stamp: | $(PACKAGE)
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check tickit-devices==0.4.1 'cbor2<6'
	@touch $@
