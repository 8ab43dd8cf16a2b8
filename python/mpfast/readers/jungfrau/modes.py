"""The settings of an exposure that its calibration depends on."""

from typing import NamedTuple


class ReadoutMode(NamedTuple):
    storage_cell: int
    high_gain: bool

    @classmethod
    def of(cls, daq_info: int) -> "ReadoutMode":
        """From the word in a packet's header, which SwissFEL stores as `daq_rec`."""
        return cls(daq_info >> 8 & 0xF, bool(daq_info & 1))

    def __str__(self) -> str:
        return f"storage cell {self.storage_cell}" + " in high gain" * self.high_gain
