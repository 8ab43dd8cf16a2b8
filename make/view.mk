# The viewer's tests and benchmark drive Debian's Chromium, unless one is already on PATH.
.PHONY: browser bench-view

test: browser

browser: ## install Chromium where it is missing
	$(call debian,chromium fonts-dejavu-core,command -v chromium)

bench-view: $(DEVELOPMENT) browser ## time `mpfast runs`, the viewer, and what the summed images add to a run
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/view.py $(ARGS)
