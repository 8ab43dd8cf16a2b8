"""A run of shots, each with the truth about it."""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.simulation.crystal import Spots, diffract, ice_spots
from mpfast.simulation.presets import PRESETS
from mpfast.simulation.readout import Readout
from mpfast.simulation.scatter import Floats, Scatter

HIT, MISS, WEAK = 1, 0, -1
VISIBLE_SNR = 5
HIT_SPOTS = 10  # visible spots that make a crystal a hit
SECOND_CRYSTAL_RATE = 0.12
MIN_SIZE, MAX_SIZE = 64, 4096


class Shot(NamedTuple):
    """One simulated frame, with its label and its true spots."""

    pixels: NDArray[Any]
    label: int  # HIT, MISS (no crystal) or WEAK (a crystal with too few visible spots)
    spots: NDArray[np.float32]  # (n, 4) row, column, photons and SNR of every spot of SNR >= 1


class Experiment:
    """A simulated run of one of the `PRESETS`. Iterating over it yields its `frames` shots.

    Each shot depends only on its own number and on the other arguments, so a longer run begins with the same shots.
    With `ice_spots`, the same shots also meet grains of ice, whose spots are not among the truth.
    """

    def __init__(
        self,
        preset: str = "counter",
        frames: int = 300,
        size: int = 512,
        hit_rate: float = 0.4,
        seed: int = 1,
        ice_spots: bool = False,
    ) -> None:
        if preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}")
        if frames < 1:
            raise InputError(f"frames must be at least 1, not {frames}")
        if not MIN_SIZE <= size <= MAX_SIZE:
            raise InputError(f"size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}")
        if not 0 <= hit_rate <= 1:
            raise InputError(f"hit rate must be from 0 to 1, not {hit_rate}")
        if seed < 0:
            raise InputError(f"seed must be at least 0, not {seed}")
        self.preset, self.frames, self.size, self.hit_rate = PRESETS[preset], frames, size, hit_rate
        self._ice_spots, self._entropy = ice_spots, (seed, zlib.crc32(preset.encode()))
        rng = np.random.default_rng(self._entropy)
        self.scatter = Scatter(self.preset.beam, size, rng)
        self._readout = Readout(self.preset.sensor, size, rng)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """True for the pixels that a user who knew every fault would keep."""
        return np.asarray(self._readout.regular & ~self.scatter.obscured)

    def __iter__(self) -> Iterator[Shot]:
        return map(self._shoot, range(self.frames))

    def _shoot(self, number: int) -> Shot:
        rng = np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=(number,)))
        pulse = rng.lognormal(0, self.preset.beam.pulse_jitter)
        background = pulse * self.scatter.draw(rng)
        count = 1 + (rng.random() < SECOND_CRYSTAL_RATE) if rng.random() < self.hit_rate else 0
        mean, truth = background, np.empty((0, 4), np.float32)
        for _ in range(count):
            spots = diffract(self.preset.crystals, self.scatter, pulse, rng)
            mean = mean + spots.image(self.size)
            truth = np.r_[truth, self._measure(spots, background)]
        if self._ice_spots:
            mean = mean + ice_spots(self.scatter, pulse, rng).image(self.size)
        label = HIT if (truth[:, 3] >= VISIBLE_SNR).sum() >= HIT_SPOTS else WEAK if count else MISS
        return Shot(self._readout.digitise(self._readout.sense(mean * self._readout.area, rng)), label, truth)

    def _measure(self, spots: Spots, background: Floats) -> NDArray[np.float32]:
        """Returns the rows of `Shot.spots` for one crystal.

        The SNR is S / sqrt(S + background variance), both summed over the working pixels of the spot's 3 x 3.
        """
        sensor = self.preset.sensor
        index, photons = spots.patches(1, self.size, sensor.point_spread)
        working, area = self._readout.working.flat[index], self._readout.area.flat[index]
        signal = (working * area * photons).sum(axis=(1, 2))
        variance = (working * (area * background.flat[index] + sensor.read_noise**2)).sum(axis=(1, 2))
        snr = signal / np.sqrt(np.maximum(signal + variance, 1e-9))
        return np.asarray(np.column_stack([spots.centres, spots.photons, snr])[snr >= 1], np.float32)


def simulate_frames(
    preset: str = "counter", frames: int = 300, size: int = 512, hit_rate: float = 0.4, seed: int = 1
) -> Iterator[Shot]:
    """Yields the shots of a simulated run, one at a time. `hit_rate` is the chance that a shot meets a crystal."""
    return iter(Experiment(preset, frames, size, hit_rate, seed))
