"""The kernels' names, ports, registers and records. The HLS and RTL tops, and the host, all take them from here."""

import re
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Final, NamedTuple

import numpy as np

from mpfast.backends.arithmetic import CELL_SIDE, MAX_MEDIAN_DEPTH, PATCH_COLUMNS, PATCH_ROWS, STAGE_CODES
from mpfast.errors import InputError
from mpfast.jungfrau.packets import JUNGFRAU_MODULE, ModuleFormat

VERSION: Final = 1  # of all that this file lays down; it is part of each kernel's name

CONTROL: Final = 0x00
INTERRUPT_ENABLE, INTERRUPT_SOURCES, INTERRUPT_STATUS = 0x04, 0x08, 0x0C
FIRST_ARGUMENT: Final = 0x10
POINTER_SPAN, SCALAR_SPAN = 12, 8  # bytes of register space, as Vitis HLS assigns them

NARROWEST_PORT: Final = 64  # bits
STRIPE_BITS: Final = 256  # at 300 MHz, a little less than one HBM channel delivers
RECORD_PORT_BITS: Final = 64
WRITTEN_PORTS: Final = ("medians", "patches", "thumbnails", "results")
TWO_WAY_PORTS: Final = ("ring", "mailbox")  # by their names without a number; a kernel only reads the others
ALIGNMENT: Final = 64  # bytes, of every pointer
MAX_FRAMES: Final = 0xFFFF  # the most frames in one run of a kernel
# The most records for one frame. A capacity must be even, so that each frame's records start on a word.
MAX_CAPACITY: Final = 1 << 28
MAX_MEDIAN_WORDS: Final = 1 << 24  # the most words of one frame in a median's run

SCAN_LANES: Final = 32  # a plane then takes one port, and about all that an HBM channel delivers
GAIN_STAGES: Final = len(STAGE_CODES)
MAPS: Final = tuple(f"{kind}{stage}" for kind in ("pedestals", "factors") for stage in range(GAIN_STAGES))
SCAN_PLANES: Final = 2 + len(MAPS)  # with the pixels and the background
# A patch needs the 7 rows below its key point. The adaptive search needs 20, so the patches' pixels wait for it; the
# paper's needs 4, so its own pixels wait for the patches'. Each delay line must hold the difference.
GATHER_DELAY_ROWS, SEARCH_DELAY_ROWS = 16, 8

RING_STRIPES: Final = 4
MAILBOX_BITS: Final = 512
# The network kernel's AXI4-Streams are its last arguments, and have no registers. It never sends a reply, but the
# linker leaves no stream of the network layer unconnected.
STREAMS = PACKET_PORT, REPLY_PORT = "packets", "replies"

PATCH: Final = np.dtype(("<u2", (PATCH_ROWS, PATCH_COLUMNS)))
RECORD: Final = np.dtype([("row", "<u2"), ("column", "<u2")])
# A kernel writes one status for each frame, but the median kernel writes one for each run.
STATUS: Final = np.dtype([("count", "<u4"), ("flags", "<u4")])


class Control(IntFlag):
    """The bits of a kernel's control register, in Vitis's `ap_ctrl_hs` protocol. Reading it clears `DONE`."""

    START = 1
    DONE = 2
    IDLE = 4
    READY = 8


class Flag(IntFlag):
    """The bits that a kernel sets in the `flags` of a status."""

    WRITTEN = 1  # in every status, so that a stale one is told from a frame with no key points
    OVERFLOW = 2  # the count is true, but only the first `capacity` records were written
    SHORT_FRAME = 4  # on a stream: `tlast` came early
    LONG_FRAME = 8
    BUS_ERROR = 16  # in this frame or an earlier one of the run. Vitis HLS hides bus errors from its kernels.
    ILLEGAL = 32  # an argument was out of range: only the first status was written


class Argument(NamedTuple):
    """An argument of a kernel, and the offset of its register."""

    name: str
    offset: int
    port: str | None  # the AXI master of a pointer; a scalar has none


class Port(NamedTuple):
    """An AXI master through which a kernel reaches memory, and the width of its data."""

    name: str
    bits: int


def bundle(port: str) -> str:
    """Returns a port's name in Vitis HLS, which must differ from the name of every argument."""
    return f"gmem_{port}"


def directions(port: str) -> tuple[str, ...]:
    """Returns whether a kernel reads through a port, writes through it, or does both."""
    if port.startswith(TWO_WAY_PORTS):
        return "read", "write"
    return ("write",) if port in WRITTEN_PORTS else ("read",)


def bus(port: str) -> str:
    """Returns the prefix of a port's signals in the RTL."""
    return f"m_axi_{bundle(port)}"


def _arguments(pointers: dict[str, str], scalars: tuple[str, ...]) -> tuple[Argument, ...]:
    """Gives each argument the register that Vitis HLS would: first the pointers, and then the scalars."""
    first_scalar = FIRST_ARGUMENT + POINTER_SPAN * len(pointers)
    return (
        *(Argument(name, FIRST_ARGUMENT + POINTER_SPAN * i, port) for i, (name, port) in enumerate(pointers.items())),
        *(Argument(name, first_scalar + SCALAR_SPAN * i, None) for i, name in enumerate(scalars)),
    )


@dataclass(frozen=True)
class KeypointKernel:
    """A kernel that finds key points under one `rule`, in `lanes` pixels of `bits` bits each clock.

    One run searches `frames` frames of `height` rows, which lie one after the other; `layout.py` packs them. Frame `n`
    gets `status[n]`, and records from `records[n * capacity]` on. The rest of that room is left as it was.
    """

    rule: str
    bits: int
    lanes: int

    def __post_init__(self) -> None:
        if self.rule not in ("paper", "adaptive") or self.bits not in (8, 16) or self.lanes not in _LANES:
            raise InputError(f"there is no kernel {self.name}: {_CHOICES}")

    @property
    def name(self) -> str:
        return f"mpfast{VERSION}_{self.rule}_b{self.bits}_l{self.lanes}"

    @property
    def stripes(self) -> int:
        """The number of ports over which each word of pixels is split. The first port has the lowest bits."""
        return max(self.lanes * self.bits // STRIPE_BITS, 1)

    @property
    def word_pixels(self) -> int:
        """The number of pixels in a word. Each row is padded to a multiple of it."""
        return max(self.lanes, NARROWEST_PORT // self.bits)

    @property
    def ports(self) -> tuple[Port, ...]:
        bits = self.word_pixels * self.bits // self.stripes
        inputs = (Port(f"{plane}{n}", bits) for plane in ("pixels", "background") for n in range(self.stripes))
        return *inputs, Port("results", RECORD_PORT_BITS)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        pointers = {port.name: port.name for port in self.ports[:-1]} | {"records": "results", "status": "results"}
        return _arguments(pointers, self.scalars)

    @property
    def scalars(self) -> tuple[str, ...]:
        """The names of the arguments that are not pointers, in the order of their registers."""
        return "width", "height", "frames", "threshold", "margin", "max_valid", "use_background", "capacity"


@dataclass(frozen=True)
class ScanKernel(KeypointKernel):
    """A key-point kernel that also converts `raw` frames, and writes a thumbnail and each record's patch.

    The thumbnails follow one another without a gap from frame to frame, and so do the patches.
    """

    bits: int = field(default=16, init=False)
    lanes: int = field(default=SCAN_LANES, init=False)

    @property
    def name(self) -> str:
        return f"mpfast{VERSION}_scan_{self.rule}"

    @property
    def stripes(self) -> int:
        return 1

    @property
    def ports(self) -> tuple[Port, ...]:
        *planes, results = super().ports
        maps = (Port(name, planes[0].bits) for name in MAPS)
        written = Port("patches", PATCH_COLUMNS * self.bits), Port("thumbnails", planes[0].bits // CELL_SIDE)
        return *planes, *maps, *written, results

    @property
    def scalars(self) -> tuple[str, ...]:
        return *super().scalars, "raw", "thumbnail_shift"


@dataclass(frozen=True)
class MedianKernel:
    """A kernel that takes each pixel's median over a stack of up to `max_depth` frames.

    It reads `depth` words, one from each frame, for each of the `words` that it writes; `layout.py` packs them.
    """

    max_depth: int
    bits: int = 16
    lanes: int = 32

    def __post_init__(self) -> None:
        if not 1 <= self.max_depth <= MAX_MEDIAN_DEPTH or self.bits not in (8, 16) or self.lanes not in _LANES:
            raise InputError(f"there is no kernel {self.name}: {_CHOICES}")
        if not NARROWEST_PORT <= self.lanes * self.bits <= 512:
            raise InputError(f"there is no kernel {self.name}: a median's word has {NARROWEST_PORT} to 512 bits")

    @property
    def name(self) -> str:
        return f"mpfast{VERSION}_median_b{self.bits}_l{self.lanes}_d{self.max_depth}"

    @property
    def ports(self) -> tuple[Port, ...]:
        word = self.lanes * self.bits
        return Port("pixels", word), Port("medians", word), Port("results", RECORD_PORT_BITS)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return _arguments({"pixels": "pixels", "medians": "medians", "status": "results"}, ("words", "depth"))


@dataclass(frozen=True)
class NetworkKernel:
    """A kernel that puts a detector's packets into a ring, and scans the ring's slots as the host orders.

    `network.py` lays down what the kernel and the host exchange. `slots<n>` must be the same buffer as `ring<n>`, since
    HLS cannot read and write one pointer in two processes.
    """

    rule: str
    form: ModuleFormat = JUNGFRAU_MODULE
    bits: int = field(default=16, init=False)
    lanes: int = field(default=SCAN_LANES, init=False)

    @property
    def name(self) -> str:
        return f"mpfast{VERSION}_network_{self.rule}"

    @property
    def scanner(self) -> ScanKernel:
        """The scan kernel inside this one, whose pixels come from the ring."""
        return ScanKernel(self.rule)

    @property
    def ports(self) -> tuple[Port, ...]:
        ring = (Port(f"ring{n}", STRIPE_BITS) for n in range(RING_STRIPES))
        return *ring, *self.scanner.ports[1:], Port("mailbox", MAILBOX_BITS)

    @property
    def arguments(self) -> tuple[Argument, ...]:
        pointers = {f"{use}{n}": f"ring{n}" for use in ("ring", "slots") for n in range(RING_STRIPES)}
        pointers |= {name: port for name, _, port in self.scanner.arguments[1:] if port}
        pointers |= {"commands": "mailbox", "reports": "mailbox"}
        return _arguments(pointers, ("modules", "two_interfaces", "frame_bits"))


Kernel = KeypointKernel | MedianKernel | NetworkKernel

_LANES = (1, 2, 4, 8, 16, 32, 64)
_CHOICES = f"rules are paper and adaptive, bits 8 or 16, lanes a power of two to 64, depth 1 to {MAX_MEDIAN_DEPTH}"


def kernel_named(name: str) -> Kernel:
    """Returns the kernel that has this name, or raises `InputError`.

    The name holds the build's parameters, because it is all that every runtime can read from an xclbin.
    """
    if match := re.fullmatch(rf"mpfast{VERSION}_(paper|adaptive)_b(\d+)_l(\d+)", name):
        return KeypointKernel(match[1], int(match[2]), int(match[3]))
    if match := re.fullmatch(rf"mpfast{VERSION}_scan_(paper|adaptive)", name):
        return ScanKernel(match[1])
    if match := re.fullmatch(rf"mpfast{VERSION}_network_(paper|adaptive)", name):
        return NetworkKernel(match[1])
    if match := re.fullmatch(rf"mpfast{VERSION}_median_b(\d+)_l(\d+)_d(\d+)", name):
        return MedianKernel(int(match[3]), int(match[1]), int(match[2]))
    examples = ScanKernel("paper").name, KeypointKernel("adaptive", 16, 64).name, MedianKernel(32).name
    raise InputError(f"{name} is no kernel of this version of mpfast, whose names are like {', '.join(examples)}")
