"""Talks to a running network kernel through the card's memory.

The kernel is started once and never returns, so registers cannot steer it. It polls the buffer `commands` instead,
and writes its state and a log of the closed modules into the buffer `reports`.
"""

import time
from collections.abc import Callable, Mapping
from threading import Lock

import numpy as np

from mpfast.errors import DeviceError, InputError
from mpfast.fpga.interface import Flag
from mpfast.fpga.network import (
    COMMAND,
    LOG_ENTRY,
    LOGGED_MODULES,
    ORDER,
    ORDER_WORDS,
    QUEUED_ORDERS,
    QUEUES_ORDERS,
    STATE,
    UNLOGGED_MODULES,
)
from mpfast.fpga.runtimes.interface import patience
from mpfast.fpga.scheduler import Buffers
from mpfast.jungfrau.packets import DESCRIPTOR, Records

WORD = LOG_ENTRY.itemsize
ENDING_CLOCKS = 10_000_000  # for an order under way, and all that is still to be logged


class Mailbox:
    """One run of a network kernel. Any thread may use it, but only one at a time may give an order."""

    def __init__(self, buffers: Buffers, modules: int, interfaces: int, frame_bits: int) -> None:
        """Starts the kernel. `buffers` must already hold every buffer but `commands` and `reports`."""
        self._buffers, self._lock, self._modules = buffers, Lock(), modules
        self.frames = (1 << frame_bits) - UNLOGGED_MODULES  # so many of a module's latest frames are surely in the ring
        commands = buffers.sized("commands", QUEUED_ORDERS * ORDER_WORDS * WORD).host
        reports = buffers.sized("reports", (1 + LOGGED_MODULES) * WORD).host
        commands[:] = reports[:WORD] = 0
        self._command, self._words = commands[: COMMAND.itemsize].view(COMMAND), commands.reshape(-1, WORD)
        self._log = reports[WORD:].reshape(-1, WORD)[:, : DESCRIPTOR.itemsize]
        self._seen = bytes(STATE.itemsize)
        self.state = np.frombuffer(bytearray(self._seen), STATE)[0]  # as it was at the last `look`
        self._closed: list[bytes] = []  # descriptors; NumPy would copy such records field by field
        self._serials = [0] * modules  # of each module's last frame in the log
        buffers.send("reports", WORD)
        self.command(running=1, listening=1)
        slots = {name.replace("ring", "slots"): held for name, held in buffers.held.items() if name.startswith("ring")}
        scalars = {"modules": modules, "two_interfaces": interfaces - 1, "frame_bits": frame_bits}
        self.run = buffers.unit.start(buffers.held | slots, scalars)
        self._await(lambda: self.state["flags"], ENDING_CLOCKS)
        if not self.state["flags"] & QUEUES_ORDERS:
            self.end()
            raise InputError(f"{buffers.unit.name} was built by an earlier mpfast: `make xclbin` builds it afresh")

    def command(self, **fields: int) -> None:
        """Changes these fields of the command word, and sends it to the card."""
        with self._lock:
            for name, value in fields.items():
                self._command[name] = value
            self._buffers.send("commands", WORD)

    def tick(self) -> None:
        """Advances the clock by which the ring closes frames whose packets have stopped coming."""
        self.command(ticks=self._next("ticks"))

    @property
    def next_order(self) -> int:
        """Returns the number that the next order will have."""
        return self._next("orders")

    def order(self, descriptors: Records, fields: Mapping[str, int]) -> None:
        """Puts an order into the queue, and returns at once. The order that had its place must have been read back."""
        number = self.next_order
        first = 1 + number % QUEUED_ORDERS * ORDER_WORDS
        words, named = self._words[first : first + 1 + len(descriptors)], {"last_frame": len(descriptors) - 1, **fields}
        with self._lock:
            words[0, : ORDER.itemsize].view(ORDER)[0] = tuple(named.get(name, 0) for name in ORDER.names or ())
            words[1:, : DESCRIPTOR.itemsize] = descriptors.view(np.uint8).reshape(-1, DESCRIPTOR.itemsize)
            self._buffers.send("commands", words.size, first * WORD)  # before the command that counts it
        self.command(orders=number)

    def has_finished(self, order: int) -> bool:
        """Tells whether the results of an order in the queue were in the card's memory at the last `look`."""
        return (int(self.state["finished"]) - order) % 2**16 < QUEUED_ORDERS

    def await_order(self, order: int, clocks: int) -> None:
        """Waits until an order has finished. Raises `DeviceError` if that takes far longer than so many `clocks`."""
        self._await(lambda: self.has_finished(order), clocks)

    def closed(self) -> Records:
        """Returns the descriptors that have been logged since the last call."""
        self.look()
        with self._lock:
            closed, self._closed = self._closed, []
        return np.frombuffer(bytearray().join(closed), DESCRIPTOR)

    def may_be_overwritten(self, module: int, serial: int) -> bool:
        """Tells whether a slot may have been overwritten by the last `look`, which must come after it was read."""
        behind = (self._serials[module] - serial + UNLOGGED_MODULES) % 2**32 - UNLOGGED_MODULES
        return behind >= self.frames

    def latest_possible_serials(self) -> list[int]:
        """Returns for each module a serial number that none of its packets so far can have gone beyond."""
        self.look()
        return [(serial + UNLOGGED_MODULES) % 2**32 for serial in self._serials]

    def drain(self) -> None:
        """Shuts the input, and waits until the counts and the log are final."""
        self.command(listening=0)
        self._await(lambda: self.state["drained"], ENDING_CLOCKS)
        self.look()  # the state is not written in one piece, so the look that saw the flag may have seen older counts

    def end(self) -> None:
        """Stops the kernel, and waits until it has returned."""
        self.command(running=0)
        self.run.wait(ENDING_CLOCKS)

    def look(self) -> None:
        """Fetches the kernel's state and the new entries of its log. Raises `DeviceError` if it reports a fault."""
        with self._lock:
            seen = self._buffers.fetch("reports", WORD)[: STATE.itemsize].tobytes()
            if seen == self._seen:
                return
            state = np.frombuffer(bytearray(seen), STATE)[0]
            if flags := int(state["flags"]) & ~(int(Flag.WRITTEN) | QUEUES_ORDERS):
                raise DeviceError(f"{self._buffers.unit.name} reports the flags {Flag(flags).name}")
            if count := (int(state["closed"]) - int(self.state["closed"])) % 2**32:
                self._read_log(int(self.state["closed"]), count)
            self.state, self._seen = state, seen

    def _read_log(self, first: int, count: int) -> None:
        if (skipped := count - LOGGED_MODULES // 2) > 0:  # the kernel may be writing over those
            first, count = first + skipped, count - skipped
            self._serials = [(last + skipped) % 2**32 for last in self._serials]  # any module may have had them all
        while count:
            first %= LOGGED_MODULES
            part = min(count, LOGGED_MODULES - first)
            self._buffers.fetch("reports", part * WORD, (1 + first) * WORD)
            entries = self._log[first : first + part].tobytes()
            closed = np.frombuffer(entries, DESCRIPTOR)
            if closed["module"].max() >= self._modules:
                raise DeviceError(f"{self._buffers.unit.name} logged a module that there is not")
            for module, serial in zip(closed["module"].tolist(), closed["serial"].tolist(), strict=True):
                self._serials[module] = serial
            self._closed.append(entries)
            first, count = first + part, count - part

    def _next(self, counter: str) -> int:
        return (int(self._command[counter][0]) + 1) % 2**16

    def _await(self, has_happened: Callable[[], object], clocks: int) -> None:
        started = time.monotonic()
        while not has_happened():
            if time.monotonic() - started > self.run.slowness * patience(clocks):
                raise DeviceError(f"{self._buffers.unit.name} timed out: `xbutil reset` frees the card")
            self.run.proceed()
            self.look()
