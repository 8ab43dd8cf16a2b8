"""Tells from the sizes of a run's hits how alike its singles are, and whether there is a second kind of particle."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LEAST_SINGLES = 15  # the fewest singles from which their spread is known
OUTLYING = 4  # standard deviations
NARROWEST, WIDEST = 0.05, 0.3  # limits on a single's distance from the usual size, in the logarithm
SIGMAS_IN_DEVIATION = 1.48  # of a normal distribution, in its median absolute deviation
SPECIES_WIDTH, SPECIES_APART = 0.04, 0.12  # in the logarithm: a second species' half-width, and its least distance
# A second species needs so many hits, this share of all hits, and so many times the hits on either side of it.
SPECIES_LEAST, SPECIES_SHARE, SPECIES_CONTRAST = 8, 0.05, 3


class SizeRange(NamedTuple):
    """The sizes whose logarithm is within `reach` of the logarithm of `centre`."""

    centre: float
    reach: float

    def __contains__(self, size: object) -> bool:
        return isinstance(size, float) and size > 0 and abs(math.log(size / self.centre)) <= self.reach


def sizes_of_singles(sizes: NDArray[np.float64], diameter: float) -> SizeRange:
    """Returns the sizes that a single may have, from those of the hits that score as singles."""
    logs = np.log(sizes / diameter)
    if len(logs := logs[abs(logs) < WIDEST]) < LEAST_SINGLES:
        return SizeRange(diameter, WIDEST)
    spread = SIGMAS_IN_DEVIATION * np.median(abs(logs - np.median(logs)))
    return SizeRange(diameter * math.exp(np.median(logs)), float(np.clip(OUTLYING * spread, NARROWEST, WIDEST)))


def second_species(sizes: NDArray[np.float64], diameter: float) -> tuple[SizeRange, float] | None:
    """Returns a narrow peak among the hits' sizes that is not the model's, and its share of the hits."""
    logs = np.sort(np.log(sizes[sizes > 0] / diameter))
    places = logs[abs(logs) > SPECIES_APART]

    def between(low: float, high: float) -> NDArray[np.intp]:
        first, last = np.searchsorted(logs, places + SPECIES_WIDTH * np.array([[low], [high]]))
        return np.asarray(last - first)

    counts, beside = between(-1, 1), np.maximum(between(-4, -2), between(2, 4))
    # Patterns that cannot be sized pile up at the ends of the range that is tried.
    is_peak = (counts >= max(SPECIES_LEAST, SPECIES_SHARE * len(logs))) & (counts > SPECIES_CONTRAST * (beside + 1))
    is_peak &= abs(places) < math.log(2.7)
    if not is_peak.any():
        return None
    best = np.argmax(counts * is_peak)
    centre = np.median(logs[abs(logs - places[best]) <= SPECIES_WIDTH])
    return SizeRange(diameter * math.exp(centre), 1.5 * SPECIES_WIDTH), float(counts[best] / len(logs))
