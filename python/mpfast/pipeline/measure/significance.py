"""Measures how far each key point stands above the noise around it. Most key points are dropped at this step."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.calibrate.calibration import Calibration
from mpfast.pipeline.measure.features import CERTAINTY_RAMP, CROSSTALK, TINY
from mpfast.pipeline.measure.patches import (
    ACROSS,
    CORE_RADIUS,
    DISTANCE,
    DOWN,
    LANES,
    RADIUS,
    SIZE,
    Patch,
    floats,
    load,
)
from mpfast.support.compiled import called, inlined
from mpfast.support.vector import absolute, is_nan, lane_sum, maximum, minimum, store, where

SPOT_SIGMAS = (0.5, 0.85, 1.4)  # of the matched filters, in pixels
FILTERS = np.array([np.exp(-0.5 * (DISTANCE / sigma) ** 2) * (DISTANCE < CORE_RADIUS) for sigma in SPOT_SIGMAS], "f4")
SIGNIFICANT_AT_512 = 4.5  # sigmas, which noise passes about once in 512 x 512 pixels
LIT_SIGMAS = 3  # from here on, a value stands clear of the noise
USUAL_PHOTONS = 2  # so many in one pixel are still background
STEP_CAP = 2.5  # times the mean step between pixels: a larger one leads onto another spot
SETTLED = 0.95  # capping again is not worth its time if the last cap left this much of the mean
SIGMA_PER_STEP = 1.02 * np.sqrt(np.pi / 4)  # of Gaussian noise; the 2% makes up for the capped steps
NEARLY_GAUSSIAN = 1e-3  # below this relative excess, Poisson's formula only loses digits
TRACK_VARIANCE = 0.29  # across 2 x 2 equal pixels it is 0.25, and across a spot of sigma 0.55, 0.33
ROUNDING_NOISE = 0.29  # of one step
GROUP = 8  # patches that go through each step together, so that none waits for its own last sum

# What is measured of each patch. `pairs` and `ring` count the pixels behind `sigma` and `level`, `quantum` is the size
# of a rare event, and `variance` is a pixel's, with the photons that are too rare to show in `sigma`.
SURVEY = np.dtype(
    [
        (name, np.float32)
        for name in ("sigma", "variance", "pairs", "level", "ring", "quantum", "snr", "significance", "narrow", "wide")
    ]
)


def _only(chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Returns a mask which, when added to a patch, turns all but the chosen pixels into NaN."""
    return np.where(chosen, 0, np.nan).astype(np.float32)


def _outer(down: int, across: int) -> NDArray[np.bool_]:
    y, x = DOWN + down, ACROSS + across
    return (np.hypot(y, x) >= 3) & (y <= RADIUS) & (x <= RADIUS)  # type: ignore[no-any-return, unused-ignore]


IN_RING = (DISTANCE > CORE_RADIUS) & (DISTANCE < RADIUS - 0.5)
RING = _only(IN_RING)
PAIRS_ACROSS, PAIRS_DOWN = _only(_outer(0, 0) & _outer(0, 2)), _only(_outer(0, 0) & _outer(2, 0))


class PeakLimits(NamedTuple):
    """Holds what a key point must exceed on one detector. Levels are in detector units."""

    threshold: np.float32
    gain: np.float32
    clipped_noise: np.float32
    least_sigma: np.float32
    sigma_per_roughness: np.float32
    track_variance: np.float32
    round_shoulders: np.float32  # two opposite neighbours over the top: twice what the point spread gives a cosmic ray
    smoothed_noise: np.float32  # per unit of a pixel's noise, as are the filters'
    photon_pixels: np.float32  # that one photon lights
    filter_noise: tuple[np.float32, ...]
    filter_photon: tuple[np.float32, ...]  # per unit of gain: what one photon adds to a filter's tail


def threshold_for(least: float, chances: float) -> float:
    """Returns the threshold that noise passes as seldom as `least`, when it has so many times the `chances`."""
    return float(np.sqrt(least**2 + 2 * np.log(max(chances, 1))))


def peak_limits(calibration: Calibration, pixels: int) -> PeakLimits:
    """Returns the limits for peaks in frames of so many pixels, under this calibration."""
    noise, correlation = calibration.noise, round(calibration.noise.correlation, 2)
    smoothed_noise, *filter_noise = filter_noises(correlation)
    # A photon that lights several pixels adds that much more to a filter that covers them.
    spread = np.square(np.divide(filter_noise, filter_noises(0.0)[1:]))
    return PeakLimits(
        np.float32(threshold_for(SIGNIFICANT_AT_512, pixels / 512**2)),
        np.float32(calibration.gain),
        np.float32(noise.clipped),
        np.float32(ROUNDING_NOISE / calibration.conditioning.scale),
        np.float32(SIGMA_PER_STEP / np.sqrt(1 - correlation**4)),
        np.float32(max(TRACK_VARIANCE, noise.point_spread + TRACK_VARIANCE / 2)),
        np.float32(CROSSTALK + 2 * 2 * np.exp(-1 / (2 * noise.point_spread + TINY))),
        np.float32(smoothed_noise),
        np.float32(spread.max()),
        tuple(map(np.float32, filter_noise)),
        tuple(map(np.float32, spread * (FILTERS**3).sum(axis=1) / (FILTERS**2).sum(axis=1))),
    )


@lru_cache
def filter_noises(correlation: float) -> tuple[float, ...]:
    """Returns the noise of the smoothing and of each matched filter, per unit of a pixel's noise."""
    covariance = correlation ** ((DOWN[:, None] - DOWN) ** 2 + (ACROSS[:, None] - ACROSS) ** 2)
    smoothing = np.maximum(2 - abs(DOWN), 0) * np.maximum(2 - abs(ACROSS), 0)
    less_ring = [weights - IN_RING * weights.sum() / IN_RING.sum() for weights in FILTERS]
    return tuple(float(np.sqrt(weights @ covariance @ weights)) for weights in (smoothing, *less_ring))


@inlined
def take_steps(patch: Patch, steps: Patch) -> tuple[np.float32, np.float32]:
    """Stores the differences between pixels two apart, outside the core, and returns their sum and number."""
    total = count = floats(0)
    for at in range(0, SIZE, LANES):
        level = load(patch, at)
        across = absolute(load(patch, at + 2) - level) + load(PAIRS_ACROSS, at)
        down = absolute(load(patch, at + 2 * LANES) - level) + load(PAIRS_DOWN, at)
        count = where(across >= 0, count + 1, count)
        count = where(down >= 0, count + 1, count)
        across, down = maximum(across, 0), maximum(down, 0)
        total = total + (across + down)
        store(steps, at, across)
        store(steps, SIZE + at, down)
    return lane_sum(total), lane_sum(count)


@inlined
def capped_sums(steps: Patch, cap: np.float32) -> tuple[np.float32, np.float32]:
    """Returns the sums of the capped steps and of their squares."""
    total = squares = floats(0)
    for at in range(0, SIZE, LANES):
        across, down = minimum(load(steps, at), cap), minimum(load(steps, SIZE + at), cap)
        total, squares = total + (across + down), squares + (across * across + down * down)
    return lane_sum(total), lane_sum(squares)


@inlined
def poisson_sigmas(signal: float, noise: float, photon: float) -> float:
    """Returns the Gaussian sigmas that are as unlikely as this `signal`, in noise that comes in whole photons."""
    excess = signal * photon / (noise * noise)  # over the mean of a Poisson number with that noise
    if excess < NEARLY_GAUSSIAN:
        return signal / noise
    return math.sqrt(2 * ((1 + excess) * math.log(1 + excess) - excess)) * noise / photon


@inlined
def ring_excess(patch: Patch, level: np.float32, reach: np.float32) -> tuple[np.float32, np.float32]:
    """Returns the sum above `level` of the ring's pixels that lie within `reach` of it, and their number."""
    total = count = floats(0)
    for at in range(LANES, SIZE - LANES, LANES):
        excess = load(patch, at) + load(RING, at) - level
        near = absolute(excess) <= reach
        total, count = where(near, total + excess, total), where(near, count + 1, count)
    return lane_sum(total), lane_sum(count)


@inlined
def response(patch: Patch, level: np.float32, weights: NDArray[np.float32], row: int) -> np.float32:
    """Returns the sum of the core's pixels above `level`, weighted by one row of `weights`."""
    total = floats(0)
    for at in range((RADIUS - 3) * LANES, (RADIUS + 4) * LANES, LANES):
        above = load(patch, at) - level
        total = total + where(is_nan(above), 0, above) * load(weights, row * SIZE + at)
    return lane_sum(total)  # type: ignore[no-any-return, unused-ignore]


@called
def survey(
    patches: NDArray[np.float32], limits: PeakLimits, steps: NDArray[np.float32], found: NDArray[np.void]
) -> None:
    """Fills a `SURVEY` for each of a group of patches. `steps` is scratch."""
    for index, own in enumerate(found):
        total, own["pairs"] = take_steps(patches[index], steps[index])
        own["sigma"] = total / own["pairs"]
        total, own["ring"] = ring_excess(patches[index], np.float32(0), np.float32(np.inf))
        own["level"] = total / max(own["ring"], np.float32(1))
    for index, own in enumerate(found):  # steps onto other spots are capped
        mean, squares = own["sigma"], np.float32(0)
        for _ in range(2):
            cap = np.float32(STEP_CAP * mean + USUAL_PHOTONS * max(limits.gain, limits.clipped_noise))
            total, squares = capped_sums(steps[index], cap)
            before, mean = mean, total / own["pairs"]
            if not mean <= SETTLED * before:
                break
        sigma = mean * limits.sigma_per_roughness
        own["sigma"] = sigma if sigma > limits.least_sigma else limits.least_sigma
        # Clipping hides noise only where little is left.
        quantum = own["quantum"] = max(limits.gain, limits.clipped_noise - own["sigma"])
        # The mean step understates rare photons. The squares show them, but overstate the flanks of other spots.
        rare = min(squares / (2 * own["pairs"]), np.sqrt(sigma**4 + (quantum * mean / 2) ** 2))
        # By chance a patch may hold fewer photons than it should: one, and a part of their root.
        variance, one_photon = max(rare, sigma * sigma), 2 * limits.photon_pixels * quantum**2 / own["pairs"]
        variance += one_photon + np.sqrt(one_photon * variance) / 2
        own["variance"] = variance if quantum and variance > 0 else own["sigma"] ** 2
    for index, own in enumerate(found):  # and their pixels are left out of the ring
        reach = np.float32(LIT_SIGMAS * own["sigma"] + USUAL_PHOTONS * own["quantum"])
        for _ in range(2):
            total, near = ring_excess(patches[index], own["level"], reach)
            if not near or near == own["ring"]:
                break
            own["level"], own["ring"] = own["level"] + total / near, near
    tail = np.float32((limits.threshold**2 - 1) / 6)  # Cornish and Fisher's correction, in photons
    for index, own in enumerate(found):
        patch, level, snr = patches[index], own["level"], np.float32(0)
        signals = (
            response(patch, level, FILTERS, 0),
            response(patch, level, FILTERS, 1),
            response(patch, level, FILTERS, 2),
        )
        significance, deviation = 0.0, np.sqrt(own["variance"])
        for scale, signal in enumerate(signals):
            gain, photon = limits.filter_noise[scale], limits.filter_photon[scale] * own["quantum"]
            snr = max(snr, (signal - tail * photon) / (gain * own["sigma"]))
            # Poisson's tail takes more than a photon from a significant signal, and logarithms are slow.
            if signal - photon > max(significance, float(limits.threshold) - CERTAINTY_RAMP) * gain * deviation:
                significance = max(significance, poisson_sigmas(float(signal), gain * deviation, photon))
        own["snr"], own["significance"] = max(snr, significance), significance
        own["narrow"], own["wide"] = signals[0], signals[2]
