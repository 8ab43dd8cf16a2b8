"""Holds the core of every judge, which searches frames, learns what the run explains, and decides on the rest.

Its two policies are in `block_judge.py`, for files and arrays, and `stream_judge.py`, for frames as they arrive.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from mpfast.backends.interface import Backend
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.pipeline.block_reader import BlockReader, kind_of
from mpfast.pipeline.blocks import LONG_BLOCK
from mpfast.pipeline.calibrate.background import SEED_FRAMES, Background
from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.decide.outcome import results_of
from mpfast.pipeline.explain.blank_map import BlankMap
from mpfast.pipeline.explain.explanations import Explanations
from mpfast.pipeline.explain.resolution import Rings, rings_of
from mpfast.pipeline.measure.features import Peaks
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.searcher import Searched, Searcher
from mpfast.pipeline.settings import Settings
from mpfast.support.frame_buffers import keep_freed_memory

CALIBRATION_FRAMES = 6
OPEN_DETECTORS = 4  # each may hold a background and its misses
REFRESH_FRAMES = 125  # between renewals of the background

OnSearched = Callable[[int, Frame, Peaks], None]  # takes a frame's place, the frame, and all its peaks


@dataclass(frozen=True)
class HitCriteria:
    """Holds everything that a run's decisions depend on, apart from its frames."""

    settings: Settings
    model: Model | None = None
    blank_maps: dict[tuple[int, int], BlankMap] = field(default_factory=dict)  # from a run without sample, by shape


class Judge(ABC):
    """Judges frames of one shape, which are fed to it in order. How they are batched makes no difference.

    Without `profiles`, only frames whose geometry is known get a radial profile.
    """

    def __init__(self, criteria: HitCriteria, backend: Backend, profiles: bool = True) -> None:
        self.settings, self.model, self.backend, self.profiles = criteria.settings, criteria.model, backend, profiles
        self._blank_maps = criteria.blank_maps
        self.fed = self._next_refresh = 0
        keep_freed_memory()
        self._backgrounds: dict[Hashable, Background] = {}  # by the kind of frame
        self._window: dict[int, Searched] = {}  # the frames that are learned from
        self._waiting: dict[int, Searched] = {}
        self._rings: dict[int, Rings] = {}  # of the waiting frames
        self._decided: dict[int, FrameResult] = {}
        self._explanations: Explanations | None = None
        self._used_background = False
        self._latest: Background | None = None

    @abstractmethod
    def _start(self, number: int, frame: Frame) -> Background:
        """Calibrates for the kind of this frame, which is the first of its kind."""

    def _frames_to_refresh(self) -> int:
        """Returns how many more frames are searched before the next refresh."""
        return REFRESH_FRAMES - self.fed % REFRESH_FRAMES

    def _refresh(self) -> None:
        for background in self._backgrounds.values():
            background.refresh()

    def _keeps_searcher(self, frames: int) -> bool:
        """Tells whether the latest searcher will still be in use for the frame that is so many away."""
        assert self._latest
        return not self._latest.wanted or 0 < self.fed % REFRESH_FRAMES <= REFRESH_FRAMES - frames

    def feed(self, frames: dict[int, Frame], on_searched: OnSearched | None = None) -> None:
        """Searches frames of one kind, given by their places in the run."""
        numbers, waiting = list(frames), list(frames.values())
        while numbers:
            if self.fed and self.fed == self._next_refresh:
                self._refresh()
            self._next_refresh = self.fed + self._frames_to_refresh()
            try:
                background = self._background_for(numbers[0], waiting[0])
            except UnreadableFrame as error:  # there is nothing left to calibrate on
                self._decided[numbers[0]] = FrameResult.unjudged(str(error), self.settings.regions, readable=False)
                del numbers[0], waiting[0]
                continue
            searcher, trusted = background.searcher, not self.backend.discredited
            found = searcher.find(batch := waiting[: self._next_refresh - self.fed], searcher.search)
            if trusted and self.backend.discredited:
                found = searcher.find(batch, searcher.search)
            for number, frame, searched in zip(numbers, batch, found, strict=False):
                background.observe(frame, searched)
                self._window[number] = self._waiting[number] = searched
                self._rings[number] = rings_of(frame, number, searcher.calibration.gain, self.profiles)
                if on_searched:
                    on_searched(number, frame, searched.peaks)
            self._used_background |= searcher.subtracts
            self.fed, self._latest = self.fed + len(batch), background
            del numbers[: len(batch)], waiting[: len(batch)]

    def decide(self) -> dict[int, FrameResult]:
        """Returns the results of the frames that were fed since the last call."""
        self._decide_waiting()
        decided, self._decided = self._decided, {}
        return decided

    def searcher_after(self, frames: int) -> Searcher | None:
        """Returns the searcher that will probably search the frame so many away, if any thread may use it."""
        usable = self._latest and self.backend.scans_on_host and self._keeps_searcher(frames)
        return self._latest.searcher if self._latest and usable else None

    def learned(self) -> Learned:
        """Returns what has been learned of the detector, for the summary and the masks."""
        background = next(iter(self._backgrounds.values()))
        searcher, sample = background.searcher, background.sample()
        shape, gain, hot = searcher.detector.shape, searcher.calibration.gain, searcher.hot_pixels
        if not self._explanations:
            return Learned(shape, gain, 0, self._used_background, background_sample=sample)
        fixed, floor = self._explanations.fixed, float(self._explanations.floor.rates.sum())
        count, pixels = len(hot) + fixed.hot_pixels + fixed.beamline_spots, np.union1d(hot, fixed.proved)
        if searcher.subtracts:  # which hides the hot pixels here, but not from an indexer
            pixels = np.union1d(pixels, background.explanations.fixed.proved)
        resting = len(self._explanations.resting) / len(self._window)
        return Learned(shape, gain, count, self._used_background, pixels, sample, fixed.beamline_spots, floor, resting)

    def _background_for(self, number: int, frame: Frame) -> Background:
        if (kind := kind_of(frame)) not in self._backgrounds:
            if len(self._backgrounds) == OPEN_DETECTORS:
                del self._backgrounds[next(iter(self._backgrounds))]
            self._backgrounds[kind] = self._start(number, frame)
        return self._backgrounds[kind]

    def _calibrate(self, reader: BlockReader, frame: Frame, also: dict[int, Frame], brief: bool) -> Background:
        """Calibrates on the reader's samples that are like `frame` and on those in `also`, and seeds the background.

        `brief` says that the frames span so little time that one crystal may have rested in all of them.
        """
        samples = dict(reader.like(frame, list(reader.samples)))
        searcher = Searcher(list((also | samples).values()), self.settings, self.backend)
        if self.settings.rule == "adaptive" and len(reader.block) >= LONG_BLOCK and len(samples) >= CALIBRATION_FRAMES:
            searcher.learn_hot_pixels(list(samples.values()))
        background = Background(searcher, self.model, self._blank_maps.get(frame.detector.shape))
        if background.wanted:
            seeds = background.seed(reader.like(frame, reader.spread(SEED_FRAMES)), brief)
            for _, miss in reader.like(frame, seeds):
                background.add(miss)
            background.refresh()
        return background

    def _learn(self, brief: bool = False) -> None:
        if self.settings.rule == "adaptive" and self._window:
            detector = next(reversed(self._window.values())).detector
            self._explanations = Explanations(self._window, detector, brief, self._blank_maps.get(detector.shape))

    def _decide_waiting(self) -> None:
        waiting, rings, self._waiting, self._rings = self._waiting, self._rings, {}, {}
        if waiting:
            frames = list(waiting.values()), list(rings.values())
            results = results_of(*frames, self._explanations, self.settings, self.model)
            self._decided.update(zip(waiting, results, strict=True))
