"""The floor: how many narrow peaks a run's own blanks have, place by place. Cosmic rays and noisy modules give them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.features import CLEAR_SNR, TRACK, Peaks, shoulders_of
from mpfast.pipeline.settings import HIT_SCORE

TILE = 32  # pixels
SNR_CLASSES = (CLEAR_SNR, 5 * CLEAR_SNR)  # many weak spikes must not excuse a few strong ones
LEAST_BLANKS = 5
BLANK_SHOULDERS = 3  # spots' worth, beside which a frame is not taken for a blank
NOISE_SHOULDERS = 0.8  # in sigma: a spike that noise has given shoulders is the more likely to be found
LEAST_BLANK_SHARE = 0.25


@dataclass(frozen=True)
class Floor:
    rates: NDArray[np.float64]  # (class, tile): narrow peaks in a blank
    weights: NDArray[np.float64]  # likewise: the chance that one is a spot, were the frame the weakest of hits
    usual: NDArray[np.float64]  # for each class, what those weights add up to in a blank
    columns: int  # of tiles

    @classmethod
    def of(cls, rates: NDArray[np.float64], columns: int) -> "Floor":
        weights = 1 / (1 + rates * rates.shape[1] / HIT_SCORE)
        return cls(rates, weights, (rates * weights).sum(axis=1), columns)

    def weigh(
        self, peaks: Peaks, frame: NDArray[np.intp], frames: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The weight of each peak, and each frame's score: its peaks, less the narrow ones that a blank would have."""
        narrow, (strength, tile) = peaks["shape"] <= TRACK, places(peaks, self.columns)
        weights, classes = np.where(narrow, self.weights[strength, tile], 1), len(self.usual) + 1
        sums = np.bincount(
            frame * classes + np.where(narrow, strength + 1, 0), weights * peaks["certainty"], frames * classes
        )
        return weights, np.maximum(sums.reshape(frames, classes) - [0, *self.usual], 0).sum(axis=1)


def places(peaks: Peaks, columns: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each peak's class of strength, and its tile."""
    row, column = (np.maximum(peaks[name], 0).astype(np.intp) // TILE for name in ("row", "column"))
    return np.searchsorted(SNR_CLASSES, peaks["snr"]), row * columns + column


def learn_floor(peaks: Peaks, frame: NDArray[np.intp], candidates: NDArray[np.bool_], shape: tuple[int, int]) -> Floor:
    """From the peaks that are not fixed, in those of the `candidates` that are blanks."""
    rows, columns = shape[0] // TILE + 1, shape[1] // TILE + 1
    counts = np.zeros((len(SNR_CLASSES) + 1, rows * columns))
    blank = blanks(peaks, frame, candidates)
    if blank.sum() < LEAST_BLANKS:
        return Floor.of(counts, columns)
    chosen = blank[frame] & (peaks["shape"] <= TRACK)
    strength, tile = places(peaks, columns)
    np.add.at(counts, (strength[chosen], tile[chosen]), peaks["certainty"][chosen])
    # A tile has a rate of its own only where chance cannot explain its count.
    level = np.median(counts, axis=1, keepdims=True)
    noisy = counts > level + 4 * np.sqrt(level + 1)
    even = np.where(noisy, 0, counts).sum(axis=1, keepdims=True) / (~noisy).sum(axis=1, keepdims=True)
    return Floor.of(np.where(noisy, counts, even) / blank.sum(), columns)


def blanks(peaks: Peaks, frame: NDArray[np.intp], candidates: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Frames whose peaks, taken together, have no shoulders, and are about as few as in the quietest such frames.

    Quiet alone will not do: in a crowded run, the quietest frames are crystals.
    """
    narrow, frames = peaks["shape"] <= TRACK, len(candidates)
    shoulders = np.clip((shoulders_of(peaks) - NOISE_SHOULDERS) / np.maximum(peaks["top"], 1), -1, 1)
    counts, wide, strong = (np.bincount(frame, each, frames) for each in (narrow, ~narrow, peaks["strong"]))
    empty = candidates & (wide < BLANK_SHOULDERS) & (strong == 0)
    blank: NDArray[np.bool_] = empty & (wide + np.bincount(frame, shoulders * narrow, frames) < BLANK_SHOULDERS)
    if not blank.any():
        return blank
    quiet = np.quantile(counts[blank], 0.1, method="lower")
    alike = empty & (counts <= quiet + 4 * np.sqrt(quiet + 2))
    # Of many crystals with sharp spots, a few lack shoulders by chance.
    return blank & alike & (blank[alike].mean() >= LEAST_BLANK_SHARE)  # type: ignore[no-any-return, unused-ignore]
