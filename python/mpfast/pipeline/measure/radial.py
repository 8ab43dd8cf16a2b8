"""Measures a frame's radial profile from a few thousand of its pixels."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.result import BINS
from mpfast.support.compiled import brief
from mpfast.support.vector import filler, item, loader, maximum, minimum, prefetch, store, view, where

SAMPLES = (16, 64)  # in each bin, by the size of the detector
PAST_LAST_PIXEL = 1.001  # so that the farthest pixel lies inside the last bin
TURNS = 16  # frames take turns among so many sets of pixels, so that a run's mean rests on more of them
CANDIDATES = 1 << 17
SPIKE = 10  # times the range of a bin's other pixels
KEPT_BITS = 0xFFFF8000  # of a float32: 0.2% is less than a bin's noise, and the rest would not compress
LANES = 16
AHEAD = 32  # pixels
load, fill = loader(LANES), filler(LANES)


class RadialBins(NamedTuple):
    """Says which pixels are sampled for each bin of a detector's radial profile."""

    width: float  # in pixels
    pixels: NDArray[np.intp]  # (turn, sample, bin): flat indices
    counts: NDArray[np.float32]  # of the samples in use, for each bin
    area: NDArray[np.float64]  # the share of the unmasked pixels that lies within each edge


@lru_cache(4)
def radial_bins(detector: Detector) -> RadialBins:
    """Chooses a sample of the detector's unmasked pixels for each bin of the radial profile."""
    size, places, radii = math.prod(detector.shape), [], []
    step = math.ceil(math.sqrt(size / CANDIDATES)) | 1  # odd, as readout patterns are even
    for panel in detector.panels:
        down, across = np.ogrid[: len(panel.rows) : step, : len(panel.columns) : step]
        x, y, _ = panel.position(down.astype(np.float32) + 0.5, across.astype(np.float32) + 0.5)
        places.append(((down + panel.rows.start) * detector.shape[1] + across + panel.columns.start).ravel())
        radii.append(np.sqrt(x * x + y * y).ravel())
    flat, radius = np.concatenate(places), np.concatenate(radii)
    width = max(float(radius.max()) * PAST_LAST_PIXEL, 1) / BINS
    usable = slice(None) if detector.invalid is None else ~detector.invalid.take(flat)
    bins = (radius[usable] / width).astype(np.uint8)
    ordered, counts = np.append(flat[usable][np.argsort(bins, kind="stable")], 0), np.bincount(bins, minlength=BINS)
    ends, samples = np.cumsum([0, *counts]), int(np.clip(size >> 16, *SAMPLES))
    used = np.minimum(counts, samples)
    shares = (np.arange(samples) + np.arange(TURNS)[:, None, None] / TURNS) / np.maximum(used, 1)[:, None] % 1
    pixels = ordered[ends[:-1, None] + (shares * counts[:, None]).astype(np.intp)]
    return RadialBins(width, pixels.swapaxes(1, 2).copy(), used.astype(np.float32), ends / max(ends[-1], 1))


@brief
def take(pixels: NDArray[Any], places: NDArray[np.intp]) -> NDArray[Any]:
    """Returns the pixels at these flat indices. It prefetches, where NumPy would wait for each cache miss."""
    values, flat = np.empty(places.shape, pixels.dtype), places.ravel()
    for at in range(len(flat)):
        prefetch(pixels, flat[min(at + AHEAD, len(flat) - 1)])
        store(values, at, item(pixels, flat[at]))
    return values


@brief
def as_floats(values: NDArray[Any]) -> NDArray[np.float32]:
    return values.astype(np.float32)


@brief
def profile_of(
    values: NDArray[np.float32], counts: NDArray[np.float32], low: float, high: float, photon: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns the mean of each bin and the variance of that mean, or NaN where there are too few samples.

    `values` has a column of samples for each bin. A sample far above the others is a spot or a hot pixel, and is left
    out.
    """
    means, variances, used = np.empty(BINS, np.float32), np.empty(BINS, np.float32), np.empty(BINS, np.float32)
    for start in range(0, BINS, LANES):
        count = total = squares = fill(np.float32(0))
        least, second, top = count + np.inf, count - np.inf, count - np.inf
        for sample in range(len(values)):
            value = load(values, sample * BINS + start)
            valid = (value >= low) & (value <= high) & (load(counts, start) > sample)
            lower = where(valid & (count > 0), minimum(value, top), 0)  # the top stays out, or it would swamp the sums
            least, second = (
                where(valid, minimum(value, least), least),
                where(valid, maximum(minimum(value, top), second), second),
            )
            count, top = where(valid, count + 1, count), where(valid, maximum(value, top), top)
            total, squares = total + lower, squares + lower * lower
        spike = top - second > (second - least + photon) * SPIKE
        top = where(spike, 0, top)
        store(used, start, where(count > 2, where(spike, count - 1, count), np.nan))
        store(means, start, total + top)
        store(variances, start, squares + top * top)
    for number, samples in enumerate(used):
        means[number] /= samples
        spread = max(variances[number] - means[number] ** 2 * samples, 0) + photon**2
        variances[number] = spread / (samples * (samples - 1))
    for start in range(0, BINS, LANES):
        store(means, start, view((view(load(means, start), np.uint32) + 0x4000) & KEPT_BITS, np.float32))
    return means, variances
