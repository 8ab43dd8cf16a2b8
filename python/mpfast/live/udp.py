"""Takes JUNGFRAU's packets from UDP sockets, on the CPU."""

import ctypes
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import RemotePixels
from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.jungfrau_packets import CLOSING_TICKS, DESCRIPTOR, MODULE_PACKETS, Fate, ModuleFormat, Records
from mpfast.live import packets
from mpfast.live.packets import OVERWRITTEN, PacketReceiver
from mpfast.packet_ring import PacketRing

RING_FRAMES = 16
BATCH = MODULE_PACKETS  # from one socket in turn
BUFFER_BYTES = 512 << 20  # asked for each socket; Linux grants net.core.rmem_max at most
SO_MEMINFO, MEMINFO = 55, struct.Struct("9I")  # its last number counts the dropped packets

# Linux's `struct mmsghdr`, and the `struct iovec` that it points to.
_HEADER = [("name", "P"), ("name_bytes", "I"), ("vectors", "P"), ("count", "P"), ("control", "P", 2), ("flags", "i")]
MESSAGE = np.dtype([("header", np.dtype(_HEADER, align=True)), ("length", "I")], align=True)
VECTOR = np.dtype([("start", "P"), ("bytes", "P")])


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
    def __init__(self, ring: PacketRing, descriptor: np.void) -> None:
        self.shape, self._ring, self._descriptor = ring.form.shape, ring, descriptor

    def __getitem__(self, rows: slice) -> RemotePixels:
        return self

    def copy_to_host(self) -> NDArray[Any]:
        if (pixels := self._ring.pixels(self._descriptor)) is None:
            raise UnreadableFrame(OVERWRITTEN)
        return pixels.copy()


class UdpReceiver(PacketReceiver):
    """Port `n` is interface `n % interfaces` of module `n // interfaces`; port 0 is any that is free.

    The ring takes each interface as a module of its own, since the order between two sockets' packets is lost.
    """

    frames, is_remote = RING_FRAMES, False

    def __init__(self, host: str, ports: Sequence[int], interfaces: int = 1) -> None:
        if sys.platform != "linux":
            raise InputError("JUNGFRAU's packets are received on Linux only")
        self.modules, self.form = len(ports), ModuleFormat(MODULE_PACKETS // interfaces)
        self._ring, self._datagrams = PacketRing(self.modules, 1, self.frames, self.form), _Datagrams(self.form)
        self._add(0, np.empty(0, np.int64))  # compiles, while no packet can be lost to that
        self._ring.tick()
        with ExitStack() as opened:
            self._sockets = [opened.enter_context(_bound(host, port)) for port in ports]
            self.close = opened.pop_all().close  # type: ignore[method-assign]
        self.ports = [int(own.getsockname()[1]) for own in self._sockets]
        self.buffer_bytes = self._sockets[0].getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._ticked, self._last_rounds = time.monotonic(), self.buffer_bytes // self._datagrams.packets.nbytes + 1
        self._dropped = np.zeros(self.modules, np.int64)

    def closed(self) -> Records:
        closed = self._receive(packets.TICK_SECONDS)
        if time.monotonic() - self._ticked >= packets.TICK_SECONDS:
            self._ticked = time.monotonic()
            self._count_dropped()
            closed.append(self._ring.tick())
        return np.concatenate([np.empty(0, DESCRIPTOR), *closed])

    def finish(self) -> Records:
        """It takes no more than the sockets can hold, since the detector may go on sending."""
        while self._last_rounds and (closed := self._receive(0)):
            self._last_rounds -= 1
            if sum(map(len, closed)):
                return np.concatenate(closed)
        self._last_rounds = 0
        self._count_dropped()
        return np.concatenate([self._ring.tick() for _ in range(CLOSING_TICKS)])

    def pixels(self, descriptor: np.void) -> RemotePixels:
        return _Slot(self._ring, descriptor)

    def fates(self) -> dict[str, int]:
        fates = {fate.name.lower(): int(self._ring.counts[fate]) for fate in Fate}
        return fates | {"socket_full": int(self._dropped.sum())}

    def _receive(self, seconds: float) -> list[Records]:
        ready = select.select(self._sockets, [], [], seconds)[0]
        return [
            self._add(place, self._datagrams.receive(own)) for place, own in enumerate(self._sockets) if own in ready
        ]

    def _add(self, module: int, lengths: NDArray[np.int64]) -> Records:
        return self._ring.add(self._datagrams.packets[: len(lengths)], lengths, np.full(len(lengths), module))

    def _count_dropped(self) -> None:
        counts = [
            MEMINFO.unpack(own.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO.size))[-1] for own in self._sockets
        ]
        self._dropped += (counts - self._dropped) % 2**32


def _bound(host: str, port: int) -> socket.socket:
    own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        own.bind((host, port))
    except OSError as error:
        own.close()
        raise InputError(f"cannot listen on udp://{host}:{port}: {cause(error)}") from error
    return own
