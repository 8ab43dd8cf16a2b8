"""Measures what a network kernel leaves to the host in `mpfast live`: the time for a miss, and the bytes over PCIe.

The card is a stand-in behind the real driver. The `cpu` backend takes the packets from sockets, or whole modules.
Each figure is the difference between a long run and a short one, which leaves out the start and the end.
The settings are the default ones, so the time includes saving the blanks that the margin keeps and the audit samples.
"""

import argparse
import socket
import threading
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from markdown_table import print_markdown
from stand_in_card import SHAPE, StandInCard

from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.guarded import GuardedBackend
from mpfast.backends.interface import RemotePixels
from mpfast.backends.options import DeviceOptions
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.session import run_live
from mpfast.live.sources.card import CardReceiver
from mpfast.live.sources.packets import ClosedModule, PacketSource
from mpfast.live.sources.udp import UdpReceiver
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions
from mpfast.support.garbage import collect_garbage_seldom

ADU_PER_PHOTON = 12.4 * 41
BLANKS, HITS = 250, 25  # different frames: enough for the margin to keep about its true share of the blanks
SPOTS = 100  # of a hit
AT_ONCE, AHEAD = 16, 48  # frames between two looks at the log, and that may wait to be recorded
HIT_STEP = 20  # one frame in so many is a hit, in the runs that have hits
CARD_BLOCKS = 6  # by which the long run exceeds the short one; with fewer, the noise of the start outweighs the frames
HOST = "127.0.0.1"


def simulate(modules, photons):
    """Returns pedestals, and raw frames with the blanks before the hits.

    Each has a ring of solvent scatter, with `photons` a pixel at its brightest.
    """
    rng, shape = np.random.default_rng(0), (modules * SHAPE[0], SHAPE[1])
    pedestals = np.array([rng.normal(mean, 200, shape) for mean in (2400, 14300, 14800)])
    radius = np.hypot(*(np.indices(shape).T - np.divide(shape, 2)).T) / np.hypot(*shape)
    scatter = photons * (0.2 + 0.8 * np.exp(-0.5 * ((radius - 0.3) / 0.07) ** 2))
    frames = np.empty((BLANKS + HITS, *shape), np.uint16)
    for number in range(BLANKS + HITS):
        mean = scatter * rng.uniform(0.8, 1.2)
        for row, column in rng.integers(0, np.subtract(shape, 3), (SPOTS * (number >= BLANKS), 2)):
            mean[row : row + 3, column : column + 3] += 4 * np.outer([1, 2, 1], [1, 2, 1])
        adu = rng.poisson(mean) * ADU_PER_PHOTON + rng.normal(pedestals[0], 12)
        frames[number] = adu.clip(1, 0x3FFE)
    return pedestals, frames


class OnHost(RemotePixels):
    """Holds a module's pixels that are on the host already."""

    def __init__(self, pixels):
        self.shape, self.fetched = pixels.shape, pixels


class Sender:
    """Gives out the frames of `order`, no faster than the host records them."""

    def __init__(self, order):
        self.order, self.sent, self.stop, self.counts = order, 0, threading.Event(), Counter()

    def next(self, count):
        while self.sent - sum(self.counts[decision] for decision in ("hit", "miss", "unjudged")) > AHEAD:
            time.sleep(0.005)
        numbers = range(self.sent, min(self.sent + count, len(self.order)))
        self.sent = numbers.stop
        if self.sent == len(self.order):
            self.stop.set()
        return {number: self.order[number] for number in numbers}


class FromCard(CardReceiver):
    """Receives from the stand-in card, which scans the frames where they lie."""

    def __init__(self, card, sender):
        self.card, self.sender, driver = card, sender, card.new_backend()
        super().__init__(driver, card.modules, 1)
        self.backend = GuardedBackend(driver, CpuBackend(), DeviceOptions().cross_check)

    @property
    def others_seconds(self):
        return self.card.seconds

    def _wait(self):
        self.card.arrive(self.sender.next(AT_ONCE).values())


class FromMemory(FromCard):
    """Hands whole modules to the `cpu` backend, at no cost for receiving them."""

    is_remote = False

    def __init__(self, card, sender):
        super().__init__(card, sender)
        self.backend = CpuBackend()

    def _take(self):
        return [ClosedModule(each, OnHost(self.card.slots[each["slot"]])) for each, *_ in super()._take()]


class FromSockets(UdpReceiver):
    """Sends itself each frame over loopback, in bursts that the sockets can hold."""

    def __init__(self, card, sender):
        super().__init__(HOST, [0] * card.modules)
        self.pixels = card.slots.reshape(-1, card.modules, *SHAPE)
        self.sender, self.backend, self.others_seconds = sender, CpuBackend(), 0.0

    def closed(self):
        ((number, frame),), closed, started = self.sender.next(1).items(), [], time.thread_time()
        cuts = [JUNGFRAU_MODULE.cut(module, number)[0] for module in self.pixels[frame]]
        burst = self.sockets.buffer_bytes // (3 * cuts[0].itemsize)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as own:
            for first in range(0, JUNGFRAU_MODULE.packets, burst):
                for packets, port in zip(cuts, self.ports, strict=True):
                    for packet in packets[first : first + burst]:
                        own.sendto(packet.tobytes(), (HOST, port))
                self.others_seconds += time.thread_time() - started
                closed += super().closed()
                started = time.thread_time()
        return closed


def run(way, card, options, count, hits):
    """Returns the host's CPU seconds, the bytes that crossed PCIe, and how many frames the margin kept."""
    is_hit = [hits and number > LEARNING_FRAMES and not number % HIT_STEP for number in range(count)]
    sender = Sender([BLANKS + n // HIT_STEP % HITS if hit else n % BLANKS for n, hit in enumerate(is_hit)])
    source = PacketSource("packets", receiver := way(card, sender))
    sender.counts, backend = source.counts, receiver.backend
    with TemporaryDirectory() as folder, patch("mpfast.live.session.choose_backend", return_value=(backend, "")):
        started = time.process_time()
        run_live(source, Path(folder, "out"), options, threads=1, stop=sender.stop, wait=True, finish=False)
        seconds, moved = time.process_time() - started - receiver.others_seconds, Counter(backend.counters())
    assert (source.counts["hit"], source.counts["learning"]) == (sum(is_hit), LEARNING_FRAMES), source.counts
    assert not source.counts["behind"] + source.counts["overwritten"], source.counts
    assert not backend.failure
    return np.array(
        [seconds, moved["bytes_sent"] + moved["bytes_fetched"], source.counts["unjudged"] - LEARNING_FRAMES]
    )


def a_frame(way, card, options, hits=False, rounds=1):
    """Returns the figures of `run` for one frame. Each is the least of so many `rounds`."""
    first = LEARNING_FRAMES + BLOCK_FRAMES + 100  # past the frames that are held for a second look
    counts = first, first + (CARD_BLOCKS if way is FromCard else 2) * BLOCK_FRAMES
    short, long = np.min([[run(way, card, options, n, hits) for n in counts] for _ in range(rounds)], axis=0)
    return (long - short) / (counts[1] - counts[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--card-only", action="store_true", help="leave out the slow runs of the cpu backend")
    arguments = parser.parse_args()
    collect_garbage_seldom()  # as the command does
    rounds, rows = arguments.rounds, []
    ways = {} if arguments.card_only else {FromSockets: "cpu, from sockets", FromMemory: "cpu, from memory"}
    for modules, photons in (1, 0.3), (1, 5), (5, 0.3), (5, 5):
        pedestals, frames = simulate(modules, photons)
        card = StandInCard(frames)
        with TemporaryDirectory() as folder:
            np.save(path := Path(folder, "pedestal.npy"), pedestals)
            options = InputOptions(pedestal=path, photon_energy=12400)
            wire = modules * JUNGFRAU_MODULE.packets * JUNGFRAU_MODULE.packet.itemsize
            moved = a_frame(FromCard, card, options, hits=True)[1] / wire
            host, _, kept = a_frame(FromCard, card, options, rounds=rounds)
            others = [a_frame(way, card, options, rounds=rounds)[0] for way in ways]
        shares = (f"{1e6 * cpu:.0f} ({host / cpu:.0%})" for cpu in others)
        rows.append((str(modules), str(photons), f"{1e6 * host:.0f}", *shares, f"{kept:.1%}", f"{moved:.1%}"))
    header = "Modules", "Photons a pixel", "With a card", *ways.values(), "Kept in the margin", "PCIe at 5% hits"
    print_markdown("CPU microseconds a miss (the card's share), and bytes over those on the wire", header, rows)


if __name__ == "__main__":
    main()
