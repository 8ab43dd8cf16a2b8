"""Draws at random the ways in which real particles differ from their model.

The functions return scattering amplitudes, with a row for each particle.
"""

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.bodies import Amplitudes, Bodies, Transforms, column, directions
from mpfast.spi.polar import Floats

TUBE_LENGTHS, TUBE_RADII = (0.1, 0.7), (0.07, 0.15)  # in widths; the length is that beyond the tip
TUBE_ROOT = 0.06  # the depth from which a tube adds matter, since the tip tapers


def deformed(bodies: Bodies, transforms: Transforms, degree: float, rng: np.random.Generator) -> Amplitudes:
    """Returns particles that are strained, rounded, hollowed and bumpy: by a few per cent at a `degree` of 1."""
    count = len(transforms)
    transforms = _strained(transforms, sometimes(0.02 * degree, count, rng), rng)
    radius, rounding = bodies.radius(transforms), sometimes(0.35 * degree, count, rng)
    amplitude = (1 - rounding) * bodies.model(transforms) + rounding * bodies.ball(1, radius)
    amplitude -= sometimes(0.35 * degree, count, rng) * _core(bodies, radius, 0.025, rng)
    amplitude += _bump(bodies, sometimes(0.2 * degree, count, rng), rng)
    for _ in range(2):
        amplitude += sometimes(degree, count, rng) * _lump(bodies, rng.uniform(0.1, 0.22, count), rng)
    return np.asarray(amplitude, np.complex64)


def rough(bodies: Bodies, transforms: Transforms, rng: np.random.Generator) -> Amplitudes:
    """Returns particles like viruses from an aerosol.

    They are squeezed and partly emptied, and have a lopsided coat of what their droplet left behind.
    """
    count = len(transforms)
    coat, coat_size = column(rng.uniform(-0.3, 0.8, count).clip(0)), column(rng.uniform(1, 1.3, count))
    apparent_size = 1 + coat * (coat_size - 1)  # the model was sized on particles with their coats
    transforms = _strained(transforms / apparent_size[:, :, None], column(rng.uniform(0, 0.055, count)), rng)
    radius = bodies.radius(transforms)
    coat_place = directions(count, rng) * ((coat_size - 1) / 2 + 0.03) * rng.random((count, 1))
    amplitude = (1 - coat) * bodies.model(transforms) + coat * bodies.ball(coat_size, radius) * bodies.shift(coat_place)
    amplitude -= column(rng.triangular(-0.4, 0, 1, count)) * _core(bodies, radius, 0.04, rng)
    amplitude += _bump(bodies, sometimes(0.36, count, rng), rng)
    for _ in range(3):
        amplitude += column(rng.random(count)) * _lump(bodies, rng.uniform(0.1, 0.33, count), rng)
    softness = sometimes(0.06, count, rng)
    return np.asarray(amplitude * np.exp(-2 * (np.pi * softness * radius) ** 2), np.complex64)


def tubes(bodies: Bodies, transforms: Transforms, rng: np.random.Generator) -> Amplitudes:
    """Returns the amplitudes that a tube adds when it grows from each particle's tip."""
    count, reach = len(transforms), float(np.linalg.norm(bodies.tip))
    axis = bodies.tip / reach @ transforms
    length, girth = column(rng.uniform(*TUBE_LENGTHS, count) + TUBE_ROOT), column(rng.uniform(*TUBE_RADII, count))
    along = bodies.along(axis)
    across = (np.pi * girth) ** 2 * (bodies.radius(transforms) ** 2 - along**2)
    section = np.exp(-across / 2 - across**2 / 24)  # a disc's transform, as far as its first zero
    volume = 6 * girth**2 * length
    place = axis * (reach - TUBE_ROOT + length / 2)
    return np.asarray(volume * section * np.sinc(length * along) * bodies.shift(place), np.complex64)


def debris(bodies: Bodies, size: NDArray[np.float64], rng: np.random.Generator) -> Amplitudes:
    """Returns lumpy ellipsoids of these sizes, which stand for dried droplets and fragments."""
    count = len(size)
    transforms = _strained(np.eye(3) * size[:, None, None], column(rng.uniform(0, 0.25, count)), rng)
    lumps = (bodies.ball(size * rng.uniform(0, 0.6, count)) for _ in range(2))
    placed = sum(lump * bodies.shift(0.5 * size[:, None] * directions(count, rng)) for lump in lumps)
    return np.asarray(column(size**3) * bodies.ball(1, bodies.radius(transforms)) + placed, np.complex64)


def sometimes(largest: float, count: int, rng: np.random.Generator) -> Floats:
    """Draws the amount of a flaw for each of `count` rows. About half get 0, and the others up to `largest`."""
    return column(largest * rng.uniform(-1, 1, count).clip(0))


def _strained(transforms: Transforms, strain: Floats, rng: np.random.Generator) -> Transforms:
    return np.asarray(transforms @ (np.eye(3) + rng.standard_normal(transforms.shape) * strain[:, :, None]))


def _core(bodies: Bodies, radius: Floats, off_centre: float, rng: np.random.Generator) -> Amplitudes:
    """Returns a ball near each particle's centre, which is subtracted to hollow the particle out."""
    count = len(radius)
    return bodies.ball(rng.uniform(0.55, 0.85, count), radius) * bodies.shift(rng.normal(0, off_centre, (count, 3)))


def _bump(bodies: Bodies, size: Floats, rng: np.random.Generator) -> Amplitudes:
    """Returns a ball on each particle's surface."""
    return bodies.ball(size) * bodies.shift(0.55 * directions(len(size), rng))


def _lump(bodies: Bodies, size: NDArray[np.float64], rng: np.random.Generator) -> Amplitudes:
    """Returns a ball inside each particle, which is as often a hollow as extra matter."""
    count = len(size)
    place = rng.uniform(0.1, 0.42, (count, 1)) * directions(count, rng)
    return column(rng.choice((-1, 1), count)) * bodies.ball(size) * bodies.shift(place)
