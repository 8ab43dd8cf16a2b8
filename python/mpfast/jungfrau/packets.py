"""JUNGFRAU's UDP packets, and what a receiver makes of them. The RTL and HLS take their constants from here."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

Records = NDArray[np.void]

# slsDetectorPackage's `sls_detector_header`.
HEADER: Final = np.dtype(
    [
        ("frame", "<u8"),
        ("exposure", "<u4"),
        ("packet", "<u4"),
        ("bunch_id", "<u8"),
        ("timestamp", "<u8"),
        ("module_id", "<u2"),
        ("row", "<u2"),
        ("column", "<u2"),
        ("spare2", "<u2"),
        ("daq_info", "<u4"),
        ("spare4", "<u2"),
        ("detector_type", "u1"),
        ("version", "u1"),
    ]
)
DETECTOR_TYPE: Final = 3
HEADER_VERSION: Final = 2
MODULE_PACKETS: Final = 128
MISSING_PIXEL: Final = 0xFFFF  # an error code, which the conversion makes invalid
OVERWRITTEN: Final = "it was overwritten in the ring of packets"

LATE_FRAMES: Final = 8  # a power of two; a frame number further behind the newest is a restart
# After so many ticks in which no packet was used, a module's open frames close, and any number may begin a new one.
CLOSING_TICKS: Final = 2

# Describes one module's frame when it has closed. The bunch id and DAQ info are those of the first packet to arrive.
DESCRIPTOR: Final = np.dtype(
    [
        ("frame", "<u8"),
        ("bunch_id", "<u8"),
        ("daq_info", "<u4"),
        ("serial", "<u4"),  # how many frames the module had opened before
        ("slot", "<u4"),  # module * frames in the ring + serial % frames in the ring
        ("module", "<u4"),
        ("mask", "u1", MODULE_PACKETS // 8),  # a bit for each packet used, lowest first
    ]
)


class Fate(IntEnum):
    """What became of a packet. If there are several causes to drop it, the first one listed counts."""

    USED = 0
    WRONG_LENGTH = 1
    FOREIGN = 2  # another detector's, or another version of the header
    MISADDRESSED = 3  # there is no such module or packet
    NO_ROOM = 4  # the card's buffer was full
    LATE = 5  # its frame had closed
    REPEATED = 6


def counts_by_fate(counts: NDArray[Any]) -> dict[str, int]:
    """Returns the counts of packets under the names of their fates, in lower case."""
    return dict(zip((fate.name.lower() for fate in Fate), counts.tolist(), strict=True))


@dataclass(frozen=True)
class ModuleFormat:
    """How a module is cut into packets. Slow simulators use a smaller one."""

    packets: int = MODULE_PACKETS
    packet_rows: int = 4
    columns: int = 1024

    @property
    def shape(self) -> tuple[int, int]:
        return self.packets * self.packet_rows, self.columns

    @property
    def packet(self) -> np.dtype[np.void]:
        """The type of one UDP payload, with which `np.frombuffer` can parse it."""
        return np.dtype([("header", HEADER), ("pixels", "<u2", self.packet_rows * self.columns)])

    def cut(
        self, pixels: NDArray[Any], frame: int, module: int = 0, interfaces: int = 1, **header: int
    ) -> tuple[Records, NDArray[np.int64]]:
        """Cuts one module's pixels into packets, as a detector would. Returns them, and the socket of each.

        The packets are in raster order, and each interface numbers its own from 0.
        """
        packets = np.zeros(self.packets, self.packet)
        packets["pixels"] = pixels.reshape(self.packets, -1)
        interface, number = np.divmod(np.arange(self.packets), self.packets // interfaces)
        fields = {"frame": frame, "packet": number, "detector_type": DETECTOR_TYPE, "version": HEADER_VERSION}
        for name, value in (fields | header).items():
            packets["header"][name] = value
        return packets, module * interfaces + interface

    def missing(self, descriptor: np.void) -> NDArray[np.bool_]:
        """Flags each packet without which the frame closed."""
        return ~np.unpackbits(descriptor["mask"], count=self.packets, bitorder="little").view(np.bool_)

    def is_whole(self, descriptor: np.void) -> bool:
        """Tells quickly whether a frame closed with all its packets."""
        return int.from_bytes(descriptor["mask"].tobytes(), "little") == (1 << self.packets) - 1

    def missing_rows(self, descriptor: np.void) -> NDArray[np.bool_]:
        """Flags each row of pixels whose packet is missing."""
        return self.missing(descriptor).repeat(self.packet_rows)

    def blank_missing(self, pixels: NDArray[np.uint16], descriptor: np.void) -> None:
        """Writes `MISSING_PIXEL` into the rows of missing packets, which still hold an earlier frame's pixels."""
        pixels[self.missing_rows(descriptor)] = MISSING_PIXEL


JUNGFRAU_MODULE: Final = ModuleFormat()


def is_overwritten(descriptor: np.void, opened: int, frames: int) -> bool:
    """Tells whether a later frame has taken this frame's slot, in a ring of so many `frames`.

    `opened` is the number of frames that the module has opened, modulo 2^32. It must be read after the slot's pixels.
    """
    return (int(opened) - int(descriptor["serial"])) % 2**32 > frames
