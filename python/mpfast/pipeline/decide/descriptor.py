"""The paper's descriptor: how many peaks lie in each of the equal sectors about the beam."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector, Positions
from mpfast.pipeline.measure.features import Peaks

PEAKS_AT_ONCE = 4096  # bounds the memory, since each peak is compared with every panel


def locate(peaks: Peaks, frame: NDArray[np.intp], detectors: Sequence[Detector]) -> Positions:
    """Returns the position of each peak relative to the beam, in pixels.

    `frame` holds the frame of each peak, in rising order, and `detectors` holds the detector of each frame.
    """
    places, frames, start = np.empty((3, len(peaks))), 0, 0
    for detector, alike in groupby(detectors):
        frames += len(list(alike))
        stop = int(np.searchsorted(frame, frames))
        for first in range(start, stop, PEAKS_AT_ONCE):
            own = slice(first, min(first + PEAKS_AT_ONCE, stop))
            places[:, own] = detector.locate(np.column_stack([peaks["row"][own], peaks["column"][own]]))
        start = stop
    return list(places)


def describe(places: Positions, frame: NDArray[np.intp], frames: int, regions: int) -> NDArray[np.int32]:
    """Counts each frame's peaks in `regions` equal sectors, and returns a row for each frame.

    Sector 0 starts at +x, and the sectors turn toward +y.
    """
    sectors = np.floor(np.arctan2(places[1], places[0]) / (2 * np.pi) * regions).astype(np.intp) % regions
    return np.bincount(frame * regions + sectors, minlength=frames * regions).reshape(-1, regions).astype(np.int32)
