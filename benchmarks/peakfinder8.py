"""Cheetah's peakfinder8, the peer in the benchmarks: `make bench` installs it.

It is under the GPL, so only benchmarks import it. `mpfast bench` runs this file on an .npz of frames, for their times.
"""

import json
import sys
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from om.algorithms._crystallography import peakfinder_8

MIN_PEAKS = 10  # that make a hit, at the usual setting
MAX_PEAKS = 4096
MAX_PIXELS = 200  # in a peak
BACKGROUND_RADIUS = 3
FAST_SAMPLES = 100  # pixels of each ring that the fast mode's statistics use; OnDA's default


@dataclass(frozen=True)
class Setting:
    snr: float = 5
    min_pixels: int = 2
    photons: float = 3  # the ADC threshold, before it is scaled by the gain


class Peakfinder8:
    """Does all the work that depends only on the detector, so that a call costs what one frame costs."""

    def __init__(
        self,
        mask: NDArray[Any],
        beam: tuple[float, float],
        gain: float = 1.0,
        setting: Setting = Setting(),
        *,
        fast: bool = False,
    ) -> None:
        """`mask` is true for good pixels, and `beam` is a row and a column."""
        height, width = mask.shape
        rows, columns = np.indices(mask.shape)
        radius = np.hypot(rows - beam[0], columns - beam[1]).astype(np.float32)
        rings = np.rint(radius).astype(np.int32).ravel()
        sample = _sample_rings(rings)
        self._arguments = (
            mask.astype(np.int8),
            radius,
            *(len(sample), sample, rings[sample], int(fast)),
            *(width, height, 1, 1),  # one panel
            setting.photons * gain,
            setting.snr,
            setting.min_pixels,
            MAX_PIXELS,
            BACKGROUND_RADIUS,
        )

    def __call__(self, frame: NDArray[Any]) -> NDArray[np.float32]:
        """The (n, 2) rows and columns of the peaks. A frame that is not float32 is converted first."""
        columns, rows, *_ = peakfinder_8(MAX_PEAKS, np.ascontiguousarray(frame, np.float32), *self._arguments)
        return np.array([rows, columns], np.float32).T


def _sample_rings(rings: NDArray[np.int32]) -> NDArray[np.int32]:
    """The flat indices of up to `FAST_SAMPLES` random pixels of each ring, in memory order."""
    by_ring = np.lexsort((np.random.default_rng(0).random(len(rings)), rings))
    rank = np.arange(len(rings)) - np.searchsorted(rings[by_ring], rings[by_ring])
    return np.sort(by_ring[rank < FAST_SAMPLES]).astype(np.int32)


def seconds_a_frame(find: Peakfinder8, frames: NDArray[Any]) -> float:
    start = time.perf_counter()
    for frame in frames:
        find(frame)
    return (time.perf_counter() - start) / len(frames)


if __name__ == "__main__":
    given = np.load(sys.argv[1])
    stack, modes = given["frames"], {"peakfinder8": False, "peakfinder8, fast mode": True}
    finders = {name: Peakfinder8(given["good"], given["beam"], fast=fast) for name, fast in modes.items()}
    print(json.dumps({name: min(seconds_a_frame(find, stack) for _ in range(2)) for name, find in finders.items()}))
