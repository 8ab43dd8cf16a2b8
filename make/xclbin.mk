# The build for a card, which needs Vitis. docs/guides/card.md describes it.
PLATFORM ?= u280 ## the card of `make xclbin`: u280, u55c, u50 or u250
TARGET ?= hw ## hw, or hw_emu for Vitis's hardware emulation
SOURCE ?= hls ## the kernels of `make xclbin` come from hls/ or rtl/
KERNELS ?= ## names of the kernels in the xclbin, if not the card's defaults
VNX ?= ## your checkout of AMD's network layer, for a network kernel among KERNELS
STRICT ?= ## 1 makes `make xclbin` fail if a loop or the clock misses its target

.PHONY: xclbin
xclbin: $(PACKAGE) ## build the kernels for a card, with Vitis
	@$(BIN)/python -m mpfast.fpga.build.xclbin "$(strip $(PLATFORM))" "$(strip $(TARGET))" "$(strip $(SOURCE))" \
		"$(BUILD)/xclbin" $(KERNELS) $(if $(filter-out 0,$(STRICT)),--strict) --vnx="$(strip $(VNX))"

# The tests run the packaging script with stand-ins for Vivado's commands.
.PHONY: tcl
test: tcl
tcl:
	$(call debian,tcl,command -v tclsh)
