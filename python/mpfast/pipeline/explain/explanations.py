"""What a run shows of its own detector, beamline and blanks, and what that leaves unexplained in a frame."""

from collections.abc import Sequence
from operator import is_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.calibrate.noise_model import LEAST_FRAMES
from mpfast.pipeline.decide.blanks import BlankStatistics, learn_blanks
from mpfast.pipeline.decide.verdict import MARGIN_SCORE, is_in_margin
from mpfast.pipeline.explain.blank_map import BlankMap
from mpfast.pipeline.explain.fixed_peaks import FixedPeaks, learn_fixed_peaks
from mpfast.pipeline.explain.floor import LEAST_BLANKS, learn_floor
from mpfast.pipeline.explain.noisy_pixels import noisy_pixels
from mpfast.pipeline.explain.sites import Flags, Places, Sites, is_absent
from mpfast.pipeline.measure.features import CLEAR_SNR, Peaks, join, select
from mpfast.pipeline.result import STATISTICS
from mpfast.pipeline.searcher import Searched

FINGERPRINT = 8  # frames are copies if so many peaks at each end of their lists agree exactly
LISTED_WEIGHT = 0.25  # a peak that the floor makes less likely than this is left off the list


class Unexplained(NamedTuple):
    """The peaks that are left in some frames once the explained ones are set aside, and each frame's totals."""

    peaks: Peaks
    frame: Places  # of each peak
    place: Places  # of each peak, among all those of its frame
    statistics: NDArray[np.float32]  # a row for each frame, and a column for each of STATISTICS
    evidence: NDArray[np.float32]  # this and the rest have a value for each frame
    strong_spots: NDArray[np.int32]
    suspect: Flags  # whether it is kept for peaks that may yet prove to be fixed


class Explanations:
    """What some frames of one shape show of fixed peaks, the floor and the blanks.

    It learns from `frames`, whose keys are their places in the run. `apply` then uses that on these or other frames.
    `brief` says that the frames span so little time that one crystal may have rested in all of them.
    """

    def __init__(
        self, frames: dict[int, Searched], detector: Detector, brief: bool = False, blank_map: BlankMap | None = None
    ) -> None:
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
        self._lists, count = [frames[number].peaks for number in first.values()], len(numbers)
        peaks, frame = every = join(self._lists)
        self._blank_map, self._has_window = blank_map, bool(blank_map and blank_map.lattice_is_a_window(*every, count))
        if blank_map:
            others = ~blank_map.explains(peaks, self._has_window)
            peaks, frame = select(peaks, others), frame[others]
        if count >= LEAST_FRAMES:
            self.fixed = learn_fixed_peaks(Sites(peaks, frame, count, detector.shape[1]), numbers, detector, brief)
        else:
            self.fixed = FixedPeaks(resting=np.bincount(frame, minlength=count) > 0)
        resting = set(numbers[self.fixed.resting].tolist())
        self.resting = {number for number, original in originals.items() if original in resting}

        peaks, frame, _ = self._loose = self._less_fixed(*every)
        self.floor = learn_floor(peaks, frame, ~self.fixed.resting, detector.shape)
        weights, scores = self._weighed = self.floor.weigh(peaks, frame, count)
        candidates = ~is_in_margin(scores, np.bincount(frame, peaks["strong"], count)) & ~self.fixed.resting
        # Too few frames show nothing of their blanks.
        self.blanks = learn_blanks(peaks, weights, frame, candidates) if count >= LEAST_BLANKS else BlankStatistics()

    def _less_fixed(self, peaks: Peaks, frame: Places) -> tuple[Peaks, Places, Places]:
        """Returns the peaks that are not fixed, the frame of each, and its place among all peaks of that frame."""
        others = is_absent(peaks, self.fixed.pixels)
        if self._blank_map:
            others &= ~self._blank_map.explains(peaks, self._has_window)
        loose, counts = np.flatnonzero(others), np.bincount(frame)
        own = frame[loose]
        return peaks.take(loose), own, loose - (np.cumsum(counts) - counts)[own]

    def apply(self, frames: Sequence[Peaks]) -> Unexplained:
        """Sets the explained peaks of these frames aside, and weighs and scores those that are left."""
        count = len(frames)
        learned_from = count == len(self._lists) and all(map(is_, frames, self._lists))
        peaks, frame, place = self._loose if learned_from else self._less_fixed(*join(frames))
        weights, scores = self._weighed if learned_from else self.floor.weigh(peaks, frame, count)
        weighed, suspect = weights * self.blanks.weights(peaks), np.zeros(count, bool)
        evidence = np.bincount(frame, weighed, count)
        if len(self.fixed.suspects):  # they keep a frame, but make no hit of it
            sure = is_absent(peaks, self.fixed.suspects)
            without = self.floor.weigh(select(peaks, sure), frame[sure], count)[1]
            suspect = (scores >= MARGIN_SCORE) & (np.bincount(frame[~sure], minlength=count) > 0)
            scores = np.where(suspect, without, scores)
        listed = (weights >= LISTED_WEIGHT) & ~noisy_pixels(peaks, frame, count)
        peaks, frame = select(peaks, listed), frame[listed]
        peaks["evidence"] = weighed[listed]
        counted = peaks["certainty"], peaks["snr"] >= CLEAR_SNR, peaks["on_ridge"], peaks["strong"]
        *statistics, strong = (np.bincount(frame, values, count) for values in counted)
        table = np.column_stack([scores.round(2), *statistics]).astype(np.float32)
        return Unexplained(peaks, frame, place[listed], table, evidence.astype("f4"), strong.astype("i4"), suspect)


def counted(frames: Sequence[Peaks]) -> Unexplained:
    """Returns all peaks, with their count as each frame's score. The paper's rule explains nothing."""
    statistics, none = np.zeros((len(frames), len(STATISTICS)), np.float32), np.zeros(len(frames), bool)
    statistics[:, 0] = [len(own) for own in frames]
    peaks, frame = join(frames)
    places = np.arange(len(frame)) - np.searchsorted(frame, frame)
    return Unexplained(peaks, frame, places, statistics, none.astype(np.float32), none.astype(np.int32), none)
