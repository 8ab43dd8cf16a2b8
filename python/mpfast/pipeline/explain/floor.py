"""Learns the floor: how many narrow peaks a run's own blanks have, place by place.

Cosmic rays and noisy modules give such peaks. A narrow peak counts for less where the blanks have many.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.decide.blanks import QUIET_SHARE
from mpfast.pipeline.explain.fixed_peaks import CRYSTAL_SITES, LEAST_DUTY
from mpfast.pipeline.explain.sites import Flags, Places, most_by_chance
from mpfast.pipeline.measure.features import CLEAR_SNR, TRACK, Peaks, shoulders_of
from mpfast.pipeline.settings import HIT_SCORE

TILE = 32  # pixels
SNR_CLASSES = (CLEAR_SNR, 50)  # many weak spikes must not excuse a few bright ones
LEAST_BLANKS = 5  # the fewest frames from which to learn what blanks look like
NOISE_SHOULDERS = 0.8  # in sigma: a spike that noise has given shoulders is the more likely to be found
TRACK_SHOULDERS = 0.7  # the most that one narrow peak adds, so that a few cosmic rays leave a blank one


@dataclass(frozen=True)
class Floor:
    """The mean number of narrow peaks in a blank, for each class of brightness and each tile of the detector."""

    rates: NDArray[np.float64]  # (class, tile): narrow peaks in a blank
    columns: int  # of tiles

    @cached_property
    def _chances(self) -> NDArray[np.float64]:
        """Returns the chance that a narrow peak is a spot, were the frame the weakest of hits."""
        return np.asarray(1 / (1 + self.rates * self.rates.shape[1] / HIT_SCORE))

    @cached_property
    def _usual(self) -> NDArray[np.float64]:
        """Returns the summed weights of a blank's peaks: none for the wide ones, and then for each class."""
        return np.append(0, (self.rates * self._chances).sum(axis=1))

    def weigh(self, peaks: Peaks, frame: Places, frames: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Returns each peak's weight, and each frame's score: its peaks, less the narrow ones of a blank."""
        chances, usual = self._chances, self._usual
        narrow, (strength, tile) = peaks["shape"] <= TRACK, places(peaks, self.columns)
        weights, classes = np.where(narrow, chances[strength, tile], 1), len(chances) + 1
        sums = np.bincount(
            frame * classes + np.where(narrow, strength + 1, 0), weights * peaks["certainty"], frames * classes
        )
        return weights, np.maximum(sums.reshape(frames, classes) - usual, 0).sum(axis=1)


def places(peaks: Peaks, columns: int) -> tuple[Places, Places]:
    """Returns each peak's class of brightness, and its tile."""
    row, column = (np.maximum(peaks[name], 0).astype(np.intp) // TILE for name in ("row", "column"))
    return np.add(*(peaks["snr"] > least for least in SNR_CLASSES), dtype=np.intp), row * columns + column


def learn_floor(peaks: Peaks, frame: Places, candidates: Flags, shape: tuple[int, int]) -> Floor:
    """Learns the floor from those of the `candidates` that show no spots. `peaks` must lack the fixed ones.

    With fewer than `LEAST_BLANKS` such frames, the floor is zero.
    """
    rows, columns = shape[0] // TILE + 1, shape[1] // TILE + 1
    counts, blank = np.zeros((len(SNR_CLASSES) + 1, rows * columns)), without_spots(peaks, frame, candidates)
    if blank.sum() < LEAST_BLANKS:
        return Floor(counts, columns)
    (strength, tile), chosen = places(peaks, columns), blank[frame] & (peaks["shape"] <= TRACK)
    np.add.at(counts, (strength[chosen], tile[chosen]), peaks["certainty"][chosen])
    # A tile has a rate of its own only where chance cannot explain its count.
    noisy = counts > most_by_chance(np.median(counts, axis=1, keepdims=True))
    even = np.where(noisy, 0, counts).sum(axis=1, keepdims=True) / (~noisy).sum(axis=1, keepdims=True)
    return Floor(np.where(noisy, counts, even) / blank.sum(), columns)


def without_spots(peaks: Peaks, frame: Places, candidates: Flags) -> Flags:
    """Flags the frames from which the floor is learned.

    Their peaks, taken together, have no shoulders, and are about as few as in the quietest such frames. To be quiet is
    not enough: in a crowded run, the quietest frames are crystals.
    """
    narrow, frames = peaks["shape"] <= TRACK, len(candidates)
    shoulders = np.clip((shoulders_of(peaks) - NOISE_SHOULDERS) / np.maximum(peaks["top"], 1), -1, TRACK_SHOULDERS)
    counts, wide, strong = (np.bincount(frame, each, frames) for each in (narrow, ~narrow, peaks["strong"]))
    empty = candidates & (wide < CRYSTAL_SITES) & (strong == 0)
    blank: Flags = empty & (wide + np.bincount(frame, shoulders * narrow, frames) < CRYSTAL_SITES)
    if not blank.any():
        return blank
    alike = empty & (counts <= most_by_chance(np.quantile(counts[blank], QUIET_SHARE, method="lower") + 1))
    # Of many crystals with sharp spots, a few lack shoulders by chance.
    return np.asarray(blank & alike & (blank[alike].mean() >= LEAST_DUTY))
