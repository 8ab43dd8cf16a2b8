"""Training examples: simulated scenes as an imperfect experiment records them, and variations of labelled patterns."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.fit.background import radial_shapes
from mpfast.spi.fit.classes import CLASSES, Style
from mpfast.spi.flaws import sometimes
from mpfast.spi.frame_background import BackgroundFit
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid, by_ring, spread_rings
from mpfast.spi.simulation import Kind, Scatterer

PHOTON_RANGE = (30, 3e6)
BACKGROUND_RANGE = (0.003, 10)  # relative to the signal
LIKE_THE_RUN = 0.88  # share of the examples; the others keep the model useful on other runs
REFOCUSED, FLUENCE_RANGE = 0.3, (0.1, 40)  # this share of those is made as in a weaker or a stronger beam
BEAM_ERROR = 0.08  # at most, in 1/width
SAME_BEAM = 64  # so many examples share one position of the beam
GLOW = 0.2  # at most, of the signal: background that follows the pulse, and so escapes the estimate
FITTED = 0.9  # share of the examples whose background is fitted, if the run has blanks
FITTED_SHAPE_ERROR = 0.15  # of a background that blanks show, relative to one that is estimated from hits
STREAK = 1.5  # at most, of the signal beneath: what the mask leaves of one
SATURATED = 0.08  # share of the examples
GREATEST_COUNT = 1e12


class TrainingSet(NamedTuple):
    """Examples as photon counts in the cells, with the background and the class of each."""

    counts: Floats
    background: Floats  # as it would be estimated, which is not quite the one in `counts`
    classes: NDArray[np.intp]


class SampleStatistics(NamedTuple):
    """What a sample of a run's hits shows, so that the examples can be made like them."""

    photons: Floats  # above the background and weighted, in each pattern of a sample
    background: Floats
    gain: Floats  # of the real particle over the model, by cell
    has_blanks: bool  # so that the background's shape is known, and its level is fitted to each pattern


class ExampleMaker(NamedTuple):
    """Simulates training examples, most of them as bright as the hits of `run` and on its background."""

    scatterer: Scatterer
    grid: PolarGrid
    weight: Floats  # of the cells, in a pattern's brightness
    run: SampleStatistics | None
    fit_background: BackgroundFit

    def examples(self, count: int, rng: np.random.Generator) -> TrainingSet:
        """Returns about `count` examples, shared among the classes as `CLASSES` says."""
        parts = []
        for number, scene in enumerate(CLASSES):
            each = max(1, round(count * scene.examples / len(scene.styles)))
            for style, rows in product(scene.styles, np.array_split(range(each), -(-each // SAME_BEAM))):
                parts.append((*self._recorded(scene.kind, style, len(rows), rng), np.full(len(rows), number)))
        return TrainingSet(*map(np.concatenate, zip(*parts, strict=True)))

    def _recorded(self, kind: Kind | None, style: Style, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Returns the counts of scenes of one kind, and their backgrounds as they would be estimated.

        Every kind gets the same brightness: where a particle sits in the beam matters more than how many there are.
        """
        photons, known = self._brightness(count, rng)
        deviations, jitter = rng.standard_normal((count, 1)), rng.uniform(0.05, 0.5, (count, 1))
        level = np.exp(deviations * jitter).astype(np.float32)
        has_blanks = self.run and self.run.has_blanks
        is_fitted = rng.random((count, 1)) < FITTED if has_blanks else np.zeros((count, 1), bool)
        wrong_shape = rng.uniform(0, 0.4 * style.flaws, (count, 1)).astype(np.float32)
        wrong_shape *= np.where(is_fitted, np.float32(FITTED_SHAPE_ERROR), np.float32(1))
        expected = level * ((1 - wrong_shape) * known + wrong_shape * self._backgrounds(known @ self.weight, rng))
        if kind is not None:
            signal = self._signal(kind, style, count, rng)
            expected += signal * (photons / (signal @ self.weight))[:, None]
            glow = style.flaws**2 * rng.uniform(-GLOW / 2, GLOW, count).clip(0)
            expected += self._backgrounds(photons * glow, rng)
        rate = expected / (self.grid.exposure + TINY)
        ceiling = np.where(rng.random(count) < SATURATED * style.flaws, rng.uniform(0.1, 1, count), 1) * rate.max(1)
        expected = np.minimum(rate, np.minimum(ceiling, GREATEST_COUNT)[:, None]) * self.grid.exposure
        counts = rng.poisson(expected).astype(np.float32)
        if is_fitted.any():
            known = np.where(
                is_fitted, self.fit_background(counts, known, (jitter.astype(np.float32) * known)[:, None]), known
            )
        return counts, known

    def _signal(self, kind: Kind, style: Style, count: int, rng: np.random.Generator) -> Floats:
        scenes = replace(style.particles, shares=tuple(np.eye(len(Kind))[kind]))
        scatterer = self.scatterer.off_centre(rng.normal(0, style.flaws * BEAM_ERROR * rng.random(), 2))
        streak = 1 + sometimes(STREAK * style.flaws**2, count, rng) * _streak(self.grid, rng)
        signal = _distorted(
            self.grid.fold(scatterer.scenes(count, scenes, rng)[0] * streak), self.grid, style.flaws, rng
        )
        return signal * self.run.gain ** rng.random((count, 1), np.float32) if self.run else signal

    def _brightness(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws the photons of each example's signal, and its background."""
        photons = _log_uniform(PHOTON_RANGE, count, rng)
        known = self._backgrounds(photons * _log_uniform(BACKGROUND_RANGE, count, rng), rng)
        if self.run:
            like = rng.random(count) < LIKE_THE_RUN
            fluence = np.where(rng.random(count) < REFOCUSED, _log_uniform(FLUENCE_RANGE, count, rng), 1)[like]
            photons[like] = rng.choice(self.run.photons, like.sum()) * fluence * rng.lognormal(0, 0.4, like.sum())
            known[like] = np.outer(fluence * rng.lognormal(0, 0.3, like.sum()), self.run.background)
        return photons, known

    def _backgrounds(self, photons: NDArray[np.floating], rng: np.random.Generator) -> Floats:
        """Draws round backgrounds of random shapes, with so many `photons` in each."""
        shapes = radial_shapes(self.grid)
        amounts = photons[:, None] * rng.dirichlet(np.full(len(shapes), 0.5), len(photons)) / (shapes @ self.weight)
        return np.asarray(amounts.astype(np.float32) @ shapes)


def classes_of(single: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Returns the class of each labelled pattern: 0 for a single, and 1 for any other."""
    return np.asarray(~single, np.intp)


def varied(
    counts: Floats, single: NDArray[np.bool_], backgrounds: Floats, count: int, rng: np.random.Generator
) -> TrainingSet:
    """Draws `count` labelled patterns, half of them singles, and drops some of their photons at random."""
    rows = np.concatenate([rng.choice(np.flatnonzero(single == label), count // 2) for label in (True, False)])
    kept = np.minimum(rng.uniform(0.4, 1.2, (len(rows), 1)), 1).astype(np.float32)
    return TrainingSet(_thinned(counts[rows], kept, rng), kept * backgrounds[rows], classes_of(single[rows]))


def _thinned(counts: Floats, kept: Floats, rng: np.random.Generator) -> Floats:
    whole = np.minimum(np.floor(counts), GREATEST_COUNT)
    return np.asarray(rng.binomial(whole.astype(np.int64), kept) + (counts - whole) * kept, np.float32)


def _distorted(signal: Floats, grid: PolarGrid, flaws: float, rng: np.random.Generator) -> Floats:
    """Adds an instrument's flaws to the signal: blur, a steeper or flatter fall-off, and uneven gain.

    The blur is like that from a beam off centre, or from wide pixels.
    """
    count = len(signal)
    flatten = grid.ring_radius[:, None] ** 4 / grid.ring_radius[0] ** 4
    neighbours = _neighbours(by_ring(signal) * flatten) / (_neighbours(by_ring(grid.exposure[None])) + TINY) / flatten
    blur = sometimes(0.3 + 0.3 * flaws, count, rng)
    signal = (1 - blur) * signal + blur * neighbours.reshape(signal.shape) * grid.exposure
    slope = rng.normal(0, 0.2 * flaws, (count, 1)).astype(np.float32)
    signal *= spread_rings((grid.ring_radius / grid.ring_radius[0]) ** slope)
    patches = rng.standard_normal((count, grid.rings // 5, SECTORS // 6), np.float32).repeat(5, 1).repeat(6, 2)
    gain = sometimes(0.1, count, rng) * patches.reshape(signal.shape)
    gain += sometimes(0.35, count, rng) * (rng.random(signal.shape, np.float32) - 0.5)
    return np.asarray(signal * np.exp(flaws * gain))


def _streak(grid: PolarGrid, rng: np.random.Generator) -> Floats:
    """Draws a line that starts near the beam, and returns its strength at the grid's points."""
    place = (grid.q[:, 0] + 1j * grid.q[:, 1]) * np.exp(2j * np.pi * rng.random()) / grid.ring_width
    along = (place.real > 0) & (place.real < rng.uniform(0.2, 0.6) * grid.rings)
    return np.asarray(along * np.exp(-(((place.imag - rng.normal(0, 2)) / rng.uniform(0.4, 1.2)) ** 2)), np.float32)


def _neighbours(cells: Floats) -> Floats:
    total = np.roll(cells, 1, 2) + np.roll(cells, -1, 2)
    total[:, 1:] += cells[:, :-1]
    total[:, :-1] += cells[:, 1:]
    return np.asarray(total + 0.01 * cells)


def _log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), count)).astype(np.float32)
