"""Converts detector units to photons, and measures the gain for that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError

LEAST_PEAK, LEAST_PAIRS = 100, 5  # values at one photon, and at two
LEAST_SPREAD = 0.05  # the share of the pixels that must see single photons; hot pixels make a peak too


def in_photons(values: NDArray[Any], gain: float) -> NDArray[np.float32]:
    """Returns the values rounded to whole photons, so that read noise does not add up in a bin."""
    if gain == 1 and values.dtype.kind == "u":
        return values.astype(np.float32)
    return np.asarray(np.maximum(np.rint(values.astype(np.float32) / np.float32(gain)), 0))


def measure_gain(sample: NDArray[np.float32]) -> float:
    """Returns the detector units per photon, from a sample of (patterns, pixels) with NaN for invalid ones."""
    values = sample[np.isfinite(sample)]
    whole = np.array_equal(values, np.rint(values))
    gain = _single_photon_peak(sample, values, whole)
    if whole and not (values < 0).any():
        # In photon counts, saturation or a fringe makes a peak too, but none at twice its height.
        return gain if gain and _near(values, 2 * gain, gain) > LEAST_PAIRS + _near(values, 1.5 * gain, gain) else 1.0
    if gain is None:
        raise InputError("the patterns are not photon counts and show no single-photon peak: give --gain")
    return 1.0 if abs(gain - 1) < 0.02 else gain


def plainly_counts(sample: NDArray[np.float32]) -> bool:
    """Says whether most pixels are empty and most others hold 1, which neither noise nor a gain would give."""
    lit = np.count_nonzero(sample > 0)
    return bool(lit < sample.size / 5 and np.count_nonzero(sample == 1) > lit / 2)


def shows_ones(sample: NDArray[np.float32]) -> bool:
    """Says whether values that `measure_gain` takes for photons confirm that, by a peak at 1 or by a steady fall."""
    values = sample[np.isfinite(sample)]
    zeros, ones, twos, threes = (np.count_nonzero(values == count) for count in range(4))
    is_falling = ones > LEAST_PEAK and twos > threes > 0 and zeros + ones + twos > len(values) / 2 and ones > twos
    return bool(not np.array_equal(values, np.rint(values)) or (is_falling and ones * threes > twos**2 / 2))


def _near(values: NDArray[np.float32], place: float, gain: float) -> int:
    return int(np.count_nonzero(abs(values - round(place)) <= 0.05 * gain))


def _single_photon_peak(sample: NDArray[np.float32], values: NDArray[np.float32], whole: bool) -> float | None:
    """Returns the place of the lowest peak that has a valley below it and empty pixels below that, or None."""
    if whole:  # else every integer would be a peak
        values = values + np.random.default_rng(0).uniform(-0.5, 0.5, len(values)).astype(np.float32)
    ordered = np.sort(values)
    if (ordered > 0).sum() < LEAST_PEAK:
        return None
    top = float(ordered[-LEAST_PEAK])
    places = top / 1.02 ** np.arange(700)
    places = places[places >= (1.8 if whole else 0)]

    def between(low: float, high: float) -> NDArray[np.intp]:
        return np.searchsorted(ordered, places * high) - np.searchsorted(ordered, places * low)

    peak, valley, empty = between(0.85, 1.15), between(0.35, 0.65), between(-0.35, 0.35)
    found = (peak >= LEAST_PEAK + 1.5 * valley) & (empty > peak / 2)
    if not found.any():
        return None
    found &= places < 1.5 * places[found].min()
    gain = float(places[np.where(found, peak - valley, 0).argmax()])
    for _ in range(3):
        near = abs(sample - gain) < 0.4 * gain
        if near.any(axis=0).mean() < LEAST_SPREAD:
            return None
        gain = float(sample[near].mean(dtype=np.float64))
    return gain
