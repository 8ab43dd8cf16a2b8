"""On the CPU, frames are scanned and examined in one compiled call for a batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.backend import BATCH_FRAMES, scan_input
from mpfast.backends.cpu.condition import Unconditioned
from mpfast.backends.cpu.source import LANES
from mpfast.backends.cpu.stored import StoredPixels
from mpfast.backends.cpu.window import ScanInput
from mpfast.backends.interface import Search, read_only
from mpfast.compiled import compiled
from mpfast.frame import Frame
from mpfast.pipeline.examine import Examiner, Gauge, examine
from mpfast.pipeline.features import PEAK, Peaks
from mpfast.pipeline.patches import MaskedFrame, masked_frame
from mpfast.pipeline.summary import gauge_cells


def suits_batch(frame: Frame, search: Search) -> bool:
    plain = isinstance(pixels := frame.stored, np.ndarray) and frame.invalid is None and not frame.conversion
    return plain and search.rule == "adaptive" and pixels.shape[1] >= LANES and pixels.dtype.char != "e"  # float16


def examine_batch(
    frames: Sequence[Frame], search: Search, levelled: bool, hot_pixels: NDArray[np.int64], examiner: Examiner
) -> Iterator[tuple[Peaks | None, Gauge]]:
    """A frame has no peaks if its key points did not fit."""
    first, planes = frames[0].exposure, [read_only(frame.raw_pixels).view(np.uint8) for frame in frames]
    like = scan_input(first, search), masked_frame(first, None, search)
    given = like, (search.margin, search.threshold, search.summary_shift), levelled, hot_pixels, examiner
    shares = [planes[start : start + BATCH_FRAMES] for start in range(0, len(planes), BATCH_FRAMES)]
    # Each length of tuple would be compiled apart. Each call leaves the caches cold, so Python's turn comes after all.
    for peaks, rows in [scan_and_examine((*own * BATCH_FRAMES,)[:BATCH_FRAMES], len(own), *given) for own in shares]:
        end = 0
        for size, row in rows:
            end += max(size, 0)
            yield peaks[end - size : end] if size >= 0 else None, Gauge(*row)


@compiled
def scan_and_examine(
    planes: tuple[NDArray[np.uint8], ...],
    count: int,
    like: tuple[ScanInput, MaskedFrame],
    kernel: tuple[int, int, int],
    levelled: bool,
    hot_pixels: NDArray[np.int64],
    own: Examiner,
) -> tuple[Peaks, list[tuple[int, tuple[Any, ...]]]]:
    """All the peaks of the first `count` planes; and for each, its number of those or -1, and its gauge."""
    (margin, threshold, shift), (given, masked), lists = kernel, like, []
    rows: list[tuple[int, tuple[Any, ...]]] = []
    for plane in planes:
        if len(rows) == count:
            break
        stored, steps = StoredPixels(plane, *masked.stored[1:]), np.zeros(2, np.int64)
        source = ScanInput(Unconditioned(stored, *given.frame[1:]), *given[1:])
        found = adaptive(source, margin, threshold, own.records, shift, own.cells, steps, levelled or own.needs_noise)
        frame, size = MaskedFrame(stored, *masked[1:]), -1
        if found <= len(own.records):
            lists.append(examine(frame, own.records[:found], own.cells, hot_pixels, own, True))
            size = len(lists[-1])
        rows.append((size, (*gauge_cells(own.cells, False, levelled), steps[0], steps[1])))
    peaks, end = np.empty(sum([len(some) for some in lists]), PEAK), 0
    for some in lists:
        for peak in some:
            peaks[end], end = peak, end + 1
    return peaks, rows
