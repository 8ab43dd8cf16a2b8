"""Finds the features in frames of one detector, and explains those that the frame itself can."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, NOISE_FRACTION_BITS
from mpfast.backends.interface import (
    Backend,
    Examined,
    Exposure,
    Plane,
    Scan,
    Search,
    Thumbnail,
    thumbnail_shape,
)
from mpfast.backends.modules import scan_by_module
from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.pipeline.block_reader import kind_of
from mpfast.pipeline.calibrate.calibration import Calibration, calibrate
from mpfast.pipeline.calibrate.conditioning import unrounded
from mpfast.pipeline.calibrate.usual import Gauge, UsualFrame
from mpfast.pipeline.examine import Examiner, examine, examine_in_batch
from mpfast.pipeline.explain.fixed_peaks import sure_hot_pixels
from mpfast.pipeline.explain.ridges import beam_of
from mpfast.pipeline.explain.sites import Sites
from mpfast.pipeline.measure.broad_spots import broad_limits
from mpfast.pipeline.measure.diffuse import learn_diffuse
from mpfast.pipeline.measure.features import PEAK, Peaks, join
from mpfast.pipeline.measure.patches import MaskedFrame, masked_frame
from mpfast.pipeline.measure.significance import SIGNIFICANT_AT_512, peak_limits
from mpfast.pipeline.measure.thumbnail import gauge_cells, new_thumbnail_image, usual_cell
from mpfast.pipeline.settings import HIT_SCORE, Settings
from mpfast.support.threads import map_now

KERNEL_SNR = 3.5  # at 512 x 512: low enough to leave the verdict to `measure_peaks`
KERNEL_PHOTONS = 2  # in one pixel, on top of that
CONTRAST_PER_LEVEL = 16  # of one pixel, by the kernel's arithmetic
SIGMA_PER_NOISE = 1.96  # Gaussian sigma over the kernel's geometric mean
OTHER_CALIBRATIONS = 3  # that are remembered
NO_PATCHES = np.empty(0, np.uint16)


class Searched(NamedTuple):
    """The features that were found in one frame, and how far the frame can be trusted."""

    peaks: Peaks
    coverage: float  # the valid area, as a share of the usual one
    doubt: str  # why the absence of peaks would prove nothing
    is_whole: bool  # whether it would show all of the detector's faults
    detector: Detector


def adaptive_search(calibration: Calibration, threshold: float = SIGNIFICANT_AT_512) -> Search:
    """Returns the kernel's settings for the adaptive rule, for peaks that must reach this significance."""
    conditioning = calibration.conditioning
    # The floor allows for the long tail of photon noise, which is shorter where photons are rare.
    floor = KERNEL_PHOTONS * np.clip(2 * calibration.noise.sigma, calibration.gain / 2, calibration.gain)
    floor = min(round(CONTRAST_PER_LEVEL * floor * conditioning.scale), INVALID)
    margin = np.log2(KERNEL_SNR * threshold / SIGNIFICANT_AT_512 * SIGMA_PER_NOISE) * (1 << NOISE_FRACTION_BITS)
    return Search("adaptive", floor, round(margin), None, conditioning, calibration.thumbnail_shift)


class Searcher:
    """Searches frames of one kind, under a calibration that it learns from a few samples.

    A frame that does not fit that calibration, such as a dark or one in other units, is searched under another.
    """

    def __init__(
        self, samples: Sequence[Frame], settings: Settings, backend: Backend, earlier: Calibration | None = None
    ) -> None:
        """Calibrates on the samples. Raises `UnreadableFrame` if none of them can be fetched."""
        samples = list(filter(Frame.is_at_hand, samples)) or samples
        self.settings, self.backend, self.detector = settings, backend, samples[0].detector
        self.calibration, pixels = calibrate(samples, earlier), math.prod(samples[0].stored.shape)
        masks = [mask for mask in (self.detector.invalid, self.calibration.dead) if mask is not None]
        self.mask = reduce(np.logical_or, masks) if masks else None
        self.peak_limits = peak_limits(self.calibration, pixels)
        self.broad_limits = broad_limits(self.calibration, pixels)
        self.kind, self.scratch = kind_of(samples[0]), threading.local()
        self._examined_ahead = WeakKeyDictionary[Frame, tuple[Search, Examined | UnreadableFrame]]()
        self.adaptive = self.with_background(adaptive_search(self.calibration, float(self.peak_limits.threshold)), None)
        self.search = self.adaptive
        if settings.rule == "paper":
            conditioning = unrounded(self.calibration.conditioning, samples[0].dtype)
            threshold = min(int(np.ceil(settings.threshold * conditioning.scale)), INVALID)
            self.search = self.with_background(Search("paper", threshold, 0, None, conditioning, 3), None)
        self.hot_pixels = np.empty(0, np.int64)
        self.subtracts = False  # whether `search` has a learned background
        self.others: list[Searcher] = []  # for frames in other units, darks and the like

        threads = backend.threads if backend.scans_on_host else 1
        thumbnails = map_now(lambda frame: backend.make_thumbnail(frame.exposure, self.adaptive), samples, threads)
        gauges = [self.gauge(thumbnail, self.adaptive) for thumbnail in thumbnails]
        self.usual = UsualFrame(gauges, self.calibration, self.adaptive, self.unmasked_pixels())
        self.diffuse = learn_diffuse([thumbnails[at].cells for at in self.calibration.alike])

    def unmasked_pixels(self) -> int:
        """Returns the number of pixels outside the mask, as a thumbnail counts them."""
        if self.mask is None:
            return math.prod(self.detector.shape)
        empty, masked = (
            Exposure(np.zeros(self.detector.shape, np.uint16)),
            Search("adaptive", 0, 0, self.adaptive.background),
        )
        return self.gauge(self.backend.make_thumbnail(empty, masked), self.adaptive).valid

    def learn_hot_pixels(self, samples: Sequence[Frame]) -> None:
        """Learns the pixels that are surely hot, unless two of the samples have the very same peaks."""
        frames = [searched.peaks for searched in self.find(samples, self.adaptive)]
        if len({peaks.tobytes() for peaks in frames}) == len(frames):
            sites = Sites(*join(frames), len(frames), self.detector.shape[1])
            self.hot_pixels = sure_hot_pixels(sites)

    def with_background(self, search: Search, median: Plane | None) -> Search:
        """Returns the search with this median, if any, as its background. That plane carries the static mask too."""
        mask, plane = self.mask, median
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
        """Subtracts the median of these misses in all later searches."""
        conditioned = [self.backend.condition(frame.exposure, self.search.conditioning) for frame in misses]
        median = self.backend.median(conditioned)
        # This comes first, since `find_ahead` may take up the new search at any moment.
        self.usual.background_level = max(usual_cell(median) - self.search.conditioning.offset, 0)
        self.search, self.subtracts = self.with_background(self.search, median), True

    def find_ahead(self, frames: Sequence[Frame]) -> None:
        """Examines frames on the thread that has just decoded them, and has them in its cache. `find` is then quick."""
        search, own = self.search, [frame for frame in frames if kind_of(frame) == self.kind]
        for frame, examined in zip(own, self._examine(own, search), strict=True):
            self._examined_ahead[frame] = search, examined

    def find(self, frames: Sequence[Frame], search: Search) -> list[Searched]:
        """Searches frames of this kind. Only one that needs a calibration of its own has its pixels fetched."""
        ahead = [self._examined_ahead.pop(frame, None) for frame in frames] if self._examined_ahead else []
        known = [own[1] if own and own[0] is search else None for own in ahead] or [None] * len(frames)
        later = iter(self._examine([frame for frame, own in zip(frames, known, strict=True) if not own], search))
        return [self._assess(frame, own or next(later), search) for frame, own in zip(frames, known, strict=True)]

    def _examine(self, frames: Sequence[Frame], search: Search) -> Sequence[Examined | UnreadableFrame]:
        try:
            exposures = [frame.exposure for frame in frames]
            return self.backend.examine(exposures, search, _Examination(self, search)) if frames else []
        except UnreadableFrame as error:
            return [own for frame in frames for own in self._examine([frame], search)] if frames[1:] else [error]

    def _assess(self, frame: Frame, examined: Examined | UnreadableFrame, search: Search) -> Searched:
        """Says how far a frame's features can be trusted. A frame in other units is searched again first."""
        try:
            if isinstance(examined, UnreadableFrame):
                raise examined
            peaks, gauge = examined[0], Gauge(*examined[1])
            if peaks is None or not self.is_usual(frame, gauge, search) or self._is_lit(peaks):
                peaks, gauge = self._search_apart(frame, gauge, search)
        except UnreadableFrame as error:
            return Searched(np.empty(0, PEAK), 0, str(error), False, self.detector)
        state = self.usual.assess(gauge, frame.doubt, bool(len(peaks)), math.prod(self.detector.shape))
        return Searched(peaks, *state, self.detector)

    def scan(self, frame: Frame, search: Search) -> Scan:
        """Returns the backend's scan of one frame."""
        return next(scan_by_module(self.backend, [frame.exposure], search))

    def search_under(self, rule: str) -> Search:
        """Returns the search that another searcher's frame gets here under this rule."""
        return self.search if rule == "paper" else self.adaptive

    def gauge(self, thumbnail: Thumbnail, search: Search) -> Gauge:
        """Returns what a thumbnail that was made under this search tells of the frame's units and extent."""
        counts = gauge_cells(thumbnail.cells, bool(search.conditioning.offset), search is not self.adaptive)
        return Gauge(*counts, thumbnail.step_logarithms, thumbnail.steps)

    def is_usual(self, frame: Frame, gauge: Gauge, search: Search) -> bool:
        """Says whether the frame fits the calibration, and holds the background that is subtracted from it."""
        return self.usual.fits(gauge, search) and not self.usual.lacks_background(
            gauge, search, lambda: self.scan(frame, self.adaptive).thumbnail
        )

    def _is_lit(self, peaks: Peaks) -> bool:
        """Says whether a calibration on darks has met a lit frame, in which every photon then looks like a peak."""
        return self.calibration.is_dark and self.settings.rule == "adaptive" and len(peaks) >= HIT_SCORE // 2

    def _search_apart(self, frame: Frame, gauge: Gauge, search: Search) -> tuple[Peaks, Gauge]:
        """Searches a frame under a calibration that fits it: one that is remembered, or else its own."""

        def under(searcher: Searcher, always: bool) -> tuple[Peaks | None, Gauge]:
            scan = searcher.scan(frame, own := searcher.search_under(search.rule))
            gauge = searcher.gauge(scan.thumbnail, own)
            fits = always or searcher.usual.fits(gauge, own)
            return searcher.features(frame.exposure, scan, own, self.hot_pixels) if fits else None, gauge

        steps = gauge.steps if search is self.adaptive else self.scan(frame, self.adaptive).thumbnail.steps
        if not steps and frame.pixels.min() == frame.pixels.max():  # it has no units to learn
            return cast(tuple[Peaks, Gauge], under(self, always=True))
        for other in self.others:
            peaks, gauge = under(other, always=False)
            if peaks is not None and not other._is_lit(peaks):
                return peaks, gauge
        other = Searcher([frame], self.settings, self.backend, self.calibration)
        if other.usual.roughness:
            self.others = [other, *self.others][:OTHER_CALIBRATIONS]
        return cast(tuple[Peaks, Gauge], under(other, always=True))

    def features(self, frame: Exposure, scan: Scan, search: Search, hot_pixels: NDArray[np.int64]) -> Peaks:
        """Returns the peaks and broad spots in a frame's scan, without those that its streaks and rings explain."""
        picture, sift = masked_frame(frame, scan.patches, search), search.rule == "adaptive"
        return examine(
            picture, np.ascontiguousarray(scan.records), scan.thumbnail.cells, hot_pixels, self.examiner(), sift
        )

    def examiner(self) -> Examiner:
        """Returns this thread's `Examiner`, which has scratch memory of its own."""
        if not hasattr(self.scratch, "examiner"):
            detector, shape = self.detector, thumbnail_shape(self.detector.shape)
            known = detector.bounds, self.peak_limits, self.broad_limits, self.diffuse, beam_of(detector)
            self.scratch.examiner = Examiner(*known, new_thumbnail_image(shape))
        return cast(Examiner, self.scratch.examiner)


class _Examination:
    """What a backend does with each scan for a searcher. It seeks no features in a frame that is in other units."""

    def __init__(self, searcher: Searcher, search: Search) -> None:
        self._searcher, self._search, self._levelled = searcher, search, search is not searcher.adaptive
        self.compiled_step: Callable[..., Examined] = examine_in_batch
        self.needs_roughness = self._levelled or searcher.usual.needs_noise

    def compiled_context(self, first: Exposure) -> tuple[MaskedFrame, NDArray[np.int64], Examiner, bool]:
        searcher, patches = self._searcher, NO_PATCHES if first.conversion else None  # a raw frame gives only those
        return masked_frame(first, patches, self._search), searcher.hot_pixels, searcher.examiner(), self._levelled

    def __call__(self, frame: Exposure, scan: Scan) -> Examined:
        searcher, search = self._searcher, self._search
        gauge = searcher.gauge(scan.thumbnail, search)
        fits = searcher.usual.fits(gauge, search)
        return searcher.features(frame, scan, search, searcher.hot_pixels) if fits else None, gauge
