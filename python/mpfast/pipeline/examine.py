"""All that the host does with a frame's scan, in one compiled call."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Plane, Records
from mpfast.compiled import compiled
from mpfast.pipeline.broad_spots import BroadLimits, find_broad_spots, merge
from mpfast.pipeline.diffuse import Diffuse
from mpfast.pipeline.features import Peaks
from mpfast.pipeline.patches import MaskedFrame
from mpfast.pipeline.peaks import measure_peaks
from mpfast.pipeline.ridges import BeamInCells
from mpfast.pipeline.rings import explain_rings
from mpfast.pipeline.significance import PeakLimits
from mpfast.pipeline.streaks import explain_streaks
from mpfast.pipeline.summary import SummaryImage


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
    needs_noise: bool  # to tell a frame's units by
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
