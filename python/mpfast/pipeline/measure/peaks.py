"""Measures a frame's key points in their patches, and keeps those that noise does not explain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Records
from mpfast.pipeline.measure.features import (
    CLEAR_SNR,
    NARROW,
    PEAK,
    SHOULDER_NOISE,
    SPIKE,
    SPOT,
    TRACK,
    Peaks,
    certainty_of,
    evidence_of,
)
from mpfast.pipeline.measure.patches import (
    ACROSS,
    CENTRE,
    CORE_RADIUS,
    DISTANCE,
    DOWN,
    LANES,
    RADIUS,
    SIZE,
    SPARE,
    MaskedFrame,
    Patch,
    aligned,
    cut,
    fetch,
    fill,
    wanted,
)
from mpfast.pipeline.measure.significance import FILTERS, GROUP, LIT_SIGMAS, SURVEY, PeakLimits, response, survey
from mpfast.pipeline.measure.surroundings import (
    LEAST_PROMINENCE,
    SMOOTHING_GAIN,
    area_at_half_height,
    bridge_holes,
    brightest_near_centre,
    centroid,
    connected_area,
    is_saturated,
    least_variance,
    saddle_and_ridge,
    seam_level,
    smooth,
    take_level,
)
from mpfast.support.compiled import called, inlined, step
from mpfast.support.vector import store

APERTURES = np.array([DISTANCE < 1.5, DISTANCE < CORE_RADIUS], np.float32)
WIDE = 2.0  # the wide filter's response over the narrow one's, from which the larger aperture is used

STRONG_SNR = 15  # with the spot's own photon noise
RIDGE_SHARE = 0.15  # of a feature's height: what runs through it at this level may be what it is part of
SAME_PEAK = 2  # pixels: closer centroids are of one peak
SPOT_BOX = 5 * 5  # pixels, from which a spot's width is measured
OVERLOAD_REACH = RADIUS - 2  # pixels, over which a flat top is centred
OVERLOAD_AREA = 10  # pixels
ZERO = np.float32(0)


@inlined
def is_repeat(peaks: Peaks, count: int) -> bool:
    """Tells whether the peak at `count` repeats an earlier one, as the key points on a saturated spot's rim do."""
    row, column = peaks[count]["row"], peaks[count]["column"]
    for earlier in range(count - 1, -1, -1):
        down, across = row - peaks[earlier]["row"], column - peaks[earlier]["column"]
        if down > 2 * RADIUS:
            break
        if down * down + across * across < SAME_PEAK**2:
            return True
    return False


@inlined
def prominence(patch: Patch, smoothed: Patch, sigma: np.float32, limits: PeakLimits) -> tuple[float, bool]:
    """Returns the share of a key point's significance that is its own, and whether a ridge runs through it.

    What it stands on, such as a ring or a neighbour's flank, adds to its height and to its photon noise.
    """
    height, noise = smoothed[CENTRE], limits.smoothed_noise * sigma
    if height <= 0:
        return 0.0, False
    saddle, ridge, held, ground = saddle_and_ridge(patch, smoothed)
    under = max(float(saddle - noise / 2), float(min(ridge - noise / 2, held + noise)), 0)  # less noise's own
    if under > (1 - LEAST_PROMINENCE) * height:
        return 0.0, False
    share = (1 - under / height) / np.sqrt(1 + limits.gain * under / (SMOOTHING_GAIN * sigma**2))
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
    peak["round"] = (
        min(peak["above"] + peak["below"], peak["left"] + peak["right"]) > limits.round_shoulders * peak["top"]
    )
    if peak["above"] + peak["below"] + peak["left"] + peak["right"] < NARROW * peak["top"] + SHOULDER_NOISE:
        peak["shape"] = SPIKE
    elif peak["snr"] >= CLEAR_SNR:
        variance, light = least_variance(excess, top)
        if variance < limits.track_variance:
            peak["shape"] = TRACK
        elif variance - SPOT_BOX * sigma / light > limits.track_variance:  # by twice the variance's noise
            peak["strong"] = light > STRONG_SNR * np.sqrt(limits.gain * light + SPOT_BOX * sigma**2)


@inlined
def is_clear_spike(excess: Patch, top: int, snr: np.float32) -> bool:
    """Tells whether the top is one bright pixel, which is usually a hot one.

    Nothing runs through such a pixel, so the costly look at its surroundings can be left out.
    """
    beside = max(max(excess[top - 1], excess[top + 1]), max(excess[top - LANES], excess[top + LANES]))
    return bool(snr >= CLEAR_SNR and beside < RIDGE_SHARE * excess[top])


@inlined
def is_overload(excess: Patch, top: int, sigma: np.float32, limits: PeakLimits) -> bool:
    """Tells whether the peak is a bright spot with a wide, flat top.

    A key point on the rim of such a top sees only an edge, which would pass for a track.
    """
    bright = excess[top] > STRONG_SNR * np.sqrt(limits.gain * max(excess[top], 0) + sigma**2)
    return bright and area_at_half_height(excess, top) >= OVERLOAD_AREA


@step
def measure_peaks(
    frame: MaskedFrame,
    records: Records,
    ignored: NDArray[np.int64],
    panels: NDArray[np.int64],
    limits: PeakLimits,
    sift: bool,
) -> Peaks:
    """Returns the peaks among a frame's key points. Without `sift`, every key point counts as a certain peak.

    `ignored` is as for `wanted`, and `panels` as for `cut`.
    """
    numbers = wanted(records, ignored, frame.width)
    patches, steps = aligned(GROUP * (SIZE + SPARE)).reshape(GROUP, -1), aligned(GROUP * 2 * SIZE).reshape(GROUP, -1)
    rows = np.empty(LANES, np.uint16)
    store(rows, 0, fill(np.uint16(0)))
    scratch = patches, steps, np.empty(GROUP, SURVEY), aligned(SIZE), aligned(SIZE), rows
    peaks = np.empty(len(numbers), PEAK)
    return peaks[: measure_each(frame, records, numbers, panels, limits, sift, scratch, peaks)]


@called
def measure_each(
    frame: MaskedFrame,
    records: Records,
    numbers: NDArray[np.int64],
    panels: NDArray[np.int64],
    limits: PeakLimits,
    sift: bool,
    scratch: tuple[NDArray[Any], ...],
    peaks: Peaks,
) -> int:
    """Writes a peak for each of the numbered key points that proves to be one, and returns how many there are."""
    (patches, steps, surveys, excess, smoothed, rows), count = scratch, 0
    for index, number in enumerate(numbers):
        if not index % GROUP:
            for place in range(min(GROUP, len(numbers) - index)):
                cut(frame, records, numbers[index + place], panels, patches[place])
            survey(patches, limits, steps, surveys[: len(numbers) - index])
        fetch(frame, records, numbers[min(index + GROUP, len(numbers) - 1)])
        patch, own = patches[index % GROUP], surveys[index % GROUP]
        sigma, snr, significance = own["sigma"], own["snr"], own["significance"]
        if sift and certainty_of(significance, limits.threshold) <= 0:
            continue
        row, column = np.int64(records[number, 0]), np.int64(records[number, 1])
        take_level(patch, own["level"], excess)
        certainty, on_ridge, top = 1.0, False, brightest_near_centre(excess)
        saturated = is_saturated(patch, top)
        spike = sift and not saturated and is_clear_spike(excess, top, snr)
        if sift and not spike:
            smooth(excess, smoothed)
            share, on_ridge = prominence(patch, smoothed, sigma, limits)
            snr *= share
            significance = min(significance * np.sqrt(share), snr)  # among few photons it goes with their root
            certainty = certainty_of(significance, limits.threshold)
            if certainty <= 0 or seam_level(patch, excess, top, sigma) > RIDGE_SHARE * excess[top]:
                continue

        if saturated:
            bridge_holes(patch, excess)
            own["narrow"], own["wide"] = response(excess, ZERO, FILTERS, 0), response(excess, ZERO, FILTERS, 2)
        wide = own["wide"] > WIDE * max(own["narrow"], sigma)
        if saturated:
            down, across = centroid(excess, top, OVERLOAD_REACH if sift else 1, np.float32(max(excess[top] / 2, 0)))
        else:
            down, across = centroid(excess, top, 2 if wide and snr >= CLEAR_SNR else 1, np.float32(0))
        peak = peaks[count]
        peak["row"], peak["column"] = row + down, column + across
        peak["intensity"] = response(excess, ZERO, APERTURES, int(wide))
        peak["snr"], peak["certainty"], peak["on_ridge"] = snr, certainty, on_ridge
        peak["evidence"] = evidence_of(significance, limits.threshold) if sift else 1
        peak["pixel"] = (row + DOWN[top]) * frame.width + column + ACROSS[top]
        classify(peak, excess, top, sigma, limits)
        peak["round"] &= peak["shape"] != TRACK or not wide  # a long track may lie across both directions
        if saturated and is_overload(excess, top, sigma, limits):
            peak["shape"], peak["strong"] = SPOT, True
        peak["size"] = connected_area(excess, top, np.float32(LIT_SIGMAS * sigma + own["quantum"] / 2), rows)
        count += not (sift and is_repeat(peaks, count))
    return count
