"""Decides frames from those that came before them. How they are batched makes no difference."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import groupby

from mpfast.backends.interface import Backend
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.live.arrivals import Arrival, Unpacker
from mpfast.pipeline.background import SEED_FRAMES
from mpfast.pipeline.block_reader import BlockReader, is_informative, kind_of
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.judge import CALIBRATION_FRAMES, OPEN_DETECTORS, Judge
from mpfast.pipeline.model import Model
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.settings import Settings

LEARNING = "the detector was still being learned"
LEARNING_FRAMES = SEED_FRAMES
SAMPLE_STEP = BLOCK_FRAMES // SEED_FRAMES


class _Samples:
    """Frames to learn from. They wait as they came, compressed."""

    def __init__(self, unpacker: Unpacker) -> None:
        self.arrivals: deque[Arrival] = deque(maxlen=LEARNING_FRAMES)
        self._unpacker = unpacker

    def __len__(self) -> int:
        return len(self.arrivals)

    def origin(self, index: int) -> Origin:
        return self.arrivals[index].origin

    def read(self, index: int) -> Frame:
        return self._unpacker.frame(self.arrivals[index])


class _KindJudge:
    """Holds back the first frames of one kind as samples, and then has the rest judged."""

    def __init__(self, live: "LiveJudge") -> None:
        self._samples, self._seen, self._regions = _Samples(live.unpacker), 0, live.settings.regions
        self.judge = Judge(self._reader, live.settings, live.backend, live.model, causal=True)

    def _reader(self) -> BlockReader:
        return BlockReader(self._samples, range(len(self._samples)), CALIBRATION_FRAMES)

    def decide(self, frames: Sequence[tuple[Arrival, Frame]]) -> list[FrameResult]:
        learning: list[FrameResult] = []
        batch: dict[int, Frame] = {}
        for number, (arrival, frame) in enumerate(frames, self._seen):
            if len(self._samples) < LEARNING_FRAMES:
                learning.append(kept_unjudged(arrival, LEARNING, self._regions))
            else:
                batch[number] = frame
                if (self.judge.fed + len(batch)) % SAMPLE_STEP:
                    continue
                self.judge.feed(batch)  # before this frame can be among the samples
                batch = {}
            if is_informative(frame):
                self._samples.arrivals.append(arrival)
        self._seen += len(frames)
        self.judge.feed(batch)
        return [*learning, *self.judge.decide().values()]


class LiveJudge:
    def __init__(
        self,
        unpacker: Unpacker,
        settings: Settings,
        backend: Backend,
        model: Model | None,
        on_learned: Callable[[Learned], object],
    ) -> None:
        self.unpacker, self.settings, self.backend, self.model = unpacker, settings, backend, model
        self.on_learned = on_learned
        self.latest_hit: tuple[Arrival, Frame, FrameResult] | None = None
        self._by_kind: dict[Hashable, _KindJudge] = {}  # the least recently used first

    def decide(self, arrivals: Sequence[Arrival]) -> list[FrameResult]:
        results: dict[int, FrameResult] = {}
        frames: dict[int, Frame] = {}
        for place, arrival in enumerate(arrivals):
            try:
                frames[place] = self.unpacker.frame(arrival)
            except (UnreadableFrame, InputError) as error:
                results[place] = kept_unjudged(arrival, str(error), self.settings.regions)
        for kind, group in groupby(frames, lambda place: (kind_of(frames[place]), arrivals[place].series.count_time)):
            own = {place: (arrivals[place], frames[place]) for place in group}
            try:
                of_kind = self._judge_for(kind)
                results.update(zip(own, of_kind.decide(list(own.values())), strict=True))
                while of_kind.judge.learned_earlier:
                    self.on_learned(of_kind.judge.learned_earlier.pop(0))
            except Exception as error:  # these frames exist nowhere else, and more are coming
                self._by_kind.pop(kind, None)
                reason = f"judging failed: {error!r}"
                results |= {place: kept_unjudged(arrivals[place], reason, self.settings.regions) for place in own}
        for place, frame in frames.items():
            if results[place].decision == "hit":
                self.latest_hit = arrivals[place], frame, results[place]
        return [results[place] for place in range(len(arrivals))]

    def close(self, keep: int = 0) -> None:
        while len(self._by_kind) > keep:
            if (judge := self._by_kind.pop(next(iter(self._by_kind))).judge).fed:
                self.on_learned(judge.learned())

    def _judge_for(self, kind: Hashable) -> _KindJudge:
        of_kind = self._by_kind[kind] = self._by_kind.pop(kind) if kind in self._by_kind else _KindJudge(self)
        self.close(keep=OPEN_DETECTORS)
        return of_kind


def kept_unjudged(arrival: Arrival, reason: str, regions: int) -> FrameResult:
    *rows, width = arrival.pixels.shape
    result = FrameResult.unjudged(reason, regions, readable=True)
    return replace(result, shape=(math.prod(rows), width), doubt=reason.encode("ascii", "replace").decode())
