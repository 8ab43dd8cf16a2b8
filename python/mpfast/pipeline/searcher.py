"""Finds the features in frames of one detector, and explains those that the frame itself can."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, NOISE_FRACTION_BITS
from mpfast.backends.interface import (
    Backend,
    Exposure,
    Plane,
    Scan,
    Search,
    Summary,
    summary_shape,
    usual_capacity,
)
from mpfast.backends.modules import scan_by_module
from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.pipeline.batch import examine_batch, suits_batch
from mpfast.pipeline.block_reader import kind_of
from mpfast.pipeline.broad_spots import broad_limits
from mpfast.pipeline.calibration import Calibration, calibrate
from mpfast.pipeline.conditioning import unrounded
from mpfast.pipeline.diffuse import learn_diffuse
from mpfast.pipeline.examine import Examiner, Gauge, examine
from mpfast.pipeline.features import PEAK, Peaks, join
from mpfast.pipeline.fixed_peaks import Sites, sure_hot_pixels
from mpfast.pipeline.patches import masked_frame
from mpfast.pipeline.ridges import beam_of
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.significance import SNR_AT_512, peak_limits
from mpfast.pipeline.summary import gauge_cells, new_summary_image, usual_cell
from mpfast.pipeline.usual import UsualFrame
from mpfast.threads import map_now

KERNEL_SNR = 3.5  # at 512 x 512: low enough to leave the verdict to `measure_peaks`
KERNEL_PHOTONS = 2  # in one pixel, which makes a contrast of 16 times its value
SIGMA_PER_NOISE = 1.96  # Gaussian sigma over the kernel's geometric mean
OTHER_CALIBRATIONS = 3  # that are remembered


class Searched(NamedTuple):
    peaks: Peaks
    coverage: float  # the valid area, as a share of the usual one
    doubt: str  # why the absence of peaks would prove nothing
    is_whole: bool  # whether it would show all of the detector's faults
    detector: Detector


def adaptive_search(calibration: Calibration, threshold: float = SNR_AT_512) -> Search:
    conditioning = calibration.conditioning
    floor = min(round(16 * KERNEL_PHOTONS * calibration.gain * conditioning.scale), INVALID)
    margin = np.log2(KERNEL_SNR * threshold / SNR_AT_512 * SIGMA_PER_NOISE) * (1 << NOISE_FRACTION_BITS)
    return Search("adaptive", floor, round(margin), None, conditioning, calibration.summary_shift)


class Searcher:
    def __init__(self, samples: Sequence[Frame], settings: Settings, backend: Backend) -> None:
        """Raises `UnreadableFrame` if none of the samples can be fetched."""
        samples = list(filter(Frame.is_at_hand, samples)) or samples
        self.settings, self.backend, self.detector = settings, backend, samples[0].detector
        self.calibration, pixels = calibrate(samples), samples[0].pixels
        self.peak_limits = peak_limits(self.calibration, pixels.size)
        self.broad_limits = broad_limits(self.calibration, pixels.size)
        self.kind, self.scratch = kind_of(samples[0]), threading.local()
        self.found_ahead = WeakKeyDictionary[Frame, tuple[Search, Searched]]()
        self.adaptive = self.with_background(adaptive_search(self.calibration, float(self.peak_limits.threshold)), None)
        self.search = self.adaptive
        if settings.rule == "paper":
            conditioning = unrounded(self.calibration.conditioning, pixels.dtype)
            threshold = min(int(np.ceil(settings.threshold * conditioning.scale)), INVALID)
            self.search = self.with_background(Search("paper", threshold, 0, None, conditioning, 3), None)
        self.hot_pixels = np.empty(0, np.int64)
        self.subtracts = False  # whether `search` has a learned background
        self.others: list[Searcher] = []  # for frames in other units, darks and the like

        threads = backend.threads if backend.scans_on_host else 1
        summaries = map_now(lambda frame: backend.summarise(frame.exposure, self.adaptive), samples, threads)
        gauges = [self.gauge(summary, self.adaptive) for summary in summaries]
        self.usual = UsualFrame(gauges, self.calibration, self.adaptive, self.unmasked_pixels())
        self.diffuse = learn_diffuse([summaries[at].cells for at in self.calibration.alike])

    def unmasked_pixels(self) -> int:
        """As a summary counts them."""
        if self.detector.invalid is None:
            return math.prod(self.detector.shape)
        empty, masked = (
            Exposure(np.zeros(self.detector.shape, np.uint16)),
            Search("adaptive", 0, 0, self.adaptive.background),
        )
        return self.gauge(self.backend.summarise(empty, masked), self.adaptive).valid

    def learn_hot_pixels(self, samples: Sequence[Frame]) -> None:
        frames = [searched.peaks for searched in self.find(samples, self.adaptive)]
        if len({peaks.tobytes() for peaks in frames}) == len(frames):
            sites = Sites(*join(frames), len(frames), self.detector.shape[1])
            self.hot_pixels = sure_hot_pixels(sites)

    def with_background(self, search: Search, median: Plane | None) -> Search:
        """The background plane carries the static mask too."""
        mask, plane = self.detector.invalid, median
        if median is not None:
            # A module that the recent misses lacked may be back in the next frame.
            known = median[::4, ::4][median[::4, ::4] != INVALID]
            plane = np.where(median == INVALID, np.uint16(np.median(known) if known.size else 0), median)
        elif mask is not None or (search.rule == "paper" and search.conditioning.offset > 0):
            plane = np.full(self.detector.shape, np.clip(search.conditioning.offset, 0, INVALID - 1), np.uint16)
        if plane is not None and mask is not None:
            plane[mask] = INVALID
        return replace(search, background=plane)

    def use_background(self, misses: Sequence[Frame]) -> None:
        conditioned = [self.backend.condition(frame.exposure, self.search.conditioning) for frame in misses]
        median = self.backend.median(conditioned)
        # First, since `find_ahead` may take up the new search at any moment.
        self.usual.background_level = max(usual_cell(median) - self.search.conditioning.offset, 0)
        self.search, self.subtracts = self.with_background(self.search, median), True

    def find_ahead(self, frames: Sequence[Frame]) -> None:
        """For the thread that has just decoded them, and has them in its cache. `find` then has the answers."""
        search, own = self.search, [frame for frame in frames if kind_of(frame) == self.kind]
        for frame, found in zip(own, self.find_usual(own, search) if own else (), strict=True):
            if found:
                self.found_ahead[frame] = search, found

    def find(self, frames: Sequence[Frame], search: Search) -> list[Searched]:
        if not self.found_ahead:
            return self.find_now(frames, search)
        ahead = [self.found_ahead.pop(frame, None) for frame in frames]
        known = [own[1] if own and own[0] is search else None for own in ahead]
        others = [frame for frame, found in zip(frames, known, strict=True) if not found]
        later = iter(self.find_now(others, search) if others else ())
        return [found or next(later) for found in known]

    def find_now(self, frames: Sequence[Frame], search: Search) -> list[Searched]:
        batched = suits_batch(frames[0], search)
        # A frame in other units is scanned again after its batch, so where they occur, a lone frame goes in turn.
        if not (self.backend.scans_on_host and (len(frames) > 1 or (batched and not self.others))):
            return self.find_in_turn(frames, search)
        size = -(-len(frames) // self.backend.threads) if batched else 1
        shares = [frames[start : start + size] for start in range(0, len(frames), size)]
        usual = chain.from_iterable(map_now(partial(self.find_usual, search=search), shares, self.backend.threads))
        return [found or self.find_in_turn([frame], search)[0] for frame, found in zip(frames, usual, strict=True)]

    def find_in_turn(self, frames: Sequence[Frame], search: Search) -> list[Searched]:
        """Only a frame that needs a calibration of its own has its pixels fetched."""
        try:
            exposures = [frame.exposure for frame in frames]
            scans = scan_by_module(self.backend, exposures, search)
            return [self.look_at(*each, search) for each in zip(frames, exposures, scans, strict=True)]
        except UnreadableFrame as error:
            if len(frames) > 1:
                return [searched for frame in frames for searched in self.find_in_turn([frame], search)]
            return [Searched(np.empty(0, PEAK), 0, str(error), False, self.detector)]

    def find_usual(self, frames: Sequence[Frame], search: Search) -> list[Searched | None]:
        """For any thread: frames that need another calibration must take their turns."""
        if not all(suits_batch(frame, search) for frame in frames):
            return [self.find_if_usual(frame, search) for frame in frames]
        examined = examine_batch(frames, search, search is not self.adaptive, self.hot_pixels, self.examiner())
        return [
            self.assess(peaks, gauge, frame.doubt)
            if peaks is not None and self.is_usual(frame, gauge, search)
            else None
            for frame, (peaks, gauge) in zip(frames, examined, strict=True)
        ]

    def find_if_usual(self, frame: Frame, search: Search) -> Searched | None:
        with suppress(UnreadableFrame):
            scan = self.scan(frame, search)
            if self.is_usual(frame, gauge := self.gauge(scan.summary, search), search):
                return self.assess(self.features(frame.exposure, scan, search, self.hot_pixels), gauge, frame.doubt)
        return None

    def look_at(self, frame: Frame, exposure: Exposure, scan: Scan, search: Search) -> Searched:
        own, gauge = self, self.gauge(scan.summary, search)
        if not self.is_usual(frame, gauge, search):
            own, scan = self.other_for(frame, scan, search)
            search = own.search_under(search.rule)
            gauge = own.gauge(scan.summary, search)
        return self.assess(own.features(exposure, scan, search, self.hot_pixels), gauge, frame.doubt)

    def scan(self, frame: Frame, search: Search) -> Scan:
        return scan_by_module(self.backend, [frame.exposure], search)[0]

    def search_under(self, rule: str) -> Search:
        return self.search if rule == "paper" else self.adaptive

    def gauge(self, summary: Summary, search: Search) -> Gauge:
        counts = gauge_cells(summary.cells, bool(search.conditioning.offset), search is not self.adaptive)
        return Gauge(*counts, summary.step_logarithms, summary.steps)

    def is_usual(self, frame: Frame, gauge: Gauge, search: Search) -> bool:
        return self.usual.fits(gauge, search) and not self.usual.lacks_background(
            gauge, search, lambda: self.scan(frame, self.adaptive).summary
        )

    def other_for(self, frame: Frame, scan: Scan, search: Search) -> tuple["Searcher", Scan]:
        """One whose calibration fits the frame, and its scan."""
        plain = scan if search is self.adaptive else self.scan(frame, self.adaptive)
        if not plain.summary.steps and frame.pixels.min() == frame.pixels.max():  # it has no units to learn
            return self, self.scan(frame, self.search_under(search.rule))
        for other in self.others:
            scan = other.scan(frame, own_search := other.search_under(search.rule))
            if other.usual.fits(other.gauge(scan.summary, own_search), own_search):
                return other, scan
        other = Searcher([frame], self.settings, self.backend)
        if other.usual.roughness:
            self.others = [other, *self.others][:OTHER_CALIBRATIONS]
        return other, other.scan(frame, other.search_under(search.rule))

    def features(self, frame: Exposure, scan: Scan, search: Search, hot_pixels: NDArray[np.int64]) -> Peaks:
        picture, sift = masked_frame(frame, scan.patches, search), search.rule == "adaptive"
        return examine(picture, scan.records, scan.summary.cells, hot_pixels, self.examiner(), sift)

    def examiner(self) -> Examiner:
        """This thread's own."""
        if not hasattr(self.scratch, "examiner"):
            detector, shape = self.detector, summary_shape(self.detector.shape)
            known = detector.bounds, self.peak_limits, self.broad_limits, self.diffuse, beam_of(detector)
            records = np.empty((usual_capacity(math.prod(detector.shape)), 2), np.uint16)
            scratch = new_summary_image(shape), records, np.empty(shape, np.uint16)
            self.scratch.examiner = Examiner(*known, self.usual.needs_noise, *scratch)
        return cast(Examiner, self.scratch.examiner)

    def assess(self, peaks: Peaks, gauge: Gauge, doubt: str) -> Searched:
        state = self.usual.assess(gauge, doubt, bool(len(peaks)), math.prod(self.detector.shape))
        return Searched(peaks, *state, self.detector)
