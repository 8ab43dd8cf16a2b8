"""On the CPU, 16-bit frames that need no conditioning are scanned and examined in one compiled call for a batch."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.backend import BATCH_FRAMES, limit_as_it_stands
from mpfast.backends.cpu.source import LANES, KernelInput
from mpfast.backends.interface import Exposure, Plane, Search, read_only
from mpfast.compiled import compiled
from mpfast.frame import Frame
from mpfast.pipeline.examine import Examiner, Gauge, examine
from mpfast.pipeline.features import PEAK, Peaks
from mpfast.pipeline.patches import MaskedFrame, masked_frame
from mpfast.pipeline.summary import gauge_cells


def suits_batch(frame: Frame, search: Search) -> bool:
    if search.rule == "paper" or not isinstance(frame.stored, np.ndarray) or frame.stored.shape[1] < LANES:
        return False
    return limit_as_it_stands(Exposure(frame.stored, frame.invalid, frame.conversion), search) is not None


def examine_batch(
    frames: Sequence[Frame], search: Search, levelled: bool, hot_pixels: NDArray[np.int64], examiner: Examiner
) -> Iterator[tuple[Peaks | None, Gauge]]:
    """Of up to `BATCH_FRAMES` frames. One has no peaks if its key points did not fit."""
    first, planes = frames[0].exposure, [read_only(frame.raw_pixels) for frame in frames]
    max_valid, like = cast(int, limit_as_it_stands(first, search)), masked_frame(first, None, search)
    kernel = max_valid, search.only_masks, search.margin, search.threshold, search.summary_shift
    padded = *planes, *planes[:1] * (BATCH_FRAMES - len(planes))  # each length would be compiled apart
    (peaks, rows), end = scan_and_examine(padded, len(planes), like, kernel, levelled, hot_pixels, examiner), 0
    for size, row in rows:
        end += max(size, 0)
        yield peaks[end - size : end] if size >= 0 else None, Gauge(*row)


@compiled
def scan_and_examine(
    planes: tuple[Plane, ...],
    count: int,
    like: MaskedFrame,
    kernel: tuple[int, bool, int, int, int],
    levelled: bool,
    hot_pixels: NDArray[np.int64],
    own: Examiner,
) -> tuple[Peaks, list[tuple[int, tuple[Any, ...]]]]:
    """All the peaks of the first `count` planes; and for each, its number of those or -1, and its gauge."""
    (max_valid, only_masks, margin, threshold, shift), lists = kernel, []
    rows: list[tuple[int, tuple[Any, ...]]] = []
    for plane in planes:
        if len(rows) == count:
            break
        source, steps = KernelInput(plane, like.background, max_valid, only_masks), np.zeros(2, np.int64)
        found = adaptive(source, margin, threshold, own.records, shift, own.cells, steps)
        frame, size = MaskedFrame(plane.view(np.uint8), *like[1:]), -1
        if found <= len(own.records):
            lists.append(examine(frame, own.records[:found], own.cells, hot_pixels, own, True))
            size = len(lists[-1])
        rows.append((size, (*gauge_cells(own.cells, False, levelled), steps[0], steps[1])))
    peaks, end = np.empty(sum([len(some) for some in lists]), PEAK), 0
    for some in lists:
        for peak in some:
            peaks[end], end = peak, end + 1
    return peaks, rows
