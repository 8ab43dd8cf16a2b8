"""Decides frames from those that came before them. How they are batched makes no difference."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from mpfast.backends.interface import Backend
from mpfast.frame import Frame, Origin
from mpfast.pipeline.background import SEED_FRAMES
from mpfast.pipeline.block_reader import BlockReader, is_informative, kind_of
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.judge import CALIBRATION_FRAMES, OPEN_DETECTORS, Judge
from mpfast.pipeline.model import Model
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.searcher import Searcher
from mpfast.pipeline.settings import Settings

LEARNING = "the detector was still being learned"
LEARNING_FRAMES = SEED_FRAMES
# Between samples. Both are prime, so that darks or memory cells do not keep step with them.
SEEDING_STEP = 17
SPARSE_STEP = 83  # while no background needs seeds, since a card must send each sample to the host


class Incoming(NamedTuple):
    frame: Frame
    again: Callable[[], Frame]  # so that a sample can wait as it came, compressed
    exposure_time: float | None = None


class _Samples(deque[Callable[[], Frame]]):
    """Frames to learn from."""

    def origin(self, index: int) -> Origin:
        return self.read(index).origin

    def read(self, index: int) -> Frame:
        return self[index]()


class _KindJudge:
    """Holds back the first frames of one kind as samples, and then has the rest judged."""

    def __init__(self, settings: Settings, backend: Backend, model: Model | None) -> None:
        self._samples, self._regions = _Samples(), settings.regions
        self._seen = self._judged = 0
        self._is_learning = True
        self.judge = Judge(self._reader, settings, backend, model, causal=True)

    def _reader(self) -> BlockReader:
        return BlockReader(self._samples, range(len(self._samples)), CALIBRATION_FRAMES, self.judge.backend.threads)

    def decide(self, frames: Sequence[Incoming]) -> list[FrameResult]:
        results, place = list[FrameResult](), 0
        while place < len(frames) and self._is_learning:
            results.append(kept_unjudged(frames[place].frame.detector.shape, LEARNING, self._regions))
            self._sample(frames[place], LEARNING_FRAMES)
            self._is_learning = len(self._samples) < LEARNING_FRAMES
            place, self._seen = place + 1, self._seen + 1
        while place < len(frames):
            # A block begins with a calibration, whose samples must be just those from before it.
            batch = dict(enumerate(frames[place : place + BLOCK_FRAMES - self.judge.fed % BLOCK_FRAMES], self._seen))
            self.judge.feed({number: each.frame for number, each in batch.items()})
            step = SPARSE_STEP if self.judge.needs_no_seeds else SEEDING_STEP
            for each in batch.values():
                self._judged += 1
                if not self._judged % step:
                    self._sample(each, BLOCK_FRAMES // step)
            place, self._seen = place + len(batch), self._seen + len(batch)
        return [*results, *(result for _, result in sorted(self.judge.decide().items()))]

    def _sample(self, incoming: Incoming, most: int) -> None:
        if is_informative(incoming.frame):
            self._samples.append(incoming.again)
            while len(self._samples) > most:
                self._samples.popleft()


class CausalJudge:
    """For frames of any kinds. `on_learned` is told of each calibration when it is past."""

    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        model: Model | None,
        on_learned: Callable[[Learned], object] = lambda _: None,
    ) -> None:
        self.settings, self.backend, self.model, self.on_learned = settings, backend, model, on_learned
        self._by_kind: dict[Hashable, _KindJudge] = {}  # the least recently used first

    def decide(self, frames: Sequence[Incoming]) -> list[FrameResult]:
        results: list[FrameResult] = []
        for kind, group in groupby(frames, lambda each: (kind_of(each.frame), each.exposure_time)):
            own = list(group)
            try:
                of_kind = self._judge_for(kind)
                decided = of_kind.decide(own)
                while of_kind.judge.learned_earlier:
                    self.on_learned(of_kind.judge.learned_earlier.pop(0))
            except Exception as error:  # these frames exist nowhere else, and more are coming
                self._by_kind.pop(kind, None)
                reason = f"judging failed: {error!r}"
                decided = [kept_unjudged(each.frame.detector.shape, reason, self.settings.regions) for each in own]
            results += decided
        return results

    def searcher_after(self, frames: int) -> Searcher | None:
        """As a judge's, if the frames stay of the latest kind."""
        return next(reversed(self._by_kind.values())).judge.searcher_after(frames) if self._by_kind else None

    def close(self, keep: int = 0) -> None:
        while len(self._by_kind) > keep:
            if (judge := self._by_kind.pop(next(iter(self._by_kind))).judge).fed:
                self.on_learned(judge.learned())

    def _judge_for(self, kind: Hashable) -> _KindJudge:
        of_kind = self._by_kind.pop(kind, None) or _KindJudge(self.settings, self.backend, self.model)
        self._by_kind[kind] = of_kind
        self.close(keep=OPEN_DETECTORS)
        return of_kind


def kept_unjudged(shape: tuple[int, ...], reason: str, regions: int) -> FrameResult:
    result = FrameResult.unjudged(reason, regions, readable=True)
    return replace(result, shape=(math.prod(shape[:-1]), shape[-1]), doubt=reason.encode("ascii", "replace").decode())
