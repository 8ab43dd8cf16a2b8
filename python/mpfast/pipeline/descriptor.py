"""The paper's descriptor: how many peaks lie in each of the equal sectors about the beam."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.features import Peaks

PEAKS_AT_ONCE = 4096  # each is compared with every panel


def describe(peaks: Peaks, frame: NDArray[np.intp], detectors: Sequence[Detector], regions: int) -> NDArray[np.int32]:
    """A row for each frame, whose detectors are given. Sector 0 starts at +x and turns toward +y."""
    sectors, frames, start = np.empty(len(peaks), np.intp), 0, 0
    for detector, alike in groupby(detectors):
        frames += len(list(alike))
        stop = int(np.searchsorted(frame, frames))
        for first in range(start, stop, PEAKS_AT_ONCE):
            own = slice(first, min(first + PEAKS_AT_ONCE, stop))
            x, y, _ = detector.locate(np.column_stack([peaks["row"][own], peaks["column"][own]]))
            sectors[own] = np.floor(np.arctan2(y, x) / (2 * np.pi) * regions) % regions
        start = stop
    return np.bincount(frame * regions + sectors, minlength=frames * regions).reshape(-1, regions).astype(np.int32)
