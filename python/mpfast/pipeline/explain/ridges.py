"""Follows a ridge through a frame's thumbnail. Places and directions are row + 1j * column, in cells."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_SIDE
from mpfast.detector import Detector
from mpfast.pipeline.measure.patches import panel_at
from mpfast.pipeline.measure.thumbnail import ARM, SMOOTHED_NOISE, ThumbnailImage, cell_noise, cell_of, smoothed_at
from mpfast.support.compiled import called, inlined

BEAM_ERROR = 0.05  # of the detector's side: without a geometry, the beam is taken to be at the centre
BEAMSTOP = 0.08  # likewise, the radius within which its edge may lie
LONG = 9  # cells from a feature; the longest pink-beam spots fade within 7
DARK_COST = 3  # lit cells that make up for a dark one; a ridge ends when it is three dark cells behind


class BeamInCells(NamedTuple):
    """Says where the beam and the panels are in a thumbnail, and how far off the beam's place may be."""

    panels: NDArray[np.float64]  # rows of top, bottom, left and right
    centres: NDArray[np.complex128]  # the beam, in each panel's own plane
    error: float
    stop: float


class Course(NamedTuple):
    """Describes the straight or curved line along which a ridge is followed."""

    direction: complex
    turn: complex  # of the direction, at each step
    width: int  # from the crest to the cells beside the ridge


def beam_of(detector: Detector) -> BeamInCells:
    """Returns the detector's panels and the beam's place on each, in the thumbnail's cells."""
    side = detector.side / CELL_SIDE
    centres = ((detector.beam + 0.5) / CELL_SIDE - 0.5) @ np.array([1, 1j])
    # An integer here would be another type to Numba, which would compile all that takes a beam once more.
    error, stop = (float(max(share * side, ARM)) for share in (BEAM_ERROR, BEAMSTOP))
    return BeamInCells(detector.bounds / CELL_SIDE - 0.5, centres, error, stop)


@inlined
def place_of(peak: np.void) -> complex:
    """Returns a peak's place in cells, with its row as the real part and its column as the imaginary part."""
    return complex(cell_of(peak["row"]), cell_of(peak["column"]))


@inlined
def panel_and_noise(image: ThumbnailImage, beam: BeamInCells, at: complex, quantum: float) -> tuple[int, float]:
    """Returns the panel that holds this place, and the noise of the smoothed thumbnail there."""
    row, column = min(max(int(at.real), 0), image.rows - 1), min(max(int(at.imag), 0), image.columns - 1)
    return panel_at(beam.panels, at.real, at.imag), SMOOTHED_NOISE * cell_noise(image, row, column, quantum)


@inlined
def beside(image: ThumbnailImage, at: complex, side: complex) -> float:
    """Returns the mean level on both sides of a place. If one side is invalid, the other stands in for it."""
    one, other = smoothed_at(image, at + side), smoothed_at(image, at - side)
    return one if math.isnan(other) else other if math.isnan(one) else (one + other) / 2


@inlined
def ridge_height(image: ThumbnailImage, at: complex, course: Course) -> float:
    """Returns how far a place stands above its two sides.

    A straight ridge is measured from its higher side, so that the edge of a shadow has no height. A ring may have
    another beside it, and is measured from a parabola, so that what is left of the water's ring has none.
    """
    level, side = smoothed_at(image, at), 1j * course.width * course.direction
    if course.turn == 1:
        one, other = smoothed_at(image, at + side), smoothed_at(image, at - side)
        return level - (one if one > other or math.isnan(other) else other)
    near, far = beside(image, at, side), beside(image, at, 2 * side)
    return level - (near if math.isnan(far) else (4 * near - far) / 3)


@called
def follow(
    image: ThumbnailImage, panel: NDArray[np.float64], at: complex, course: Course, steps: int, least: float
) -> tuple[int, bool]:
    """Returns for how many cells a ridge higher than `least` runs along this course, and whether it then ends.

    Cells in a gap count neither for it nor against it.
    """
    lit = dark = 0
    for _ in range(steps):
        at, course = at + course.direction, Course(course.direction * course.turn, course.turn, course.width)
        if not (panel[0] <= at.real < panel[1] and panel[2] <= at.imag < panel[3]):
            break
        height = ridge_height(image, at, course)
        if height > least:
            lit, dark = lit + 1, max(dark - 1, 0)
        elif not math.isnan(height):
            dark += DARK_COST
            if dark > 2 * DARK_COST:
                return lit, True
    return lit, False


@called
def least_level(image: ThumbnailImage, at: complex, course: Course, share: float, lowest: float) -> float:
    """Returns this `share` of the ridge's height, but at least `lowest`. In a gap it uses the nearest valid cell."""
    for step in (0, 1, -1, 2, -2, 3, -3):
        height = ridge_height(image, at + step * course.direction, course)
        if not math.isnan(height):
            return max(share * height, lowest)
    return lowest
