"""Decides each frame of a stream from those that came before it, and calibrates again after each block."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from mpfast.backends.interface import Backend
from mpfast.frame import Frame, Origin
from mpfast.pipeline.block_reader import BlockReader, is_informative, kind_of
from mpfast.pipeline.blocks import BLOCK_FRAMES, LONG_BLOCK
from mpfast.pipeline.calibrate.background import SEED_FRAMES, Background
from mpfast.pipeline.judge import CALIBRATION_FRAMES, OPEN_DETECTORS, HitCriteria, Judge
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.searcher import Searcher

LEARNING = "the detector was still being learned"
LEARNING_FRAMES = SEED_FRAMES
EARLY_REFRESHES = (16, 48)  # frames after which it learns again, while it has little to learn from
# These are the numbers of frames between samples. Both are prime, so that darks or memory cells do not keep step with
# them.
SEEDING_STEP = 17
SPARSE_STEP = 83  # while no background needs seeds, since a card must send each sample to the host


class Incoming(NamedTuple):
    """A frame of a stream, with the means to make it again if it is chosen as a sample."""

    frame: Frame
    again: Callable[[], Frame]  # so that a sample can wait as it came, compressed
    exposure_time: float | None = None


class Provisional(NamedTuple):
    """A decision that rests on earlier frames alone."""

    result: FrameResult
    experience: int  # how many frames its judge had learned from; 0 if it did not judge this one


class _Samples(deque[Callable[[], Frame]]):
    """Holds the frames from which the next calibration will learn, and reads them as a `FrameSource` does."""

    def origin(self, index: int) -> Origin:
        return self.read(index).origin

    def read(self, index: int) -> Frame:
        return self[index]()


class StreamJudge(Judge):
    """Judges a stream's frames of one kind. It holds back the first ones as samples, and keeps them unjudged."""

    def __init__(self, criteria: HitCriteria, backend: Backend) -> None:
        super().__init__(criteria, backend)
        self.learned_earlier: list[Learned] = []  # of calibrations that are past
        self._samples, self._is_learning = _Samples(), True
        self._seen = self._judged = 0

    def judge(self, frames: Sequence[Incoming]) -> list[Provisional]:
        """Returns a decision for each of the stream's next frames, in order."""
        results, place, known = list[FrameResult](), 0, LEARNING_FRAMES + self._judged
        while place < len(frames) and self._is_learning:
            results.append(kept_unjudged(frames[place].frame.detector.shape, LEARNING, self.settings.regions))
            self._sample(frames[place], LEARNING_FRAMES)
            self._is_learning = len(self._samples) < LEARNING_FRAMES
            place, self._seen = place + 1, self._seen + 1
        while place < len(frames):
            # A block begins with a calibration, whose samples must be just those from before it.
            batch = dict(enumerate(frames[place : place + BLOCK_FRAMES - self.fed % BLOCK_FRAMES], self._seen))
            self.feed({number: each.frame for number, each in batch.items()})
            needs_seeds = not self._backgrounds or any(own.wanted for own in self._backgrounds.values())
            step = SEEDING_STEP if needs_seeds else SPARSE_STEP
            for each in batch.values():
                self._judged += 1
                if not self._judged % step:
                    self._sample(each, BLOCK_FRAMES // step)
            place, self._seen = place + len(batch), self._seen + len(batch)
        decided = enumerate((result for _, result in sorted(self.decide().items())), known)
        return [*(Provisional(own, 0) for own in results), *(Provisional(own, seen) for seen, own in decided)]

    def _sample(self, incoming: Incoming, most: int) -> None:
        if is_informative(incoming.frame):
            self._samples.append(incoming.again)
            while len(self._samples) > most:
                self._samples.popleft()

    def _start(self, number: int, frame: Frame) -> Background:
        reader = BlockReader(self._samples, range(len(self._samples)), CALIBRATION_FRAMES, self.backend.threads)
        background = self._calibrate(reader, frame, {}, brief=not self.fed)
        if self.settings.rule == "adaptive" and not self.fed:  # the samples are the frames just before this one
            searcher = background.searcher
            for place, sample in reader.like(frame, list(reader.block)):
                (self._window[number - len(reader.block) + place],) = searcher.find([sample], searcher.search)
            self._learn(brief=True)
        return background

    def _frames_to_refresh(self) -> int:
        return min([super()._frames_to_refresh(), *(stop - self.fed for stop in EARLY_REFRESHES if stop > self.fed)])

    def _refresh(self) -> None:
        self._decide_waiting()
        self._window = dict(list(self._window.items())[-BLOCK_FRAMES:])
        if self.fed % BLOCK_FRAMES == 0:
            self.learned_earlier.append(self.learned())
            self._backgrounds.clear()
        self._learn(brief=len(self._window) < LONG_BLOCK)
        super()._refresh()

    def _keeps_searcher(self, frames: int) -> bool:
        return super()._keeps_searcher(frames) and 0 < self.fed % BLOCK_FRAMES <= BLOCK_FRAMES - frames


class StreamJudges:
    """Hands each frame of a stream to the judge of its kind.

    `on_learned` is called with what each calibration has learned, once that calibration is no longer in use.
    """

    def __init__(
        self, criteria: HitCriteria, backend: Backend, on_learned: Callable[[Learned], object] = lambda _: None
    ) -> None:
        self.criteria, self.backend, self.on_learned = criteria, backend, on_learned
        self._by_kind: dict[Hashable, StreamJudge] = {}  # the least recently used first

    def decide(self, frames: Sequence[Incoming]) -> list[Provisional]:
        """Returns a decision for each frame, in order. If judging fails, the frames are kept unjudged."""
        results: list[Provisional] = []
        for kind, group in groupby(frames, lambda each: (kind_of(each.frame), each.exposure_time)):
            own = list(group)
            try:
                judge = self._judge_for(kind)
                decided = judge.judge(own)
                while judge.learned_earlier:
                    self.on_learned(judge.learned_earlier.pop(0))
            except Exception as error:  # these frames exist nowhere else, and more are coming
                self._by_kind.pop(kind, None)
                reason, regions = f"judging failed: {error!r}", self.criteria.settings.regions
                decided = [Provisional(kept_unjudged(each.frame.detector.shape, reason, regions), 0) for each in own]
            results += decided
        return results

    def searcher_after(self, frames: int) -> Searcher | None:
        """Asks the latest judge, since the frames will probably stay of its kind."""
        return next(reversed(self._by_kind.values())).searcher_after(frames) if self._by_kind else None

    def close(self, keep: int = 0) -> None:
        """Retires all judges but the `keep` most recently used, and reports what they have learned."""
        while len(self._by_kind) > keep:
            if (judge := self._by_kind.pop(next(iter(self._by_kind)))).fed:
                self.on_learned(judge.learned())

    def _judge_for(self, kind: Hashable) -> StreamJudge:
        judge = self._by_kind.pop(kind, None) or StreamJudge(self.criteria, self.backend)
        self._by_kind[kind] = judge
        self.close(keep=OPEN_DETECTORS)
        return judge


def kept_unjudged(shape: tuple[int, ...], reason: str, regions: int) -> FrameResult:
    """Returns the result of a frame that is saved without having been searched."""
    result = FrameResult.unjudged(reason, regions, readable=True)
    return replace(result, shape=(math.prod(shape[:-1]), shape[-1]), doubt=reason.encode("ascii", "replace").decode())
