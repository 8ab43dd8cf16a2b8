"""The judging loop: search each frame, learn what the run explains, and decide on what is left."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from mpfast.backends.interface import Backend
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, FrameSource
from mpfast.frame_buffers import keep_freed_memory
from mpfast.pipeline.background import SEED_FRAMES, Background
from mpfast.pipeline.block_reader import BlockReader, kind_of
from mpfast.pipeline.blocks import BLOCK_FRAMES, LONG_BLOCK
from mpfast.pipeline.explanations import Explanations
from mpfast.pipeline.model import Model
from mpfast.pipeline.outcome import results_of
from mpfast.pipeline.resolution import Rings, rings_of
from mpfast.pipeline.result import BlockResult, FrameResult, Learned
from mpfast.pipeline.searcher import Searched, Searcher
from mpfast.pipeline.settings import Settings

CALIBRATION_FRAMES = 6
OPEN_DETECTORS = 4  # each may hold a background and its misses
REFRESH_FRAMES = 125
EARLY_REFRESHES = (16, 48)  # of a causal judge, while it has little to learn from

Samples = Callable[[], BlockReader]
OnSearched = Callable[[int, Frame, int], None]  # takes a frame's place, the frame, and its number of peaks


class Judge:
    """Judges frames of one shape. `feed` it in order, and `decide` at any time.

    A `causal` judge decides each frame by what came before it, and calibrates again after a block's worth.
    The other kind learns from all that it was fed. Neither depends on how the frames are batched.
    Without `profiles`, only frames whose geometry is known get a radial profile.
    """

    def __init__(
        self,
        samples: Samples,
        settings: Settings,
        backend: Backend,
        model: Model | None,
        causal: bool,
        profiles: bool = True,
    ) -> None:
        self.samples, self.settings, self.backend, self.model, self.causal = samples, settings, backend, model, causal
        self.profiles, self.fed = profiles, 0
        keep_freed_memory()
        self.learned_earlier: list[Learned] = []  # of calibrations that are past
        self._backgrounds: dict[Hashable, Background] = {}  # by the kind of frame
        self._window: dict[int, Searched] = {}  # what is learned from
        self._waiting: dict[int, Searched] = {}
        self._rings: dict[int, Rings] = {}  # of the waiting frames
        self._decided: dict[int, FrameResult] = {}
        self._explanations: Explanations | None = None
        self._used_background = False
        self._latest: Background | None = None

    def feed(self, frames: dict[int, Frame], on_searched: OnSearched | None = None) -> None:
        """Frames of one kind, by their places in the run."""
        numbers, waiting = list(frames), list(frames.values())
        while numbers:
            if self.fed and (self.fed % REFRESH_FRAMES == 0 or (self.causal and self.fed in EARLY_REFRESHES)):
                self._refresh()
            try:
                background = self._background_for(numbers[0], waiting[0])
            except UnreadableFrame as error:  # there is nothing left to calibrate on
                self._decided[numbers[0]] = FrameResult.unjudged(str(error), self.settings.regions, readable=False)
                del numbers[0], waiting[0]
                continue
            searcher, trusted, batch = background.searcher, not self.backend.discredited, waiting[: self._room()]
            found = searcher.find(batch, searcher.search)
            if trusted and self.backend.discredited:
                found = searcher.find(batch, searcher.search)
            for number, frame, searched in zip(numbers, batch, found, strict=False):
                background.observe(frame, searched)
                self._window[number] = self._waiting[number] = searched
                self._rings[number] = rings_of(frame, number, searcher.calibration.gain, self.profiles)
                if on_searched:
                    on_searched(number, frame, len(searched.peaks))
            self._used_background |= searcher.subtracts
            self.fed, self._latest = self.fed + len(batch), background
            del numbers[: len(batch)], waiting[: len(batch)]

    def decide(self) -> dict[int, FrameResult]:
        """The frames that were fed since the last call."""
        if not self.causal:
            self._learn()
        self._decide_waiting()
        decided, self._decided = self._decided, {}
        return decided

    def searcher_after(self, frames: int) -> Searcher | None:
        """The one that will probably search the frame that is so many away, if any thread can do that."""
        background = self._latest
        if not (background and self.backend.scans_on_host):
            return None
        period = REFRESH_FRAMES if background.wanted else BLOCK_FRAMES if self.causal else math.inf
        return background.searcher if 0 < self.fed % period <= period - frames else None

    @property
    def needs_no_seeds(self) -> bool:
        """Whether it has calibrated, and found no use for a background."""
        return bool(self._backgrounds) and not any(background.wanted for background in self._backgrounds.values())

    def learned(self) -> Learned:
        background = next(iter(self._backgrounds.values()))
        searcher, sample = background.searcher, background.sample()
        shape, gain, hot = searcher.detector.shape, searcher.calibration.gain, searcher.hot_pixels
        if not self._explanations:
            return Learned(shape, gain, 0, self._used_background, background_sample=sample)
        fixed, floor = self._explanations.fixed, float(self._explanations.floor.rates.sum())
        count, pixels = len(hot) + fixed.hot_pixels + fixed.beamline_spots, np.union1d(hot, fixed.to_mask(shape))
        if searcher.subtracts:  # which hides the hot pixels here, but not from an indexer
            pixels = np.union1d(pixels, background.explanations.fixed.to_mask(shape))
        resting = len(self._explanations.resting) / len(self._window)
        return Learned(shape, gain, count, self._used_background, pixels, sample, fixed.beamline_spots, floor, resting)

    def _room(self) -> int:
        """How many frames may be searched before the next refresh."""
        for stop in EARLY_REFRESHES if self.causal else ():
            if stop > self.fed:
                return stop - self.fed
        return REFRESH_FRAMES - self.fed % REFRESH_FRAMES

    def _refresh(self) -> None:
        if self.causal:
            self._decide_waiting()
            self._window = dict(list(self._window.items())[-BLOCK_FRAMES:])
            if self.fed % BLOCK_FRAMES == 0:
                self.learned_earlier.append(self.learned())
                self._backgrounds.clear()
            self._learn()
        for background in self._backgrounds.values():
            background.refresh()

    def _background_for(self, number: int, frame: Frame) -> Background:
        """With its searcher. At a kind's first frame it is calibrated, and seeded, on the samples of that kind."""
        if background := self._backgrounds.get(kind_of(frame)):
            return background
        if len(self._backgrounds) == OPEN_DETECTORS:
            del self._backgrounds[next(iter(self._backgrounds))]
        reader = self.samples()
        samples = dict(reader.like(frame, list(reader.samples)))
        searcher = Searcher(
            list((samples if self.causal else {number: frame} | samples).values()), self.settings, self.backend
        )
        adaptive = self.settings.rule == "adaptive"
        if adaptive and len(reader.block) >= LONG_BLOCK and len(samples) >= CALIBRATION_FRAMES:
            searcher.learn_hot_pixels(list(samples.values()))
        background = self._backgrounds[kind_of(frame)] = Background(searcher, self.model)
        if background.wanted:
            seeds = background.seed(reader.like(frame, reader.spread(SEED_FRAMES)), self.causal and not self.fed)
            for _, miss in reader.like(frame, seeds):
                background.add(miss)
            background.refresh()
        if adaptive and self.causal and not self.fed:  # the samples are the frames just before this one
            for place, sample in reader.like(frame, list(reader.block)):
                (self._window[number - len(reader.block) + place],) = searcher.find([sample], searcher.search)
            self._learn()
        return background

    def _learn(self) -> None:
        if self.settings.rule == "adaptive" and self._window:
            brief = self.causal and len(self._window) < LONG_BLOCK
            self._explanations = Explanations(self._window, next(reversed(self._window.values())).detector, brief)

    def _decide_waiting(self) -> None:
        waiting, rings, self._waiting, self._rings = self._waiting, self._rings, {}, {}
        if waiting:
            frames = list(waiting.values()), list(rings.values())
            results = results_of(*frames, self._explanations, self.settings, self.model)
            self._decided.update(zip(waiting, results, strict=True))


def judge_block(
    frames: FrameSource,
    block: range,
    settings: Settings,
    backend: Backend,
    on_frame: Callable[[], None] = lambda: None,
    model: Model | None = None,
    readers: int = 1,
    profiles: bool = True,
    on_searched: OnSearched | None = None,
    in_memory: bool = False,
) -> BlockResult:
    """The result depends on the block's frames and the settings alone. So many `readers` read at once.

    Frames that lie `in_memory` cost nothing while they wait, so their batches are long.
    """
    reader, trusted = BlockReader(frames, block, CALIBRATION_FRAMES, readers), not backend.discredited
    results: dict[int, FrameResult] = {}
    judges: dict[tuple[int, int], Judge] = {}

    def find_ahead(index: int, frame: Frame) -> None:
        judge = judges.get(frame.detector.shape)
        if judge and (searcher := judge.searcher_after(index + 1 - block.start - judge.fed)):
            searcher.find_ahead([frame])

    size_for = (lambda _: REFRESH_FRAMES) if in_memory and backend.scans_on_host else backend.batch_for
    for batch in reader.batches(block, size_for, find_ahead):
        if isinstance(batch, tuple):
            results[batch[0]] = FrameResult.unjudged(str(batch[1]), settings.regions, readable=False)
            on_frame()
            continue
        shape = next(iter(batch.values())).detector.shape
        if shape not in judges:
            judges[shape] = Judge(lambda: reader, settings, backend, model, causal=False, profiles=profiles)
        judges[shape].feed(batch, on_searched)
        for _ in batch:
            on_frame()
        batch.clear()  # the next one can have its memory
    if trusted and backend.discredited:  # not all the earlier frames were checked
        return judge_block(frames, block, settings, backend, model=model, profiles=profiles, readers=readers)
    for judge in judges.values():
        results |= judge.decide()
    return BlockResult(
        block, [results[index] for index in block], [judge.learned() for judge in judges.values() if judge.fed]
    )
