"""Takes messages from a ZeroMQ PUSH socket, through restarts of the sender."""

from collections import Counter
from collections.abc import Generator, Iterator
from threading import Event

import zmq
from zmq.utils.monitor import recv_monitor_message

from mpfast.live.arrivals import Rejected

MOST_MESSAGE_BYTES = 512 << 20  # a start message holds a mask and a flat field for each channel
WAITING_MESSAGES = 8  # inside ZeroMQ; further ones wait in the sender
POLL_MILLISECONDS = 100
SILENT_POLLS = 5
LAST_MESSAGES = 64  # taken after a stop, if they are on their way


def receive(address: str, stop: Event, counts: Counter[str]) -> Generator[bytes | Rejected, None, None]:
    while not stop.is_set():
        with zmq.Context() as context, context.socket(zmq.PULL) as socket:
            socket.linger, socket.rcvhwm, socket.maxmsgsize = 0, WAITING_MESSAGES, MOST_MESSAGE_BYTES
            # A sender that loses power closes nothing.
            socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 5, 2
            events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_HANDSHAKE_SUCCEEDED
            with socket.get_monitor_socket(events) as monitor:
                socket.connect(address)
                try:
                    yield from _until_cut_off(socket, monitor, stop, counts)
                finally:
                    socket.disable_monitor()


def _until_cut_off(
    socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes], stop: Event, counts: Counter[str]
) -> Iterator[bytes | Rejected]:
    """ZeroMQ connects again by itself, except to a sender that broke its rules."""
    cut_off, silent = False, 0
    while not stop.is_set():
        if socket.poll(POLL_MILLISECONDS):
            yield socket.recv()
        elif cut_off and (silent := silent + 1) >= SILENT_POLLS:
            yield Rejected(f"a message of over {MOST_MESSAGE_BYTES >> 20} MiB, or a sender that is not ZeroMQ's PUSH")
            return
        while monitor.poll(0):
            event = recv_monitor_message(monitor)["event"]
            cut_off, silent = event == zmq.EVENT_DISCONNECTED, 0
            counts["connections"] += event == zmq.EVENT_HANDSHAKE_SUCCEEDED
    for _ in range(LAST_MESSAGES):
        if not socket.poll(POLL_MILLISECONDS):
            break
        yield socket.recv()
