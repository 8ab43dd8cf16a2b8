"""Turns the photons that arrive into the numbers that a detector stores, with its faults."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d
from scipy.special import ndtr

from mpfast.simulation.presets import NOMINAL_SIZE, Sensor
from mpfast.simulation.scatter import Floats


class Readout:
    """One detector. Its tiles, fixed patterns and faulty pixels hold for a whole run."""

    def __init__(self, sensor: Sensor, size: int, rng: np.random.Generator) -> None:
        self.sensor, self.size = sensor, size
        shape = (size, size)
        (self._tile_row, row), (self._tile_column, column) = (
            np.divmod(np.arange(size), tile + gap) for tile, gap in zip(sensor.tile, sensor.gap, strict=True)
        )
        self._gaps = np.logical_or.outer(row >= sensor.tile[0], column >= sensor.tile[1])
        edges = np.logical_or.outer(np.isin(row, (0, sensor.tile[0] - 1)), np.isin(column, (0, sensor.tile[1] - 1)))
        self.area: Floats = np.where(edges, sensor.edge_response, 1).astype(np.float32)
        if sensor.chip:
            heights, widths = (1 + np.isin(at % sensor.chip, (0, sensor.chip - 1)) for at in (row, column))
            np.maximum(self.area, np.outer(heights, widths), out=self.area)
        self._response = 1 + sensor.gain_spread * rng.standard_normal(shape, np.float32)
        self._pedestal = sensor.pedestal_spread * rng.standard_normal(shape, np.float32)

        self._dead = rng.random(shape) < sensor.dead
        count = max(2, round(sensor.faulty * size * size)) if sensor.faulty else 0
        hot = np.zeros(shape, bool)
        hot.flat[rng.integers(size * size, size=count)] = True
        for top, left in rng.integers(size - 3, size=(bool(count) + count // 12, 2)):
            hot[top : top + 3, left : left + 3] |= rng.random((3, 3)) < 0.5
        steady = np.flatnonzero(hot)
        self._faulty = np.r_[steady, rng.integers(size * size, size=count)]
        self._duty = np.r_[np.ones(len(steady)), rng.uniform(0.02, 0.5, count)]  # below 1, the pixel flickers
        self._excess = rng.lognormal(np.log(80), 1.3, len(self._faulty))

        self.working: NDArray[np.bool_] = ~(self._gaps | self._dead)
        self.working.flat[self._faulty] = False
        self.regular: NDArray[np.bool_] = self.working & (self.area == 1)

    def sense(self, mean: Floats, rng: np.random.Generator) -> Floats:
        """Draws each pixel's signal in photons, with its noise and faults, from the `mean` that it collects."""
        sensor = self.sensor
        if sensor.read_noise:
            signal = self._integrate(mean, rng)
        else:
            signal = rng.poisson(mean * self._response).astype(np.float32)
            self._add_cosmic_rays(signal, rng)
        signal.flat[self._faulty] += rng.poisson(self._excess) * (rng.random(len(self._duty)) < self._duty)
        return signal

    def digitise(self, signal: Floats, rescale: float = 1.0) -> NDArray[Any]:
        """Returns the frame as the detector stores it: in its units and type, saturated, and with gaps marked.

        `rescale` is a change of calibration, which moves the full scale with it.
        """
        sensor = self.sensor
        if sensor.threshold:
            signal = signal * (signal >= sensor.threshold)
        unlimited = signal * sensor.gain + sensor.offset
        values = np.minimum(unlimited, sensor.full_scale) * rescale
        if issubclass(sensor.dtype, np.integer):
            values = np.maximum(np.rint(values), np.iinfo(sensor.dtype).min)
        if sensor.flags_overloads:
            values[unlimited > sensor.full_scale] = sensor.dead_value
        values[self._dead] = sensor.dead_value
        values[self._gaps] = sensor.gap_value
        return np.asarray(values, sensor.dtype)

    def _integrate(self, mean: Floats, rng: np.random.Generator) -> Floats:
        sensor = self.sensor
        charge: Floats = rng.poisson(mean).astype(np.float32)
        self._add_cosmic_rays(charge, rng)
        if sensor.point_spread:  # after the Poisson draw, so that neighbours share their noise
            half = int(np.ceil(3 * sensor.point_spread))
            kernel = np.diff(ndtr(np.arange(-half - 0.5, half + 1) / sensor.point_spread))
            charge = convolve1d(convolve1d(charge, kernel, axis=0), kernel, axis=1)
        shifts = sensor.common_mode * rng.standard_normal((self._tile_row[-1] + 1, self._tile_column[-1] + 1))
        charge *= self._response
        charge += self._pedestal + sensor.read_noise * rng.standard_normal(mean.shape, np.float32)
        charge += shifts.astype(np.float32)[:, self._tile_column][self._tile_row]
        return charge

    def _add_cosmic_rays(self, signal: Floats, rng: np.random.Generator) -> None:
        """Adds a few short, straight tracks to the signal."""
        for _ in range(rng.poisson(self.sensor.cosmic_rays * (self.size / NOMINAL_SIZE) ** 2)):
            angle, steps = rng.uniform(0, 2 * np.pi), np.arange(rng.geometric(0.2))
            track = rng.uniform(0, self.size, (2, 1)) + np.outer([np.sin(angle), np.cos(angle)], steps)
            rows, columns = np.clip(track, 0, self.size - 1).astype(np.intp)
            signal[rows, columns] += np.ceil(self.sensor.cosmic_deposit * rng.lognormal(0, 0.6, len(steps)))
