"""Training examples: simulated scenes as an imperfect experiment records them, and variations of labelled patterns."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.fit.background import radial_shapes
from mpfast.spi.fit.mixture import NO_LIMIT, Mixture
from mpfast.spi.flaws import sometimes
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid, by_ring, spread_rings
from mpfast.spi.simulation import Conditions, Kind, Scatterer

PHOTON_RANGE = (30, 3e6)
BACKGROUND_RANGE = (0.003, 10)  # relative to the signal
LIKE_THE_RUN = 0.88  # share of the examples; the others keep the model useful on other runs
REFOCUSED, FLUENCE_RANGE = 0.3, (0.1, 40)  # share of those, as they would be in a weaker or a stronger beam
BEAM_ERROR = 0.08  # at most, in 1/width
SAME_BEAM = 64  # examples
GLOW = 0.2  # at most, of the signal: background that follows the pulse, and so escapes the estimate
STREAK = 1.5  # at most, of the signal beneath: what the mask leaves of one
SATURATED = 0.08  # share of the examples
GREATEST_COUNT = 1e12


class Style(NamedTuple):
    """How far the particles and the instrument are from ideal."""

    particles: Conditions
    flaws: float  # of the instrument, from 0 to 1


EXACT = Style(Conditions(size_spread=0.025, attached=(0.42, 0.9)), 0.3)
DEFORMED = Style(replace(EXACT.particles, size_spread=0.04, deformation=1), 0.7)
ROUGH = Style(Conditions(size_spread=0.06, rough=True, protruding=0.2, attached=(0.45, 1.3)), 1)
PROTRUDING = Style(replace(EXACT.particles, protruding=1), 0.4)
ANY = (EXACT, DEFORMED, ROUGH, ROUGH)
# On a rough particle, so small a droplet is no more than a protrusion.
SPECKED = tuple(Style(replace(own.particles, attached=(0.3, 0.42)), own.flaws) for own in (EXACT, DEFORMED))


class SceneClass(NamedTuple):
    kind: Kind | None  # None for no particle
    styles: tuple[Style, ...]
    examples: float  # its share of them
    usual: float  # its share of a measured run
    least: float = 0
    most: tuple[float, tuple[Style, ...]] | None = None  # relative to the singles of these styles


# The classes with a limit are those that a measured single can pass for.
CLASSES = (
    SceneClass(Kind.SINGLE, (ROUGH,), 0.16, 0.3),
    SceneClass(Kind.AGGREGATE, ANY, 0.08, 0.16),
    SceneClass(Kind.SINGLE, (DEFORMED,), 0.09, 0.08),
    SceneClass(Kind.SINGLE, (EXACT,), 0.11, 0.08),
    SceneClass(Kind.SINGLE, (PROTRUDING,), 0.08, 0.04),
    SceneClass(Kind.MULTIPLE, (ROUGH,), 0.04, 0.02, most=(0.25, (ROUGH,))),
    SceneClass(Kind.MULTIPLE, (DEFORMED,), 0.06, 0.02),
    SceneClass(Kind.MULTIPLE, (EXACT,), 0.09, 0.03),
    SceneClass(Kind.MULTIPLE, (PROTRUDING,), 0.06, 0.01),
    SceneClass(Kind.SEPARATED, ANY, 0.06, 0.07),
    SceneClass(Kind.DROPLET, (EXACT, ROUGH, ROUGH), 0.06, 0.1),
    SceneClass(Kind.ATTACHED, ANY, 0.06, 0.065),
    SceneClass(Kind.ATTACHED, SPECKED, 0.03, 0.005, most=(0.06, (EXACT, DEFORMED))),
    SceneClass(None, (ROUGH,), 0.02, 0.02, least=0.01),
)


class TrainingSet(NamedTuple):
    counts: Floats
    background: Floats  # as it would be estimated, which is not quite the one in `counts`
    classes: NDArray[np.intp]


class SampleStatistics(NamedTuple):
    photons: Floats  # above the background and weighted, in each pattern of a sample
    background: Floats
    gain: Floats  # of the real particle over the model, by cell


class ExampleMaker(NamedTuple):
    scatterer: Scatterer
    grid: PolarGrid
    weight: Floats  # of the cells, in a pattern's brightness
    run: SampleStatistics | None

    def examples(self, count: int, rng: np.random.Generator) -> TrainingSet:
        parts = []
        for number, scene in enumerate(CLASSES):
            each = max(1, round(count * scene.examples / len(scene.styles)))
            for style, rows in product(scene.styles, np.array_split(range(each), -(-each // SAME_BEAM))):
                parts.append((*self._recorded(scene.kind, style, len(rows), rng), np.full(len(rows), number)))
        return TrainingSet(*map(np.concatenate, zip(*parts, strict=True)))

    def _recorded(self, kind: Kind | None, style: Style, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Every kind gets the same brightness: where a particle sits in the beam matters more than their number."""
        photons, known = self._brightness(count, rng)
        level = np.exp(rng.standard_normal((count, 1)) * rng.uniform(0.05, 0.5, (count, 1))).astype(np.float32)
        wrong_shape = rng.uniform(0, 0.4 * style.flaws, (count, 1)).astype(np.float32)
        expected = level * ((1 - wrong_shape) * known + wrong_shape * self._backgrounds(known @ self.weight, rng))
        if kind is not None:
            signal = self._signal(kind, style, count, rng)
            expected += signal * (photons / (signal @ self.weight))[:, None]
            glow = style.flaws**2 * rng.uniform(-GLOW / 2, GLOW, count).clip(0)
            expected += self._backgrounds(photons * glow, rng)
        rate = expected / (self.grid.exposure + TINY)
        ceiling = np.where(rng.random(count) < SATURATED * style.flaws, rng.uniform(0.1, 1, count), 1) * rate.max(1)
        expected = np.minimum(rate, np.minimum(ceiling, GREATEST_COUNT)[:, None]) * self.grid.exposure
        return rng.poisson(expected).astype(np.float32), known

    def _signal(self, kind: Kind, style: Style, count: int, rng: np.random.Generator) -> Floats:
        scenes = replace(style.particles, shares=tuple(np.eye(len(Kind))[kind]))
        scatterer = self.scatterer.off_centre(rng.normal(0, style.flaws * BEAM_ERROR * rng.random(), 2))
        streak = 1 + sometimes(STREAK * style.flaws**2, count, rng) * _streak(self.grid, rng)
        signal = _distorted(
            self.grid.fold(scatterer.scenes(count, scenes, rng)[0] * streak), self.grid, style.flaws, rng
        )
        return signal * self.run.gain ** rng.random((count, 1), np.float32) if self.run else signal

    def _brightness(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The signal's photons, and the background."""
        photons = _log_uniform(PHOTON_RANGE, count, rng)
        known = self._backgrounds(photons * _log_uniform(BACKGROUND_RANGE, count, rng), rng)
        if self.run:
            like = rng.random(count) < LIKE_THE_RUN
            fluence = np.where(rng.random(count) < REFOCUSED, _log_uniform(FLUENCE_RANGE, count, rng), 1)[like]
            photons[like] = rng.choice(self.run.photons, like.sum()) * fluence * rng.lognormal(0, 0.4, like.sum())
            known[like] = np.outer(fluence * rng.lognormal(0, 0.3, like.sum()), self.run.background)
        return photons, known

    def _backgrounds(self, photons: NDArray[np.floating], rng: np.random.Generator) -> Floats:
        shapes = radial_shapes(self.grid)
        amounts = photons[:, None] * rng.dirichlet(np.full(len(shapes), 0.5), len(photons)) / (shapes @ self.weight)
        return np.asarray(amounts.astype(np.float32) @ shapes)


def mixture_of_classes() -> Mixture:
    most = np.full((len(CLASSES), len(CLASSES)), NO_LIMIT, np.float32)
    for row, scene in zip(most, CLASSES, strict=True):
        if scene.most:
            factor, styles = scene.most
            row[:] = [factor * (other.kind == Kind.SINGLE and other.styles[0] in styles) for other in CLASSES]
    columns = [(own.kind == Kind.SINGLE, own.kind == Kind.MULTIPLE, own.usual, own.least) for own in CLASSES]
    single, multiple, usual, least = np.array(columns, np.float32).T
    return Mixture(single, multiple, usual, least, most)


def classes_of(single: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Labelled patterns join the first two classes."""
    return np.asarray(~single, np.intp)


def varied(
    counts: Floats, single: NDArray[np.bool_], background: Floats, count: int, rng: np.random.Generator
) -> TrainingSet:
    """Labelled patterns, half of them singles, with some of their photons dropped at random."""
    rows = np.concatenate([rng.choice(np.flatnonzero(single == label), count // 2) for label in (True, False)])
    kept = np.minimum(rng.uniform(0.4, 1.2, (len(rows), 1)), 1).astype(np.float32)
    return TrainingSet(_thinned(counts[rows], kept, rng), kept * background, classes_of(single[rows]))


def _thinned(counts: Floats, kept: Floats, rng: np.random.Generator) -> Floats:
    whole = np.minimum(np.floor(counts), GREATEST_COUNT)
    return np.asarray(rng.binomial(whole.astype(np.int64), kept) + (counts - whole) * kept, np.float32)


def _distorted(signal: Floats, grid: PolarGrid, flaws: float, rng: np.random.Generator) -> Floats:
    """Blur, as from a beam off centre or wide pixels; a steeper or flatter fall-off; uneven gain."""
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
    """A line that starts near the beam, at the grid's points."""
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
