"""Runs the Numba kernels, a frame to a thread."""

import threading
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mpfast.backends.arithmetic import PATCH_COLUMNS, PATCH_ROWS
from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.condition import condition, typed_conditioning
from mpfast.backends.cpu.convert import convert
from mpfast.backends.cpu.gather import gather
from mpfast.backends.cpu.median import listed, median, median_network
from mpfast.backends.cpu.paper import paper
from mpfast.backends.cpu.source import LANES, KernelInput
from mpfast.backends.cpu.summary import summarise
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
            lambda frame: _pass(self._source(frame, search), search, capacity, (0, 0))[0], frames, self.threads
        )

    def summarise(self, frame: Exposure, search: Search) -> Summary:
        if frame.stored.shape[1] < LANES:
            return ReferenceBackend().summarise(frame, search)
        cells, steps = np.empty(summary_shape(frame.stored.shape), np.uint16), np.zeros(2, np.int64)
        summarise(self._source(frame, search), search.summary_shift, cells, steps)
        return Summary(cells, *steps.tolist())

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        if frames[0].stored.shape[1] < LANES:
            return super().scan(frames, search)

        def scan_frame(frame: Exposure) -> Scan:
            source = self._source(frame, search)
            points, summary = _pass(
                source, search, usual_capacity(source.pixels.size), summary_shape(source.pixels.shape)
            )
            records = (_pass(source, search, points.found, (0, 0))[0] if points.overflow else points).records
            if not frame.conversion:
                return Scan(records, None, summary)
            patches = np.empty((len(records), PATCH_ROWS, PATCH_COLUMNS), np.uint16)
            gather(source.pixels, records, patches)
            return Scan(records, patches, summary)

        return map_now(scan_frame, frames, self.threads)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        if frame.pixels.size < LANES:
            return ReferenceBackend().condition(frame, conditioning)
        out = np.empty(frame.stored.shape, np.uint16)
        _fill_levels(frame, conditioning, out)
        return out

    def _source(self, frame: Exposure, search: Search) -> KernelInput:
        pixels, _, background = frame.arrays(search.background)
        if (limit := limit_as_it_stands(frame, search)) is not None:
            return KernelInput(pixels, background, limit, search.only_masks)
        plane = getattr(self._scratch, "plane", None)
        if plane is None or plane.shape != pixels.shape:
            plane = self._scratch.plane = np.empty(pixels.shape, np.uint16)
        _fill_levels(frame, search.conditioning, plane)
        return KernelInput(read_only(plane), background, search.conditioning.ceiling, search.only_masks)

    def median(self, frames: Sequence[Plane]) -> Plane:
        out = np.empty(frames[0].shape, np.uint16)
        flat, network = listed([read_only(frame).reshape(-1) for frame in frames]), median_network(len(frames))
        shares = list(pairwise(out.size * thread // self.threads for thread in range(self.threads + 1)))
        map_now(lambda share: median(flat, network, share[0], share[1], out.reshape(-1)), shares, self.threads)
        return out


def limit_as_it_stands(frame: Exposure, search: Search) -> int | None:
    """The kernel's `max_valid`, if it can take this frame's pixels without conditioning."""
    dtype = frame.stored.dtype
    fits = frame.invalid is None and not frame.conversion and (dtype.itemsize == 2 or search.rule == "paper")
    return search.conditioning.raw_limit(dtype) if fits else None


def _fill_levels(frame: Exposure, conditioning: Conditioning, out: Plane) -> None:
    pixels, invalid, _ = frame.arrays(None)
    if frame.conversion:
        convert(pixels, invalid, frame.conversion.pedestals, frame.conversion.factors, out)
    else:
        condition(pixels, invalid, typed_conditioning(conditioning, pixels.dtype), out)


def _pass(source: KernelInput, search: Search, capacity: int, shape: tuple[int, int]) -> tuple[KeyPoints, Summary]:
    """The key points, and a summary of this `shape`."""
    records, cells, steps = np.empty((capacity, 2), np.uint16), np.empty(shape, np.uint16), np.zeros(2, np.int64)
    if search.rule == "paper":
        found = paper(source, search.threshold, records)
        summarise(source, search.summary_shift, cells, steps)
    else:
        found = adaptive(source, search.margin, search.threshold, records, search.summary_shift, cells, steps)
    return KeyPoints(found, records[:found].copy()), Summary(cells, *steps.tolist())
