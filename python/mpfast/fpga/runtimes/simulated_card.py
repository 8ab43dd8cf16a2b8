"""A card whose kernels are simulators. It is as strict as a real one, counts cycles, and fails on request."""

import re
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from threading import Lock
from typing import NamedTuple, cast

import numpy as np

from mpfast.errors import DeviceError, InputError
from mpfast.fpga.interface import STATUS, Kernel, MedianKernel, NetworkKernel, ScanKernel
from mpfast.fpga.launch import UNWRITTEN, Launch
from mpfast.fpga.layout import Bytes
from mpfast.fpga.runtimes.interface import PAGE, Bank, Buffer, KernelRun, Runtime, Unit
from mpfast.fpga.simulator import Simulator

# The deep median has few lanes, so that it builds in seconds.
DEFAULT_KERNELS = ScanKernel("adaptive"), ScanKernel("paper"), MedianKernel(32)
DEEP_MEDIAN = MedianKernel(255, lanes=4)
NETWORK_KERNELS = NetworkKernel("adaptive"), NetworkKernel("paper")
MOMENT_CLOCKS = 2000
HBM_CHANNEL = 256 << 20
FAULTS = ("hang", "error", "corrupt", "stale", "silent", "vanish")


class Fault(NamedTuple):
    """A failure that the simulated card is to show in one run, or from that run on."""

    kind: str
    run: int  # counted from 0 over the whole card, in the order of starting
    lasting: bool = False  # whether it strikes every later run too

    @classmethod
    def parse(cls, text: str) -> "Fault":
        """Reads `KIND@RUN`, or `KIND@RUN+` for a lasting fault."""
        if not (match := re.fullmatch(rf"({'|'.join(FAULTS)})@(\d+)(\+?)", text)):
            raise InputError(f"a fault is KIND@RUN or KIND@RUN+, with KIND one of {', '.join(FAULTS)}; not {text!r}")
        return cls(match[1], int(match[2]), bool(match[3]))


class SimulatedCard(Runtime):
    """A simulated card with `copies` compute units of each kernel.

    Each port of each unit has a memory bank of its own, of `bank_size` bytes.
    """

    def __init__(
        self,
        library: Callable[[Kernel], Path],
        kernels: Sequence[Kernel],
        description: str = "simulated card",
        copies: int = 2,
        bank_size: int = HBM_CHANNEL,
    ) -> None:
        self.library = cache(library)
        self.fault: Fault | None = None
        self.started = self.cycles = 0
        self.vanished, self.memory_lock = False, Lock()
        self.bank_numbers, self.taken = count(), Counter[Bank]()
        units = [
            SimulatedUnit(self, kernel, f"{kernel.name}_{copy + 1}", bank_size)
            for kernel in dict.fromkeys(kernels)
            for copy in range(copies)
        ]
        super().__init__(description, units)

    def counters(self) -> dict[str, int]:
        return {"cycles": self.cycles} if self.cycles else {}  # C++ has no clock

    def check_present(self) -> None:
        """Raises `OSError` once the fault `vanish` has struck."""
        if self.vanished:
            raise OSError("No such device")

    def next_fault(self) -> str | None:
        """Counts a run that is being started, and returns the kind of fault that strikes it, if any."""
        number, fault = self.started, self.fault
        self.started += 1
        return fault.kind if fault and (number == fault.run or (fault.lasting and number > fault.run)) else None


class SimulatedBuffer:
    """A buffer whose card and host sides are separate arrays, so that a forgotten copy gives a wrong result."""

    def __init__(self, card: SimulatedCard, bank: Bank, size: int) -> None:
        card.check_present()
        pages = size + -size % PAGE
        if not 0 < pages <= bank.size - card.taken[bank]:
            raise MemoryError(f"bank {bank.number} cannot give {size} bytes")
        card.taken[bank] += pages
        weakref.finalize(self, card.taken.subtract, {bank: pages})
        self.card, self.bank = card, bank
        self.host, self.memory = np.zeros(size, np.uint8), np.full(size, UNWRITTEN, np.uint8)

    def to_card(self, size: int, offset: int = 0) -> None:
        self._copy(self.host, self.memory, size, offset)

    def from_card(self, size: int, offset: int = 0) -> None:
        self._copy(self.memory, self.host, size, offset)

    def _copy(self, source: Bytes, target: Bytes, size: int, offset: int) -> None:
        self.card.check_present()
        if not 0 <= offset < offset + size <= self.host.size:
            raise ValueError(f"cannot sync {size} bytes at {offset} of a buffer of {self.host.size}")
        with self.card.memory_lock:
            target[offset : offset + size] = source[offset : offset + size]


class SimulatedUnit(Unit):
    """A compute unit whose simulator is built when it is first used."""

    def __init__(self, card: SimulatedCard, kernel: Kernel, name: str, bank_size: int) -> None:
        banks = {port.name: Bank(next(card.bank_numbers), bank_size) for port in kernel.ports}
        super().__init__(kernel, name, {argument: banks[port] for argument, _, port in kernel.arguments if port})
        self.card, self.queue = card, deque[SimulatedRun]()

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.kernel, self.card.library(self.kernel))

    def allocate(self, argument: str, size: int) -> SimulatedBuffer:
        return SimulatedBuffer(self.card, self.banks[argument], size)

    def start(self, buffers: Mapping[str, Buffer], scalars: Mapping[str, int]) -> KernelRun:
        self.card.check_present()
        mine = cast(Mapping[str, SimulatedBuffer], buffers)
        if {name: buffer.bank for name, buffer in mine.items()} != self.banks:
            raise ValueError(f"a buffer is missing, or in a bank that {self.name} is not connected to")
        if isinstance(self.kernel, NetworkKernel):
            return SimulatedNetworkRun(self, dict(mine), dict(scalars))
        self.queue.append(SimulatedRun(self, dict(mine), dict(scalars)))
        return self.queue[-1]


class SimulatedNetworkRun(KernelRun):
    """A run of a network kernel, which advances only while one of its methods is being called.

    The simulator always runs on the same thread, which the coroutines of the HLS simulation need.
    """

    slowness = 10

    def __init__(self, unit: SimulatedUnit, buffers: dict[str, SimulatedBuffer], scalars: dict[str, int]) -> None:
        self.card, self.buffers, self.simulator = unit.card, buffers, unit.simulator
        self.launch = Launch({name: buffer.memory for name, buffer in buffers.items()}, scalars)
        self._thread = ThreadPoolExecutor(1)
        self._do(lambda: self.launch.start(self.simulator))

    def deliver(self, packets: Iterable[tuple[int, bytes]]) -> None:
        """Sends packets back to back, each a socket's number and a payload. It returns a moment after the last."""
        self._do(lambda: self.simulator.send(packets))
        for _ in range(self.simulator.unsent):  # a moment is enough for any packet
            if self.simulator.unsent:
                self.proceed()
        self.proceed()

    def proceed(self) -> None:
        self._do(self._advance)

    def wait(self, clocks: int) -> None:
        self._do(lambda: self.launch.finish(self.simulator, clocks))
        self._thread.shutdown()

    def _advance(self) -> None:
        self.card.cycles += self.simulator.advance(MOMENT_CLOCKS)
        self.launch.check(self.simulator)

    def _do(self, work: Callable[[], object]) -> None:
        def locked() -> None:
            with self.card.memory_lock:
                work()

        self.card.check_present()
        self._thread.submit(locked).result()


class SimulatedRun(KernelRun):
    """A run that is carried out only when it is waited for.

    A host that reads a buffer too early, or reuses one, therefore gets a wrong result.
    """

    def __init__(self, unit: SimulatedUnit, buffers: dict[str, SimulatedBuffer], scalars: dict[str, int]) -> None:
        self.unit, self.buffers, self.fault = unit, buffers, unit.card.next_fault()
        self.launch = Launch({name: buffer.memory for name, buffer in buffers.items()}, scalars)

    def wait(self, clocks: int) -> None:
        queue = self.unit.queue
        while self in queue:
            queue[0].execute(clocks)  # one that fails stays, and blocks the unit
            queue.popleft()

    def execute(self, clocks: int) -> None:
        """Carries the run out, or fails in the way that its fault asks for."""
        card = self.unit.card
        card.vanished |= self.fault == "vanish"
        card.check_present()
        if self.fault == "hang":
            raise DeviceError(f"{self.unit.name} timed out: it was not done after {clocks} clocks")
        if self.fault == "error":
            raise DeviceError(f"{self.unit.name} ended in the state ERT_CMD_STATE_ERROR")
        if self.fault != "stale":
            card.cycles += self.launch.run(self.unit.simulator, clocks)
        if self.fault in ("corrupt", "silent"):
            self._spoil(plausibly=self.fault == "silent")

    def _spoil(self, plausibly: bool) -> None:
        """Corrupts the run's results: `plausibly`, or in a way that the driver's checks must notice."""
        buffers, scalars = self.launch.buffers, self.launch.scalars
        counts = buffers["status"].view(STATUS)["count"][: scalars.get("frames", 1)]
        if "medians" in buffers:
            spoilt = buffers["medians"] if plausibly else counts
            spoilt ^= 1
        elif plausibly:  # frames lose their key points, and those that had none gain one
            buffers["records"][:] = 0
            counts[:] = counts == 0
        else:
            buffers["records"][:] = 0xFF
            counts[:] = np.maximum(counts, 1) if scalars["capacity"] else 0xFFFFFFFF
