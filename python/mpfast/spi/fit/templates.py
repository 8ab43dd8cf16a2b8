"""A bank of single-particle patterns, and the search for the one, or the two, that explain a pattern best."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.polar import Floats

LEAST_SIGNAL = 1.0  # photons
PAIR_ROUNDS = 3


class Fit(NamedTuple):
    """The template that fits each pattern best, and how well the others do."""

    signal: Floats  # (patterns, cells): the best template, scaled to the photons above the background
    scores: Floats  # (patterns, templates): log-likelihood relative to the best
    size: Floats  # of the best, relative to the model


@dataclass(frozen=True, eq=False)
class Templates:
    """The patterns of a single particle in many orientations and sizes, in compressed form.

    Template j's share of the photons in each cell is `mean * exp(coefficients[j] @ basis)`.
    """

    mean: Floats
    basis: Floats
    coefficients: Floats
    sizes: Floats
    diameter: Floats  # scalars, as in Particle
    width: Floats
    weight: Floats  # of each cell's photons; the central speckle has most of them, and says least of the orientation

    def scores(self, counts: Floats) -> Floats:
        """Returns each template's log-likelihood for each pattern, up to a constant for the pattern."""
        return (counts @ self.basis.T) @ self.coefficients.T

    def fit(self, counts: Floats, background: Floats) -> Fit:
        """Finds the best template for each pattern, once its background is subtracted."""
        excess = counts - background
        scores = self.scores(excess * self.weight)
        best = scores.argmax(1)
        scores -= scores[np.arange(len(best)), best, None]
        return Fit(self._scaled(best, np.maximum(excess @ self.weight, LEAST_SIGNAL)), scores, self.sizes[best])

    def fit_pair(self, counts: Floats, background: Floats, single: Fit) -> Floats:
        """Returns the mean of the two templates, of the single's size, that together explain each pattern best.

        Each in turn is fitted to what the other leaves.
        """
        excess, photons = counts - background, single.signal @ self.weight
        first = second = single.signal
        for _ in range(PAIR_ROUNDS):
            rest, best = ((excess - second / 2) * self.weight) @ self.basis.T, np.empty(len(excess), np.intp)
            for size in np.unique(single.size):
                rows, (start, last) = single.size == size, np.flatnonzero(self.sizes == size)[[0, -1]]
                best[rows] = start + (rest[rows] @ self.coefficients[start : last + 1].T).argmax(1)
            first, second = second, self._scaled(best, photons)
        return (first + second) / 2

    def _scaled(self, chosen: NDArray[np.intp], photons: Floats) -> Floats:
        signal = self.mean * np.exp(self.coefficients[chosen] @ self.basis)
        return np.asarray(signal * (photons / (signal @ self.weight))[:, None])
