"""Makes frames of the modules that a ring of JUNGFRAU packets has closed, on the host or on a card."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import RemotePixels
from mpfast.errors import InputError, UnreadableFrame
from mpfast.jungfrau.packets import DESCRIPTOR, JUNGFRAU_MODULE, LATE_FRAMES, MISSING_PIXEL, ModuleFormat
from mpfast.live.arrivals import Arrival, InRing, SeriesSetup
from mpfast.live.packed import Packed
from mpfast.live.sources.interface import Arrivals, LiveSource, Numbering
from mpfast.live.unpacker import Unpacker
from mpfast.support.frame_buffers import FrameBuffers

TICK_SECONDS = 0.2
PATIENCE_TICKS = 5  # for a frame's other modules; longer than the ring waits for a module's other packets
MOST_INCOMPLETE = 64  # frames
USUAL_DAQ_INFO = 0xF00  # storage cell 15, in normal gain
READOUT_MODES = [cell << 8 | high_gain for high_gain in (0, 1) for cell in reversed(range(16))]
SHOT_VALUES = {"frame": "/sls/frame_number", "bunch_id": "/sls/bunch_id", "daq_info": "/sls/daq_info"}  # by field
NO_ROWS = np.empty(0, np.intp)


class ClosedModule(NamedTuple):
    """One module of one frame, to which the ring will add no more packets."""

    descriptor: np.void
    pixels: RemotePixels  # with missing rows as `MISSING_PIXEL`; any thread may fetch them
    doubt: str = ""  # why its pixels may be wrong, so that its frame may not be a miss


class PacketReceiver(ABC):
    """Base class for a ring of packets and the network that feeds it.

    Its `modules` are stacked along the rows, and each has the shape of `form`.
    """

    modules: int
    form: ModuleFormat = JUNGFRAU_MODULE
    frames: int  # the slots of each module
    is_remote: bool  # frames stay in the ring until they are needed; otherwise they are copied out at once

    @abstractmethod
    def closed(self) -> list[ClosedModule]:
        """Returns the modules that have closed since the last call. It waits for one tick at most."""

    @abstractmethod
    def finish(self) -> list[ClosedModule]:
        """Takes the packets that still wait, and closes every module. Call it until it returns none."""

    @abstractmethod
    def fates(self) -> dict[str, int]:
        """Returns how many packets have met each fate, `used` included. Any thread may ask."""

    def warnings(self) -> dict[str, str]:
        """Returns what the user should be told about the network, by topic. Any thread may ask."""
        return {}

    def accounts(self) -> dict[str, Any]:
        """Returns what it adds to the summary's `live`. Any thread may ask."""
        return {}

    def close(self) -> None:  # noqa: B027 (optional)
        """Frees the ring and the network, once no slot is needed any more."""


class _AbsentModule(RemotePixels):
    """Stands in for a module of which no packet arrived."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape

    def copy_to_host(self) -> NDArray[Any]:
        return np.full(self.shape, MISSING_PIXEL, np.uint16)


class _StackedModules(RemotePixels):
    """Presents a frame's modules as one array, without fetching any until it is asked for."""

    def __init__(self, modules: Sequence[RemotePixels], buffers: FrameBuffers) -> None:
        self._buffers = buffers
        self._modules, (self._rows, columns) = modules, modules[0].shape
        self.shape = len(modules) * self._rows, columns

    def __getitem__(self, rows: slice) -> RemotePixels:
        return self._modules[int(rows.start) // self._rows]

    def copy_to_host(self) -> NDArray[Any]:
        pixels = self._buffers.empty(self.shape, np.uint16)
        for module, rows in zip(self._modules, pixels.reshape(len(self._modules), self._rows, -1), strict=True):
            module.copy_into(rows)
        return pixels


@dataclass
class _Gathering:
    """Holds the modules of one frame that have closed so far."""

    first: np.void  # the descriptor
    tick: int
    modules: dict[int, ClosedModule] = field(default_factory=dict)


class PacketSource(LiveSource):
    """Puts a receiver's modules together into frames. A frame that lacks some is handed on after a second."""

    def __init__(self, name: str, receiver: PacketReceiver) -> None:
        super().__init__(name)
        self._receiver, self._gathering = receiver, dict[int, _Gathering]()
        self._most_incomplete = min(receiver.frames // 4, MOST_INCOMPLETE) if receiver.is_remote else MOST_INCOMPLETE
        self.most_waiting = receiver.frames // 2 if receiver.is_remote else None
        rows, columns = receiver.form.shape
        self._shape = receiver.modules * rows // JUNGFRAU_MODULE.shape[0], JUNGFRAU_MODULE.shape[0], columns
        self._absent = ClosedModule(np.zeros(1, DESCRIPTOR)[0], _AbsentModule(receiver.form.shape))
        self._series, self._numbering = SeriesSetup(""), Numbering(0, self.counts)
        self._buffers = FrameBuffers()

    def prepare(self, unpacker: Unpacker) -> None:
        """Refuses a calibration that fits no storage cell."""
        if not unpacker.detectors.takes_raw:
            raise InputError("JUNGFRAU's packets hold raw frames: give --pedestal, --gain-map and --photon-energy")
        refusals = []
        for daq_info in READOUT_MODES:
            try:
                unpacker.conversion_for(self._series, self._shape, daq_info)
                return
            except InputError as error:
                refusals.append(error)
        raise min(refusals, key=lambda error: "storage cell" in str(error))

    def arrivals(self, stop: Event) -> Arrivals:
        tick, ticked = 0, time.monotonic()
        while not stop.is_set():
            closed = self._receiver.closed()
            if time.monotonic() - ticked >= TICK_SECONDS:  # one at a time, so that a stall of ours blames no module
                tick, ticked = tick + 1, time.monotonic()
            yield from self._gather(closed, tick)
        while closed := self._receiver.finish():
            yield from self._gather(closed, tick)
        yield from map(self._arrival, list(self._gathering))

    def accounts(self) -> dict[str, Any]:
        fates, own = self._receiver.fates(), ("incomplete_frames", "lost_packets", "overwritten")
        packets = {"packets": {"received": sum(fates.values())} | fates}
        return packets | {name: self.counts[name] for name in own} | self._receiver.accounts()

    def warnings(self) -> dict[str, str]:
        return self._receiver.warnings()

    def close(self) -> None:
        self._receiver.close()

    def _gather(self, closed: Sequence[ClosedModule], tick: int) -> Arrivals:
        """Adds modules to their frames, and yields the frames that are complete or have waited too long, in order."""
        for module in closed:
            number, place = int(module.descriptor["frame"]), int(module.descriptor["module"])
            if number in self._gathering and place in self._gathering[number].modules:  # the numbers began again
                yield self._arrival(number)
            if not self._receiver.is_remote:
                with suppress(UnreadableFrame):  # reported with its frame
                    module.pixels.fetch()
            if number not in self._gathering:
                self._gathering[number] = _Gathering(module.descriptor, tick)
            self._gathering[number].modules[place] = module
        for number, frame in list(self._gathering.items()):
            is_late = tick - frame.tick > PATIENCE_TICKS or len(self._gathering) > self._most_incomplete
            if len(frame.modules) < self._receiver.modules and not is_late:
                break
            yield self._arrival(number)

    def _arrival(self, number: int) -> Arrival:
        frame, receiver, image_id = self._gathering.pop(number), self._receiver, number % 2**63
        closed = [frame.modules.get(place, self._absent) for place in range(receiver.modules)]
        descriptors, modules, doubts = zip(*closed, strict=True)
        stacked = _StackedModules(modules, self._buffers) if len(modules) > 1 else modules[0]
        lost_rows = NO_ROWS if all(map(receiver.form.is_whole, descriptors)) else self._count_lost(descriptors)
        pixels: Packed | InRing = InRing(self._shape, stacked, lost_rows, doubt=next(filter(None, doubts), ""))
        if not receiver.is_remote:
            with suppress(UnreadableFrame):
                pixels = Packed(self._shape, "<u2", "", b"".join(module.fetch().data for module in modules))
        self._count(image_id)
        values = {path: np.array(frame.first[name]) for name, path in SHOT_VALUES.items()}
        return Arrival(self._series, image_id, {"": pixels}, None, values, int(frame.first["daq_info"]))

    def _count_lost(self, descriptors: Sequence[np.void]) -> NDArray[np.intp]:
        """Counts an incomplete frame and its lost packets, and returns the rows that those held."""
        lost = np.concatenate([self._receiver.form.missing(descriptor) for descriptor in descriptors])
        self.counts.update(lost_packets=int(lost.sum()), incomplete_frames=int(lost.any()))
        return np.flatnonzero(lost.repeat(self._receiver.form.packet_rows))

    def _count(self, number: int) -> None:
        """Counts a frame, and begins a new series if the numbers have begun again."""
        numbering = self._numbering
        is_far_behind = number < numbering.next - self._most_incomplete - LATE_FRAMES
        is_restart = (number == numbering.first or is_far_behind) and not numbering.gap_at(number)
        if is_restart or not self.counts["series"]:
            self.counts["series"] += 1
            self._series, self._numbering = (
                SeriesSetup(f"series_{self.counts['series']}"),
                Numbering(number, self.counts),
            )
        self._numbering.add(number)
