"""Finds the pixels that saturate in any of some patterns, also where the input does not state the detector's limit."""

import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Values
from mpfast.spi.input.sources import Pattern

BRIGHT, NEAR = 0.85, 0.97  # shares of the highest value
MOST_CANDIDATES = 20_000  # of one pattern, and of all
LEAST_PHOTONS = 20  # in a pixel that may be saturated
LEAST_EQUAL, LEAST_NEAR = 3, 12  # values that pile up exactly at the top, or near it after a calibration


class Saturation:
    """Collects the brightest pixels of patterns, to find those that saturate.

    True counts grow rarer towards the highest, so values that pile up there show the detector's limit.
    """

    def __init__(self, limit: float, gain: float) -> None:
        self._limit, self._gain, self._stated = limit, gain, set[int]()
        self._pixels, self._values = np.empty(0, np.int64), np.empty(0)

    @staticmethod
    def candidates(pattern: Pattern, limit: float) -> Values:
        """Returns what `add` needs to know of a pattern."""
        stated = (pattern.values >= np.float64(limit)) & ~pattern.pixel_map.bad
        values = np.where(pattern.invalid | stated, 0, pattern.values)
        bright = np.flatnonzero(values > BRIGHT * float(values.max()))[:MOST_CANDIDATES]
        return {"stated": np.flatnonzero(stated), "pixels": bright, "values": values[bright].astype(np.float64)}

    def add(self, candidates: Values) -> None:
        """Takes in a pattern's `candidates`, and keeps only those near the highest value so far."""
        self._stated.update(candidates["stated"].tolist())
        pixels, values = np.append(self._pixels, candidates["pixels"]), np.append(self._values, candidates["values"])
        kept = values > BRIGHT * values.max(initial=0)
        if kept.sum() > MOST_CANDIDATES:  # each pixel's highest value is then enough
            order = np.argsort(-values, kind="stable")
            kept[np.delete(order, np.unique(pixels[order], return_index=True)[1])] = False
        self._pixels, self._values = pixels[kept], values[kept]

    def pixels(self) -> NDArray[np.int64]:
        """Returns the flat indices of the pixels that saturated in any pattern."""
        values, top = self._values, float(self._values.max(initial=0))
        equal, near = np.count_nonzero(values == top), values >= NEAR * top
        just_below = np.count_nonzero(values >= top - 2 * self._gain) - equal
        is_exact = equal >= LEAST_EQUAL and equal > just_below
        is_rounded = near.sum() >= LEAST_NEAR and near.mean() > 0.5
        piled = (values == top if is_exact else near & is_rounded) & (top >= LEAST_PHOTONS * self._gain)
        return np.union1d(np.array(sorted(self._stated), np.int64), self._pixels[piled])
