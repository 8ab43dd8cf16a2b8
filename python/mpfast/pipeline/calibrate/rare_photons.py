"""Measures the gain where photons are so rare that each stands alone, and the noise of a few cells shows none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import valid_at, valid_range
from mpfast.pipeline.calibrate.noise_model import LEAST_PHOTONS
from mpfast.pipeline.settings import HIT_SCORE
from mpfast.support.quantiles import median

EVENT_SIGMAS = 5  # of the read noise: an event's top reaches this, and a pixel that shares its charge half of it
CLEAR_OF_TAIL = 7.5  # sigmas. Photons that are lower are among the noise of the cells, which measures them
MOST_EVENTS = 4096  # lit pixels of a frame that are looked at
SHARPEST_PHOTON = 100  # over the read noise; no detector resolves one better
PHOTON_SPREAD = 0.25  # how far the measured size of one photon strays
AROUND = np.mgrid[-1:2, -1:2].reshape(2, -1)


def rare_photon_size(frames: Sequence[Frame], level: float, read_noise: float, expected: float | None) -> float:
    """Returns the size of one photon in detector units, or 0 if these different frames show none.

    Photons are all alike, which Bragg spots are not, and they stand apart from the noise, which its tail does not.
    A size that was `expected` needs fewer photons to confirm it.
    """
    places, sizes = map(np.concatenate, zip(*(_events(frame, level, read_noise) for frame in frames), strict=True))
    _, first, counts = np.unique(places, return_index=True, return_counts=True)
    sizes = np.sort(sizes[first[counts == 1]])  # a hot pixel is lit again and again
    sizes = sizes[sizes <= (SHARPEST_PHOTON * read_noise or np.inf)]
    if not sizes.any():
        return 0.0
    low, high = (sizes.searchsorted(sizes * (1 + sign * PHOTON_SPREAD)) for sign in (-1, 1))
    best = np.argmax(high - low)
    size = median(sizes[low[best] : high[best]])
    if expected and abs(size - expected) < PHOTON_SPREAD * expected:
        least = HIT_SCORE // 2  # fewer could not keep a frame
    else:  # on a counter without background, the sharp spots of crystals may be all that is lit
        least = LEAST_PHOTONS * (1 if read_noise or (sizes % 1).any() else len(frames))
    return size if high[best] - low[best] >= max(least, len(sizes) / 2) else 0.0


def _events(frame: Frame, level: float, read_noise: float) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Returns the flat index and the size of each event, with 0 for one that is no lone photon.

    A photon's charge may be split among neighbouring pixels.
    """
    pixels, (height, width) = frame.pixels, frame.pixels.shape
    lit = np.flatnonzero(pixels > level + EVENT_SIGMAS * read_noise)
    rows, columns = np.divmod(lit[:: len(lit) // MOST_EVENTS + 1, None], width)
    around = np.ravel_multi_index((rows + AROUND[0], columns + AROUND[1]), (height, width), mode="wrap")
    values, usable = pixels.take(around), valid_at(frame, around, valid_range(frame))
    excess, middle = np.where(usable, values, level) - np.float64(level), around.shape[1] // 2
    tops = (excess.argmax(axis=1) == middle) & usable[:, middle]
    sizes = np.where(excess > EVENT_SIGMAS / 2 * read_noise, excess, 0).sum(axis=1)
    # The tail of the noise barely reaches an event's height, and a spot's light is mostly beside its top.
    plausible = (excess[:, middle] > CLEAR_OF_TAIL * read_noise) & (2 * excess[:, middle] >= sizes)
    return around[tops, middle], (sizes * plausible)[tops]
