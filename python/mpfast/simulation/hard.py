"""Simulates hard runs: ordinary experiments of many kinds, in which every crystal is plain to the eye."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.simulation.crystal import Spots
from mpfast.simulation.experiment import MAX_SIZE
from mpfast.simulation.instruments import draw_beam, draw_sensor, log_uniform, pixel_variance
from mpfast.simulation.nuisances import Nuisances
from mpfast.simulation.patterns import Sample
from mpfast.simulation.presets import Sensor
from mpfast.simulation.readout import Readout
from mpfast.simulation.scatter import Floats, Scatter
from mpfast.simulation.traits import Traits, draw_traits

__all__ = ["HardRun", "Traits", "draw_traits", "hard_run"]

MIN_SIZE = 192  # room for the widest spots, and for a row
OVERLOAD = (3, 40)  # the height of an overloaded spot, in full scales
FILTER_REACH = 2.5  # sigmas
CROWDED_RATE = 0.98
STAY, PAUSE = (20, 80), (10, 70)  # frames for which a crystal visits, and between visits


@dataclass(frozen=True, eq=False)
class HardRun:
    """The frames of a hard run, and the truth about them."""

    frames: NDArray[Any]  # (n, size, size)
    crystal: NDArray[np.bool_]  # (n,)
    spots: list[Floats]  # of each frame, (m, 4): row, column, photons and matched-filter SNR before saturation
    beam: tuple[float, float]  # row and column
    gain: float  # detector units a photon, at the start of the run
    mask: NDArray[np.bool_]  # true for the pixels that a user who knew every fault would keep


class MatchedFilter:
    """Relates each spot's photons to its SNR under a filter of its own shape, on the visible pixels.

    The `spots` must have one photon each. The noise includes the spot's own, and is taken as uncorrelated.
    """

    def __init__(self, spots: Spots, visible: NDArray[np.bool_], point_spread: float) -> None:
        half = int(np.ceil(FILTER_REACH * np.sqrt(spots.covariances.max() + point_spread**2)))
        self._index, shares = spots.patches(half, len(visible), point_spread)
        weights = shares * visible.flat[self._index]
        self.peak: Floats = shares.max(axis=(1, 2))  # the share of each spot in its brightest pixel
        self._squares = weights**2
        self._signal = self._squares.sum(axis=(1, 2))
        self._own_noise = (self._squares * weights).sum(axis=(1, 2))

    def noise(self, variance: Floats) -> Floats:
        """Returns the variance of each filter's output on a frame whose pixels have this `variance`."""
        return np.asarray((self._squares * variance.take(self._index)).sum(axis=(1, 2)))

    def snr(self, photons: Floats, noise: Floats) -> Floats:
        """Returns each spot's SNR if it has so many `photons`."""
        return np.asarray(photons * self._signal / np.sqrt(photons * self._own_noise + noise))

    def photons(self, snr: Floats | float, noise: Floats) -> Floats:
        """Returns the photons that each spot needs to reach `snr`."""
        half = (snr / self._signal) ** 2 * self._own_noise / 2
        return np.asarray(half + np.sqrt(half**2 + (snr / self._signal) ** 2 * noise))


class _Crystal:
    """One crystal's spots, made as strong as its pattern says against the run's usual `variance`."""

    def __init__(
        self,
        sample: Sample,
        sensor: Sensor,
        mask: NDArray[np.bool_],
        variance: Floats,
        overloaded: bool,
        rng: np.random.Generator,
    ) -> None:
        self._pattern, spots = sample.pattern, sample.draw(rng)
        self._filter = MatchedFilter(spots, mask, sensor.point_spread)
        low, high = OVERLOAD if overloaded else self._pattern.snr
        strengths = np.sort([log_uniform(low, high, rng) for _ in spots.photons])[::-1]
        if overloaded:
            photons = strengths * sensor.full_scale / sensor.gain / self._filter.peak
        else:
            photons = self._filter.photons(strengths, self._filter.noise(variance))
        self._spots = replace(spots, photons=photons)
        # Each spot is drawn out to a hundredth of a photon, or the strongest would end in a square.
        reach = np.sqrt(2 * np.log(100 * (photons * self._filter.peak).max()))
        self._image = self._spots.image(len(mask), reach)

    def expose(self, pulse: float, variance: Floats) -> tuple[Floats, Floats]:
        """Returns the mean photons in each pixel from one pulse, and the rows of `HardRun.spots`.

        The spots are made brighter if they would otherwise not be plain to the eye.
        """
        noise = self._filter.noise(variance)
        needed = self._filter.photons(self._pattern.plain_snr, noise) / self._spots.photons
        scale = max(pulse, 1.001 * float(np.sort(needed)[: self._pattern.plain_spots][-1]))
        photons = scale * self._spots.photons
        return scale * self._image, np.column_stack([self._spots.centres, photons, self._filter.snr(photons, noise)])


def hard_run(traits: Traits, seed: int | Sequence[int], frames: int = 200, size: int = 256) -> HardRun:
    """Simulates a run with these traits, in memory. The seed also picks its exposure, spot width and hit rate."""
    if frames < 1:
        raise InputError(f"frames must be at least 1, not {frames}")
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}")
    if np.any(np.less(seed, 0)):
        raise InputError(f"seed must be at least 0, not {seed}")
    rng = np.random.default_rng(seed)
    beam = draw_beam(traits, rng)
    scatter, sensor = Scatter(beam, size, rng), draw_sensor(traits, beam.water, rng)
    readout, nuisances = Readout(sensor, size, rng), Nuisances(traits.nuisances, scatter, sensor, frames, rng)
    mask = readout.regular & ~scatter.obscured & ~nuisances.spoiled
    sample = Sample(traits, scatter, mask, rng)
    lit = ~dark_frames(frames, rng) if "dark-frames" in traits.nuisances else np.ones(frames, bool)
    delivered = deliver(traits.delivery, lit, rng)

    def variance(background: Floats) -> Floats:
        return pixel_variance(sensor, background) + nuisances.variance

    stack, spots = np.empty((frames, size, size), sensor.dtype), []
    in_beam: dict[int, _Crystal] = {}
    for number, which in enumerate(delivered.tolist()):
        pulse = rng.lognormal(0, beam.pulse_jitter) if lit[number] else 0.0
        mean: Floats = pulse * (scatter.draw(rng) + nuisances.parasitic)
        truth: Floats = np.empty((0, 4))
        if which:
            if which not in in_beam:
                in_beam = {which: _Crystal(sample, sensor, mask, variance(scatter.usual), traits.overloaded, rng)}
            image, truth = in_beam[which].expose(pulse, variance(mean))
            mean = mean + image * scatter.transmission
        signal = readout.sense(mean * readout.area, rng)
        nuisances.add(signal, number, rng)
        stack[number] = readout.digitise(signal, nuisances.rescale(number))
        spots.append(truth)
    return HardRun(stack, delivered > 0, spots, scatter.centre, float(sensor.gain), mask)


def dark_frames(frames: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Flags frames that have no beam: every so many, or two strays, or a stretch with the shutter closed."""
    numbers = np.arange(frames)
    periodic = numbers % rng.choice([2, 7, 30]) == 0
    strays = rng.permutation(frames) < 2
    closed = np.abs(numbers - rng.integers(frames)) < frames * rng.uniform(0.02, 0.1)
    dark: NDArray[np.bool_] = (periodic, strays, closed)[rng.integers(3)]
    return dark & ~dark.all()


def deliver(delivery: str, lit: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.intp]:
    """Returns the number of the crystal that each frame shows, or 0 for none. At least one frame shows one."""
    frames = len(lit)
    if delivery == "resting":
        return lit.astype(np.intp)
    if delivery == "visiting":
        spells = np.column_stack([rng.integers(*STAY, frames), rng.integers(*PAUSE, frames)]).ravel()
        # The run starts part of the way through the first stay or pause.
        spell = np.searchsorted(np.cumsum(spells), np.arange(frames) + rng.integers(spells[:2].sum()), "right")
        crystals: NDArray[np.intp] = (spell + 1) * (spell % 2 == 0) * lit
        return crystals if crystals.any() else deliver(delivery, lit, rng)
    rate = {"passing": rng.uniform(0.05, 0.5), "rare": 0.01, "crowded": CROWDED_RATE}[delivery]
    met = rng.choice(np.flatnonzero(lit), max(1, round(rate * lit.sum())), replace=False)
    crystals = np.zeros(frames, np.intp)
    crystals[met] = met + 1
    return crystals
