"""The little that the driver asks of a runtime: pyxrt, pynq or the simulated card."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from mpfast.fpga.interface import Kernel
from mpfast.fpga.layout import Bytes

PAGE = 4096  # a bank gives out whole pages
MOMENT_SECONDS = 2e-4


class Bank(NamedTuple):
    """A bank of the card's memory."""

    number: int
    size: int  # bytes


class Buffer(Protocol):
    """Memory on the card, and its mapped copy on the host. They agree only where one has been copied to the other."""

    host: Bytes

    def to_card(self, size: int, offset: int = 0) -> None:
        """Copies `size` bytes at `offset` from `host` to the card."""

    def from_card(self, size: int, offset: int = 0) -> None:
        """Copies `size` bytes at `offset` from the card to `host`."""


class Registers(Protocol):
    """The 32-bit registers of a kernel, by their offset in bytes."""

    def read(self, offset: int) -> int: ...

    def write(self, offset: int, value: int) -> None: ...


class PortRegisters(NamedTuple):
    """The registers of the two kernels of AMD's that make up a 100G port."""

    layer: Registers
    mac: Registers


class KernelRun(ABC):
    """A run of a kernel that has been started."""

    slowness = 1  # it may take so many times as long as on a real card

    def proceed(self) -> None:
        """Gives a kernel that runs until it is told to end a moment to work."""
        time.sleep(MOMENT_SECONDS)

    @abstractmethod
    def wait(self, clocks: int) -> None:
        """Waits for the run to complete, and raises if it fails or hangs. No sound kernel needs more than `clocks`."""


class Unit(ABC):
    """A compute unit. It queues the runs that are started, and does them in order."""

    def __init__(self, kernel: Kernel, name: str, banks: Mapping[str, Bank]) -> None:
        self.kernel, self.name = kernel, name
        self.port: PortRegisters | None = None  # the port that feeds a network kernel, if the runtime can reach it
        self.banks = banks  # by pointer argument

    @abstractmethod
    def allocate(self, argument: str, size: int) -> Buffer:
        """Returns a buffer in that argument's bank. Its memory is given back with the last reference to it."""

    @abstractmethod
    def start(self, buffers: Mapping[str, Buffer], scalars: Mapping[str, int]) -> KernelRun:
        """Queues a run with these arguments, and returns without waiting for it."""


class Runtime:
    """A card with its kernels loaded."""

    def __init__(self, description: str, units: Sequence[Unit], rs_fec: bool = False) -> None:
        self.description, self.units = description, units
        self.rs_fec = rs_fec  # whether its port, when that is set up, is to use error correction

    def counters(self) -> dict[str, int]:
        """Returns any counts that the runtime keeps, such as a simulated card's clocks."""
        return {}


def patience(clocks: int) -> float:
    """Returns the seconds after which a run of at most so many `clocks` is taken to have hung.

    It is generous, since other processes' runs may be ahead of it in the queue.
    """
    if os.environ.get("XCL_EMULATION_MODE") == "hw_emu":
        return 600 + clocks / 100
    return 10 + clocks / 50e6
