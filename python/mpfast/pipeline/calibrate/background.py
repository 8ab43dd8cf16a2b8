"""Keeps a searcher's background up to date: the per-pixel median of recent misses."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.frame import Frame
from mpfast.pipeline.decide.descriptor import describe, locate
from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.decide.verdict import MARGIN_SCORE, is_in_margin
from mpfast.pipeline.explain.blank_map import BlankMap
from mpfast.pipeline.explain.explanations import Explanations, counted
from mpfast.pipeline.measure.features import Peaks
from mpfast.pipeline.result import sample_step
from mpfast.pipeline.searcher import Searched, Searcher

SEED_FRAMES = 32
BATCH = 64
WAITING_BYTES = 64 << 20  # of frames that have yet to be decided
GOLDEN_STEP = 0.618
LEAST_DEPTH = 5  # fewer frames add more noise than they take away, and cannot outvote a hit among them


class Background:
    """Collects the recent misses of one searcher, and gives it their median as its background.

    A background is `wanted` only under the paper's rule, or where the detector has a fixed pattern.
    """

    def __init__(self, searcher: Searcher, model: Model | None = None, blank_map: BlankMap | None = None) -> None:
        self.blank_map = blank_map
        self.searcher, self.settings, self.model = searcher, searcher.settings, model
        self.undecided: list[tuple[Frame, Peaks]] = []
        useful = self.settings.rule == "paper" or searcher.calibration.noise.fixed_pattern
        self.wanted = useful and self.settings.background_depth > 0
        self.misses: deque[Frame] = deque(maxlen=self.settings.background_depth)
        self.changed = False
        self.explanations: Explanations

    def seed(self, frames: Iterable[tuple[int, Frame]], brief: bool) -> list[int]:
        """Returns the numbers of the frames to start from: the emptiest of these, which come from all over the block.

        The adaptive rule judges them, since the paper's rule finds no misses without a background. `brief` says that
        they span so little time that a crystal which rests in some of them may be in all.
        """
        found = {index: self.searcher.find([frame], self.searcher.adaptive)[0] for index, frame in frames}
        self.explanations = Explanations(found, self.searcher.detector, brief, self.blank_map)
        passing = [index for index in found if not found[index].doubt and index not in self.explanations.resting]
        scores, empty = self.emptiness([found[index].peaks for index in passing])
        # In a deep median, crystals that differ from frame to frame are outvoted.
        outvoted = min(self.settings.background_depth, len(passing)) >= LEAST_DEPTH
        # Equally empty frames come from all over the block, since the pattern may hide a crystal that rests a while.
        order = np.lexsort((np.arange(len(passing)) * GOLDEN_STEP % 1, np.where(empty & outvoted, 0, scores + 1)))
        return [passing[place] for place in order if outvoted or empty[place]][: self.settings.background_depth]

    def emptiness(self, frames: list[Peaks]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Returns the frames' scores, and says which frames are misses whatever the user's threshold."""
        left = self.explanations.apply(frames)
        scores = np.maximum(left.statistics[:, 0], left.suspect * np.float32(MARGIN_SCORE))
        return scores, ~is_in_margin(scores, left.strong_spots)

    def add(self, miss: Frame) -> None:
        self.misses.append(miss)
        self.changed = True

    def observe(self, frame: Frame, searched: Searched) -> None:
        """Considers a searched frame for the background. It may wait to be decided together with others."""
        if not self.wanted or searched.doubt:
            return
        if self.settings.rule == "paper" and not self.model:
            if len(searched.peaks) < self.settings.min_peaks:
                self.add(frame)
            return
        self.undecided.append((frame, searched.peaks))
        if len(self.undecided) * math.prod(frame.stored.shape) * frame.stored.dtype.itemsize >= WAITING_BYTES:
            self.take_misses()

    def take_misses(self) -> None:
        """Decides the waiting frames and adds the misses. It starts from the newest, since only the last count."""
        waiting, self.undecided = self.undecided, []
        misses: list[Frame] = []
        while waiting and len(misses) < self.settings.background_depth:
            frames, peaks = zip(*waiting[-BATCH:], strict=True)
            del waiting[-BATCH:]
            misses[:0] = compress(frames, self.are_misses(list(peaks)))
        for miss in misses:
            self.add(miss)

    def are_misses(self, frames: list[Peaks]) -> NDArray[np.bool_]:
        """Says which frames, given by their peaks, may go into the background."""
        if self.settings.rule == "adaptive" or not self.model:
            return self.emptiness(frames)[1]
        left = counted(frames)
        places = locate(left.peaks, left.frame, [self.searcher.detector] * len(frames))
        descriptors = describe(places, left.frame, len(frames), self.settings.regions)
        return self.model.scores(descriptors, left.statistics) < self.model.threshold

    def sample(self) -> NDArray[np.float32] | None:
        """Returns a coarse copy of the background, if there is one, in detector units and with NaN where masked."""
        search, step = self.searcher.search, sample_step(self.searcher.detector.shape)
        if not self.searcher.subtracts or search.background is None:
            return None
        plane, conditioning = search.background[::step, ::step], search.conditioning
        levels = (plane.astype(np.float64) - conditioning.offset) / conditioning.scale
        return np.where(plane == INVALID, np.nan, levels).astype(np.float32)

    def refresh(self) -> None:
        """Gives the searcher a new median, if there are new misses, and enough misses in all."""
        self.take_misses()
        misses = list(filter(Frame.is_at_hand, self.misses)) if self.changed else []
        if misses and len(misses) >= min(LEAST_DEPTH, self.settings.background_depth):
            self.searcher.use_background(misses)
            self.changed = False
