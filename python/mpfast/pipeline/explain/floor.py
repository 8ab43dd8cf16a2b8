"""The floor: how many narrow peaks a run's own blanks have, place by place. Cosmic rays and noisy modules give them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.measure.features import CLEAR_SNR, SPIKE, TRACK, Peaks, select, shoulders_of
from mpfast.pipeline.settings import HIT_SCORE

TILE = 32  # pixels
SNR_CLASSES = (CLEAR_SNR, 5 * CLEAR_SNR)  # many weak spikes must not excuse a few strong ones
PHOTON_SPREAD = 0.25
LEAST_TRACKS = 3
LEAST_BLANKS = 5
BLANK_SHOULDERS = 3  # spots' worth, beside which a frame is not taken for a blank
NOISE_SHOULDERS = 0.8  # in sigma: a spike that noise has given shoulders is the more likely to be found
TRACK_SHOULDERS = 0.7  # the most that one narrow peak adds, so that a few cosmic rays leave a blank one
LEAST_BLANK_SHARE = 0.25


@dataclass(frozen=True)
class Floor:
    rates: NDArray[np.float64]  # (class, tile): narrow peaks in a blank
    columns: int  # of tiles
    tracks: float  # very strong ones in a usual frame
    photon: float = 0.0  # the intensity of one, if blanks show them singly

    def weigh(
        self, peaks: Peaks, frame: NDArray[np.intp], frames: int
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The weight of each peak, and each frame's score: its peaks, less the narrow ones that a blank would have."""
        # The chance that a narrow peak is a spot, were the frame the weakest of hits.
        chances = 1 / (1 + self.rates * self.rates.shape[1] / HIT_SCORE)
        narrow, (strength, tile) = peaks["shape"] <= TRACK, places(peaks, self.columns)
        weights = np.where(narrow, chances[strength, tile], 1) * ~are_photons(peaks, self.photon)
        classes = len(chances) + 1
        sums = np.bincount(
            frame * classes + np.where(narrow, strength + 1, 0), weights * peaks["certainty"], frames * classes
        )
        usual = [0, *(self.rates * chances).sum(axis=1)]
        return weights, np.maximum(sums.reshape(frames, classes) - usual, 0).sum(axis=1)

    def rare_tracks(self, peaks: Peaks, frame: NDArray[np.intp], frames: int) -> NDArray[np.intp]:
        """Each frame's very strong tracks, if they are too many for the run's cosmic rays. Thin spots look so."""
        counts = strong_tracks(peaks, frame, frames)
        return np.where(counts >= LEAST_TRACKS + self.tracks + 3 * np.sqrt(self.tracks), counts, 0)


def strong_tracks(peaks: Peaks, frame: NDArray[np.intp], frames: int) -> NDArray[np.intp]:
    return np.bincount(frame[(peaks["shape"] == TRACK) & (peaks["snr"] > SNR_CLASSES[-1])], minlength=frames)


def are_photons(peaks: Peaks, photon: float) -> NDArray[np.bool_]:
    return np.asarray((peaks["shape"] == SPIKE) & (abs(peaks["intensity"] - photon) < 2 * PHOTON_SPREAD * photon))


def single_photon(spikes: Peaks, blanks: int) -> float:
    """Photons too rare for the calibration to see stand out as many spikes, all alike. Returns their size, or 0."""
    if len(spikes) < HIT_SCORE * blanks or np.median(spikes["snr"]) > SNR_CLASSES[-1]:
        return 0.0
    photon = float(np.median(spikes["intensity"]))
    alike = np.mean(abs(spikes["intensity"] - photon) < PHOTON_SPREAD * photon) > 0.8
    return photon if alike else 0.0


def places(peaks: Peaks, columns: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each peak's class of strength, and its tile."""
    row, column = (np.maximum(peaks[name], 0).astype(np.intp) // TILE for name in ("row", "column"))
    return np.add(*(peaks["snr"] > least for least in SNR_CLASSES), dtype=np.intp), row * columns + column


def learn_floor(peaks: Peaks, frame: NDArray[np.intp], candidates: NDArray[np.bool_], shape: tuple[int, int]) -> Floor:
    """From the peaks that are not fixed, in those of the `candidates` that are blanks."""
    rows, columns = shape[0] // TILE + 1, shape[1] // TILE + 1
    counts = np.zeros((len(SNR_CLASSES) + 1, rows * columns))
    blank, tracks = blanks(peaks, frame, candidates), strong_tracks(peaks, frame, len(candidates))
    usual_tracks = float(np.median(tracks)) if len(tracks) else 0.0
    if blank.sum() < LEAST_BLANKS:
        return Floor(counts, columns, usual_tracks)
    (strength, tile), spikes = places(peaks, columns), blank[frame] & (peaks["shape"] == SPIKE)
    crowding = np.bincount(tile[spikes])[tile[spikes]]
    everywhere = spikes.any() and np.median(crowding) < 2 + 4 * spikes.sum() / (rows * columns)  # not a noisy module
    photon = single_photon(select(peaks, spikes), int(blank.sum())) if everywhere else 0.0
    chosen = blank[frame] & (peaks["shape"] <= TRACK) & ~are_photons(peaks, photon)
    np.add.at(counts, (strength[chosen], tile[chosen]), peaks["certainty"][chosen])
    # A tile has a rate of its own only where chance cannot explain its count.
    level = np.median(counts, axis=1, keepdims=True)
    noisy = counts > level + 4 * np.sqrt(level + 1)
    even = np.where(noisy, 0, counts).sum(axis=1, keepdims=True) / (~noisy).sum(axis=1, keepdims=True)
    rates = np.where(noisy, counts, even) / blank.sum()
    return Floor(rates, columns, max(usual_tracks, float(tracks[blank].mean())), photon)


def blanks(peaks: Peaks, frame: NDArray[np.intp], candidates: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Frames whose peaks, taken together, have no shoulders, and are about as few as in the quietest such frames.

    Quiet alone will not do: in a crowded run, the quietest frames are crystals.
    """
    narrow, frames = peaks["shape"] <= TRACK, len(candidates)
    shoulders = np.clip((shoulders_of(peaks) - NOISE_SHOULDERS) / np.maximum(peaks["top"], 1), -1, TRACK_SHOULDERS)
    counts, wide, strong = (np.bincount(frame, each, frames) for each in (narrow, ~narrow, peaks["strong"]))
    empty = candidates & (wide < BLANK_SHOULDERS) & (strong == 0)
    blank: NDArray[np.bool_] = empty & (wide + np.bincount(frame, shoulders * narrow, frames) < BLANK_SHOULDERS)
    if not blank.any():
        return blank
    quiet = np.quantile(counts[blank], 0.1, method="lower")
    alike = empty & (counts <= quiet + 4 * np.sqrt(quiet + 2))
    # Of many crystals with sharp spots, a few lack shoulders by chance.
    return blank & alike & (blank[alike].mean() >= LEAST_BLANK_SHARE)  # type: ignore[no-any-return, unused-ignore]
