"""How far each key point stands above the noise around it. Most that the kernel lets through end here."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.calibrate.calibration import Calibration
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
SNR_AT_512 = 4.5  # noise passes this about once in 512 x 512 pixels
TRACK_VARIANCE = 0.29  # across 2 x 2 equal pixels it is 0.25, and across a spot of sigma 0.55, 0.33
ROUNDING_NOISE = 0.29  # of one step
GROUP = 8  # patches that go through each step together, so that none waits for its own last sum

# Of a patch. `pairs` and `ring` count the pixels behind `sigma` and `level`; `quantum` is the size of a rare event.
SURVEY = np.dtype(
    [(name, np.float32) for name in ("sigma", "pairs", "level", "ring", "quantum", "snr", "narrow", "wide")]
)


def _only(chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Added to a patch, this leaves the chosen pixels."""
    return np.where(chosen, 0, np.nan).astype(np.float32)


def _outer(down: int, across: int) -> NDArray[np.bool_]:
    y, x = DOWN + down, ACROSS + across
    return (np.hypot(y, x) >= 3) & (y <= RADIUS) & (x <= RADIUS)  # type: ignore[no-any-return, unused-ignore]


IN_RING = (DISTANCE > CORE_RADIUS) & (DISTANCE < RADIUS - 0.5)
RING = _only(IN_RING)
PAIRS_ACROSS, PAIRS_DOWN = _only(_outer(0, 0) & _outer(0, 2)), _only(_outer(0, 0) & _outer(2, 0))


class PeakLimits(NamedTuple):
    """What a key point must exceed on one detector. Levels are in detector units."""

    threshold: np.float32
    gain: np.float32
    clipped_noise: np.float32
    least_sigma: np.float32
    sigma_per_roughness: np.float32
    track_variance: np.float32
    smoothed_noise: np.float32  # per unit of a pixel's noise, as are the filters'
    filter_noise: tuple[np.float32, ...]
    filter_tail: tuple[np.float32, ...]  # per unit of gain: how much further than Gaussian noise the photons reach


def peak_limits(calibration: Calibration, pixels: int) -> PeakLimits:
    """A larger detector has more chances of a false peak, so its threshold is a little higher."""
    threshold, noise = np.sqrt(SNR_AT_512**2 + 2 * np.log(max(pixels / 512**2, 1))), calibration.noise
    correlation = round(noise.correlation, 2)
    smoothed_noise, *filter_noise = filter_noises(correlation)
    skew = (FILTERS**3).sum(axis=1) / (FILTERS**2).sum(axis=1)
    return PeakLimits(
        np.float32(threshold),
        np.float32(calibration.gain),
        np.float32(noise.clipped),
        np.float32(ROUNDING_NOISE / calibration.conditioning.scale),
        np.float32(1.02 * np.sqrt(np.pi / 4 / (1 - correlation**4))),  # 2% makes up for the capped steps
        np.float32(max(TRACK_VARIANCE, noise.point_spread + TRACK_VARIANCE / 2)),
        np.float32(smoothed_noise),
        tuple(map(np.float32, filter_noise)),
        tuple(map(np.float32, (threshold**2 - 1) / 6 * skew)),  # Cornish-Fisher
    )


@lru_cache
def filter_noises(correlation: float) -> tuple[float, ...]:
    covariance = correlation ** ((DOWN[:, None] - DOWN) ** 2 + (ACROSS[:, None] - ACROSS) ** 2)
    smoothing = np.maximum(2 - abs(DOWN), 0) * np.maximum(2 - abs(ACROSS), 0)
    less_ring = [weights - IN_RING * weights.sum() / IN_RING.sum() for weights in FILTERS]
    return tuple(float(np.sqrt(weights @ covariance @ weights)) for weights in (smoothing, *less_ring))


@inlined
def take_steps(patch: Patch, steps: Patch) -> tuple[np.float32, np.float32]:
    """Between pixels two apart, outside the core: their sum and their number."""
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
def capped_sum(steps: Patch, cap: np.float32) -> np.float32:
    total = floats(0)
    for at in range(0, SIZE, LANES):
        total = total + (minimum(load(steps, at), cap) + minimum(load(steps, SIZE + at), cap))
    return lane_sum(total)  # type: ignore[no-any-return, unused-ignore]


@inlined
def ring_excess(patch: Patch, level: np.float32, reach: np.float32) -> tuple[np.float32, np.float32]:
    """The sum above `level` of the ring's pixels within `reach` of it, and their number."""
    total = count = floats(0)
    for at in range(LANES, SIZE - LANES, LANES):
        excess = load(patch, at) + load(RING, at) - level
        near = absolute(excess) <= reach
        total, count = where(near, total + excess, total), where(near, count + 1, count)
    return lane_sum(total), lane_sum(count)


@inlined
def response(patch: Patch, level: np.float32, weights: NDArray[np.float32], row: int) -> np.float32:
    """Of the core above `level`, to this row of `weights`."""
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
        mean = own["sigma"]
        for _ in range(2):
            cap = np.float32(2.5 * mean + 2 * max(limits.gain, limits.clipped_noise))
            before, mean = mean, capped_sum(steps[index], cap) / own["pairs"]
            if not mean <= 0.95 * before:
                break
        sigma = mean * limits.sigma_per_roughness
        own["sigma"] = sigma if sigma > limits.least_sigma else limits.least_sigma
        # Clipping hides noise only where little is left.
        own["quantum"] = max(limits.gain, limits.clipped_noise - own["sigma"])
    for index, own in enumerate(found):  # and their pixels are left out of the ring
        for _ in range(2):
            total, near = ring_excess(patches[index], own["level"], np.float32(3 * own["sigma"] + 2 * own["quantum"]))
            if not near or near == own["ring"]:
                break
            own["level"], own["ring"] = own["level"] + total / near, near
    for index, own in enumerate(found):
        patch, level, snr = patches[index], own["level"], np.float32(0)
        signals = (
            response(patch, level, FILTERS, 0),
            response(patch, level, FILTERS, 1),
            response(patch, level, FILTERS, 2),
        )
        for scale, signal in enumerate(signals):
            noise = limits.filter_noise[scale] * own["sigma"]
            snr = max(snr, (signal - limits.filter_tail[scale] * own["quantum"]) / noise)
        own["snr"], own["narrow"], own["wide"] = snr, signals[0], signals[2]
