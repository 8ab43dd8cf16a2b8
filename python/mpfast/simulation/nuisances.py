"""The faults of a hard run's detector and beamline, beyond those that `Beam` and `Sensor` describe."""

import numpy as np
from numpy.typing import NDArray

from mpfast.simulation.crystal import Spots
from mpfast.simulation.instruments import fault_unit, log_uniform, ring_noise
from mpfast.simulation.presets import Sensor
from mpfast.simulation.scatter import Floats, Scatter

MEMORY_CELLS = 16
# So many of each lie on a frame of 256 x 256 pixels, and more on a larger one.
HOT_PIXELS, HOT_CLUSTERS, FLICKERING, HOT_IN_A_CELL = 50, 16, 36, 18


class Nuisances:
    """Draws the named faults once, and adds them to each frame. Signals are in photons."""

    def __init__(
        self, names: tuple[str, ...], scatter: Scatter, sensor: Sensor, frames: int, rng: np.random.Generator
    ) -> None:
        self._size, self._counts = scatter.size, not sensor.read_noise
        self._unit = fault_unit(sensor, scatter.beam.water)
        shape = (scatter.size, scatter.size)

        hot = np.zeros(shape)
        if "hot-pixels" in names:
            hot += self._blocks(HOT_PIXELS, 1, rng)
        if "hot-clusters" in names:
            hot += self._blocks(HOT_CLUSTERS, 2, rng)
        cells = [self._blocks(HOT_IN_A_CELL, 1, rng) for _ in range(MEMORY_CELLS)] if "memory-cells" in names else []
        self._hot = [hot + cell for cell in cells] or [hot]
        self._flicker = self._blocks(FLICKERING * ("flicker" in names), 1, rng)
        self._duty = rng.uniform(0.05, 0.6, shape)

        self._noisy = np.zeros(shape, bool)
        if "noisy-module" in names:
            top, left = rng.choice([0, 1, 4, 5]) * (scatter.size // 6), rng.integers(3) * (scatter.size // 3)
            self._noisy[top : top + scatter.size // 6, left : left + scatter.size // 3] = True
        self._module_noise = self._unit * rng.uniform(0.7, 2)

        self._gain_step, self._pedestal_step = np.ceil(frames * rng.uniform(0.2, 0.8, 2))
        self._rescale = log_uniform(3, 10, rng) ** float(rng.choice([-1, 1])) if "gain-step" in names else 1.0
        spread = ring_noise(sensor, scatter.beam.water) * rng.uniform(0.4, 1) * ("pedestal-step" in names)
        self._pedestal = (spread * (rng.uniform(0.5, 2) + rng.standard_normal(shape))).astype(np.float32)
        self.variance = float(spread**2)  # the most that the pedestal adds

        # From one pulse of unit energy
        self.parasitic = self._parasitic(scatter, rng) if "parasitic-spots" in names else np.zeros(shape, np.float32)
        # What a careful user would mask
        self.spoiled: NDArray[np.bool_] = np.any([*self._hot, self._flicker, self._noisy], axis=0)
        self.spoiled |= self.parasitic > 0.2 * self._unit

    def rescale(self, number: int) -> float:
        """Returns the gain of frame `number`, relative to that at the start."""
        return self._rescale if number >= self._gain_step else 1.0

    def add(self, signal: Floats, number: int, rng: np.random.Generator) -> None:
        """Adds the detector's faults to the signal of frame `number`."""
        hot, flickering = self._hot[number % len(self._hot)], np.flatnonzero(self._flicker > 0)
        signal[hot > 0] += rng.poisson(hot[hot > 0])
        on = flickering[rng.random(len(flickering)) < self._duty.flat[flickering]]
        signal.flat[on] += rng.poisson(self._flicker.flat[on])
        tails = self._module_noise * rng.standard_t(3, np.count_nonzero(self._noisy))
        signal[self._noisy] += np.floor(np.abs(tails)) if self._counts else tails
        if number >= self._pedestal_step:
            signal += self._pedestal

    def _blocks(self, count: int, width: int, rng: np.random.Generator) -> Floats:
        """Returns an image of bright squares at random places."""
        image = np.zeros((self._size, self._size))
        for top, left in rng.integers(self._size - width + 1, size=(round(count * (self._size / 256) ** 2), 2)):
            level = self._unit * log_uniform(10, 300, rng)
            image[top : top + width, left : left + width] = level * rng.uniform(0.6, 1.4, (width, width))
        return image

    def _parasitic(self, scatter: Scatter, rng: np.random.Generator) -> Floats:
        """Returns an image of a few spots from slits and windows, just outside the beamstop."""
        count = rng.integers(2, 7)
        angles, radii = rng.uniform(0, 2 * np.pi, count), self._size * rng.uniform(0.06, 0.16, count)
        centres = scatter.centre + (radii * [np.sin(angles), np.cos(angles)]).T
        covariances = rng.uniform(0.7, 1.6, (count, 2, 1)) ** 2 * np.eye(2)
        photons = np.array([self._unit * log_uniform(150, 4000, rng) for _ in range(count)])
        return np.asarray(Spots(centres, covariances, photons).image(self._size) * scatter.transmission)
