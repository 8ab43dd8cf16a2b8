# docs/reference/performance.md describes these.
.PHONY: reproduce-spi spi-accuracy spi-bench

reproduce: reproduce-spi

# ARGS would reach both papers' scripts under `make reproduce`.
SPI_ARGS ?= ## more arguments for the single-particle part of `make reproduce`

reproduce-spi: $(PLOTTING)
	$(BIN)/python benchmarks/reproduce_spi.py --output $(BUILD)/reproduce $(SPI_ARGS)

spi-accuracy: $(PACKAGE) ## score single-particle selection; ARGS="--data DIR" adds the test data's spi folder
	$(BIN)/python benchmarks/spi_accuracy.py $(ARGS)

spi-bench: $(PACKAGE) ## time single-particle selection, with GML at its paper's scale
	$(BIN)/python benchmarks/spi_speed.py $(ARGS)
