"""A device whose work is sampled on the CPU, which takes over for good once it fails."""

from collections import Counter
from collections.abc import Callable, Sequence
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
        if not self.failure and search.rule in self.device.rules:
            try:
                results = work(self.device)
                for frame, result in zip(frames, results, strict=True):
                    is_new = isinstance(frame.stored, RemotePixels) and not self._has_met_remote
                    self._has_met_remote |= is_new  # until then, a card may have left all to the CPU
                    if self._is_sampled("searches", always=is_new):
                        self._expect_none(check(result, frame))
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
                if self._is_sampled("medians", always=True):
                    self._expect_none(compare_planes(plane, self.cpu.median(frames)))
                return plane
            except DeviceError as error:
                self.failure = str(error)
        self._counts["medians_on_cpu"] += 1
        return self.cpu.median(frames)

    def _is_sampled(self, work: str, always: bool = False) -> bool:
        first = not self._counts[work]
        sampled = self.cross_check > 0 and (always or first or self._random.random() < self.cross_check)
        self._counts.update({work: 1, f"{work}_cross_checked": int(sampled)})
        return sampled

    def _expect_none(self, difference: str | None) -> None:
        if difference:
            self.discredited = True
            raise DeviceError(f"a cross-check failed: {difference}")
