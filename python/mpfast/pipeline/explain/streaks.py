"""Explains features as parts of the streak of a liquid jet."""

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.explain.ridges import (
    LONG,
    BeamInCells,
    Course,
    follow,
    least_level,
    panel_and_noise,
    place_of,
)
from mpfast.pipeline.measure.features import CLEAR_SNR, TINY, Peaks
from mpfast.pipeline.measure.peaks import RIDGE_SHARE
from mpfast.pipeline.measure.thumbnail import ThumbnailImage
from mpfast.support.compiled import inlined

STREAK_LENGTH = 15  # cells, on both sides of the beam together
VERY_LONG = 3 * LONG  # cells: no spot is so long, and a course stays within a cell of the crest for so far
STREAK_SIGMAS = 1.5  # the least height of a streak in each cell
HALF_WIDTH = 1.5  # cells
FADED = 0.2  # of the level that a streak must hold inward: outward it fades, but slowly


@inlined
def straight(direction: complex) -> Course:
    return Course(direction, 1 + 0j, 2)


@inlined
def streak_through(image: ThumbnailImage, beam: BeamInCells, panel: int, at: complex, noise: float) -> complex:
    """Returns the direction of a streak through this place, or 0 if there is none.

    A streak points at the beam, is longer than any spot, and runs unbroken to the beamstop. A row of spots does not.
    """
    inward, bounds = beam.centres[panel] - at, beam.panels[panel]
    radius, longest, sum_of_best = abs(inward) + TINY, STREAK_LENGTH, 0j
    step = max(radius / VERY_LONG, 1)  # at the beam; a course must stay within a cell of the crest
    for turn in range(-int(beam.error / step + 0.5), int(beam.error / step + 0.5) + 1):
        direction = inward * complex(radius, turn * step) * (1 / (radius * np.sqrt(radius**2 + (turn * step) ** 2)))
        least = least_level(image, at, straight(direction), RIDGE_SHARE, noise)
        faded = max(FADED * least, noise)
        length, ends = follow(image, bounds, at, straight(direction), int(radius - beam.stop), least)
        if ends and length < LONG // 2:
            continue
        length += follow(image, bounds, at, straight(-direction), VERY_LONG, faded)[0]
        if length + LONG < longest:
            continue
        length += follow(image, bounds, at + (radius + beam.stop) * direction, straight(direction), LONG, faded)[0]
        if length >= longest and (not ends or length >= VERY_LONG):  # a shadow may break a long one
            longest, sum_of_best = length, direction + (sum_of_best if length == longest else 0)
    return sum_of_best / abs(sum_of_best) if sum_of_best else 0j


@inlined
def is_on_streak(
    peak: np.void, image: ThumbnailImage, beam: BeamInCells, panel: int, direction: complex, quantum: float
) -> bool:
    """Tells whether a feature in line with a streak is part of it. A spot that stands far above it is not."""
    at, bounds = place_of(peak), beam.panels[panel]
    if not (peak["on_ridge"] or peak["snr"] < CLEAR_SNR):
        return False
    own_panel, noise = panel_and_noise(image, beam, at, quantum)
    least = least_level(image, at, straight(direction), RIDGE_SHARE, noise)
    ahead = follow(image, bounds, at, straight(direction), LONG, least)[0]
    return own_panel == panel and ahead + follow(image, bounds, at, straight(-direction), LONG, least)[0] > LONG // 2


@inlined
def explain_streaks(
    peaks: Peaks, image: ThumbnailImage, beam: BeamInCells, quantum: float, explained: NDArray[np.bool_]
) -> None:
    """Sets `explained` for each feature that is part of a streak."""
    for index, peak in enumerate(peaks):
        if explained[index] or not peak["on_ridge"]:
            continue
        at = place_of(peak)
        panel, noise = panel_and_noise(image, beam, at, quantum)
        direction = streak_through(image, beam, panel, at, STREAK_SIGMAS * noise)
        if not direction:
            continue
        explained[index] = True
        for number, other in enumerate(peaks):
            apart = (place_of(other) - at) / direction
            if not explained[number] and abs(apart.imag) <= HALF_WIDTH + abs(apart.real) / VERY_LONG:
                explained[number] = is_on_streak(other, image, beam, panel, direction, quantum)
