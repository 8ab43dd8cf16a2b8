"""Tells frames without a particle from hits, by the run's own blanks.

A frame is blank only if those explain it, and the dimmest frames are blanks only if they show no particle.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.interface import Patterns
from mpfast.spi.polar import TINY, Floats, PolarGrid, ring_sums
from mpfast.spi.presence import shows_particle
from mpfast.spi.sizing import Profile

STARTS = ((0.3, 0.6), (0.0, 0.1))  # ranks by lit pixels: the usual frames, or else the dimmest
ROUNDS = 8
LEAST_BLANKS, LEAST_SHARE = 50, 0.15  # of the sample
LIMIT = 3.4  # standard deviations; a few blanks in a thousand are then kept
MOST_INVALID = 0.25  # share of a blank's bins
FILTER_SIZES = np.array([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.22, 1.36, 1.6, 2])  # relative to the model
MODES = 3  # ways in which a background may vary: with the pulse, the gas, the slits
FRAMES_PER_MODE = 50
MOST_DISPERSION = 3  # apart from those, relative to photon noise
FEW_HITS, OUTSHINING = 3, 10  # so many frames, so many times as bright as the mean blank
MOST_MARGINAL = 0.15  # frames just past the limit, for each blank


@dataclass(frozen=True, eq=False)
class Blanks:
    mean: Floats  # of each bin
    most_lit: float
    filters: Floats  # (bins, sizes): each answers to a particle's rings, and hardly to the way the blanks vary
    dispersion: Floats  # of their answers among the blanks, relative to photon noise

    def answers(self, patterns: Patterns) -> Floats:
        """Of the filters, in standard deviations. A frame's own photons say how strong its pulse was."""
        filled = np.where(np.isnan(patterns), self.mean, patterns)
        variance = np.maximum(filled @ self.filters**2, 1)  # a usual blank's is 1
        return np.asarray((filled - self.mean) @ self.filters / (self.dispersion * np.sqrt(variance)))

    def excess(self, patterns: Patterns) -> Floats:
        """How far each frame departs from the blanks; up to 1 they explain it."""
        excess = np.maximum(self.answers(patterns).max(1) / LIMIT, _lit(patterns, self.mean) / self.most_lit)
        return np.asarray(np.where(np.isnan(patterns).mean(1) > MOST_INVALID, np.inf, excess), np.float32)


class _Rings(NamedTuple):
    """What some frames have in each ring, with flickering streaks and pixels damped."""

    weights: Floats  # (bins, rings)
    sums: Floats  # (frames, rings)
    variance: Floats  # from photon noise, in one frame
    share: Floats  # of each ring that counts

    @classmethod
    def of(cls, frames: Patterns, grid: PolarGrid) -> "_Rings":
        members = (grid.ring[:, None] == np.arange(grid.rings)).astype(np.float32)
        mean, scatter = frames.mean(0), frames.var(0)
        usual = np.array([np.median(scatter[own]) if own.any() else 0 for own in members.T > 0], np.float32)
        weights = members * np.minimum((3 * usual[grid.ring] + 10 / len(frames)) / (scatter + TINY), 1)[:, None]
        share = grid.pixels.correction @ weights / (grid.pixels.correction @ members + TINY)
        return cls(weights, frames @ weights, mean @ weights**2 + 1 / len(frames), share.astype(np.float32))

    def modes(self) -> tuple[Floats, Floats, float]:
        """The variances and directions of the main ways in which they vary, and the variance of the rest.

        Photon noise has a variance of 1.
        """
        scaled = (self.sums - self.sums.mean(0)) / np.sqrt(self.variance)
        variances, directions = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        count = min(MODES, 1 + len(scaled) // FRAMES_PER_MODE)
        return variances[-count:], directions[:, -count:], float(variances[:-count].mean())


def learn_blanks(sample: Patterns, grid: PolarGrid, profile: Profile) -> Blanks | None:
    """None unless a good part of the sample is clearly blank."""
    valid = np.isfinite(sample)
    filled = np.where(valid, sample, np.nansum(sample, 0) / np.maximum(valid.sum(0), 1)).astype(np.float32)
    order = np.argsort(_lit(sample, np.median(filled[:: len(filled) // 64 + 1], 0)), kind="stable")
    particles, least = ring_sums(profile.on(grid, FILTER_SIZES)), max(LEAST_BLANKS, LEAST_SHARE * len(sample))
    for start in STARTS if len(sample) >= LEAST_BLANKS else ():
        first, last = (int(rank * len(sample)) for rank in start)
        members = order[first : max(last, first + LEAST_BLANKS // 4)]
        for done in range(ROUNDS):
            rings = _Rings.of(filled[members], grid)
            blanks = _described(filled[members], rings, particles)
            excess, before = blanks.excess(sample), members
            members = np.flatnonzero(excess <= 1)
            alike, settled = rings.modes()[2] < MOST_DISPERSION, len(np.setxor1d(members, before)) <= len(members) / 200
            if len(members) < 2 or settled or (done > 1 and not alike):
                break
        marginal = np.count_nonzero((excess > 1) & (excess < 2))
        apart = len(members) >= least and marginal <= 2 + MOST_MARGINAL * len(members)
        outshone = np.count_nonzero(filled.sum(1) > OUTSHINING * (blanks.mean.sum() + 1)) >= FEW_HITS
        if apart and alike and not shows_particle(filled[members].sum(0, keepdims=True), grid, profile, bool(outshone)):
            return blanks
    return None


def _lit(patterns: Patterns, usual: Floats) -> NDArray[np.intp]:
    """The bins with more photons than they usually have: on a faint background, with any."""
    return np.asarray(np.count_nonzero(patterns > usual, axis=1))


def _described(frames: Patterns, rings: _Rings, particles: Floats) -> Blanks:
    mean, doubt = frames.mean(0), np.sqrt(1 + 10 / len(frames))  # few frames show less than the whole spread
    usual, high = np.quantile(_lit(frames, mean), (0.5, 0.9)) + 1
    most_lit = max(usual * (high / usual) ** (doubt * LIMIT / 1.28), usual + doubt * LIMIT * np.sqrt(usual))

    variances, modes, _ = rings.modes()
    chance = (1 + np.sqrt(len(modes) / len(frames))) ** 2  # the greatest variance that noise alone gives
    noise = np.sqrt(rings.variance)
    filters = particles * rings.share / noise
    filters -= (filters @ modes * np.where(variances > chance, 1 - 1 / (variances + TINY), 0)) @ modes.T
    filters /= np.linalg.norm(filters, axis=1, keepdims=True) * noise + TINY
    blanks = Blanks(mean, float(most_lit), (rings.weights @ filters.T).astype(np.float32), np.ones(1, np.float32))
    middle, high = np.quantile(blanks.answers(frames), (0.5, 0.977), axis=0)  # two standard deviations apart
    return replace(blanks, dispersion=(doubt * np.maximum((high - middle) / 2, 1)).astype(np.float32))
