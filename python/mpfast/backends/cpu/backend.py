"""Runs the Numba kernels, a frame to a thread."""

import threading
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple, cast

import numpy as np

from mpfast.backends.arithmetic import PATCH_COLUMNS, PATCH_ROWS
from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.batch import BATCH_FRAMES, examine_batch, suits_batch
from mpfast.backends.cpu.condition import condition, unconditioned
from mpfast.backends.cpu.convert import convert
from mpfast.backends.cpu.gather import gather
from mpfast.backends.cpu.median import listed, median, median_network
from mpfast.backends.cpu.paper import paper
from mpfast.backends.cpu.source import LANES, KernelInput
from mpfast.backends.cpu.thumbnail import make_thumbnail
from mpfast.backends.cpu.window import ScanInput
from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Examination,
    Examined,
    Exposure,
    KeyPoints,
    Plane,
    Records,
    RemotePixels,
    Scan,
    Search,
    Thumbnail,
    read_only,
    thumbnail_shape,
    usual_capacity,
)
from mpfast.backends.reference import ReferenceBackend
from mpfast.support.threads import map_now

BATCH_BYTES = 32 << 20  # for each thread; frames that wait longer fall out of the cache
IN_MEMORY_FRAMES = 125  # a long batch spreads the cost of Python


class CpuBackend(Backend):
    name = "cpu"
    scans_on_host = True

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.batch_size = 1 if threads == 1 else 2 * threads
        self._scratch = threading.local()  # a large array would be mapped afresh for every frame

    def batch_for(self, frame_bytes: int, in_memory: bool = False) -> int:
        if in_memory:
            return IN_MEMORY_FRAMES
        return max(self.batch_size, self.threads * min(BATCH_FRAMES, BATCH_BYTES // frame_bytes))

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        if frames[0].stored.shape[1] < LANES:
            return ReferenceBackend().search(frames, search, capacity)
        return map_now(
            lambda frame: _pass(self._levels(frame, search), search, capacity, (0, 0))[0], frames, self.threads
        )

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        if frame.stored.shape[1] < LANES:
            return ReferenceBackend().make_thumbnail(frame, search)
        cells, steps = np.empty(thumbnail_shape(frame.stored.shape), np.uint16), np.zeros(2, np.int64)
        make_thumbnail(_whole(self._levels(frame, search, whole=True), search), search.thumbnail_shift, cells, steps)
        return Thumbnail(cells, *steps.tolist())

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        if frames[0].stored.shape[1] < LANES:
            return super().scan(frames, search)

        def scan_frame(frame: Exposure) -> Scan:
            levels, shape = self._levels(frame, search), frame.stored.shape
            points, thumbnail = _pass(levels, search, usual_capacity(shape[0] * shape[1]), thumbnail_shape(shape))
            records = (_pass(levels, search, points.found, (0, 0))[0] if points.overflow else points).records
            if not frame.conversion:
                return Scan(records, None, thumbnail)
            patches = np.empty((len(records), PATCH_ROWS, PATCH_COLUMNS), np.uint16)
            gather(levels.frame.pixels, records, patches)
            return Scan(records, patches, thumbnail)

        return map_now(scan_frame, frames, self.threads)

    def examine(self, frames: Sequence[Exposure], search: Search, examination: Examination) -> list[Examined]:
        one_by_one = super().examine
        if not self.scans_on_host or any(isinstance(frame.stored, RemotePixels) for frame in frames):
            return one_by_one(frames, search, examination)
        batched = all(suits_batch(frame, search) for frame in frames)

        def examine_share(share: Sequence[Exposure]) -> list[Examined]:
            if not batched:
                return one_by_one(share, search, examination)
            found = examine_batch(share, scan_input(share[0], search), search, examination, self._room(share[0]))
            return [own or one_by_one([frame], search, examination)[0] for frame, own in zip(share, found, strict=True)]

        size = -(-len(frames) // self.threads) if batched else 1
        shares = [frames[start : start + size] for start in range(0, len(frames), size)]
        return list(chain.from_iterable(map_now(examine_share, shares, self.threads)))

    def _room(self, frame: Exposure) -> tuple[Records, Plane]:
        """Returns this thread's memory for the key points and the thumbnail of such a frame."""
        if getattr(self._scratch, "shape", None) != (shape := frame.stored.shape):
            records = np.empty((usual_capacity(shape[0] * shape[1]), 2), np.uint16)
            self._scratch.shape, self._scratch.room = shape, (records, np.empty(thumbnail_shape(shape), np.uint16))
        return cast(tuple[Records, Plane], self._scratch.room)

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


def _pass(levels: _Levels, search: Search, capacity: int, shape: tuple[int, int]) -> tuple[KeyPoints, Thumbnail]:
    """The key points, and a thumbnail of this `shape`."""
    records, cells, steps = np.empty((capacity, 2), np.uint16), np.empty(shape, np.uint16), np.zeros(2, np.int64)
    if search.rule == "paper":
        found = paper(source := _whole(levels, search), search.threshold, records)
        make_thumbnail(source, search.thumbnail_shift, cells, steps)
    else:
        given = scan_input(levels.frame, search, levels.max_valid)
        found = adaptive(given, search.margin, search.threshold, records, search.thumbnail_shift, cells, steps, True)
    return KeyPoints(found, records[:found].copy()), Thumbnail(cells, *steps.tolist())
