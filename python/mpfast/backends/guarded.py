"""Checks a sample of a device's work on the CPU, which takes over for good if the device fails."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Exposure,
    KeyPoints,
    Plane,
    RemotePixels,
    Scan,
    Search,
    Thumbnail,
)
from mpfast.backends.verify import compare_lists, compare_planes, compare_scans
from mpfast.errors import DeviceError

Result = TypeVar("Result")


class GuardedBackend(Backend):
    """A device of whose work the CPU repeats the share `cross_check`, and the CPU as its fallback."""

    def __init__(self, device: Backend, cpu: Backend, cross_check: float) -> None:
        self.name, self.description, self.batch_size = device.name, device.description, device.batch_size
        self.device, self.cpu, self.cross_check = device, cpu, cross_check
        self.threads = cpu.threads
        self._counts: Counter[str] = Counter()
        self._random, self._has_met_remote = np.random.default_rng(0), False

    def counters(self) -> dict[str, int]:
        return self.device.counters() | self._counts

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        def check(points: KeyPoints, frame: Exposure) -> str | None:
            return compare_lists(points, self.cpu.search([frame], search, capacity)[0])

        return self._searched(frames, search, lambda backend: backend.search(frames, search, capacity), check)

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        def check(scan: Scan, frame: Exposure) -> str | None:
            return compare_scans(scan, self.cpu.scan([frame], search)[0], frame)

        return self._searched(frames, search, lambda backend: backend.scan(frames, search), check)

    def _searched(
        self,
        frames: Sequence[Exposure],
        search: Search,
        work: Callable[[Backend], list[Result]],
        check: Callable[[Result, Exposure], str | None],
    ) -> list[Result]:
        """Has the device do the `work`, and checks a sample. If the device fails or has failed, the CPU does it."""
        if not self.failure and search.rule in self.device.rules:
            try:
                results = work(self.device)
                # Until the first frame that lies on the card, it may have left all the work to the CPU.
                remote = (at for at, frame in enumerate(frames) if isinstance(frame.stored, RemotePixels))
                first_remote = [] if self._has_met_remote else list(islice(remote, 1))
                self._has_met_remote |= bool(first_remote)
                for place in self._sampled("searches", len(frames), always=first_remote):
                    self._expect_none(check(results[place], frames[place]))
                return results
            except DeviceError as error:
                self.failure = str(error)
        self._counts["searches_on_cpu"] += len(frames)
        return work(self.cpu)

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        return self.cpu.make_thumbnail(frame, search)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        return self.cpu.condition(frame, conditioning)

    def median(self, frames: Sequence[Plane]) -> Plane:
        if not self.failure:
            try:
                plane = self.device.median(frames)
                # One wrong median would spoil many frames, and medians are few: all are checked.
                if self._sampled("medians", 1, always=[0]):
                    self._expect_none(compare_planes(plane, self.cpu.median(frames)))
                return plane
            except DeviceError as error:
                self.failure = str(error)
        self._counts["medians_on_cpu"] += 1
        return self.cpu.median(frames)

    def _sampled(self, work: str, count: int, always: list[int]) -> list[int]:
        """Returns the places of those among `count` pieces of work that the CPU is to check. The very first is one."""
        drawn = [place for place, draw in enumerate(self._random.random(count).tolist()) if draw < self.cross_check]
        first = [0] if count and not self._counts[work] else []
        sampled = sorted({*first, *always, *drawn}) if self.cross_check else []
        self._counts[work] += count
        self._counts[f"{work}_cross_checked"] += len(sampled)
        return sampled

    def _expect_none(self, difference: str | None) -> None:
        if difference:
            self.discredited = True
            raise DeviceError(f"a cross-check failed: {difference}")
