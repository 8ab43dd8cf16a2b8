"""Takes JUNGFRAU's packets on a card: from its own port, or for a simulated one from the host's sockets."""

import heapq
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from ipaddress import IPv4Address
from typing import Any, cast

from mpfast.backends.guarded import GuardedBackend
from mpfast.backends.interface import Backend
from mpfast.errors import DeviceError, InputError
from mpfast.fpga.network import LOGGED_MODULES
from mpfast.fpga.network_driver import NetworkBackend
from mpfast.fpga.port import CardPort, Endpoint
from mpfast.fpga.port_watch import CORRUPT, PortWatch
from mpfast.fpga.runtimes.simulated_card import SimulatedCard, SimulatedNetworkRun
from mpfast.jungfrau.packets import HEADER, counts_by_fate
from mpfast.live.sources import packets
from mpfast.live.sources.packets import ClosedModule, PacketReceiver
from mpfast.live.sources.udp import UdpReceiver, UdpSockets

POLL_SECONDS = 0.002  # so that an order has several frames
WAITING_ROUNDS = 512  # of up to 128 packets a socket, on their way to a simulated card


def open_receiver(
    backend: Backend | None, host: str, ports: Sequence[int], interfaces: int, senders: Sequence[str]
) -> PacketReceiver:
    """Returns the receiver that suits the backend: a card's own port, a simulated card, or the host's sockets."""
    device = backend.device if isinstance(backend, GuardedBackend) else backend
    if isinstance(device, NetworkBackend) and not isinstance(device.runtime, SimulatedCard):
        return PortReceiver(device, host, ports, interfaces, senders)
    if senders:
        raise InputError("--senders is for a card's own port: give --backend fpga, and an xclbin with a network kernel")
    if isinstance(device, NetworkBackend):
        return SimulatedCardReceiver(device, host, ports, interfaces)
    return UdpReceiver(host, ports, interfaces)


class CardReceiver(PacketReceiver):
    """Base class for receiving packets on a card. A subclass registers its clean-up in `_held`."""

    is_remote = True

    def __init__(self, backend: NetworkBackend, modules: int, interfaces: int) -> None:
        backend.listen(modules, interfaces)
        self._backend, self._mailbox, self._ticked = backend, backend.mailbox, time.monotonic()
        self.modules, self.form, self.frames = modules, backend.form, self._mailbox.frames
        self._held, self._polled = ExitStack(), self._ticked
        self._held.callback(self._mailbox.end)

    def closed(self) -> list[ClosedModule]:
        with self._backend.card_errors():
            self._wait()
            if time.monotonic() - self._ticked >= packets.TICK_SECONDS:
                self._tick()
                self._ticked = time.monotonic()
        return self._take()

    def finish(self) -> list[ClosedModule]:
        with self._backend.card_errors():
            self._mailbox.drain()
        return self._take()

    def fates(self) -> dict[str, int]:
        return counts_by_fate(self._mailbox.state["counts"])

    def close(self) -> None:
        with suppress(DeviceError), self._backend.card_errors():  # the results of a run outlast its card
            self._held.close()

    def _tick(self) -> None:
        self._mailbox.tick()

    def _wait(self) -> None:
        time.sleep(max(self._polled + POLL_SECONDS - time.monotonic(), 0))
        self._polled = time.monotonic()

    def _take(self) -> list[ClosedModule]:
        return [ClosedModule(slot.descriptor, slot) for slot in self._backend.closed()]


class PortReceiver(CardReceiver):
    """Receives on the card's own 100G port, whose address `host` becomes."""

    def __init__(
        self, backend: NetworkBackend, host: str, ports: Sequence[int], interfaces: int, senders: Sequence[str]
    ) -> None:
        port = CardPort(backend.port)
        if len(senders) != len(ports):
            raise InputError(f"the card takes packets only from known senders: give {len(ports)} with --senders")
        try:
            address, sockets = IPv4Address(host), list(zip(map(_endpoint, senders), ports, strict=True))
        except ValueError as error:
            raise InputError(f"the card needs an IPv4 address, and each sender one and a port: {error}") from None
        with backend.card_errors():
            port.set_sockets([])  # a run that was killed leaves its own open
            port.set_address(address)
            port.set_rs_fec(backend.runtime.rs_fec)
        super().__init__(backend, len(ports) // interfaces, interfaces)
        routes = ", ".join(f"{sender} to {host}:{own}" for sender, own in zip(senders, ports, strict=True))
        self._last_in_doubt: list[int] = []  # a serial number for each module, once a corrupt frame has come
        with backend.card_errors(), self._held:
            self._held.callback(port.set_sockets, [])
            port.take_corrupt_frames()  # those from before the run
            port.set_sockets(sockets)
            self._watch = PortWatch(port, routes, time.monotonic())
            self._watch.look(time.monotonic(), self.fates())
            self._held = self._held.pop_all()

    def warnings(self) -> dict[str, str]:
        return dict(self._watch.warnings)

    def accounts(self) -> dict[str, Any]:
        return {"port": self._watch.accounts()}

    def finish(self) -> list[ClosedModule]:
        closed = super().finish()
        with self._backend.card_errors():
            self._watch.look(time.monotonic(), self.fates())
        return closed

    def _tick(self) -> None:
        super()._tick()
        self._watch.look(time.monotonic(), self.fates())

    def _take(self) -> list[ClosedModule]:
        """Puts in doubt every module that may hold the pixels of a corrupt Ethernet frame.

        The count is read after the log, so it covers all that closed. The corrupt packet may also belong to a module
        that is still open, or not yet in the log, so the doubt lasts until those have come.
        """
        closed = super()._take()
        with self._backend.card_errors():
            if self._watch.corruption_rose():
                self._last_in_doubt = self._mailbox.latest_possible_serials()
        if not self._last_in_doubt:
            return closed
        return [module._replace(doubt=CORRUPT) if self._is_in_doubt(module) else module for module in closed]

    def _is_in_doubt(self, module: ClosedModule) -> bool:
        last = self._last_in_doubt[int(module.descriptor["module"])]
        return (last - int(module.descriptor["serial"])) % 2**32 < LOGGED_MODULES


def _endpoint(text: str) -> Endpoint:
    address, _, port = text.partition(":")
    if not port.isdecimal() or int(port) >= 2**16:
        raise ValueError(f"{text!r} is not ADDRESS:PORT")
    return IPv4Address(address), int(port)


class SimulatedCardReceiver(CardReceiver):
    """Passes the packets from the host's sockets to a simulated card.

    A thread empties the sockets, since the simulator takes a frame far more slowly than any sender sends it.
    """

    def __init__(self, backend: NetworkBackend, host: str, ports: Sequence[int], interfaces: int) -> None:
        with ExitStack() as opened:
            self.sockets = opened.enter_context(closing(UdpSockets(host, ports, backend.form)))
            super().__init__(backend, len(ports) // interfaces, interfaces)
            self._held.push(opened.pop_all())
        self._run = cast(SimulatedNetworkRun, self._mailbox.run)
        self._rounds, self._stop = queue.Queue[list[tuple[int, bytes]]](), threading.Event()
        self._reader = threading.Thread(target=self._read_sockets, daemon=True)
        self._reader.start()
        self._held.callback(self._stop_reading)

    def finish(self) -> list[ClosedModule]:
        self._stop_reading()
        while not self._rounds.empty() or self._queue_round(0, last=True):
            self._wait()
            if closed := self._take():
                return closed
        return super().finish()

    def fates(self) -> dict[str, int]:
        return super().fates() | {"socket_full": self.sockets.dropped}

    def _wait(self) -> None:
        try:
            self._run.deliver(self._rounds.get(timeout=packets.TICK_SECONDS))
        except queue.Empty:
            self._run.deliver([])

    def _stop_reading(self) -> None:
        self._stop.set()
        self._reader.join()

    def _read_sockets(self) -> None:
        while not self._stop.is_set():
            if self._rounds.qsize() < WAITING_ROUNDS:
                self._queue_round(packets.TICK_SECONDS / 4)
            else:
                self._stop.wait(POLL_SECONDS)

    def _queue_round(self, seconds: float, last: bool = False) -> bool:
        """Queues the packets that wait in the sockets, and tells whether there were any.

        The order between two sockets' packets is lost, so they are merged by their frames' numbers.
        """
        batches = [
            [(own, packet.tobytes()[:length].ljust(length)) for packet, length in zip(*batch, strict=True)]
            for own, *batch in (self.sockets.last_round() if last else self.sockets.round(seconds))
        ]
        self.sockets.count_dropped()
        if batches:
            self._rounds.put(list(heapq.merge(*batches, key=_frame_number)))
        return bool(batches)


def _frame_number(packet: tuple[int, bytes]) -> int:
    return int.from_bytes(packet[1][: HEADER["frame"].itemsize], "little")
