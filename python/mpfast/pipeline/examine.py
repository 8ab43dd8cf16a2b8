"""All that the host does with a frame's scan, in one compiled call. On the CPU, one call serves a batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.source import KernelInput
from mpfast.backends.interface import Plane, Records
from mpfast.compiled import compiled
from mpfast.pipeline.broad_spots import BroadLimits, find_broad_spots, merge
from mpfast.pipeline.diffuse import Diffuse
from mpfast.pipeline.features import PEAK, Peaks
from mpfast.pipeline.patches import MaskedFrame
from mpfast.pipeline.peaks import measure_peaks
from mpfast.pipeline.ridges import BeamInCells
from mpfast.pipeline.rings import explain_rings
from mpfast.pipeline.significance import PeakLimits
from mpfast.pipeline.streaks import explain_streaks
from mpfast.pipeline.summary import SummaryImage, gauge_cells


class Gauge(NamedTuple):
    """What a summary tells of a frame's units and extent."""

    valid: int  # pixels
    clipped: int  # those beyond the range of 16 bits
    level: float  # the usual cell, if a background was subtracted
    step_logarithms: int
    steps: int


class Examiner(NamedTuple):
    """What one thread needs for the frames of one calibration."""

    panels: NDArray[np.int64]
    peak_limits: PeakLimits
    broad_limits: BroadLimits
    diffuse: Diffuse
    beam: BeamInCells
    image: SummaryImage  # scratch, as are these
    records: Records
    cells: Plane


@compiled
def examine(
    frame: MaskedFrame, records: Records, cells: Plane, hot_pixels: NDArray[np.int64], own: Examiner, sift: bool
) -> Peaks:
    """The peaks and the summary's broad spots, less those of streaks and rings. Without `sift`, every key point."""
    peaks = measure_peaks(frame, records, hot_pixels if sift else hot_pixels[:0], own.panels, own.peak_limits, sift)
    if not sift or not cells.size:
        return peaks
    features = merge(peaks, find_broad_spots(cells, own.diffuse, own.image, own.broad_limits, frame.width))
    explained = np.zeros(len(features), np.bool_)
    explain_streaks(features, own.image, own.beam, own.broad_limits.quantum, explained)
    explain_rings(features, own.image, own.beam, own.broad_limits, explained)
    count = 0
    for index in range(len(features)):
        features[count] = features[index]
        count += not explained[index]
    return features[:count]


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
    """For the first `count` planes, which are `like` one frame and need no conditioning.

    `kernel` is `max_valid`, `only_masks`, the margin, the threshold and the summary's shift. Returns all their peaks;
    and for each plane, its number of those, or -1 if its key points did not fit, and its `Gauge`.
    """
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
