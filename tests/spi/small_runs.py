"""Expected photons on a small detector that sees the central speckle: scenes, and backgrounds of one photon."""

from dataclasses import replace
from functools import cache

import numpy as np

from mpfast.spi.interface import Pixels
from mpfast.spi.particles import icosahedron, sphere
from mpfast.spi.polar import PolarGrid
from mpfast.spi.simulation import PAPER, REALISTIC, Conditions, simulate
from mpfast.spi.sizing import Profile

STEP = 0.0035  # per nm
_X, _Y = (np.indices((48, 48)).reshape(2, -1) - 23.5) * STEP
_USED = (np.hypot(_X, _Y) > 0.6 / 70) & (np.hypot(_X, _Y) < 0.08) & (np.abs(_X - 0.03) > STEP)
X, Y = _X[_USED], _Y[_USED]
RADIUS = np.hypot(X, Y)
_SHAPES = {
    "flat": np.ones_like(X),
    "gas": (1 + 5 * X) / RADIUS**2,
    "porod": RADIUS**-4,
    "halo": np.exp(-((RADIUS / 0.02) ** 2)) + 0.01,
    "streak": (np.abs(X - 0.004) < STEP / 2) * (Y > 0) / RADIUS**2,
}
BACKGROUNDS = {name: shape / shape.sum() for name, shape in _SHAPES.items()}
SAMPLES = {
    "mixed": (icosahedron, 70, REALISTIC),
    "paper": (icosahedron, 70, PAPER),
    "rough": (icosahedron, 70, replace(REALISTIC, rough=True, size_spread=0.08)),
    "scarce": (icosahedron, 70, replace(REALISTIC, shares=(0.1, 0, 0, 0.1, 0.8, 0))),
    "spheres": (sphere, 60, Conditions(shares=(1, 0, 0, 0, 0, 0))),
    "small": (icosahedron, 40, REALISTIC),
    "large": (icosahedron, 110, REALISTIC),
}


def pixels(beam=(0, 0)):
    return Pixels(np.stack([X - beam[0], Y - beam[1], 0 * X], 1), np.ones_like(X))


GRID = PolarGrid(pixels())


@cache
def profile():
    return Profile.of(icosahedron(70))


@cache
def _scenes(name, beam):
    shape, diameter, conditions = SAMPLES[name]
    scenes = simulate(shape(diameter), pixels(beam), 300, conditions, seed=1)[0]
    return scenes / np.median(scenes.sum(1))


def hits(name, count, photons, rng, beam=(0, 0)):
    """`photons` is in the median one."""
    return rng.permutation(_scenes(name, beam))[:count] * photons * rng.lognormal(0, 0.5, (count, 1))


def background(names, count, photons, jitter, rng):
    """Each part varies by itself."""
    return sum(BACKGROUNDS[name] * photons * rng.lognormal(0, jitter, (count, 1)) for name in names.split())


def counted(expected, rng):
    return rng.poisson(expected).astype(np.float32)
