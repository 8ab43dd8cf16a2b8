"""Measures the gain where photons are so rare that each stands alone, and the noise of a few cells shows none."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import valid_at, valid_range
from mpfast.pipeline.calibrate.noise_model import LEAST_PHOTONS, LEVEL_STEP, NoiseModel
from mpfast.pipeline.settings import HIT_SCORE
from mpfast.support.quantiles import median

EVENT_SIGMAS = 5  # of the read noise: an event's top reaches this, and a pixel that shares its charge half of it
MANY_EVENTS = 1e-3  # of the pixels: no crystal lights so many lone ones
MOST_EVENTS = 4096  # roughly the most lit pixels of a frame that are looked at
SHARPEST_PHOTON = 100  # over the read noise; no detector resolves one better
PHOTON_SPREAD = 0.25  # how far the measured size of one photon strays
AROUND = np.mgrid[-1:2, -1:2].reshape(2, -1)


def rare_photon_size(
    frames: Sequence[Frame], cells: NDArray[np.float32], noise: NoiseModel, expected: float | None
) -> float:
    """Returns the size of one photon in detector units, or 0 if these different frames and their `cells` show none.

    Photons are all alike, which Bragg spots are not, and they stand apart from the noise, which its tail does not.
    A size that was `expected` needs fewer photons to confirm it.
    """
    in_photon_noise = noise.gain > noise.sigma if noise.is_sparse else noise.shows_photons
    if in_photon_noise and not noise.is_sparse:
        return 0.0
    level, read_noise = median(np.append(cells[~np.isnan(cells)][::LEVEL_STEP], 0)), noise.sigma
    passing = (cells > level + EVENT_SIGMAS * read_noise).sum(axis=0) == 1
    are_many = not in_photon_noise and passing.mean() > MANY_EVENTS * len(frames)
    if not (are_many or noise.is_sparse):  # a level far from 0 may be a pedestal, or bright scatter
        return 0.0
    places, sizes = map(np.concatenate, zip(*(_events(frame, level, read_noise) for frame in frames), strict=True))
    _, first, counts = np.unique(places, return_index=True, return_counts=True)
    sizes = np.sort(sizes[first[counts == 1]])  # a hot pixel is lit again and again
    sizes = sizes[sizes <= (SHARPEST_PHOTON * read_noise or np.inf)]
    if not sizes.any():
        return 0.0
    low, high = (sizes.searchsorted(sizes * (1 + sign * PHOTON_SPREAD)) for sign in (-1, 1))
    best = np.argmax(high - low)
    size = median(sizes[low[best] : high[best]])
    # The tail of the noise and the faintest spots pile up just above an event's least height.
    if size < 2 * EVENT_SIGMAS * read_noise and not are_many:
        return 0.0
    if expected and abs(size - expected) < PHOTON_SPREAD * expected:
        least = HIT_SCORE // 2  # fewer could not keep a frame
    else:  # on a counter without background, the sharp spots of crystals may be all that is lit
        least = LEAST_PHOTONS * (1 if read_noise or (sizes % 1).any() else len(frames))
    return size if high[best] - low[best] >= max(least, len(sizes) / 2) else 0.0


def _events(frame: Frame, level: float, read_noise: float) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Returns the flat index and the size of each event, with 0 for one that is no lone photon.

    A photon's charge may be split among neighbouring pixels.
    """
    height, width = frame.stored.shape
    lit = frame.above(level + EVENT_SIGMAS * read_noise).ravel()
    # The step is odd, so that it does not keep pace with the readout's patterns, whose periods are even.
    step = (np.count_nonzero(lit) // MOST_EVENTS + 1) | 1
    rows, columns = np.divmod(step * np.flatnonzero(lit[::step])[:, None], width)
    around = np.ravel_multi_index((rows + AROUND[0], columns + AROUND[1]), (height, width), mode="wrap")
    values, usable = frame.pixels_at(around), valid_at(frame, around, valid_range(frame))
    excess, middle = np.where(usable, values, level) - np.float64(level), around.shape[1] // 2
    tops = (excess.argmax(axis=1) == middle) & usable[:, middle]
    sizes = np.where(excess > EVENT_SIGMAS / 2 * read_noise, excess, 0).sum(axis=1)
    plausible = 2 * excess[:, middle] >= sizes  # a spot's light is mostly beside its top
    return around[tops, middle], (sizes * plausible)[tops]
