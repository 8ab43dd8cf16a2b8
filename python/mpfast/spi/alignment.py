"""Finds where the beam is, and which bins hold streaks or shadows. Both follow from the hits' mean being round."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.polar import TINY
from mpfast.spi.sizing import LEAST_SIZED

Values = NDArray[np.float64]

FARTHEST_BEAM = 2.0  # the farthest that the beam is moved, in q times diameter
SEARCH = (8, 2, 2, 2, 2)  # steps to each side, which shrink from round to round
SHELLS = 60
MODEL_ERROR = 0.1  # relative, of the mean in a bin
# So many times the median bin is added to every bin. An uneven background as faint as that must not pass for a streak
# or a shift.
PEDESTAL = 10
SPECKLE = 0.5  # relative; a greater departure in one hit counts for little more
OUTLYING = 3  # standard errors, or half as many beside a streak
STEADY = 4.5  # standard errors, from hit to hit
LEAST_GAIN = 6  # the beam is moved only if that lowers `_Mean._misfit` by so much
MOST_MASKED = 0.15  # share of the bins
SHADOW = 0.02  # a bin inside the brightest shell is in shadow if it has under this share of its light


class Alignment(NamedTuple):
    """Where the beam really is, and the bins to mask."""

    beam: Values  # its x and y in q, where the pixels' own q has it at 0
    masked: NDArray[np.bool_]

    def correction(self, pixels: Pixels) -> "Correction":
        """Returns the correction that moves patterns on these pixels so that the beam is at their centre."""
        q = pixels.q[:, :2]
        distance, sources = KDTree(q).query(q + self.beam)
        lost = (distance > 0.8 * pixels.spacing) | self.masked[sources]
        return Correction(sources, np.where(lost, np.nan, pixels.correction / pixels.correction[sources]))


class Correction(NamedTuple):
    """Moves patterns by whole bins, which leaves their noise as it is, and makes the masked bins invalid."""

    sources: NDArray[np.intp]
    factors: Values

    def __call__(self, patterns: Patterns) -> Patterns:
        return np.asarray(patterns.take(self.sources, 1) * self.factors.astype(np.float32))


def align(pixels: Pixels, hits: Patterns, blank: Patterns | None, diameter: float) -> Alignment:
    """Finds the beam and the faulty bins from a run's hits. With too few hits, nothing is moved or masked."""
    if len(hits) < LEAST_SIZED:
        return Alignment(np.zeros(2), np.zeros(len(pixels), bool))
    photons = np.nansum(hits, 1, keepdims=True) + 1
    weights = np.minimum(np.median(photons) / photons, 1)  # a few bright aggregates must not decide
    evened = hits if blank is None else hits - (blank[0] - np.median(blank[0]))
    beam, good = _Mean(pixels, evened * weights).centre(FARTHEST_BEAM / diameter)
    return Alignment(beam, _Mean(pixels, hits * weights**2).faults(beam, good))  # a streak shows most in dim hits


def centred(pixels: Pixels, frames: Patterns, diameter: float) -> Pixels:
    """Returns the pixels with q measured from the centre of the frames' mean."""
    beam = _Mean(pixels, frames.sum(0, keepdims=True)).centre(FARTHEST_BEAM / diameter)[0]
    return Pixels(pixels.q - (*beam, 0), pixels.correction)


class _Mean:
    """The mean of some frames, with what it takes to compare it with a round pattern."""

    def __init__(self, pixels: Pixels, frames: Patterns) -> None:
        self._q, self._valid = pixels.q[:, :2], np.isfinite(frames)
        self._rates = np.where(self._valid, frames, 0) / pixels.correction.astype(np.float32)
        self._seen = np.asarray(self._valid.any(0))
        self._sums = self._rates.sum(0, dtype=np.float64) * len(frames) / np.maximum(self._valid.sum(0), 1)
        self._pedestal = PEDESTAL * np.median(self._sums[self._seen])
        self._levels = _level(self._sums + self._pedestal)

    def _radius(self, beam: Values) -> tuple[Values, NDArray[np.intp]]:
        radius = np.sqrt((self._q[:, 0] - beam[0]) ** 2 + (self._q[:, 1] - beam[1]) ** 2)
        return radius, (radius * (SHELLS / radius.max())).astype(np.intp)

    def _departures(self, beam: Values, good: NDArray[np.bool_]) -> Values:
        """Returns how far each bin departs from the round pattern of the `good` bins, in standard errors."""
        radius, shell = self._radius(beam)
        members = np.bincount(shell, good)
        used = members > 0
        places, means = (np.bincount(shell, values * good)[used] / members[used] for values in (radius, self._levels))
        return np.asarray(self._levels - np.interp(radius, places, means))

    def _misfit(self, beam: Values, good: NDArray[np.bool_]) -> float:
        """Returns how far the mean is from round about `beam`, by Cauchy's loss, which a streak hardly changes."""
        return float(np.log1p(self._departures(beam, good) ** 2 / 4) @ good)

    def centre(self, farthest: float) -> tuple[Values, NDArray[np.bool_]]:
        """Returns the place about which the mean is roundest, and flags the bins that agree with that pattern."""
        beam, good, step = np.zeros(2), self._seen, farthest / SEARCH[0]
        for reach in SEARCH:
            steps = np.arange(-reach, reach + 1) * step
            places = beam + np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
            beam = min(places[np.hypot(*places.T) <= farthest], key=partial(self._misfit, good=good))
            step /= 3
            if reach < SEARCH[0]:  # the first step is too coarse to tell a streak from its own error
                good = self._seen & (np.abs(self._departures(beam, good)) < OUTLYING)
        return beam * (self._misfit(np.zeros(2), good) - self._misfit(beam, good) > LEAST_GAIN), good

    def faults(self, beam: Values, good: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Flags the bins that depart from the round pattern in hit after hit, and those behind the beamstop.

        The speckles of a few hits are not enough.
        """
        departures, (radius, shell) = self._departures(beam, good), self._radius(beam)
        round_sums = np.maximum(_photons(self._levels - departures) - self._pedestal, 0)
        members = ((shell[:, None] == np.arange(SHELLS + 1)) & good[:, None]).astype(np.float32)
        brightness = self._rates @ members / ((self._valid * round_sums.astype(np.float32)) @ members + TINY)
        expected = brightness[:, shell] * round_sums.astype(np.float32)
        rest = np.where(self._valid, np.tanh((self._rates - expected) / (SPECKLE * expected + 3)), 0)
        steadiness = np.abs(rest.mean(0)) * np.sqrt(len(rest) - 1) / (rest.std(0) + TINY)
        strength = np.minimum(np.abs(departures) / OUTLYING, steadiness / STEADY) * self._seen
        neighbours = KDTree(self._q).query(self._q, 9)[1]
        strength *= 1 + (strength[neighbours] > 1).any(1)
        behind_stop = (radius < radius[round_sums.argmax()]) & (self._sums < SHADOW * round_sums.max())
        behind_stop &= self._seen & (SHADOW * round_sums.max() > 1)
        return np.asarray(behind_stop | (strength > max(1, np.quantile(strength, 1 - MOST_MASKED))))


def _level(photons: Values) -> Values:
    """Puts photon counts on a scale on which photon noise and `MODEL_ERROR` together are 1."""
    return np.asarray(2 / MODEL_ERROR * np.arcsinh(MODEL_ERROR * np.sqrt(np.maximum(photons, 0))))


def _photons(level: Values) -> Values:
    """Undoes `_level`."""
    return np.asarray((np.sinh(level * MODEL_ERROR / 2) / MODEL_ERROR) ** 2)
