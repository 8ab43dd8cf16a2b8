"""A frame's radial profile, from a few thousand of its pixels."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.compiled import compiled
from mpfast.detector import Detector
from mpfast.powder import BINS

SAMPLES = (16, 64)  # in each bin, by the size of the detector
TURNS = 16  # frames take turns among so many sets of pixels, so that a run's mean rests on more of them
CANDIDATES = 1 << 17
SPIKE = 10  # times the range of a bin's other pixels
KEPT_BITS = 0xFFFF8000  # of a float32: 0.2% is less than a bin's noise, and the rest would not compress


class RadialBins(NamedTuple):
    width: float  # in pixels
    pixels: NDArray[np.intp]  # (turn, bin, sample): flat indices
    counts: NDArray[np.intp]  # of the samples in use, for each bin
    area: NDArray[np.float64]  # the share of the unmasked pixels that lies within each edge


@lru_cache(4)
def radial_bins(detector: Detector) -> RadialBins:
    size, places, radii = math.prod(detector.shape), [], []
    step = math.ceil(math.sqrt(size / CANDIDATES)) | 1  # odd, as readout patterns are even
    for panel in detector.panels:
        down, across = np.ogrid[: len(panel.rows) : step, : len(panel.columns) : step]
        x, y, _ = panel.position(down.astype(np.float32) + 0.5, across.astype(np.float32) + 0.5)
        places.append(((down + panel.rows.start) * detector.shape[1] + across + panel.columns.start).ravel())
        radii.append(np.sqrt(x * x + y * y).ravel())
    flat, radius = np.concatenate(places), np.concatenate(radii)
    width = max(float(radius.max()) * 1.001, 1) / BINS
    usable = slice(None) if detector.invalid is None else ~detector.invalid.take(flat)
    bins = (radius[usable] / width).astype(np.uint8)
    ordered, counts = np.append(flat[usable][np.argsort(bins, kind="stable")], 0), np.bincount(bins, minlength=BINS)
    ends, samples = np.cumsum([0, *counts]), int(np.clip(size >> 15, *SAMPLES))
    used = np.minimum(counts, samples)
    shares = (np.arange(samples) + np.arange(TURNS)[:, None, None] / TURNS) / np.maximum(used, 1)[:, None] % 1
    pixels = ordered[ends[:-1, None] + (shares * counts[:, None]).astype(np.intp)]
    return RadialBins(width, pixels, used, ends / max(ends[-1], 1))


@compiled
def profile_of(
    values: NDArray[np.float32], counts: NDArray[np.intp], low: float, high: float, photon: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each bin's mean and its variance, or NaN, from a row of samples. A spot or a hot pixel among them is left out."""
    means, variances = np.full(BINS, np.nan, np.float32), np.full(BINS, np.nan, np.float32)
    for number in range(BINS):
        count, total, squares, least, second, top = 0, 0.0, 0.0, np.inf, -np.inf, -np.inf
        for sample in range(counts[number]):
            value = np.float64(values[number, sample])
            if low <= value <= high:
                count, total, squares = count + 1, total + value, squares + value * value
                least, second, top = min(least, value), max(second, min(top, value)), max(top, value)
        if count > 2:
            if top - second > SPIKE * (second - least + photon):
                count, total, squares = count - 1, total - top, squares - top * top
            means[number] = total / count
            variances[number] = (max(squares - total * total / count, 0) + photon * photon) / (count * (count - 1))
    bits = means.view(np.uint32)
    bits[:] = (bits + np.uint32(0x4000)) & np.uint32(KEPT_BITS)
    return means, variances
