"""Measures sizes from the places of the rings: each pattern's size and ellipticity, and a run's common size."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from mpfast.spi.interface import Arrays
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid, by_ring, ring_sums

if TYPE_CHECKING:
    from mpfast.spi.particles import Particle

PROFILE_AT = np.arange(0, 8, 0.04)  # q times width
PROFILE_SAMPLING = 6  # points of the transform per 1/width
STEP = 0.02  # between the logarithms of the sizes that are tried
SIZES = np.exp(STEP * np.arange(-76, 72))  # relative to the model: 0.3 to 3, and `REACH` more at each end
REACH = 16  # steps by which an axis may differ from the round fit
WEDGES = 12  # in half a turn
GROWTHS = (-0.1, -0.07, -0.04, -0.02, -0.01, 0, 0.01, 0.02, 0.04, 0.07, 0.1)  # beyond the round fit
STRETCHES = (0.01, 0.02, 0.03, 0.045, 0.06, 0.08, 0.11, 0.15, 0.2)  # half the logarithm of the axes' ratio
FLOOR = 0.05  # of the envelope: no real pattern has perfect zeros
MODEL_ERROR = 0.25  # relative; it keeps the brightest cells from deciding alone
SHARPEST = 800  # photons' worth; a sharper likelihood would snap to the shapes that are tried
SEARCHED = (0.72, 1.4)  # the sizes that a run's particle may have, relative to the stated one
LEAST_SIZED = 5  # patterns
LEAST_SIGNIFICANCE = 4  # standard errors
LEAST_MATCH = 0.1  # the mean correlation


@dataclass(frozen=True, eq=False)
class Profile:
    """A particle's intensity, averaged over its orientations."""

    intensity: NDArray[np.float64]  # at `PROFILE_AT`
    diameter: float  # as in Particle
    width: float

    @classmethod
    def of(cls, particle: "Particle") -> "Profile":
        """Computes the profile of a particle model."""
        half = int(PROFILE_AT[-1] * PROFILE_SAMPLING) + 1
        axis = np.arange(-half, half + 1) / PROFILE_SAMPLING
        intensity = np.abs(particle.amplitudes(axis / particle.width)).ravel() ** 2
        radius = np.sqrt(axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis**2).ravel()
        shell = np.rint(radius / PROFILE_AT[1]).astype(int)
        points = np.bincount(shell)
        places, means = (np.bincount(shell, values)[points > 0] / points[points > 0] for values in (radius, intensity))
        return cls(np.interp(PROFILE_AT, places, means), particle.diameter, particle.width)

    def to_arrays(self) -> Arrays:
        return {f"profile_{name}": np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Profile | None":
        """Reads the profile from a model's arrays, or returns None if the model has none."""
        if "profile_intensity" not in arrays:
            return None
        profile = cls(arrays["profile_intensity"], float(arrays["profile_diameter"]), float(arrays["profile_width"]))
        positive = all(np.isfinite(array).all() and (array > 0).all() for array in profile.to_arrays().values())
        if not positive or profile.intensity.shape != PROFILE_AT.shape:
            raise ValueError("its particle's profile is inconsistent")
        return profile

    def scaled(self, size: float) -> "Profile":
        """Returns the profile of a particle that is `size` times as large."""
        return replace(self, diameter=self.diameter * size, width=self.width * size)

    def on(self, grid: PolarGrid, sizes: NDArray[np.float64]) -> Floats:
        """Returns the cells of a particle of each relative size. Past the table, the intensity follows Porod's law."""
        x = np.outer(sizes * self.width, np.linalg.norm(grid.q, axis=1))
        porod = np.mean((self.intensity * PROFILE_AT**4)[len(PROFILE_AT) // 2 :]) / np.maximum(x, 1) ** 4
        inside = np.interp(x, PROFILE_AT, self.intensity) + FLOOR * porod
        return grid.fold(np.where(x < PROFILE_AT[-1], inside, porod).astype(np.float32))


class Spheroids(NamedTuple):
    """The size and ellipticity that were fitted to each pattern."""

    size: Floats  # the geometric mean of the two axes that the beam sees, relative to the model
    ellipticity: Floats  # 1 less the ratio of the short axis to the long


class Sizer:
    """Fits the profile to patterns, stretched in any direction, by a Poisson likelihood with bright rings damped."""

    def __init__(self, grid: PolarGrid, profile: Profile) -> None:
        self.grid, self.profile = grid, profile
        self._envelope = ring_sums(grid.power_law(-4)) / WEDGES
        self._expected = by_wedge(profile.on(grid, SIZES)).transpose(0, 2, 1).copy()
        self._logs = np.log(self._expected + TINY * self._expected.max())

        turns = np.arange(WEDGES) * 2 * np.pi / WEDGES
        stretches = np.r_[0, np.outer(STRETCHES, np.exp(1j * turns)).ravel()]
        growth, stretch = (values.ravel() for values in np.meshgrid(GROWTHS, stretches))
        self._shapes = np.stack([growth, stretch.real, stretch.imag], 1).astype(np.float32)
        steps = (growth + (stretch * np.exp(-1j * turns)[:, None]).real) / STEP
        nodes = np.arange(-REACH, REACH + 1)
        shares = CubicSpline(nodes, np.eye(len(nodes)))(steps).transpose(0, 2, 1)
        self._interpolation = shares.round(5).reshape(-1, len(growth)).astype(np.float32)  # wedges and sizes, to shapes

    def __call__(self, counts: Floats, background: Floats) -> Spheroids:
        excess = counts - background
        signal = np.maximum(excess.sum(1, keepdims=True), 1) * self._envelope
        weight = signal / (signal + ring_sums(background) / WEDGES + (MODEL_ERROR * signal) ** 2 + TINY)
        weighted = by_wedge(excess) * weight
        photons = np.maximum(weighted.sum((0, 2)), 0)[:, None]
        matches, totals = weighted @ self._logs, weight @ self._expected

        round_fit = matches.sum(0) - photons * np.log(totals.sum(0))
        best = REACH + round_fit[:, REACH:-REACH].argmax(1)
        window = np.arange(len(best))[:, None], best[:, None] + np.arange(-REACH, REACH + 1)
        matches, totals = (np.concatenate([wedge[window] for wedge in part], 1) for part in (matches, totals))
        fit = (matches @ self._interpolation - photons * np.log(totals @ self._interpolation)) / (
            1 + photons / SHARPEST
        )
        chance = np.exp(np.maximum(fit - fit.max(1, keepdims=True), -30))
        growth, *stretch = (chance @ self._shapes).T / chance.sum(1)
        return Spheroids(SIZES[best].astype(np.float32) * np.exp(growth), 1 - np.exp(-2 * np.hypot(*stretch)))


def by_wedge(cells: Floats) -> Floats:
    """Sums the cells' sectors into wedges, and returns an array of shape (wedges, patterns, rings)."""
    wedges = np.repeat(np.eye(WEDGES, dtype=np.float32), SECTORS // WEDGES, 0)
    return np.ascontiguousarray((by_ring(cells) @ wedges).transpose(2, 0, 1))


def common_size(grid: PolarGrid, profile: Profile, counts: Floats, signal: Floats | None = None) -> float | None:
    """Returns the relative size whose rings the patterns share, if they show any. One within `SEARCHED` is preferred.

    `signal` is the counts less their backgrounds, if those are known.
    """
    if len(counts) < LEAST_SIZED:
        return None
    used = ring_sums(grid.exposure) > 0
    laws = grid.fold((np.linalg.norm(grid.q, axis=1) * profile.width) ** np.array([[0], [-2], [-4]]))
    smooth = ring_sums(laws / laws.sum(1, keepdims=True))[:, used].T
    rings, sizes = ring_sums(counts)[:, used], np.geomspace(0.4, 2.5, 370)
    excess = rings if signal is None else ring_sums(signal)[:, used]
    usual = max(np.median(excess.sum(1)), 0) * smooth[:, 2]
    noise = np.sqrt(np.median(rings, 0) + usual + (MODEL_ERROR * usual) ** 2) + TINY
    basis = np.linalg.qr(smooth / noise[:, None])[0]

    def ripples(values: Floats) -> Floats:
        rest = values / noise - (values / noise) @ basis @ basis.T
        return np.asarray(rest / (np.linalg.norm(rest, axis=1, keepdims=True) + TINY))

    matches = ripples(excess) @ ripples(ring_sums(profile.on(grid, sizes))[:, used]).T
    match = (matches * np.abs(matches)).mean(0)  # a clear pattern counts for more than two unclear ones
    near = np.flatnonzero((sizes >= SEARCHED[0]) & (sizes <= SEARCHED[1]))
    best = near[match[near].argmax()]
    if best in near[[0, -1]] or match[best] < match.max() / 2:
        best = match.argmax()
    error = max(matches[:, best].std(), 1 / np.sqrt(len(noise))) / np.sqrt(len(rings))
    return float(sizes[best]) if matches[:, best].mean() > max(LEAST_SIGNIFICANCE * error, LEAST_MATCH) else None
