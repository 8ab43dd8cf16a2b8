"""The runtimes through which the driver reaches a card: pyxrt, pynq and the simulated card."""
