"""Training examples: simulated scenes as an imperfect experiment records them, and variations of labelled patterns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.fit.background import radial_shapes
from mpfast.spi.fit.polar import CELLS, RINGS, SECTORS, TINY, Floats, PolarGrid, by_ring, spread_rings
from mpfast.spi.simulation import REALISTIC, Kind, Scatterer

SCENES = replace(REALISTIC, shares=(0.5, 0.14, 0.07, 0.11, 0.06, 0.12), size_spread=0.045)
PHOTON_RANGE = (30, 3e6)
BACKGROUND_RANGE = (0.003, 10)  # relative to the signal
LIKE_THE_RUN = 0.7  # share of the examples; the others keep the model useful on other runs
BEAM_ERROR = 0.08  # at most, in 1/width
SAME_BEAM = 250  # examples
GLOW = 0.15  # at most, of the signal: background that follows the pulse, and so escapes the estimate
BLANK_SHARE = 0.02
GREATEST_COUNT = 1e12


class TrainingSet(NamedTuple):
    counts: Floats
    background: Floats  # as it would be estimated, which is not quite the one in `counts`
    single: NDArray[np.bool_]


class SampleStatistics(NamedTuple):
    photons: Floats  # above the background, in each pattern of a sample
    background: Floats
    gain: Floats  # of the real particle over the model, by cell


def simulated(
    scatterer: Scatterer, grid: PolarGrid, run: SampleStatistics | None, count: int, rng: np.random.Generator
) -> TrainingSet:
    """Every kind gets the same brightness: where a particle sits in the beam matters more than how many there are."""
    parts = [
        scatterer.off_centre(rng.normal(0, BEAM_ERROR * rng.random(), 2)).scenes(len(rows), SCENES, rng)
        for rows in np.array_split(np.arange(count), 1 + count // SAME_BEAM)
    ]
    intensity, kinds = (np.concatenate(column) for column in zip(*parts, strict=True))
    signal = _distorted(grid.fold(intensity), grid, rng)
    shapes = radial_shapes(grid)
    photons = _log_uniform(PHOTON_RANGE, count, rng)
    known = photons * _log_uniform(BACKGROUND_RANGE, count, rng) * _mixtures(shapes, count, rng)
    if run is not None:
        signal *= run.gain
        like = rng.random(count) < LIKE_THE_RUN
        photons[like] = rng.choice(run.photons, (like.sum(), 1)) * rng.lognormal(0, 0.3, (like.sum(), 1))
        known[like] = run.background * rng.lognormal(0, 0.2, (like.sum(), 1))
    blank = rng.random(count) < BLANK_SHARE
    photons[blank] = 0
    level = rng.lognormal(0, 0.25, (count, 1)).astype(np.float32)
    wrong_shape = rng.uniform(0, 0.3, (count, 1)).astype(np.float32)
    actual = (1 - wrong_shape) * known + wrong_shape * known.sum(1, keepdims=True) * _mixtures(shapes, count, rng)
    glow = rng.uniform(-GLOW / 2, GLOW, (count, 1)).clip(0).astype(np.float32) * _mixtures(shapes, count, rng)
    expected = photons * glow + signal * (photons / signal.sum(1, keepdims=True)) + level * actual
    counts = rng.poisson(np.minimum(expected, GREATEST_COUNT)).astype(np.float32)
    return TrainingSet(counts, known, (kinds == Kind.SINGLE) & ~blank)


def varied(
    counts: Floats, single: NDArray[np.bool_], background: Floats, count: int, rng: np.random.Generator
) -> TrainingSet:
    """Labelled patterns, half of them singles, with some of their photons dropped at random."""
    rows = np.concatenate([rng.choice(np.flatnonzero(single == label), count // 2) for label in (True, False)])
    kept = np.minimum(rng.uniform(0.4, 1.2, (len(rows), 1)), 1).astype(np.float32)
    return TrainingSet(_thinned(counts[rows], kept, rng), kept * background, single[rows])


def _thinned(counts: Floats, kept: Floats, rng: np.random.Generator) -> Floats:
    whole = np.minimum(np.floor(counts), GREATEST_COUNT)
    return np.asarray(rng.binomial(whole.astype(np.int64), kept) + (counts - whole) * kept, np.float32)


def _distorted(signal: Floats, grid: PolarGrid, rng: np.random.Generator) -> Floats:
    """Blur, as from a beam off centre or wide pixels; a steeper or flatter fall-off; uneven gain."""
    count = len(signal)

    def amount(largest: float) -> Floats:
        return np.asarray(largest * rng.uniform(-1, 1, (count, 1)).clip(0), np.float32)

    flatten = grid.ring_radius[:, None] ** 4 / grid.ring_radius[0] ** 4
    neighbours = _neighbours(by_ring(signal) * flatten) / (_neighbours(by_ring(grid.exposure[None])) + TINY) / flatten
    blur = amount(0.6)
    signal = (1 - blur) * signal + blur * neighbours.reshape(count, CELLS) * grid.exposure
    slope = rng.normal(0, 0.2, (count, 1)).astype(np.float32)
    signal *= spread_rings((grid.ring_radius / grid.ring_radius[0]) ** slope)
    patches = rng.standard_normal((count, RINGS // 4, SECTORS // 6), np.float32).repeat(4, 1).repeat(6, 2)
    gain = amount(0.1) * patches.reshape(count, CELLS) + amount(0.1) * rng.standard_normal(signal.shape, np.float32)
    return np.asarray(signal * np.exp(gain))


def _neighbours(cells: Floats) -> Floats:
    total = np.roll(cells, 1, 2) + np.roll(cells, -1, 2)
    total[:, 1:] += cells[:, :-1]
    total[:, :-1] += cells[:, 1:]
    return np.asarray(total + 0.01 * cells)


def _mixtures(shapes: Floats, count: int, rng: np.random.Generator) -> Floats:
    return rng.dirichlet(np.full(len(shapes), 0.5), count).astype(np.float32) @ shapes


def _log_uniform(limits: tuple[float, float], count: int, rng: np.random.Generator) -> Floats:
    return np.exp(rng.uniform(np.log(limits[0]), np.log(limits[1]), (count, 1))).astype(np.float32)
