"""Where the pixels lie, and the diffuse scatter that reaches them: water, air, jet streaks and ice."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from mpfast.simulation.presets import Beam

Floats = NDArray[np.floating]

ICE_RINGS = {3.90: 1.0, 3.67: 0.6, 3.44: 0.7, 2.67: 0.3, 2.25: 0.6, 2.07: 0.5, 1.92: 0.3}  # ångström: strength
CUBIC_ICE = {3.67: 1.0, 2.25: 0.6, 1.92: 0.4}
STREAK_WOBBLE = 0.03  # radians, r.m.s.


def bell(distance: Floats, sigma: Floats | float) -> Floats:
    """Returns a Gaussian whose height is 1."""
    return np.exp(-0.5 * np.minimum((distance / sigma) ** 2, 100))  # the cap avoids slow subnormal numbers


class Scatter:
    """The geometry and diffuse scatter of a flat, square detector that faces a horizontally polarised beam.

    Lengths on the detector are in pixels.
    """

    def __init__(self, beam: Beam, size: int, rng: np.random.Generator) -> None:
        self.beam, self.size = beam, size
        row, column = (size * rng.uniform(*beam.centre, 2)).tolist()
        self.centre: tuple[float, float] = (row, column)
        self.distance = float(size / 2 / np.tan(2 * np.arcsin(beam.wavelength / (2 * beam.edge_resolution))))

        rows, columns = np.indices((size, size), np.float32)
        self._y, self._x = rows - row, columns - column
        self._radius = np.hypot(self._x, self._y)
        self._streak_angle = rng.normal(0, 0.15)
        # 1 / resolution
        self.q: Floats = 2 * np.sin(np.arctan(self._radius / self.distance) / 2) / beam.wavelength

        arm = np.where(self._y > 0, np.abs(self._x - 0.2 * self._y) - 0.008 * size, np.inf)
        clearance = np.minimum(self._radius - 0.035 * size, arm)
        path_squared = self._radius**2 + self.distance**2
        solid_angle = (self.distance**2 / path_squared) ** 1.5
        polarisation = 1 - self._x**2 / path_squared
        self.transmission: Floats = 0.02 + 0.98 * expit(2 * clearance)  # past the beamstop and its arm
        # The share of the scatter that each pixel receives, relative to one beside the beam
        self.acceptance: Floats = solid_angle * polarisation * self.transmission

        water = 0.25 + 0.75 * bell(self.q - 0.31, 0.045) + 0.3 * bell(self.q - 0.46, 0.06)
        self._water = beam.water * water * self.acceptance
        self._air = beam.air * 2 / (1 + (self.q / 0.035) ** 2) * self.acceptance

        self.usual: Floats = self._water + self._air  # from a pulse of unit energy on the median jet

        # What a careful user would mask: the beamstop, and the bright part of the streak if there is one
        self.obscured: NDArray[np.bool_] = clearance < 2
        if beam.streak_rate:
            wedge = np.abs(self._across(self._streak_angle)) < 3 + 2 * STREAK_WOBBLE * self._radius
            self.obscured |= wedge & (self._radius < 0.35 * size)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Draws the scatter of one pulse of unit energy, and returns the mean photons in each pixel."""
        jet = 0.1 if rng.random() < 0.04 else rng.lognormal(0, 0.25)  # now and then the beam misses the jet
        mean: Floats = jet * self._water + self._air
        if rng.random() < self.beam.streak_rate:
            mean += self._streak(rng) * self.acceptance
        if rng.random() < self.beam.ice_rate:
            mean += self._ice(rng) * self.acceptance
        return mean

    def _across(self, angle: float) -> Floats:
        return np.asarray(self._y * float(np.cos(angle)) - self._x * float(np.sin(angle)))

    def _streak(self, rng: np.random.Generator) -> Floats:
        """Draws the thin line that the jet's edge throws through the beam. It is brighter on one side."""
        across = self._across(rng.normal(self._streak_angle, STREAK_WOBBLE))
        width = rng.uniform(0.7, 1.8) + 0.004 * self._radius
        sides = 1 + rng.uniform(-0.9, 0.9) * np.sign(self._x)
        peak = 150 * self.beam.flare * self.beam.water * rng.lognormal(0, 1)
        return np.asarray(peak * sides * bell(across, width) / (1 + (self.q / 0.03) ** 2))

    def _ice(self, rng: np.random.Generator) -> Floats:
        """Draws powder rings of hexagonal ice, which are uneven around the beam."""
        width = rng.uniform(0.8, 1.8) / (self.distance * self.beam.wavelength)
        rings = sum(strength * bell(self.q - 1 / spacing, width) for spacing, strength in ICE_RINGS.items())
        grains = np.interp(
            np.arctan2(self._y, self._x), np.linspace(-np.pi, np.pi, 90), rng.lognormal(0, 0.35, 90), period=2 * np.pi
        )
        return np.asarray(3 * self.beam.flare * self.beam.water * rng.lognormal(0, 0.6) * rings * grains)
