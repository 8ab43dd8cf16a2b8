"""Hard runs: ordinary experiments of many kinds, in which every crystal is plain to the eye."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.simulation.delivery import dark_frames, deliver
from mpfast.simulation.experiment import MAX_SIZE
from mpfast.simulation.instruments import draw_beam, draw_sensor, log_uniform, pixel_variance
from mpfast.simulation.matched_filter import MatchedFilter
from mpfast.simulation.nuisances import Nuisances
from mpfast.simulation.patterns import Sample
from mpfast.simulation.presets import Sensor
from mpfast.simulation.readout import Readout
from mpfast.simulation.scatter import Floats, Scatter
from mpfast.simulation.traits import Traits, draw_traits

__all__ = ["HardRun", "Traits", "draw_traits", "hard_run"]

MIN_SIZE = 192  # room for the widest spots, and for a row
OVERLOAD = (3, 40)  # the height of an overloaded spot, in full scales


@dataclass(frozen=True, eq=False)
class HardRun:
    frames: NDArray[Any]  # (n, size, size)
    crystal: NDArray[np.bool_]  # (n,)
    spots: list[Floats]  # of each frame, (m, 4): row, column, photons and matched-filter SNR before saturation
    beam: tuple[float, float]  # row and column
    gain: float  # detector units a photon, at the start of the run
    mask: NDArray[np.bool_]  # true for the pixels that a user who knew every fault would keep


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
        """The mean photons in each pixel and the rows of `HardRun.spots`, brightened if that keeps them plain."""
        noise = self._filter.noise(variance)
        needed = self._filter.photons(self._pattern.plain_snr, noise) / self._spots.photons
        scale = max(pulse, 1.001 * float(np.sort(needed)[: self._pattern.plain_spots][-1]))
        photons = scale * self._spots.photons
        return scale * self._image, np.column_stack([self._spots.centres, photons, self._filter.snr(photons, noise)])


def hard_run(traits: Traits, seed: int | Sequence[int], frames: int = 200, size: int = 256) -> HardRun:
    """A run with these traits, in memory. The seed also picks its exposure, spot width and hit rate."""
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
