"""Measures a frame's key points in their patches, and keeps those that noise does not explain."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Records
from mpfast.compiled import compiled, inlined
from mpfast.pipeline.calibration import Calibration
from mpfast.pipeline.features import CLEAR_SNR, NARROW, PEAK, SNR_RAMP, SPIKE, SPOT, TRACK, Peaks
from mpfast.pipeline.patches import LANES, RADIUS, SIZE, MaskedFrame, Patch, cut_patches
from mpfast.pipeline.surroundings import (
    ACROSS,
    CENTRE,
    CORE_RADIUS,
    DISTANCE,
    DOWN,
    IN_RING,
    area_at_half_height,
    bridge_holes,
    brightest_near_centre,
    centroid,
    is_saturated,
    least_variance,
    response,
    ring_level,
    roughness,
    saddle_and_ridge,
    seam_level,
    smooth,
    take_connected,
    take_level,
)

SPOT_SIGMAS = (0.5, 0.85, 1.4)  # of the matched filters, in pixels
FILTERS = np.array([np.exp(-0.5 * (DISTANCE / sigma) ** 2) * (DISTANCE < CORE_RADIUS) for sigma in SPOT_SIGMAS], "f4")
APERTURES = np.array([DISTANCE < 1.5, DISTANCE < CORE_RADIUS], np.float32)
WIDE = 2.0  # the wide filter's response over the narrow one's, from which the larger aperture is used

SNR_AT_512 = 4.5  # noise passes this about once in 512 x 512 pixels
STRONG_SNR = 15  # with the spot's own photon noise
RIDGE_SHARE = 0.15  # of a feature's height: what runs through it at this level may be what it is part of
LEAST_PROMINENCE = 0.25  # of the height: a lower bump is only the pixel grid on something larger
TRACK_VARIANCE = 0.29  # across 2 x 2 equal pixels it is 0.25, and across a spot of sigma 0.55, 0.33
SIZE_SIGMAS = 3  # above the background, and half a photon more, a pixel counts toward a peak's size
OVERLOAD_AREA = 10  # pixels
ROUNDING_NOISE = 0.29  # of one step


class PeakLimits(NamedTuple):
    """What a key point must exceed on one detector. Levels are in detector units."""

    threshold: np.float32
    gain: np.float32
    clipped_noise: np.float32
    least_sigma: np.float32
    sigma_per_roughness: np.float32
    track_variance: np.float32
    smoothed_noise: np.float32  # per unit of a pixel's noise, as are the filters'
    filter_noise: NDArray[np.float32]
    filter_tail: NDArray[np.float32]  # per unit of gain: how much further than Gaussian noise the photons reach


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
        np.array(filter_noise, np.float32),
        ((threshold**2 - 1) / 6 * skew).astype(np.float32),  # Cornish-Fisher
    )


@lru_cache
def filter_noises(correlation: float) -> tuple[float, ...]:
    covariance = correlation ** ((DOWN[:, None] - DOWN) ** 2 + (ACROSS[:, None] - ACROSS) ** 2)
    smoothing = np.maximum(2 - abs(DOWN), 0) * np.maximum(2 - abs(ACROSS), 0)
    less_ring = [weights - IN_RING * weights.sum() / IN_RING.sum() for weights in FILTERS]
    return tuple(float(np.sqrt(weights @ covariance @ weights)) for weights in (smoothing, *less_ring))


@inlined
def is_repeat(peaks: Peaks, count: int) -> bool:
    """The rim of a saturated spot gives several key points with one centroid."""
    row, column = peaks[count]["row"], peaks[count]["column"]
    for earlier in range(count - 1, -1, -1):
        down, across = row - peaks[earlier]["row"], column - peaks[earlier]["column"]
        if down > 2 * RADIUS:
            break
        if down * down + across * across < 4:
            return True
    return False


def measure_peaks(
    frame: MaskedFrame,
    records: Records,
    ignored: NDArray[np.int64],
    panels: NDArray[np.int64],
    limits: PeakLimits,
    sift: bool,
) -> Peaks:
    """`ignored` and `panels` are as for `cut_patches`. Without `sift`, every key point is a certain peak."""
    peaks, count, start = np.empty(len(records), PEAK), 0, 0
    while start < len(records):
        patches, some, start = cut_patches(frame, records, start, ignored, panels)
        count = measure_patches(patches, some, frame.width, limits, sift, peaks, count)
    return peaks[:count]


@inlined
def prominence(patch: Patch, smoothed: Patch, sigma: np.float32, limits: PeakLimits) -> tuple[float, bool]:
    """The share of the key point's significance that is its own, and whether a ridge runs through it.

    What it stands on, such as a ring or a neighbour's flank, adds to its height and to its photon noise.
    """
    height, noise = smoothed[CENTRE], limits.smoothed_noise * sigma
    if height <= 0:
        return 0.0, False
    saddle, ridge, held, ground = saddle_and_ridge(patch, smoothed)
    under = max(float(saddle - 0.6 * noise), float(min(ridge - 0.4 * noise, held + noise)), 0)  # less noise's own
    if under > (1 - LEAST_PROMINENCE) * height:
        return 0.0, False
    share = (1 - under / height) / np.sqrt(1 + limits.gain * under / (16 * sigma**2))
    ground = min(ground + noise, np.float32(0))  # a ridge raises the ring, and with it the level
    return share, min(ridge, held + noise / 2) - ground > RIDGE_SHARE * (height - ground)


@inlined
def classify(peak: np.void, excess: Patch, top: int, sigma: np.float32, limits: PeakLimits) -> None:
    """Sets the peak's shape, and whether it is strong."""
    peak["top"] = excess[top] / sigma
    peak["above"] = excess[top - LANES] / sigma
    peak["below"] = excess[top + LANES] / sigma
    peak["left"], peak["right"] = excess[top - 1] / sigma, excess[top + 1] / sigma
    peak["shape"], peak["strong"] = SPOT, False
    if peak["above"] + peak["below"] + peak["left"] + peak["right"] < NARROW * peak["top"] + 2:  # 2 is their noise
        peak["shape"] = SPIKE
    elif peak["snr"] >= CLEAR_SNR:
        variance, light = least_variance(excess, top)
        if variance < limits.track_variance:
            peak["shape"] = TRACK
        elif variance - 24 * sigma / light > limits.track_variance:  # by twice the variance's noise
            peak["strong"] = light > STRONG_SNR * np.sqrt(limits.gain * light + 25 * sigma**2)


@inlined
def is_clear_spike(excess: Patch, top: int, snr: np.float32) -> bool:
    """Nothing runs through such a pixel, so the costly look around it is spared. Most are hot pixels."""
    beside = max(max(excess[top - 1], excess[top + 1]), max(excess[top - LANES], excess[top + LANES]))
    return bool(snr >= CLEAR_SNR and beside < RIDGE_SHARE * excess[top])


@inlined
def is_overload(excess: Patch, top: int, sigma: np.float32, limits: PeakLimits) -> bool:
    """A key point on the rim of a flat top sees only an edge, which would pass for a track."""
    bright = excess[top] > STRONG_SNR * np.sqrt(limits.gain * max(excess[top], 0) + sigma**2)
    return bright and area_at_half_height(excess, top) >= OVERLOAD_AREA


@compiled
def measure_patches(
    patches: NDArray[np.float32],
    records: Records,
    columns: int,
    limits: PeakLimits,
    sift: bool,
    peaks: Peaks,
    count: int,
) -> int:
    """Adds to the `count` peaks found so far."""
    excess, smoothed, steps = np.zeros(SIZE, np.float32), np.zeros(SIZE, np.float32), np.zeros(2 * SIZE, np.float32)
    members = np.empty(SIZE, np.int64)
    for index, patch in enumerate(patches):
        row, column = np.int64(records[index, 0]), np.int64(records[index, 1])
        sigma = roughness(patch, max(limits.gain, limits.clipped_noise), steps) * limits.sigma_per_roughness
        sigma = sigma if sigma > limits.least_sigma else limits.least_sigma
        quantum = max(limits.gain, limits.clipped_noise - sigma)  # clipping hides noise only where little is left
        take_level(patch, ring_level(patch, np.float32(3 * sigma + 2 * quantum)), excess)

        responses = response(excess, FILTERS, 0), response(excess, FILTERS, SIZE), response(excess, FILTERS, 2 * SIZE)
        snr = np.float32(0)
        for scale, signal in enumerate(responses):
            snr = max(snr, (signal - limits.filter_tail[scale] * quantum) / (limits.filter_noise[scale] * sigma))
        if sift and snr <= limits.threshold - SNR_RAMP / 2:
            continue
        certainty, on_ridge, top = 1.0, False, brightest_near_centre(excess)
        saturated = is_saturated(patch, top)
        spike = sift and not saturated and is_clear_spike(excess, top, snr)
        if sift and not spike:
            smooth(excess, steps, smoothed)
            share, on_ridge = prominence(patch, smoothed, sigma, limits)
            snr *= share
            certainty = min(float(snr - limits.threshold) / SNR_RAMP + 0.5, 1)
            if certainty <= 0 or seam_level(patch, excess, top, sigma) > RIDGE_SHARE * excess[top]:
                continue

        if saturated:
            bridge_holes(patch, excess)
            responses = response(excess, FILTERS, 0), responses[1], response(excess, FILTERS, 2 * SIZE)
        wide = responses[2] > WIDE * max(responses[0], sigma)
        if saturated:
            down, across = centroid(excess, top, 5 if sift else 1, np.float32(max(excess[top] / 2, 0)))
        else:
            down, across = centroid(excess, top, 2 if wide and snr >= CLEAR_SNR else 1, np.float32(0))
        peak = peaks[count]
        peak["row"], peak["column"] = row + down, column + across
        peak["intensity"] = response(excess, APERTURES, SIZE if wide else 0)
        peak["snr"], peak["certainty"], peak["on_ridge"] = snr, certainty, on_ridge
        peak["pixel"] = (row + DOWN[top]) * columns + column + ACROSS[top]
        classify(peak, excess, top, sigma, limits)
        if saturated and is_overload(excess, top, sigma, limits):
            peak["shape"], peak["strong"] = SPOT, True
        peak["size"] = take_connected(excess, top, np.float32(SIZE_SIGMAS * sigma + quantum / 2), members)
        count += not (sift and is_repeat(peaks, count))
    return count
