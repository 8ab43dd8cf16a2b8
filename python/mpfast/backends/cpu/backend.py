"""Runs the Numba kernels, a frame to a thread."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from mpfast.backends.arithmetic import PATCH_COLUMNS, PATCH_ROWS
from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.condition import condition, unconditioned
from mpfast.backends.cpu.convert import convert
from mpfast.backends.cpu.gather import gather
from mpfast.backends.cpu.median import listed, median, median_network
from mpfast.backends.cpu.paper import paper
from mpfast.backends.cpu.source import LANES, KernelInput
from mpfast.backends.cpu.summary import summarise
from mpfast.backends.cpu.window import ScanInput
from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Exposure,
    KeyPoints,
    Plane,
    Scan,
    Search,
    Summary,
    read_only,
    summary_shape,
    usual_capacity,
)
from mpfast.backends.reference import ReferenceBackend
from mpfast.threads import map_now

BATCH_FRAMES, BATCH_BYTES = 16, 32 << 20  # for each thread; frames that wait longer fall out of the cache


class CpuBackend(Backend):
    name = "cpu"
    scans_on_host = True

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.batch_size = 1 if threads == 1 else 2 * threads
        self._scratch = threading.local()  # a large array would be mapped afresh for every frame

    def batch_for(self, frame_bytes: int) -> int:
        return max(self.batch_size, self.threads * min(BATCH_FRAMES, BATCH_BYTES // frame_bytes))

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        if frames[0].stored.shape[1] < LANES:
            return ReferenceBackend().search(frames, search, capacity)
        return map_now(
            lambda frame: _pass(self._levels(frame, search), search, capacity, (0, 0))[0], frames, self.threads
        )

    def summarise(self, frame: Exposure, search: Search) -> Summary:
        if frame.stored.shape[1] < LANES:
            return ReferenceBackend().summarise(frame, search)
        cells, steps = np.empty(summary_shape(frame.stored.shape), np.uint16), np.zeros(2, np.int64)
        summarise(_whole(self._levels(frame, search, whole=True), search), search.summary_shift, cells, steps)
        return Summary(cells, *steps.tolist())

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        if frames[0].stored.shape[1] < LANES:
            return super().scan(frames, search)

        def scan_frame(frame: Exposure) -> Scan:
            levels, shape = self._levels(frame, search), frame.stored.shape
            points, summary = _pass(levels, search, usual_capacity(shape[0] * shape[1]), summary_shape(shape))
            records = (_pass(levels, search, points.found, (0, 0))[0] if points.overflow else points).records
            if not frame.conversion:
                return Scan(records, None, summary)
            patches = np.empty((len(records), PATCH_ROWS, PATCH_COLUMNS), np.uint16)
            gather(levels.frame.pixels, records, patches)
            return Scan(records, patches, summary)

        return map_now(scan_frame, frames, self.threads)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        if frame.pixels.size < LANES:
            return ReferenceBackend().condition(frame, conditioning)
        out = np.empty(frame.stored.shape, np.uint16)
        _fill_levels(frame, conditioning, out)
        return out

    def _levels(self, frame: Exposure, search: Search, whole: bool = False) -> "_Levels":
        """Unless it is wanted `whole`, the adaptive rule conditions a frame as it goes."""
        limit = _limit_as_it_stands(frame, search)
        if limit is not None or not (whole or frame.conversion or search.rule == "paper"):
            return _Levels(frame, limit)
        plane = getattr(self._scratch, "plane", None)
        if plane is None or plane.shape != frame.stored.shape:
            plane = self._scratch.plane = np.empty(frame.stored.shape, np.uint16)
        _fill_levels(frame, search.conditioning, plane)
        return _Levels(Exposure(read_only(plane)), search.conditioning.ceiling)

    def median(self, frames: Sequence[Plane]) -> Plane:
        out = np.empty(frames[0].shape, np.uint16)
        flat, network = listed([read_only(frame).reshape(-1) for frame in frames]), median_network(len(frames))
        shares = list(pairwise(out.size * thread // self.threads for thread in range(self.threads + 1)))
        map_now(lambda share: median(flat, network, share[0], share[1], out.reshape(-1)), shares, self.threads)
        return out


class _Levels(NamedTuple):
    frame: Exposure
    max_valid: int | None  # None while it has yet to be conditioned


def _limit_as_it_stands(frame: Exposure, search: Search) -> int | None:
    """The kernel's `max_valid`, if it can take this frame's pixels without conditioning."""
    dtype = frame.stored.dtype
    fits = frame.invalid is None and not frame.conversion and (dtype.itemsize == 2 or search.rule == "paper")
    return search.conditioning.raw_limit(dtype) if fits else None


def _whole(levels: _Levels, search: Search) -> KernelInput:
    pixels = read_only(levels.frame.pixels)
    return KernelInput(pixels, search.plane, cast(int, levels.max_valid), search.only_masks, len(pixels))


def scan_input(frame: Exposure, search: Search, max_valid: int | None = None) -> ScanInput:
    """Of a frame that is not raw; or with their `max_valid`, of levels."""
    limit, recipe = _limit_as_it_stands(frame, search) if max_valid is None else max_valid, search.conditioning
    highest = recipe.ceiling if limit is None else limit
    return ScanInput(unconditioned(frame, recipe), limit is not None, search.plane, highest, search.only_masks)


def _fill_levels(frame: Exposure, conditioning: Conditioning, out: Plane) -> None:
    if frame.conversion:
        convert(*frame.arrays(), frame.conversion.pedestals, frame.conversion.factors, out)
    else:
        condition(unconditioned(frame, conditioning), out)


def _pass(levels: _Levels, search: Search, capacity: int, shape: tuple[int, int]) -> tuple[KeyPoints, Summary]:
    """The key points, and a summary of this `shape`."""
    records, cells, steps = np.empty((capacity, 2), np.uint16), np.empty(shape, np.uint16), np.zeros(2, np.int64)
    if search.rule == "paper":
        found = paper(source := _whole(levels, search), search.threshold, records)
        summarise(source, search.summary_shift, cells, steps)
    else:
        given = scan_input(levels.frame, search, levels.max_valid)
        found = adaptive(given, search.margin, search.threshold, records, search.summary_shift, cells, steps, True)
    return KeyPoints(found, records[:found].copy()), Summary(cells, *steps.tolist())
