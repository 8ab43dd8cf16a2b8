"""Stands in for a network kernel, so that its driver can be timed.

It scans each frame on the CPU, remembers the scan, and counts its own time apart from the host's.
"""

import time
from collections import defaultdict
from functools import cache

import numpy as np

from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, Search
from mpfast.fpga import layout
from mpfast.fpga.interface import MAPS, RING_STRIPES, STATUS, Flag, NetworkKernel
from mpfast.fpga.network import (
    COMMAND,
    LOG_ENTRY,
    LOGGED_MODULES,
    ORDER,
    ORDER_CAPACITY,
    ORDER_WORDS,
    QUEUED_ORDERS,
    QUEUES_ORDERS,
    RESULT_SHIFTS,
    STATE,
)
from mpfast.fpga.network_driver import PIECE_BYTES, RING, NetworkBackend
from mpfast.fpga.runtimes.interface import Bank, KernelRun, Runtime, Unit
from mpfast.fpga.runtimes.simulated_card import HBM_CHANNEL
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.sources.packets import USUAL_DAQ_INFO

SHAPE = JUNGFRAU_MODULE.shape


class SharedBuffer:
    """Memory that the host and the stand-in share. Nothing is copied, since transfers are the card's work."""

    def __init__(self, memory):
        self.host = memory

    def to_card(self, size, offset=0):
        pass

    from_card = to_card


class StandInCard(Unit, KernelRun):
    """Holds all of `frames` in its ring, so that any of them can be made to arrive. It serves any number of runs."""

    def __init__(self, frames):
        super().__init__(NetworkKernel("adaptive"), "stand-in", defaultdict(lambda: Bank(0, HBM_CHANNEL)))
        self.modules, self.slots = len(frames[0]) // SHAPE[0], np.reshape(frames, (-1, *SHAPE))
        pieces = self.slots.reshape(-1).view(f"V{PIECE_BYTES}").reshape(-1, RING_STRIPES)
        self.ring = {name: pieces[:, stripe].copy().view(np.uint8) for stripe, name in enumerate(RING)}
        self.seconds, self.scan_once = 0.0, cache(self.scan)

    def new_backend(self):
        """Returns a driver for another run, and starts the card's own time from zero."""
        self.seconds = 0.0
        return NetworkBackend("fpga", Runtime("a stand-in", [self]), self)

    def allocate(self, argument, size):
        return SharedBuffer(self.ring[argument] if argument in RING else np.zeros(size, np.uint8))

    def start(self, buffers, scalars):
        self.memory = {name: buffer.host for name, buffer in buffers.items()}
        self.state = self.memory["reports"][: STATE.itemsize].view(STATE)[0]
        self.command = self.memory["commands"][: COMMAND.itemsize].view(COMMAND)[0]
        self.log = self.memory["reports"].view(LOG_ENTRY)["descriptor"][1:]
        self.state["flags"] = int(Flag.WRITTEN) | QUEUES_ORDERS
        return self

    def arrive(self, frames):
        """Logs these frames as closed. They are given by their places among those in the ring."""
        started = time.thread_time()
        for frame in frames:
            for module in range(self.modules):
                closed = int(self.state["closed"])
                number, slot = closed // self.modules, frame * self.modules + module
                self.log[closed % LOGGED_MODULES] = number, 0, USUAL_DAQ_INFO, number, slot, module, 0xFF
                self.state["closed"] += 1
        self.seconds += time.thread_time() - started

    def proceed(self):
        started, command = time.thread_time(), self.command.copy()
        while command["orders"] != self.state["finished"]:
            number = (int(self.state["finished"]) + 1) % 2**16
            self.carry_out(number % QUEUED_ORDERS)
            self.state["finished"] = number
        self.state["drained"] = not command["listening"]
        self.seconds += time.thread_time() - started

    def carry_out(self, place):
        words = self.memory["commands"].view(LOG_ENTRY)[1 + place * ORDER_WORDS :]
        order = words.view(np.uint8)[: ORDER.itemsize].view(ORDER)[0]
        names = "conversion", "threshold", "margin", "thumbnail_shift", "background", "use_background"
        settings, scan = order[list(names)].item(), self.scan if order["use_background"] else self.scan_once
        slots = words["descriptor"]["slot"][1 : order["last_frame"] + 2]
        results = {name: self.memory[name][place << shift :] for name, shift in RESULT_SHIFTS.items()}
        self.store([scan(int(slot), *settings) for slot in slots], results)

    def wait(self, clocks):
        pass

    def scan(self, slot, conversion, threshold, margin, shift, background, use_background):
        def plane(name, place):
            return self.memory[name].view(np.uint16).reshape(-1, *SHAPE)[place]

        maps = np.reshape([plane(name, conversion) for name in MAPS], (2, -1, *SHAPE))
        background = plane("background0", background) if use_background else None
        search = Search("adaptive", threshold, margin, background, PHOTON_CONDITIONING, shift)
        return CpuBackend().scan([Exposure(self.slots[slot], None, Conversion(*maps))], search)[0]

    def store(self, scans, results):
        thumbnails = np.frombuffer(results["thumbnails"], layout.thumbnail_type(SHAPE), len(scans))
        patches = np.concatenate([scan.patches for scan in scans]).reshape(-1)
        results["patches"].view(np.uint16)[: patches.size] = patches
        for frame, (records, _, thumbnail) in enumerate(scans):
            results["status"].view(STATUS)[frame] = len(records), Flag.WRITTEN
            results["records"].view(np.uint16).reshape(-1, ORDER_CAPACITY, 2)[frame, : len(records)] = records
            thumbnails[frame] = tuple(thumbnail)
