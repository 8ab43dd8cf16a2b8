"""Decides whether a sum of frames shows a particle, although each frame may be too faint to show it."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.optimize import nnls

from mpfast.spi.alignment import centred
from mpfast.spi.interface import Patterns
from mpfast.spi.polar import TINY, Floats, PolarGrid
from mpfast.spi.sizing import SEARCHED, Profile, by_wedge

SIZES = np.geomspace(0.4, 2.1, 62)  # relative to the model
SPREAD = np.array([-3, 0, 3])  # steps in them, for particles that differ in size
HALO_WIDTHS = np.geomspace(0.03, 10, 64)  # relative to the annulus; sums of such Gaussians include every power law
RING_ERROR, SHAPE_ERROR = 0.015, 0.1  # relative: of a smooth background, and of the particle's profile
STREAKED = 0.25  # a wedge's departure from its ring, beyond noise
DARK_RING = 2  # how many times as bright the rings on both sides of one are, beyond noise
LEAST_EVIDENCE = 16  # in chi-squared
LIKELY, PLAIN = 0.6, 0.8  # shares of a smooth background's misfit that rings explain


def shows_particle(total: Patterns, grid: PolarGrid, profile: Profile, outshone: bool) -> bool:
    """Says whether the `total` of some frames looks like particles, and not like a smooth background.

    If the frames are `outshone` by others of their run, as blanks are by hits, only plain rings count.
    """
    grids = grid, PolarGrid(centred(grid.pixels, total, profile.diameter))  # about a wrong centre, rings blur
    fits = (_RadialFit(total, own, profile) for own in grids)
    return any(
        fit.has_dark_ring() or (fit.has_rings(PLAIN) if outshone else fit.has_rings(LIKELY) or fit.could_be_particle())
        for fit in fits
    )


class _RadialFit:
    """Fits the round part of a sum of frames with halos and particles, none of which can be negative."""

    def __init__(self, total: Patterns, grid: PolarGrid, profile: Profile) -> None:
        radius = np.linalg.norm(grid.q, axis=1)
        seen = by_wedge(grid.counts(total))[:, 0]
        kept, self._unevenness = _round_wedges(seen, by_wedge(grid.fold((radius[None] / radius.max()) ** -2))[:, 0])

        def rings(cells: Floats) -> Floats:
            return np.asarray((by_wedge(cells) * kept[:, None]).sum(0))

        self._seen = (seen * kept).sum(0)
        self._halos = rings(grid.fold(np.exp(-0.5 * (radius / radius.max() / HALO_WIDTHS[:, None]) ** 2)))
        particles = rings(profile.on(grid, SIZES))
        self._particles = {SIZES[at]: particles[at + SPREAD] for at in range(-SPREAD[0], len(SIZES) - SPREAD[-1])}

    def has_dark_ring(self) -> bool:
        """Tells whether the brightness falls and rises again, which no gas makes it do."""
        seen, flat = self._seen[self._halos[-1] > 0], self._halos[-1][self._halos[-1] > 0]
        low, high = ((seen + sign * 4 * np.sqrt(seen + 1)) / flat for sign in (-1, 1))
        inside, outside = np.maximum.accumulate(low), np.maximum.accumulate(low[::-1])[::-1]
        return bool((np.minimum(inside, outside) > DARK_RING * high).any())

    def has_rings(self, explained: float) -> bool:
        """Says whether a particle's rings explain this share of the misfit that a smooth background leaves."""
        error = np.hypot(RING_ERROR, self._unevenness)
        without = self._fit(self._halos, error)[1]
        best = min(self._fit(np.concatenate([self._halos, own]), error)[1] for own in self._particles.values())
        return without - best > max(LEAST_EVIDENCE, explained * without)

    def could_be_particle(self) -> bool:
        """Says whether a particle on a fainter, flat background fits about as well as a smooth background does.

        Few photons cannot rule that out, and not every particle has rings.
        """
        limit, outer = self._fit(self._halos, SHAPE_ERROR)[1] + LEAST_EVIDENCE, slice(len(self._seen) // 2, None)
        near = (own for size, own in self._particles.items() if SEARCHED[0] <= size <= SEARCHED[1])
        fits = (self._fit(np.concatenate([self._halos[-1:], own]), SHAPE_ERROR) for own in near)
        return any(misfit < limit and parts[1:, outer].sum() > parts[0, outer].sum() for parts, misfit in fits)

    def _fit(self, shapes: Floats, error: float | Floats) -> tuple[NDArray[np.float64], float]:
        """Fits the shapes, and returns each one's photons in the rings, and chi-squared."""
        noise = np.sqrt(self._seen + 1 + (error * maximum_filter1d(self._seen, 3)) ** 2)
        scales = np.linalg.norm(shapes / noise, axis=1, keepdims=True) + TINY
        amounts, distance = nnls((shapes / noise / scales).T, self._seen / noise, maxiter=1000)
        return amounts[:, None] * shapes / scales, distance**2


def _round_wedges(seen: Floats, exposure: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Says which (wedges, rings) are like the rest of their ring, and gives each ring's relative unevenness."""
    rates = np.sort(np.where(exposure > 0, seen / (exposure + TINY), -1), 0)
    median = np.take_along_axis(rates, -1 - np.count_nonzero(exposure, 0, keepdims=True) // 2, 0)
    expected = median.clip(0) * exposure
    kept = np.abs(seen - expected) <= STREAKED * expected + 4 * np.sqrt(expected + 2)
    beyond_noise = (kept * ((seen - expected) ** 2 - seen)).sum(0).clip(0)
    return kept, np.sqrt(beyond_noise) / ((kept * seen).sum(0) + 1)
