"""Fits a run's background to one hit, since the gas follows each pulse."""

import numpy as np

from mpfast.spi.polar import TINY, Floats, PolarGrid, ring_sums
from mpfast.spi.sizing import MODEL_ERROR, Profile

SIZES = np.geomspace(0.3, 2.5, 40)  # of the particles that may have made the hit, relative to the model
LEAST_LEVEL = 0.02  # of the mean background, in any cell


class BackgroundFit:
    """Finds each hit's background, by fitting the sums of its rings.

    The fit has a particle of some size, the mean blank, and the ways in which blanks vary.
    """

    def __init__(self, grid: PolarGrid, profile: Profile) -> None:
        particles = ring_sums(profile.on(grid, SIZES)).astype(np.float64)
        self._particles = particles / particles.sum(1, keepdims=True)

    def __call__(self, counts: Floats, mean: Floats, changes: Floats) -> Floats:
        """Returns each pattern's background. `changes` are (ways, cells), each of one standard deviation.

        `mean` and `changes` may also have a first axis of patterns.
        """
        usual = np.broadcast_to(ring_sums(mean), (len(counts), self._particles.shape[1]))
        ways = np.broadcast_to(ring_sums(changes), (len(counts), changes.shape[-2], usual.shape[1])).astype(np.float64)
        seen, amounts = ring_sums(counts).astype(np.float64), np.zeros(ways.shape[:2])
        for _ in range(2):  # the particle's profile is only roughly known, so the rings that it lights count for less
            signal = np.maximum(seen - usual - np.einsum("pw,pwr->pr", amounts, ways), 0)
            weighted = ways / (variance := seen + 1 + (MODEL_ERROR * signal) ** 2)[:, None]
            inverse = np.linalg.inv(weighted @ ways.transpose(0, 2, 1) + np.eye(ways.shape[1]))
            # With the background's freedom taken out, each size is a fit of one number.
            rest, overlaps = seen - usual, weighted @ self._particles.T
            alone = np.einsum("pvw,pwr,pr->pv", inverse, weighted, rest)
            match = (rest / variance) @ self._particles.T - np.einsum("pw,pws->ps", alone, overlaps)
            norm = (1 / variance) @ self._particles.T**2 - (overlaps * (inverse @ overlaps)).sum(1)
            photons = np.maximum(match, 0) / (norm + TINY)
            rows, best = np.arange(len(counts)), (photons * match).argmax(1)
            amounts = alone - photons[rows, best, None] * (inverse @ overlaps)[rows, :, best]
        fitted = mean + (amounts[:, None].astype(np.float32) @ changes)[:, 0]
        return np.asarray(np.maximum(fitted, LEAST_LEVEL * mean))
