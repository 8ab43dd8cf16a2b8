"""Takes JUNGFRAU's packets from UDP sockets, on the CPU."""

import ctypes
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import RemotePixels
from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.jungfrau.packets import CLOSING_TICKS, MODULE_PACKETS, OVERWRITTEN, ModuleFormat, Records, counts_by_fate
from mpfast.jungfrau.ring import PacketRing
from mpfast.live.sources import packets
from mpfast.live.sources.packets import ClosedModule, PacketReceiver

RING_FRAMES = 16
BATCH = MODULE_PACKETS  # the most packets that are taken from one socket at a time
BUFFER_BYTES = 512 << 20  # asked for each socket; Linux grants net.core.rmem_max at most
SO_MEMINFO, MEMINFO = 55, struct.Struct("9I")  # its last number counts the dropped packets

# Linux's `struct mmsghdr`, and the `struct iovec` that it points to.
_HEADER = [("name", "P"), ("name_bytes", "I"), ("vectors", "P"), ("count", "P"), ("control", "P", 2), ("flags", "i")]
MESSAGE = np.dtype([("header", np.dtype(_HEADER, align=True)), ("length", "I")], align=True)
VECTOR = np.dtype([("start", "P"), ("bytes", "P")])

Batch = tuple[int, Records, NDArray[np.int64]]  # a socket's place, its packets and their true lengths


class _Datagrams:
    """Receives many packets in one call. With one for each, the wait for Python's lock would lose most of them."""

    def __init__(self, form: ModuleFormat) -> None:
        self.packets, self._messages = np.zeros(BATCH, form.packet), np.zeros(BATCH, MESSAGE)
        self._vectors = np.zeros(BATCH, VECTOR)
        self._vectors["start"], self._vectors["bytes"] = _addresses(self.packets), form.packet.itemsize
        self._messages["header"]["vectors"], self._messages["header"]["count"] = _addresses(self._vectors), 1
        self._recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg

    def receive(self, own: socket.socket) -> NDArray[np.int64]:
        """Fills `packets` from a socket that is ready, and returns their true lengths."""
        messages, flags = ctypes.c_void_p(self._messages.ctypes.data), int(socket.MSG_DONTWAIT | socket.MSG_TRUNC)
        count = self._recvmmsg(own.fileno(), messages, BATCH, flags, None)
        if count < 0 and not isinstance(
            error := OSError(code := ctypes.get_errno(), os.strerror(code)), BlockingIOError
        ):
            raise error
        return self._messages["length"][: max(count, 0)].astype(np.int64)


def _addresses(records: Records) -> NDArray[Any]:
    return records.ctypes.data + records.itemsize * np.arange(len(records))


class _Slot(RemotePixels):
    """The pixels of a frame that is still in the ring, which are copied out only when they are needed."""

    def __init__(self, ring: PacketRing, descriptor: np.void) -> None:
        self.shape, self._ring, self._descriptor = ring.form.shape, ring, descriptor

    def copy_to_host(self) -> NDArray[Any]:
        if (pixels := self._ring.pixels(self._descriptor)) is None:
            raise UnreadableFrame(OVERWRITTEN)
        return pixels.copy()


class UdpSockets:
    """A UDP socket on each of these ports, read in batches. Port 0 stands for any free port."""

    def __init__(self, host: str, ports: Sequence[int], form: ModuleFormat) -> None:
        if sys.platform != "linux":
            raise InputError("JUNGFRAU's packets are received on Linux only")
        self._datagrams = _Datagrams(form)
        with ExitStack() as opened:
            self._sockets = [opened.enter_context(_bound(host, port)) for port in ports]
            self.close = opened.pop_all().close
        self.ports = [int(own.getsockname()[1]) for own in self._sockets]
        self.buffer_bytes = self._sockets[0].getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._last_rounds = self.buffer_bytes // self._datagrams.packets.nbytes + 1
        self.received, self._dropped = 0, np.zeros(len(ports), np.int64)

    @property
    def dropped(self) -> int:
        """The number of packets that the sockets had dropped at the last `count_dropped`."""
        return int(self._dropped.sum())

    def round(self, seconds: float) -> Iterator[Batch]:
        """Waits up to so many `seconds`, and yields a batch from each socket that has packets.

        Each batch is overwritten by the next.
        """
        ready = select.select(self._sockets, [], [], seconds)[0]
        for place, own in enumerate(self._sockets):
            if own in ready:
                lengths = self._datagrams.receive(own)
                self.received += len(lengths)
                yield place, self._datagrams.packets[: len(lengths)], lengths

    def last_round(self) -> Iterator[Batch]:
        """Does a round without waiting, to empty the sockets at the end.

        After as many of these as the sockets' buffers could fill, it yields nothing, since the detector may go on
        sending.
        """
        self._last_rounds -= 1
        return self.round(0) if self._last_rounds >= 0 else iter(())

    def count_dropped(self) -> None:
        """Asks Linux how many packets each socket has dropped, and updates `dropped`."""
        counts = [
            MEMINFO.unpack(own.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO.size))[-1] for own in self._sockets
        ]
        self._dropped += (counts - self._dropped) % 2**32


class UdpReceiver(PacketReceiver):
    """Receives packets on the host's sockets, and puts them together into modules in a `PacketRing`.

    Port `n` is interface `n % interfaces` of module `n // interfaces`. The ring takes each interface as a module of its
    own, since the order between two sockets' packets is lost.
    """

    frames, is_remote = RING_FRAMES, False

    def __init__(self, host: str, ports: Sequence[int], interfaces: int = 1) -> None:
        self.modules, self.form = len(ports), ModuleFormat(MODULE_PACKETS // interfaces)
        self._ring = PacketRing(self.modules, 1, self.frames, self.form)
        self._add([(0, np.zeros(2, self.form.packet)[:0], np.empty(0, np.int64))])  # compiles, before any can be lost
        self._ring.tick()
        self.sockets = UdpSockets(host, ports, self.form)
        self.ports, self._ticked = self.sockets.ports, time.monotonic()

    def closed(self) -> list[ClosedModule]:
        closed = self._add(self.sockets.round(packets.TICK_SECONDS))
        if time.monotonic() - self._ticked >= packets.TICK_SECONDS:
            self._ticked = time.monotonic()
            self.sockets.count_dropped()
            closed.append(self._ring.tick())
        return self._modules(closed)

    def finish(self) -> list[ClosedModule]:
        while closed := self._add(self.sockets.last_round()):
            if modules := self._modules(closed):
                return modules
        self.sockets.count_dropped()
        return self._modules([self._ring.tick() for _ in range(CLOSING_TICKS)])

    def fates(self) -> dict[str, int]:
        return counts_by_fate(self._ring.counts) | {"socket_full": self.sockets.dropped}

    def close(self) -> None:
        self.sockets.close()

    def _add(self, batches: Iterable[Batch]) -> list[Records]:
        return [self._ring.add(arrived, lengths, np.full(len(lengths), own)) for own, arrived, lengths in batches]

    def _modules(self, closed: Iterable[Records]) -> list[ClosedModule]:
        return [ClosedModule(descriptor, _Slot(self._ring, descriptor)) for some in closed for descriptor in some]


def _bound(host: str, port: int) -> socket.socket:
    own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        own.bind((host, port))
    except OSError as error:
        own.close()
        raise InputError(f"cannot listen on udp://{host}:{port}: {cause(error)}") from error
    return own
