"""How plain a spot is: the SNR of a filter of the spot's own shape, on the pixels that can be trusted."""

import numpy as np
from numpy.typing import NDArray

from mpfast.simulation.crystal import Spots
from mpfast.simulation.scatter import Floats

FILTER_REACH = 2.5  # sigmas


class MatchedFilter:
    """For `spots` of one photon each. The noise includes the spot's own, and is taken as uncorrelated."""

    def __init__(self, spots: Spots, visible: NDArray[np.bool_], point_spread: float) -> None:
        half = int(np.ceil(FILTER_REACH * np.sqrt(spots.covariances.max() + point_spread**2)))
        self._index, shares = spots.patches(half, len(visible), point_spread)
        weights = shares * visible.flat[self._index]
        self.peak: Floats = shares.max(axis=(1, 2))  # the share of each spot in its brightest pixel
        self._squares = weights**2
        self._signal = self._squares.sum(axis=(1, 2))
        self._own_noise = (self._squares * weights).sum(axis=(1, 2))

    def noise(self, variance: Floats) -> Floats:
        """The variance of each filter's output on a frame whose pixels have this `variance`."""
        noise: Floats = (self._squares * variance.take(self._index)).sum(axis=(1, 2))
        return noise

    def snr(self, photons: Floats, noise: Floats) -> Floats:
        snr: Floats = photons * self._signal / np.sqrt(photons * self._own_noise + noise)
        return snr

    def photons(self, snr: Floats | float, noise: Floats) -> Floats:
        """What each spot needs to reach `snr`."""
        half = (snr / self._signal) ** 2 * self._own_noise / 2
        photons: Floats = half + np.sqrt(half**2 + (snr / self._signal) ** 2 * noise)
        return photons
