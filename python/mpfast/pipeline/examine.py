"""Turns a frame's scan into its features, in one compiled call: it measures them, and explains streaks and rings."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.cpu.stored import StoredPixels
from mpfast.backends.interface import Plane, Records
from mpfast.pipeline.explain.ridges import BeamInCells
from mpfast.pipeline.explain.rings import explain_rings
from mpfast.pipeline.explain.streaks import explain_streaks
from mpfast.pipeline.measure.broad_spots import BroadLimits, find_broad_spots, merge
from mpfast.pipeline.measure.diffuse import Diffuse
from mpfast.pipeline.measure.features import Peaks, flags
from mpfast.pipeline.measure.patches import MaskedFrame
from mpfast.pipeline.measure.peaks import measure_peaks
from mpfast.pipeline.measure.significance import PeakLimits
from mpfast.pipeline.measure.thumbnail import ThumbnailImage, gauge_cells
from mpfast.support.compiled import compiled, step


class Examiner(NamedTuple):
    """Holds what one thread needs to examine the frames of one calibration."""

    panels: NDArray[np.int64]
    peak_limits: PeakLimits
    broad_limits: BroadLimits
    diffuse: Diffuse
    beam: BeamInCells
    image: ThumbnailImage  # scratch


@compiled
def examine(
    frame: MaskedFrame, records: Records, cells: Plane, hot_pixels: NDArray[np.int64], own: Examiner, sift: bool
) -> Peaks:
    """Returns a frame's peaks and broad spots, without those that belong to streaks and rings.

    Without `sift`, it returns every key point as a peak, as the paper's rule requires.
    """
    peaks = measure_peaks(frame, records, hot_pixels if sift else hot_pixels[:0], own.panels, own.peak_limits, sift)
    if not sift or not cells.size:
        return peaks
    features = merge(peaks, find_broad_spots(cells, own.diffuse, own.image, own.broad_limits, frame.width))
    explained = flags(len(features), False)
    explain_streaks(features, own.image, own.beam, own.broad_limits.quantum, explained)
    explain_rings(features, own.image, own.beam, own.broad_limits, explained)
    count, has_ridges = 0, False
    for flag in explained:  # loading Numba's own `any` would import SciPy
        has_ridges |= bool(flag)
    for index in range(len(features)):
        # Pieces of a streak or ring may be too short to follow. They add to the score, but cannot keep a frame.
        if has_ridges and features[index]["on_ridge"] and not features[index]["strong"]:
            features[index]["evidence"] = 0
        features[count] = features[index]
        count += not explained[index]
    return features[:count]


@step
def examine_in_batch(
    stored: StoredPixels,
    records: Records,
    cells: Plane,
    steps: NDArray[np.int64],
    context: tuple[MaskedFrame, NDArray[np.int64], Examiner, bool],
) -> tuple[Peaks, tuple[Any, ...]]:
    """Returns the features and the fields of the `Gauge` of one frame in a batch of the CPU.

    The batch is not optimised as a whole, so this leaves all real work to functions that are `compiled`.
    """
    like, hot_pixels, own, levelled = context
    peaks = examine(MaskedFrame(stored, *like[1:]), records, cells, hot_pixels, own, True)
    return peaks, (*gauge_cells(cells, False, levelled), steps[0], steps[1])
