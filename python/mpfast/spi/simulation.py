"""Simulates diffraction patterns of single particles, multiples, aggregates and droplets."""

from copy import copy
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from mpfast.spi import flaws
from mpfast.spi.bodies import Amplitudes, Bodies, column, directions
from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.particles import Particle
from mpfast.spi.polar import Floats

SIGNAL_SHELL = (4.2, 5.6)  # q times diameter: the paper's 0.06 to 0.08 per nm at 70 nm
BATCH_VALUES = 1 << 17


class Kind(IntEnum):
    """What is in the beam in one simulated shot."""

    SINGLE = 0
    MULTIPLE = 1  # too far apart for fringes
    SEPARATED = 2  # near enough for fringes
    AGGREGATE = 3
    DROPLET = 4
    ATTACHED = 5  # a particle with a droplet on it


@dataclass(frozen=True)
class Conditions:
    """The brightness, noise and mix of particles in a simulation. The defaults are the paper's noise-free set."""

    photons: float | None = None  # of a mean single, per Shannon pixel in the signal shell; None for no noise
    background: float = 0.0  # flat, as a multiple of that signal
    fluence: tuple[float, float] = (1.0, 1.0)
    multiples_brighter: bool = True  # if not, a pattern is divided by its number of particles
    shares: tuple[float, ...] = (0.582, 0.418, 0, 0, 0, 0)  # by Kind
    size_spread: float = 0.0  # relative standard deviation
    deformation: float = 0.0  # at 1, particles are strained, rounded, hollowed and bumpy by a few per cent
    rough: bool = False  # whether particles are as rough as measured ones, in place of that deformation
    protruding: float = 0.0  # the share of the particles that have a tube
    attached: tuple[float, float] = (0.3, 0.9)  # the sizes of an attached droplet, in particle widths


PAPER = Conditions()
PAPER_FLUENCE = (0.2, 1.8)
REALISTIC = Conditions(shares=(0.5, 0.14, 0.08, 0.12, 0.07, 0.09), size_spread=0.03, deformation=1.0)


def simulate(
    particle: Particle, pixels: Pixels, count: int, conditions: Conditions = PAPER, seed: int = 0
) -> tuple[Patterns, NDArray[np.int8]]:
    """Simulates `count` patterns on these pixels. Returns them in photons, and the `Kind` of each."""
    rng = np.random.default_rng(seed)
    scatterer = Scatterer(particle, pixels.q)
    patterns, kinds = scatterer.scenes(count, conditions, rng)
    signal = 1.0
    if conditions.photons is not None:
        signal = conditions.photons * (2 * particle.diameter * pixels.spacing) ** 2
    scale = (signal * pixels.correction).astype(np.float32)
    for batch in np.array_split(patterns, 1 + patterns.size // BATCH_VALUES):
        batch *= rng.uniform(*conditions.fluence, (len(batch), 1)).astype(np.float32)
        batch += conditions.background
        batch *= scale
        if conditions.photons is not None:
            batch[:] = rng.poisson(batch)
    return patterns, kinds


class Scatterer:
    """Computes intensities at fixed points `q`, in units of a single's mean in the signal shell.

    A point stands for a patch of standard deviation `blur` in q, over which fringes are averaged.
    """

    def __init__(self, particle: Particle, q: NDArray[np.float64], blur: float = 0.0) -> None:
        inner, outer = (edge / particle.diameter for edge in SIGNAL_SHELL)
        self._bodies = Bodies(particle, q, outer)
        self._blur = blur * particle.width
        self._unit = self._bodies.mean_intensity(inner * particle.width, outer * particle.width)

    def off_centre(self, offset: NDArray[np.float64]) -> "Scatterer":
        """Returns the same scatterer with the beam moved across the detector, by (x, y) in 1/width."""
        moved = copy(self)
        moved._bodies = self._bodies.off_centre(offset)
        return moved

    def singles(self, transforms: NDArray[np.float64]) -> Floats:
        """Returns the flawless particle's intensities under each 3 x 3 matrix, which is a rotation times a size."""
        return np.asarray(np.abs(self._bodies.model(transforms)) ** 2 / self._unit, np.float32)

    def scenes(self, count: int, conditions: Conditions, rng: np.random.Generator) -> tuple[Floats, NDArray[np.int8]]:
        """Draws `count` random scenes. Returns their intensities, without noise, and the `Kind` of each."""
        shares = np.array(conditions.shares)
        kinds = rng.choice(len(Kind), count, p=shares / shares.sum()).astype(np.int8)
        patterns = np.empty((count, len(self._bodies)), np.float32)
        step = max(1, BATCH_VALUES // len(self._bodies))
        for kind in Kind:
            members = np.flatnonzero(kinds == kind)
            for start in range(0, len(members), step):
                rows = members[start : start + step]
                patterns[rows] = self._scenes_of(kind, len(rows), conditions, rng) / self._unit
        return patterns, kinds

    def _scenes_of(self, kind: Kind, count: int, conditions: Conditions, rng: np.random.Generator) -> Floats:
        bodies = self._bodies
        if kind == Kind.DROPLET:
            size = np.exp(rng.uniform(np.log(0.4), np.log(3.5 if conditions.rough else 2.0), count))
            return np.abs(flaws.debris(bodies, size, rng)) ** 2 if conditions.rough else bodies.ball(size) ** 2
        first = self._particles(count, conditions, rng)
        if kind == Kind.SINGLE:
            return np.asarray(np.abs(first) ** 2)
        if kind == Kind.ATTACHED:
            size = rng.uniform(*conditions.attached, count)
            place = directions(count, rng) * ((1 + size) / 2 * rng.uniform(0.8, 1.05, count))[:, None]
            return np.asarray(np.abs(first + bodies.ball(size) * bodies.shift(place)) ** 2)

        clumped = conditions.rough and kind == Kind.AGGREGATE  # more of them, pressed together
        numbers = _multiplicities(count, 2.5 if clumped else 1, rng)
        total = np.abs(first) ** 2
        placed = [(first, np.zeros((count, 3)))]
        for number in range(2, numbers.max() + 1):
            present = int((numbers >= number).sum())  # the first rows, as `numbers` descends
            amplitude = self._particles(present, conditions, rng)
            total[:present] += np.abs(amplitude) ** 2
            if kind == Kind.MULTIPLE:
                continue
            distance = rng.uniform(*((0.9, 1.2) if kind == Kind.AGGREGATE else (1.2, 5.0)), (present, 1))
            place = directions(present, rng) * (distance - 0.15 * clumped)
            place += placed[rng.integers(len(placed)) if clumped else -1][1][:present]
            amplitude *= bodies.shift(place)
            for other, other_place in placed:
                apart = ((place - other_place[:present])[:, :2] ** 2).sum(1, keepdims=True)
                visibility = np.exp(-2 * (np.pi * self._blur) ** 2 * apart).astype(np.float32)
                total[:present] += 2 * visibility * (amplitude * other[:present].conj()).real
            placed.append((amplitude, place))
        if not conditions.multiples_brighter:
            total /= numbers[:, None]
        return np.asarray(np.maximum(total, 0))

    def _particles(self, count: int, conditions: Conditions, rng: np.random.Generator) -> Amplitudes:
        size = np.clip(1 + conditions.size_spread * rng.standard_normal(count), 0.75, 1.25)
        transforms = Rotation.random(count, rng).as_matrix() * size[:, None, None]
        if conditions.rough:
            amplitude = flaws.rough(self._bodies, transforms, rng)
        elif conditions.deformation:
            amplitude = flaws.deformed(self._bodies, transforms, conditions.deformation, rng)
        else:
            amplitude = self._bodies.model(transforms)
        if conditions.protruding and (protruding := np.flatnonzero(rng.random(count) < conditions.protruding)).size:
            amplitude[protruding] += flaws.tubes(self._bodies, transforms[protruding], rng)
        return amplitude * column(size**3)


def _multiplicities(count: int, mean: float, rng: np.random.Generator) -> NDArray[np.int64]:
    """Draws Poisson numbers of this mean, given that they are from 2 to 8, and sorts them downward."""
    numbers = np.arange(2, 9)
    weights = 1 / np.cumprod(numbers / mean)
    return np.sort(rng.choice(numbers, count, p=weights / weights.sum()))[::-1]
