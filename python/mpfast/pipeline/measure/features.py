"""Defines the record of a peak or broad spot, and the small operations on lists of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpfast.support.compiled import brief, inlined, step

# Shapes. The first two are what a detector's own faults and cosmic rays look like, and so do the sharpest spots.
SPIKE = 0  # one pixel
TRACK = 1  # no wider than the detector's point spread
SPOT = 2
BROAD = 3  # seen in the thumbnail, and too wide or long for its key points

PEAK = np.dtype(
    [
        ("row", np.float32),  # of the centroid
        ("column", np.float32),
        ("intensity", np.float32),
        ("snr", np.float32),
        ("certainty", np.float32),  # from 0 to 1: that it is not noise
        ("evidence", np.float32),  # from 0 to 1: it grows with how unlikely noise is to have made it
        ("top", np.float32),  # the brightest pixel, in units of the noise; then the four beside it
        ("above", np.float32),
        ("below", np.float32),
        ("left", np.float32),
        ("right", np.float32),
        ("pixel", np.int32),  # the brightest one's flat index
        ("shape", np.uint8),
        ("strong", np.bool_),  # whether it is surely a spot: far above photon noise, and wider than a track
        ("round", np.bool_),  # whether its light spreads both down and across, further than the detector spreads it
        ("on_ridge", np.bool_),  # whether something runs through it and on, both ways
        ("size", np.uint8),  # in pixels
    ]
)
Peaks = NDArray[np.void]

NARROW = 0.25  # the four neighbours over the top; a spot of sigma 0.43 pixels has this even when it is centred
CROSSTALK = 0.05  # the four neighbours over the top of a hot pixel
SHOULDER_NOISE = 2  # that of the four neighbours together, over a pixel's
TINY = 1e-30  # keeps a division away from zero
CLEAR_SNR = 10  # from here on, a peak's shape can be trusted
CERTAINTY_RAMP = 0.6  # sigmas about the threshold, over which certainty rises from 0 to 1
# Evidence is the logarithm of how unlikely a peak is, scaled so that it is 1 at the cap.
EVIDENCE_AT_THRESHOLD = 2
EVIDENCE_CAP = 10  # a bright peak may be a cosmic ray, however unlikely noise is to have made it


@inlined
def certainty_of(significance: float, threshold: float | np.float32) -> float:
    """Returns how sure it is that a peak is not noise: at most 1, and 0 or less if it is to be dropped.

    `significance` is the number of Gaussian sigmas that are as unlikely as the peak.
    """
    return min(float(significance - threshold) / CERTAINTY_RAMP + 1 / 2, 1)


@inlined
def evidence_of(significance: float, threshold: float | np.float32) -> float:
    """Returns what a peak adds to its frame's evidence, from 0 to 1."""
    return min(max(EVIDENCE_AT_THRESHOLD + float(significance**2 - threshold**2) / 2, 0) / EVIDENCE_CAP, 1)


@step
def flags(count: int, value: bool) -> NDArray[np.bool_]:
    """Does as `np.full`, which takes Numba several times as long to compile."""
    filled = np.empty(count, np.bool_)
    for index in range(count):
        filled[index] = value
    return filled


def shoulders_of(peaks: Peaks) -> NDArray[np.float32]:
    """Returns the sum of the four pixels beside each peak's top, in units of the noise."""
    return peaks["above"] + peaks["below"] + peaks["left"] + peaks["right"]  # type: ignore[no-any-return, unused-ignore]


def select(peaks: Peaks, chosen: NDArray[np.bool_]) -> Peaks:
    """Returns `peaks[chosen]`. Indexing would copy field by field, at ten times the cost."""
    return peaks.compress(chosen)


def join(frames: Sequence[Peaks]) -> tuple[Peaks, NDArray[np.intp]]:
    """Returns the peaks of all frames as one list, and the place in `frames` that each came from.

    It joins their bytes, since `np.concatenate` would take longer than the search.
    """
    peaks = np.frombuffer(bytearray().join([peaks.tobytes() for peaks in frames]), PEAK)
    return peaks, np.repeat(np.arange(len(frames)), [len(own) for own in frames])


@brief
def columns_of(peaks: Peaks) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns the peaks' positions, and an array whose rows are their intensities, `snr` and sizes."""
    positions, values = np.empty((len(peaks), 2), np.float32), np.empty((3, len(peaks)), np.float32)
    for index, peak in enumerate(peaks):
        positions[index, 0], positions[index, 1] = peak["row"], peak["column"]
        values[0, index], values[1, index], values[2, index] = peak["intensity"], peak["snr"], peak["size"]
    return positions, values
