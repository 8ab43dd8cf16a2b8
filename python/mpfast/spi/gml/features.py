"""Turns patterns into the points between which GML measures distance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from typing_extensions import Self

from mpfast.spi.gml.neighbours import Points
from mpfast.spi.interface import Patterns

COMPONENTS = 64
NOISY_COMPONENTS = 16  # with brightness; at low signal the others hold only noise
FITTED_PATTERNS = 4000
BLOCK = 2048  # patterns converted at once
BRIGHTNESS_WEIGHT = 1.5  # the spread of the brightness's coordinate, relative to that of all the shape's together


class Projection(NamedTuple):
    """Turns each pattern into a point that describes its shape.

    It takes the square root, scales that to zero mean and unit length, and projects it on the training set's principal
    components. This loses the brightness. With a `brightness_weight`, the brightness replaces the last component.
    """

    profile: NDArray[np.float64]  # the mean amplitude, which stands in for an invalid pixel
    centre: NDArray[np.float64]
    axes: NDArray[np.float64]  # (components, pixels)
    brightness_weight: float = 0.0
    usual_photons: float = 1.0  # of a hit, to which the brightness is relative

    @classmethod
    def fit(cls, patterns: Patterns, seed: int) -> Self:
        """Learns the principal components from a random part of the patterns."""
        amplitudes = _amplitudes(patterns[np.random.default_rng(seed).permutation(len(patterns))[:FITTED_PATTERNS]])
        profile = np.nansum(amplitudes, axis=0) / np.maximum(np.isfinite(amplitudes).sum(axis=0), 1)
        shapes = _shapes(amplitudes, profile)
        analysis = PCA(min(COMPONENTS, *shapes.shape), svd_solver="randomized", random_state=seed).fit(shapes)
        return cls(profile, analysis.mean_, analysis.components_)

    def with_brightness(self, patterns: Patterns, usual_photons: float) -> Self:
        """Returns a projection with fewer components and with the brightness, for noisy patterns like these."""
        fewer = self._replace(axes=self.axes[: NOISY_COMPONENTS + 1])
        spread = np.sqrt(fewer(patterns[:FITTED_PATTERNS]).var(axis=0).sum())
        weight = BRIGHTNESS_WEIGHT * spread / max(np.sqrt(np.maximum(photons(patterns), 0) / usual_photons).std(), 0.1)
        return fewer._replace(brightness_weight=float(weight), usual_photons=usual_photons)

    def __call__(self, patterns: Patterns) -> Points:
        points = np.empty((len(patterns), len(self.axes)), np.float32)
        for start in range(0, len(patterns), BLOCK):
            shapes = _shapes(_amplitudes(patterns[start : start + BLOCK]), self.profile)
            points[start : start + BLOCK] = (shapes - self.centre) @ self.axes.T
        if self.brightness_weight:
            points[:, -1] = self.brightness_weight * np.sqrt(np.maximum(photons(patterns), 0) / self.usual_photons)
        return points


def photons(patterns: Patterns) -> NDArray[np.float64]:
    """Returns the sum of each pattern's valid pixels."""
    return np.asarray(patterns.sum(axis=1, dtype=np.float64, where=np.isfinite(patterns)))


def _amplitudes(patterns: Patterns) -> NDArray[np.float64]:
    return np.sqrt(np.where(np.isfinite(patterns), np.maximum(patterns, 0), np.nan), dtype=np.float64)


def _shapes(amplitudes: NDArray[np.float64], profile: NDArray[np.float64]) -> NDArray[np.float64]:
    tiny = np.finfo(np.float32).tiny
    invalid = np.isnan(amplitudes)
    if invalid.any():
        scale = np.nansum(amplitudes, axis=1) / np.maximum(~invalid @ profile, tiny)
        amplitudes = np.where(invalid, np.outer(scale, profile), amplitudes)
    centred = amplitudes - amplitudes.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), tiny))
