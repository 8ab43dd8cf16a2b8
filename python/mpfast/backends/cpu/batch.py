"""Scans a batch of frames and examines each while it is still in the cache, all in one compiled call."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_SIDE
from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.condition import Unconditioned
from mpfast.backends.cpu.convert import StagePlanes
from mpfast.backends.cpu.gather import gather
from mpfast.backends.cpu.stored import StoredPixels
from mpfast.backends.cpu.window import ScanInput
from mpfast.backends.interface import Examination, Examined, Exposure, Plane, Records, Search
from mpfast.support.compiled import compiled_with, step

BATCH_FRAMES = 16
examine: Callable[..., tuple[NDArray[np.void], tuple[Any, ...]]]  # stands for an `Examination.compiled_step`
Bytes = NDArray[np.uint8]


class Room(NamedTuple):
    """One thread's memory for the scan of a frame."""

    records: Records
    cells: Plane
    patches: Bytes  # of a raw frame, one below the other


def examine_batch(
    frames: Sequence[Exposure], like: ScanInput, rows: int, search: Search, examination: Examination, room: Room
) -> list[Examined | None]:
    """Examines frames that are all `like` the first, and are scanned in parts of so many `rows`.

    A frame whose key points do not fit the `room` gets None.
    """
    arrays = [(pixels.view(np.uint8), invalid) for pixels, invalid in map(Exposure.arrays, frames)]
    kernel = search.margin, search.threshold, search.thumbnail_shift, examination.needs_roughness, rows
    given = like, kernel, room, examination.compiled_context(frames[0])
    loop = _loop_around(examination.compiled_step)
    shares = [arrays[start : start + BATCH_FRAMES] for start in range(0, len(arrays), BATCH_FRAMES)]
    examined: list[Examined | None] = []
    # The tuple is padded to one length, because Numba would compile again for each length. All calls are made before
    # any result is unpacked, because each change between Python and compiled code leaves the caches cold.
    for features, outcomes in [loop((*own * BATCH_FRAMES,)[:BATCH_FRAMES], len(own), *given) for own in shares]:
        end = 0
        for fits, size, figures in outcomes:
            end += size
            examined.append((features[end - size : end], figures) if fits else None)
    return examined


@cache
def _loop_around(compiled_step: Callable[..., Any]) -> Callable[..., Any]:
    return compiled_with(scan_and_examine, examine=compiled_step)


@step
def part_of(like: ScanInput, data: Bytes, invalid: Bytes, rows: slice) -> ScanInput:
    """Returns these rows of a frame as a frame of their own."""
    frame = like.frame
    stored = StoredPixels(data[rows], frame.stored.kind, frame.stored.itemsize, frame.stored.bounds, invalid[rows])
    pedestals = StagePlanes(frame.pedestals.g0[rows], frame.pedestals.step)
    factors = StagePlanes(frame.factors.g0[rows], frame.factors.step)
    part = Unconditioned(stored, frame.scale, frame.offset, frame.ceiling, frame.highest_count, pedestals, factors)
    return ScanInput(part, like.stands, like.window, like.background[rows], like.max_valid, like.only_masks)


def scan_and_examine(
    frames: tuple[tuple[Bytes, Bytes], ...],
    count: int,
    like: ScanInput,
    kernel: tuple[int, int, int, bool, int],
    room: Room,
    context: Any,
) -> tuple[NDArray[np.void], list[tuple[bool, int, tuple[Any, ...]]]]:
    """Returns all the features of the first `count` frames, which are pixels and a mask, and each frame's outcome.

    The outcome says whether its key points fitted, how many of the features are its own, and what its figures are.
    """
    (margin, threshold, shift, roughness, rows), (records, cells, patches), lists = kernel, room, []
    outcomes: list[tuple[bool, int, tuple[Any, ...]]] = []
    is_raw, usual = like.frame.factors.g0.size > 0, like.frame.stored
    for number in range(count):
        (data, invalid), steps, found = frames[number], np.zeros(2, np.int64), 0
        for top in range(0, len(data), rows):
            part, spare = part_of(like, data, invalid, slice(top, top + rows)), records[found:]
            own_cells = cells[top // CELL_SIDE : (top + rows) // CELL_SIDE]
            more = adaptive(part, margin, threshold, spare, shift, own_cells, steps, roughness)
            if is_raw:
                gather(like.window, spare[:more], patches, found)
            for index in range(min(more, len(spare))):
                spare[index, 0] += top
            found += more
        fits = found <= len(records)
        stored = StoredPixels(patches if is_raw else data, usual.kind, usual.itemsize, usual.bounds, invalid)
        features, figures = examine(stored, records[: found * fits], cells, steps, context)  # noqa: F821
        lists.append(features)
        outcomes.append((fits, len(features), figures))
    joined, end = np.empty(sum([len(some) for some in lists]), lists[0].dtype), 0
    for some in lists:
        for feature in some:
            joined[end], end = feature, end + 1
    return joined, outcomes
