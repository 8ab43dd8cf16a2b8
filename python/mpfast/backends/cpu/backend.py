"""The CPU backend's driver, which runs the Numba kernels with one frame on each thread."""

import threading
from collections.abc import Sequence
from itertools import chain, groupby, pairwise
from typing import cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import PATCH_COLUMNS, PATCH_ROWS
from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.batch import BATCH_FRAMES, Room, examine_batch
from mpfast.backends.cpu.condition import condition, unconditioned
from mpfast.backends.cpu.gather import gather
from mpfast.backends.cpu.median import listed, median, median_network
from mpfast.backends.cpu.paper import paper
from mpfast.backends.cpu.source import LANES, KernelInput
from mpfast.backends.cpu.thumbnail import make_thumbnail
from mpfast.backends.cpu.window import WINDOW_ROWS, ScanInput
from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Examination,
    Examined,
    Exposure,
    KeyPoints,
    Patches,
    Plane,
    RemotePixels,
    Scan,
    Search,
    Thumbnail,
    read_only,
    thumbnail_shape,
    usual_capacity,
)
from mpfast.backends.modules import rows_scanned_at_once
from mpfast.backends.reference import ReferenceBackend
from mpfast.support.frame_buffers import aligned_empty
from mpfast.support.threads import map_now

BATCH_BYTES = 8 << 20  # for each thread; frames that wait longer fall out of the cache
IN_MEMORY_FRAMES = 125  # a long batch spreads the cost of Python


class CpuBackend(Backend):
    """Scans frames on the host's cores. Frames that are narrower than one vector go to the reference."""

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

        def search_frame(frame: Exposure) -> KeyPoints:
            return _pass(self._input(frame, search), search, capacity, (0, 0))[0]

        return map_now(search_frame, frames, self.threads)

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        if frame.stored.shape[1] < LANES:
            return ReferenceBackend().make_thumbnail(frame, search)
        cells, steps = np.empty(thumbnail_shape(frame.stored.shape), np.uint16), np.zeros(2, np.int64)
        make_thumbnail(self._whole(frame, search), search.thumbnail_shift, cells, steps)
        return Thumbnail(cells, *steps.tolist())

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        if frames[0].stored.shape[1] < LANES:
            return super().scan(frames, search)

        def scan_frame(frame: Exposure) -> Scan:
            given, shape = self._input(frame, search), frame.stored.shape
            points, thumbnail = _pass(given, search, usual_capacity(shape[0] * shape[1]), thumbnail_shape(shape))
            records = (_pass(given, search, points.found, (0, 0))[0] if points.overflow else points).records
            if not frame.conversion:
                return Scan(records, None, thumbnail)
            patches = np.empty((len(records), PATCH_ROWS, PATCH_COLUMNS), np.uint16)
            gather(self._window(*shape), records, _as_bytes(patches), 0)
            return Scan(records, patches, thumbnail)

        return map_now(scan_frame, frames, self.threads)

    def examine(self, frames: Sequence[Exposure], search: Search, examination: Examination) -> list[Examined]:
        one_by_one = super().examine
        if not self.scans_on_host or any(isinstance(frame.stored, RemotePixels) for frame in frames):
            return one_by_one(frames, search, examination)

        def examine_alike(alike: list[Exposure]) -> list[Examined]:
            if search.rule != "adaptive" or alike[0].stored.shape[1] < LANES:
                return one_by_one(alike, search, examination)
            rows = rows_scanned_at_once(alike[0])
            like, room = self._banded(alike[0], search, rows), self._room(alike[0])
            found = examine_batch(alike, like, rows, search, examination, room)
            return [own or one_by_one([frame], search, examination)[0] for frame, own in zip(alike, found, strict=True)]

        def examine_share(share: Sequence[Exposure]) -> list[Examined]:
            groups = groupby(share, lambda frame: (frame.conversion, frame.invalid is None))
            return [examined for _, alike in groups for examined in examine_alike(list(alike))]

        size = -(-len(frames) // self.threads)
        shares = [frames[start : start + size] for start in range(0, len(frames), size)]
        return list(chain.from_iterable(map_now(examine_share, shares, self.threads)))

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        if frame.pixels.size < LANES:
            return ReferenceBackend().condition(frame, conditioning)
        out = np.empty(frame.stored.shape, np.uint16)
        condition(unconditioned(frame, conditioning), read_only(out))
        return out

    def median(self, frames: Sequence[Plane]) -> Plane:
        out = np.empty(frames[0].shape, np.uint16)
        flat, network = listed([read_only(frame).reshape(-1) for frame in frames]), median_network(len(frames))
        shares = list(pairwise(out.size * thread // self.threads for thread in range(self.threads + 1)))
        map_now(lambda share: median(flat, network, share[0], share[1], out.reshape(-1)), shares, self.threads)
        return out

    def _room(self, frame: Exposure) -> Room:
        """Returns this thread's memory for the scan of such a frame. Only the part that is used takes up any."""
        if getattr(self._scratch, "shape", None) != (shape := frame.stored.shape):
            records = np.empty((usual_capacity(shape[0] * shape[1]), 2), np.uint16)
            patches = _as_bytes(np.empty((len(records), PATCH_ROWS, PATCH_COLUMNS), np.uint16))
            self._scratch.room = Room(records, np.empty(thumbnail_shape(shape), np.uint16), patches)
            self._scratch.shape = shape
        return cast(Room, self._scratch.room)

    def _window(self, height: int, width: int) -> Plane:
        """Returns this thread's memory for so many levels. It is the same memory until more are asked for."""
        if len(getattr(self._scratch, "levels", ())) < height * width:
            self._scratch.levels = read_only(aligned_empty(2 * height * width).view(np.uint16))
        return cast(Plane, self._scratch.levels[: height * width].reshape(height, width))

    def _input(self, frame: Exposure, search: Search) -> ScanInput | KernelInput:
        """Returns the frame as the search's rule takes it. A raw frame's levels end up in `_window`."""
        if search.rule == "paper":
            return self._whole(frame, search)
        return self._banded(frame, search, frame.stored.shape[0])

    def _banded(self, frame: Exposure, search: Search, rows: int) -> ScanInput:
        """Returns the frame as the adaptive rule takes it, which makes the levels of so many `rows` as it goes."""
        limit = _limit_as_it_stands(frame, search) if frame.stored.dtype.itemsize == 2 else None
        window = self._window(rows if frame.conversion else WINDOW_ROWS, frame.stored.shape[1])
        highest = search.conditioning.ceiling if limit is None else limit
        given = unconditioned(frame, search.conditioning)
        return ScanInput(given, limit is not None, window, search.plane, highest, search.only_masks)

    def _whole(self, frame: Exposure, search: Search) -> KernelInput:
        """Returns the levels of the whole frame."""
        limit, levels = _limit_as_it_stands(frame, search), read_only(frame.pixels)
        if limit is None or (levels.itemsize == 1 and search.rule != "paper"):
            limit, levels = search.conditioning.ceiling, self._window(*levels.shape)
            condition(unconditioned(frame, search.conditioning), levels)
        return KernelInput(levels, search.plane, limit, search.only_masks, len(levels))


def _limit_as_it_stands(frame: Exposure, search: Search) -> int | None:
    """Returns the kernel's `max_valid`, if it can take this frame's pixels without conditioning."""
    is_plain = frame.invalid is None and not frame.conversion
    return search.conditioning.raw_limit(frame.stored.dtype) if is_plain else None


def _as_bytes(patches: Patches) -> NDArray[np.uint8]:
    return read_only(patches.reshape(-1, PATCH_COLUMNS).view(np.uint8))


def _pass(
    given: ScanInput | KernelInput, search: Search, capacity: int, shape: tuple[int, int]
) -> tuple[KeyPoints, Thumbnail]:
    """Runs the rule once, and returns the key points and a thumbnail of this `shape`, which may be empty."""
    records, cells, steps = np.empty((capacity, 2), np.uint16), np.empty(shape, np.uint16), np.zeros(2, np.int64)
    if isinstance(given, KernelInput):
        found = paper(given, search.threshold, records)
        make_thumbnail(given, search.thumbnail_shift, cells, steps)
    else:
        found = adaptive(given, search.margin, search.threshold, records, search.thumbnail_shift, cells, steps, True)
    return KeyPoints(found, records[:found].copy()), Thumbnail(cells, *steps.tolist())
