"""Takes messages from a ZeroMQ socket, through restarts of the sender, and for as long as they are of use."""

import math
import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from threading import Event

import zmq
from zmq.utils.monitor import recv_monitor_message

from mpfast.errors import InputError
from mpfast.live.arrivals import Arrival, Rejected
from mpfast.live.sources.interface import Arrivals, LiveSource

Parts = Sequence[bytes | memoryview]  # of one message

POLL_MILLISECONDS = 100
SILENT_POLLS = 5
# The rejections in a row that end a stream, before and after its first frame.
FIRST_REJECTIONS, LATER_REJECTIONS = 4, 100
FOREIGN_SECONDS = 1.0  # a stream that is silent so long after a rejection is given up, if nothing was understood


class ZeroMqSource(LiveSource):
    """Base class for a stream that comes over ZeroMQ. A subclass implements `decode`.

    It lets go of a stream whose messages it cannot use. A sender gives each message to only one client, so to stay
    connected would take frames away from the other clients.
    """

    socket_type = zmq.PULL
    most_part_bytes = 512 << 20  # a DECTRIS start message holds a mask and a flat field for each channel
    waiting_messages = 8  # inside ZeroMQ; further ones wait in the sender
    last_messages = 64  # so many are still taken after a stop, if they are on their way

    def __init__(self, name: str, address: str) -> None:
        super().__init__(name)
        self._address, self._rejected_at, self._rejection = address, math.inf, ""

    @abstractmethod
    def decode(self, messages: Iterable[Parts | Rejected]) -> Iterator[Arrival | Rejected]:
        """Turns messages into frames, and passes on those that were rejected.

        It must count each series that it understands in `counts["series"]`, or the stream may be taken for a foreign
        one.
        """

    def arrivals(self, stop: Event) -> Arrivals:
        patience = FIRST_REJECTIONS
        with closing(self.messages(stop)) as messages:
            for arrival in self.decode(messages):
                yield arrival
                if isinstance(arrival, Arrival):
                    patience = LATER_REJECTIONS
                    continue
                self._rejected_at, self._rejection, patience = time.monotonic(), arrival.reason, patience - 1
                if not patience:
                    raise self._refusal()

    def messages(self, stop: Event) -> Generator[Parts | Rejected, None, None]:
        """Yields the parts of each message until `stop` is set, and opens a new socket whenever it is cut off."""
        while not stop.is_set():
            with zmq.Context() as context, context.socket(self.socket_type) as socket:
                socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, self.waiting_messages, self.most_part_bytes
                # A sender that loses power closes nothing.
                socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 2
                events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_HANDSHAKE_SUCCEEDED
                with socket.get_monitor_socket(events) as monitor:
                    socket.connect(self._address)
                    try:
                        yield from self._until_cut_off(socket, monitor, stop)
                    finally:
                        socket.disable_monitor()

    def ask(self, socket: zmq.Socket[bytes]) -> None:
        """Asks for the next message, if the sender needs that. It is called on connecting and after each message."""

    def _until_cut_off(
        self, socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes], stop: Event
    ) -> Iterator[Parts | Rejected]:
        """Yields a socket's messages until `stop` is set, or until a new socket is needed.

        ZeroMQ connects again by itself, except to a sender that broke its rules. A socket that asks serves for only one
        connection, because on the next a second request would discard the first answer.
        """
        cut_off, silent, poller, has_asked = False, 0, zmq.Poller(), False
        for each in socket, monitor:
            poller.register(each, zmq.POLLIN)
        while not stop.is_set():
            ready = dict(poller.poll(POLL_MILLISECONDS))
            if is_due := socket in ready:
                yield _take(socket)
            elif not ready and cut_off and (silent := silent + 1) >= SILENT_POLLS:
                too_long = f"a message of over {self.most_part_bytes >> 20:,} MiB, or " * bool(
                    self.counts["connections"]
                )
                yield Rejected(
                    f"{too_long}a socket that does not serve a {zmq.SocketType(self.socket_type).name} client"
                )
                return
            elif time.monotonic() - self._rejected_at > FOREIGN_SECONDS and not self.counts["series"]:
                raise self._refusal()
            while (monitor in ready or (is_due and has_asked)) and monitor.poll(0):
                event = recv_monitor_message(monitor)["event"]
                cut_off, silent = event == zmq.EVENT_DISCONNECTED, 0
                if has_asked and not cut_off:
                    return
                if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                    self.counts["connections"], is_due = self.counts["connections"] + 1, True
            if is_due and not stop.is_set():
                self.ask(socket)
                has_asked = self.socket_type == zmq.REQ
        for _ in range(self.last_messages):
            if not socket.poll(POLL_MILLISECONDS):
                break
            yield _take(socket)

    def _refusal(self) -> InputError:
        return InputError(f"let go of {self.name}, whose messages cannot be used: {self._rejection}")


def _take(socket: zmq.Socket[bytes]) -> Parts:
    return [part.buffer for part in socket.recv_multipart(copy=False)]
