# docs/performance.md describes this.
LIVE := $(VENV)/live.stamp

.PHONY: bench-live

bench-live: $(LIVE) ## find the highest live rate with nothing unjudged, and account for every frame at twice that
	$(BIN)/python benchmarks/live.py $(ARGS)

$(LIVE): $(PACKAGE)
	$(PIP_INSTALL) --editable '.[live]'
	@touch $@
