"""Streams of packets that every front end must treat as `PacketRing` does."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from mpfast.fpga import rtl
from mpfast.fpga.interface import NetworkKernel
from mpfast.fpga.network import BUFFERED_PACKETS, MAX_FRAME_BITS, MIN_FRAME_BITS
from mpfast.jungfrau.packets import (
    CLOSING_TICKS,
    DESCRIPTOR,
    HEADER,
    LATE_FRAMES,
    Fate,
    ModuleFormat,
)
from mpfast.jungfrau.ring import PacketRing

SMALL = ModuleFormat(packets=8, packet_rows=2, columns=128)
FRAME_BITS = MIN_FRAME_BITS
TICK = None


def front_end_sources(folder, form):
    """The RTL of `network_front_end`, without the rest of its kernel."""
    parts = "network_", "countdown", "stream_fifo", "axi_reader"
    sources = rtl.sources(NetworkKernel("adaptive", form), folder)
    return [path for path in sources if path.stem.startswith(parts) and path.parent.name != "kernels"]


class Packet(NamedTuple):
    socket: int
    payload: bytes

    def changed(self, **fields):
        header = np.frombuffer(self.payload, HEADER, 1).copy()
        for name, value in fields.items():
            header[name] = value
        return self._replace(payload=header.tobytes() + self.payload[HEADER.itemsize :])

    def resized(self, length):
        return self._replace(payload=(self.payload * 4)[:length])


class Outcome(NamedTuple):
    modules: list  # the bytes of each descriptor, and of its pixels
    counts: list


@dataclass
class Traffic:
    form: ModuleFormat
    modules: int = 1
    interfaces: int = 1
    seed: int = 0
    frame_bits: int = FRAME_BITS
    events: list = field(default_factory=list)  # packets and ticks

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def pixels(self, frame, module=0):
        return np.random.default_rng([frame, module]).integers(0, 0xFFFF, self.form.shape, np.uint16)

    def frame(self, frame, module=0):
        header = {"bunch_id": ~frame % 2**64, "daq_info": 0x80000001 | frame % 16 << 8}
        packets, sockets = self.form.cut(self.pixels(frame, module), frame, module, self.interfaces, **header)
        return [Packet(int(socket), packet.tobytes()) for socket, packet in zip(sockets, packets, strict=True)]

    def shuffled(self, events):
        return [events[n] for n in self.rng.permutation(len(events))]

    def send(self, *parts):
        self.events += [event for part in parts for event in part]
        return self

    @property
    def sent(self):
        return len(self.packets)

    @property
    def packets(self):
        return [event for event in self.events if event is not TICK]

    def outcome(self):
        ring, modules = PacketRing(self.modules, self.interfaces, 1 << self.frame_bits, self.form), []
        size = self.form.packet.itemsize
        for event in self.events:
            if event is TICK:
                closed = ring.tick()
            else:
                packets = np.frombuffer(event.payload[:size].ljust(size), self.form.packet)
                closed = ring.add(packets, np.array([len(event.payload)]), np.array([event.socket]))
            modules += [(descriptor.tobytes(), ring.pixels(descriptor).tobytes()) for descriptor in closed]
        assert ring.opened.sum() == len(modules)
        return Outcome(modules, ring.counts.tolist())


TIME_OUT = [TICK] * CLOSING_TICKS


def ascending(form):
    traffic = Traffic(form)
    return traffic.send(traffic.frame(1), traffic.frame(2))


def centre_out(form):
    traffic = Traffic(form, interfaces=2)
    order = np.argsort(abs(np.arange(form.packets) - (form.packets - 1) / 2), kind="stable")
    return traffic.send(*([packets[n] for n in order] for packets in map(traffic.frame, (7, 8))))


def shuffled(form):
    """Across two frames, of which the later begins first."""
    traffic = Traffic(form)
    first, *rest = traffic.frame(2**32) + traffic.frame(2**32 - 1)
    return traffic.send([first], traffic.shuffled(rest))


def interleaved(form):
    traffic = Traffic(form, modules=8, interfaces=2)
    return traffic.send(traffic.shuffled([packet for n in (0, 2, 5, 7) for packet in traffic.frame(n + 1, n)]))


def lost(form):
    """Frame 1 closes when 3 begins, and 3 and 4 on the time-out."""
    traffic = Traffic(form)
    one, two, three, four = map(traffic.frame, (1, 2, 3, 4))
    return traffic.send(one[1:], two, three[:-1], four[2:3], [TICK], four[5:6], [TICK], four[:1], TIME_OUT)


def repeated(form):
    traffic = Traffic(form)
    packets = traffic.frame(1)
    other = traffic.frame(9)[2].changed(frame=1)
    return traffic.send(packets[:3], [packets[0], other], packets[3:], packets[-1:])


def late(form):
    traffic = Traffic(form)
    old, new = traffic.frame(20), traffic.frame(22)
    oldest = old[0].changed(frame=22 - LATE_FRAMES)
    return traffic.send(old[1:], traffic.frame(21), new[:-1], [old[0], oldest], TIME_OUT, new[-1:], TIME_OUT)


def truncated(form):
    """Then some that are too long, and at last the frame's other packets."""
    traffic, size = Traffic(form), form.packet.itemsize
    first, *rest = traffic.frame(1)
    lengths = 1, 48, 64, 112, size - 64, size - 1, size + 1, size + 16, size + 64, 2 * size - 48, 3 * size - 96
    return traffic.send(rest[:1], map(first.resized, lengths), rest[1:], TIME_OUT)


def spoilt_in_every_way(packet):
    """Copies that are short, foreign or misaddressed, in each combination. Each must be counted only once."""
    copies = [packet, packet.resized(99)]
    copies += [copy.changed(version=1) for copy in copies]
    copies += [copy._replace(socket=16) for copy in copies]
    return copies[1:]


def foreign(form):
    traffic = Traffic(form, modules=3, interfaces=2)
    packet = traffic.frame(50)[0]
    strangers = [packet.changed(detector_type=1), packet.changed(version=3), *spoilt_in_every_way(packet)]
    strangers += [packet.changed(packet=n) for n in (form.packets // 2, form.packets, 2**31)]
    strangers += [packet._replace(socket=n) for n in (6, 2**15)]
    return traffic.send(traffic.shuffled(strangers + traffic.frame(1, 2)))


def renumbered(form):
    """Jumps, by the ring's size among others; a restart; and after a pause, the last number again."""
    traffic = Traffic(form)
    numbers = 100, 101, 103, 103 + (1 << FRAME_BITS), 2**40 + 135, 2**64 - 1, 0, 10, 9 - LATE_FRAMES
    traffic.send(*(traffic.frame(number)[n % 4 :: 4] for n, number in enumerate(numbers)))
    return traffic.send(TIME_OUT, traffic.frame(1))


def short_acquisitions(form):
    """Each counts from 1. The second comes after a pause, and the third at once."""
    traffic = Traffic(form)
    both = traffic.frame(1) + traffic.frame(2)
    return traffic.send(both, TIME_OUT, both, both, TIME_OUT)


def wrapping(form):
    """Slots are used again, with other packets missing. The ticks give the reader time."""
    traffic = Traffic(form, modules=2)
    frames = range((1 << FRAME_BITS) + 3)
    singles = ([traffic.frame(n, 1)[(n + (n >> FRAME_BITS)) % 8], TICK] for n in frames)
    return traffic.send(traffic.frame(0), *singles, TIME_OUT)


def chaotic(form, seed=0):
    traffic = Traffic(form, modules=3, interfaces=1 + seed % 2, seed=seed)
    rng, number, timed = traffic.rng, 30, []
    for turn in range(6):
        number += int(rng.choice([1, 1, 1, 1, 2, -3, -12 * (number > 20)]))
        for packet in (packet for module in range(3) for packet in traffic.frame(number, module)):
            for _ in range(rng.choice([0, 1, 2], p=[0.04, 0.9, 0.06])):
                cut = packet.resized(rng.integers(1, len(packet.payload))) if rng.random() < 0.03 else packet
                timed.append((turn + rng.exponential(0.5), cut))
        timed += [(turn + rng.random(), TICK)] * rng.choice([0, 0, 1, 2])
    return traffic.send([event for _, event in sorted(timed, key=lambda pair: pair[0])], TIME_OUT)


CASES = {
    case.__name__: case
    for case in (
        *(ascending, centre_out, shuffled, interleaved, lost, repeated, late, short_acquisitions),
        *(truncated, foreign, renumbered, wrapping, chaotic),
    )
}


def wrapping_a_ring_of(frame_bits):
    """The last of eight modules goes round its ring, so that every bit of a slot's number is used."""
    traffic = Traffic(SMALL, modules=8, frame_bits=frame_bits)
    singles = (traffic.frame(n, 7)[(n + (n >> frame_bits)) % SMALL.packets] for n in range((1 << frame_bits) + 3))
    return traffic.send(singles, TIME_OUT)


def jumping_by_every_bit():
    """Each jump would pass for the same frame, the next or a late one, if one bit of the difference were ignored."""
    traffic, number = Traffic(SMALL), 0
    for bit in range(4, 64):
        for nearly in 0, 1, -1, -2:
            for step in 2**bit + nearly, -(2**bit) + nearly:
                number = (number + step) % 2**64
                traffic.send(traffic.frame(number)[:1])
    return traffic.send(TIME_OUT)


# These open too many frames for modules of the true size, or for cocotb.
LONG_CASES = {f"ring of {1 << bits}": partial(wrapping_a_ring_of, bits) for bits in (7, MAX_FRAME_BITS)}
LONG_CASES["jumps"] = jumping_by_every_bit


def check_survivors(traffic, outcome, spoilt=0):
    """Checks that each sound packet that met a full buffer was counted as dropped, or came out in its place."""
    used, dropped = 0, outcome.counts[Fate.NO_ROOM]
    for record, pixels in outcome.modules:
        (descriptor,) = np.frombuffer(record, DESCRIPTOR)
        right = traffic.pixels(int(descriptor["frame"]), int(descriptor["module"]))
        traffic.form.blank_missing(right, descriptor)
        assert pixels == right.tobytes()
        used += np.count_nonzero(~traffic.form.missing(descriptor))
    assert used == outcome.counts[Fate.USED] >= BUFFERED_PACKETS // 2
    assert used + dropped + spoilt == sum(outcome.counts) == traffic.sent
    assert dropped
