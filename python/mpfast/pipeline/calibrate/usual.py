"""Decides whether a frame is like those of a calibration: in the same units, and with as much valid area."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mpfast.backends.arithmetic import CELL_PAIRS, DIFFERENCE_BIAS
from mpfast.backends.interface import Search, Thumbnail, roughness_of
from mpfast.pipeline.calibrate.calibration import NOISE_RANGE, Calibration

CLIPPED_SHARE = 0.05  # of a frame, more than usual, from which it needs another calibration
MISSING_BACKGROUND = 0.3  # share of its level
PAIR_BIAS = 0.75  # of the roughness: how far the lower pixel of a pair lies under the mean
LEAST_VALID_PIXELS = 400
LEAST_VALID_SHARE = 0.25  # of the pixels that the static mask leaves
WHOLE_COVERAGE = 0.99


class Gauge(NamedTuple):
    """What a thumbnail tells of a frame's units and extent."""

    valid: int  # pixels
    clipped: int  # those beyond the range of 16 bits
    level: float  # the usual cell, if a background was subtracted
    step_logarithms: int
    steps: int


def roughness_in_units(gauge: Gauge | Thumbnail, search: Search) -> float:
    """Returns the usual step between neighbouring pixels, in detector units."""
    return roughness_of(gauge.step_logarithms, gauge.steps) / search.conditioning.scale


class UsualFrame:
    """The noise and the valid area of a calibration's samples, with which each later frame is compared."""

    def __init__(self, samples: Sequence[Gauge], calibration: Calibration, plain: Search, unmasked: int) -> None:
        """The samples were gauged under the `plain` search, which subtracts no background."""
        self._plain, self.needs_noise = plain, not calibration.counts_photons
        self._valid, self._clipped = max(1, *(own.valid for own in samples)), min(own.clipped for own in samples)
        self._least_valid = max(LEAST_VALID_PIXELS, LEAST_VALID_SHARE * unmasked)
        self.roughness = float(np.median([roughness_in_units(samples[at], plain) for at in calibration.alike]))
        self.background_level = 0.0

    def fits(self, gauge: Gauge, search: Search) -> bool:
        """Says whether the frame is in the units that were calibrated. A change of gain shows in its noise."""
        if gauge.clipped > self._clipped + CLIPPED_SHARE * gauge.valid:
            return False
        if not gauge.valid:
            return True
        if not self.needs_noise:  # counts fit, unless all of the frame has sunk below zero
            return bool(gauge.steps) or search.conditioning.valid_range[0] >= 0
        if search.rule == "paper":  # its threshold is in detector units, whatever the noise
            return True
        roughness = roughness_in_units(gauge, search)
        quieter = roughness * NOISE_RANGE < self.roughness and search is self._plain  # a background takes noise away
        return bool(roughness) and not quieter and roughness <= NOISE_RANGE * self.roughness

    def lacks_background(self, gauge: Gauge, search: Search, scan_plainly: Callable[[], Thumbnail]) -> bool:
        """Says whether the gain has fallen, so that subtracting would print the fixed pattern over the spots.

        A low level after the subtraction gives the hint, and only then is the frame scanned again to check its noise.
        """
        if search is self._plain or search.rule == "paper":
            return False
        roughness = roughness_of(gauge.step_logarithms, gauge.steps)
        level = gauge.level * 2**search.thumbnail_shift / CELL_PAIRS + PAIR_BIAS * roughness
        if level - DIFFERENCE_BIAS >= -MISSING_BACKGROUND * self.background_level:
            return False
        return NOISE_RANGE * roughness_in_units(scan_plainly(), search) < self.roughness

    def assess(self, gauge: Gauge, doubt: str, has_peaks: bool, pixels: int) -> tuple[float, str, bool]:
        """Returns the frame's `coverage`, `doubt` and `is_whole`, which are fields of `Searched`."""
        coverage = min((valid := gauge.valid) / self._valid, 1)
        if valid < self._least_valid:
            doubt = f"too little valid area: {valid} of {pixels} pixels"
        elif gauge.clipped > valid / 2:
            doubt = "most of the frame is beyond the range of 16 bits"
        return coverage, doubt, not doubt and coverage >= WHOLE_COVERAGE and bool(gauge.steps or has_peaks)
