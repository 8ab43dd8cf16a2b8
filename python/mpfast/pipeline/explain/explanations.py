"""What a run shows of its own detector and beamline, and what that leaves unexplained in a frame."""

from collections.abc import Sequence
from operator import is_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.decide.verdict import MARGIN_SCORE
from mpfast.pipeline.explain.fixed_peaks import FixedPeaks, Places, Sites, is_absent, learn_fixed_peaks
from mpfast.pipeline.explain.floor import learn_floor
from mpfast.pipeline.explain.noisy_pixels import noisy_pixels
from mpfast.pipeline.measure.features import CLEAR_SNR, Peaks, join, select
from mpfast.pipeline.result import STATISTICS
from mpfast.pipeline.searcher import Searched

LEAST_FRAMES = 3  # different ones, to tell what is fixed
FINGERPRINT = 8  # peaks at each end of a list; their measurements agree only in copies
LISTED_WEIGHT = 0.25  # a peak that the floor makes less likely than this is left off the list


class Unexplained(NamedTuple):
    peaks: Peaks
    frame: NDArray[np.intp]  # of each peak
    statistics: NDArray[np.float32]  # a row for each frame, and a column for each of STATISTICS
    strong_spots: NDArray[np.int32]
    place: NDArray[np.intp]  # of each peak, among all those of its frame
    suspect: NDArray[np.bool_]  # for each frame: whether it is kept for peaks that may yet prove to be fixed


class Explanations:
    """Learned from frames of one shape, by their places in the run."""

    def __init__(self, frames: dict[int, Searched], detector: Detector, brief: bool = False) -> None:
        # A copy of a frame is no new evidence, and hot pixels are absent together from a frame that lacks a module.
        first: dict[bytes | int, int] = {}
        originals = {
            number: first.setdefault(
                frame.peaks[:FINGERPRINT].tobytes() + frame.peaks[-FINGERPRINT:].tobytes() or number, number
            )
            for number, frame in frames.items()
            if frame.is_whole
        }
        numbers = np.array(list(first.values()), np.intp)
        lists = [frames[number].peaks for number in first.values()]
        peaks, frame = join(lists)
        if len(numbers) >= LEAST_FRAMES:
            self.fixed = learn_fixed_peaks(
                Sites(peaks, frame, len(numbers), detector.shape[1]), numbers, detector, brief
            )
        else:
            self.fixed = FixedPeaks(np.empty(0, np.int64), 0, 0, np.bincount(frame, minlength=len(numbers)) > 0)
        resting = set(numbers[self.fixed.resting].tolist())
        self.resting = {number for number, original in originals.items() if original in resting}
        self._lists, self._loose = lists, self._less_fixed(peaks, frame)
        self.floor = learn_floor(*self._loose[:2], ~self.fixed.resting, detector.shape)

    def _less_fixed(self, peaks: Peaks, frame: Places) -> tuple[Peaks, Places, Places]:
        """The other peaks, their frames, and their places among all of their frame's."""
        loose, counts = np.flatnonzero(is_absent(peaks, self.fixed.pixels)), np.bincount(frame)
        own = frame[loose]
        return peaks.take(loose), own, loose - (np.cumsum(counts) - counts)[own]

    def apply(self, frames: Sequence[Peaks]) -> Unexplained:
        learned_from = len(frames) == len(self._lists) and all(map(is_, frames, self._lists))
        peaks, frame, place = self._loose if learned_from else self._less_fixed(*join(frames))
        weights, scores = self.floor.weigh(peaks, frame, len(frames))
        suspect = np.zeros(len(frames), bool)
        if len(self.fixed.suspects):  # they keep a frame, but make no hit of it
            sure = is_absent(peaks, self.fixed.suspects)
            without = self.floor.weigh(select(peaks, sure), frame[sure], len(frames))[1]
            suspect = (scores >= MARGIN_SCORE) & (np.bincount(frame[~sure], minlength=len(frames)) > 0)
            scores = np.where(suspect, without, scores)
        tracks = self.floor.rare_tracks(peaks, frame, len(frames))
        listed = (weights >= LISTED_WEIGHT) & ~noisy_pixels(peaks, frame, len(frames))
        peaks, frame = select(peaks, listed), frame[listed]
        counted = peaks["certainty"], peaks["snr"] >= CLEAR_SNR, peaks["on_ridge"], peaks["strong"]
        *statistics, strong = (np.bincount(frame, values, len(frames)) for values in counted)
        return Unexplained(
            peaks,
            frame,
            np.column_stack([scores.round(2), *statistics]).astype(np.float32),
            (strong + tracks).astype(np.int32),
            place[listed],
            suspect,
        )


def counted(frames: Sequence[Peaks]) -> Unexplained:
    """The paper's rule explains nothing, and has only its count."""
    statistics = np.zeros((len(frames), len(STATISTICS)), np.float32)
    statistics[:, 0] = [len(own) for own in frames]
    peaks, frame = join(frames)
    places = np.arange(len(frame)) - np.searchsorted(frame, frame)
    return Unexplained(peaks, frame, statistics, np.zeros(len(frames), np.int32), places, np.zeros(len(frames), bool))
