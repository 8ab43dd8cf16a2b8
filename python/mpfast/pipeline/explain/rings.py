"""Explains features as parts of a ring of ice or powder."""

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.explain.ridges import (
    DARK_COST,
    LONG,
    BeamInCells,
    Course,
    follow,
    least_level,
    panel_and_noise,
    place_of,
)
from mpfast.pipeline.measure.broad_spots import BroadLimits
from mpfast.pipeline.measure.features import BROAD, SPOT, Peaks
from mpfast.pipeline.measure.peaks import RIDGE_SHARE
from mpfast.pipeline.measure.thumbnail import ThumbnailImage
from mpfast.support.compiled import called, inlined

RING_SHARE = 0.35  # of a broad feature's height: a ring is uneven, but not by more
RING_LIGHT = 0.1  # of a narrow feature's light, that a ring must give each of its cells
RING_WIDTH = 2  # cells from its crest to its side
RING_FEATURES = 8  # from which a frame surely has rings


@called
def is_on_ring(peak: np.void, image: ThumbnailImage, beam: BeamInCells, limits: BroadLimits, width: int) -> bool:
    """Tells whether a ridge runs on from this feature around the beam.

    A spot that is much brighter than the ring under it does not count as part of the ring.
    """
    at = place_of(peak)
    panel, noise = panel_and_noise(image, beam, at, limits.quantum)
    share, lowest = RING_SHARE, width * noise
    if peak["shape"] != BROAD:
        share, lowest = RIDGE_SHARE, max(RING_LIGHT * peak["intensity"] / limits.intensity, lowest)
    inward = beam.centres[panel] - at
    radius = max(abs(inward), 1)
    tilts = int(beam.error / radius * LONG) + 1
    bend, tilt = np.exp(-1j / radius), np.exp(1j * beam.error / radius / tilts)
    along = 1j * np.exp(1j * (np.arctan2(inward.imag, inward.real) - beam.error / radius))
    for _ in range(2 * tilts + 1):
        least = least_level(image, at, Course(along, bend, width), share, lowest)
        for heading, turn in ((along, bend), (-along, bend.conjugate())):
            start = at + 2 * heading * turn  # a shadow may lie next to the feature
            course = Course(heading * turn * turn, turn, width)
            if follow(image, beam.panels[panel], start, course, LONG + DARK_COST, least)[0] >= LONG:
                return True
        along *= tilt
    return False


@inlined
def explain_rings(
    peaks: Peaks, image: ThumbnailImage, beam: BeamInCells, limits: BroadLimits, explained: NDArray[np.bool_]
) -> None:
    """Sets `explained` for each feature that is part of a ring."""
    found = 0
    for index, peak in enumerate(peaks):
        if peak["on_ridge"] and not explained[index] and is_on_ring(peak, image, beam, limits, RING_WIDTH):
            explained[index], found = True, found + 1
    if found < RING_FEATURES:
        return
    # Rings of ice run together into a wider one; and between a gap and a shadow, a piece of one looks like a spot.
    for index, peak in enumerate(peaks):
        if not explained[index] and peak["shape"] == SPOT:
            explained[index] = is_on_ring(peak, image, beam, limits, RING_WIDTH * (2 if peak["on_ridge"] else 1))
