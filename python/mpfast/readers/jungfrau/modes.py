"""The settings of an exposure that its calibration depends on."""

from typing import NamedTuple

from mpfast.errors import InputError

FIXED_GAIN_BITS = 0b110


class ReadoutMode(NamedTuple):
    """The storage cell and the gain setting with which a JUNGFRAU took a frame."""

    storage_cell: int
    high_gain: bool

    @classmethod
    def of(cls, daq_info: int) -> "ReadoutMode":
        """Reads the mode from the word in a packet's header, which SwissFEL stores as `daq_rec`."""
        if daq_info & FIXED_GAIN_BITS:
            stage = "G2" if daq_info & 0b100 else "G1"
            raise InputError(
                f"the frames were taken with the gain fixed at {stage}, which a calibration for gain switching "
                "does not describe; convert them with the facility's software first"
            )
        return cls(daq_info >> 8 & 0xF, bool(daq_info & 1))

    def __str__(self) -> str:
        return f"storage cell {self.storage_cell}" + " in high gain" * self.high_gain
