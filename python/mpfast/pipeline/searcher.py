"""Finds the features in frames of one detector, and explains those that the frame itself can."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_PAIRS, CELL_SIDE, DIFFERENCE_BIAS, INVALID, NOISE_FRACTION_BITS
from mpfast.backends.interface import Backend, Exposure, Plane, Scan, Search, Summary, summary_shape
from mpfast.backends.modules import scan_by_module
from mpfast.compiled import compiled
from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.pipeline.broad_spots import BroadLimits, broad_limits, find_broad_spots, merge
from mpfast.pipeline.calibration import NOISE_RANGE, Calibration, calibrate
from mpfast.pipeline.conditioning import unrounded
from mpfast.pipeline.diffuse import Diffuse, learn_diffuse
from mpfast.pipeline.features import PEAK, Peaks, join
from mpfast.pipeline.fixed_peaks import Sites, sure_hot_pixels
from mpfast.pipeline.patches import masked_frame
from mpfast.pipeline.peaks import measure_peaks
from mpfast.pipeline.ridges import BeamInCells, beam_of
from mpfast.pipeline.rings import explain_rings
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.significance import SNR_AT_512, peak_limits
from mpfast.pipeline.streaks import explain_streaks
from mpfast.pipeline.summary import SummaryImage, count_cells, new_summary_image, usual_cell
from mpfast.threads import map_now

KERNEL_SNR = 3.5  # at 512 x 512: low enough to leave the verdict to `measure_peaks`
KERNEL_PHOTONS = 2  # in one pixel, which makes a contrast of 16 times its value
SIGMA_PER_NOISE = 1.96  # Gaussian sigma over the kernel's geometric mean
CLIPPED_SHARE = 0.05  # of a frame, more than usual, from which it needs another calibration
PAPER_QUIET = 10  # times less noise than usual, from which the paper rule's threshold may be lost in rounding
MISSING_BACKGROUND = 0.3  # share of its level
PAIR_BIAS = 0.75  # of the roughness: how far the lower pixel of a pair lies under the mean
LEAST_STEPS = 32  # between neighbours, to tell a frame's noise by
OTHER_CALIBRATIONS = 3  # that are remembered
LEAST_VALID_PIXELS = 400
LEAST_VALID_SHARE = 0.25  # of the pixels that the static mask leaves
WHOLE_COVERAGE = 0.99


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


@compiled
def with_summary(
    peaks: Peaks,
    cells: Plane,
    diffuse: Diffuse,
    image: SummaryImage,
    beam: BeamInCells,
    limits: BroadLimits,
    width: int,
) -> Peaks:
    """The peaks and the summary's broad spots, less those of streaks and rings."""
    features = merge(peaks, find_broad_spots(cells, diffuse, image, limits, width))
    explained = np.zeros(len(features), np.bool_)
    explain_streaks(features, image, beam, limits.quantum, explained)
    explain_rings(features, image, beam, limits, explained)
    return features[~explained] if explained.any() else features


class Searcher:
    def __init__(self, samples: Sequence[Frame], settings: Settings, backend: Backend) -> None:
        """Raises `UnreadableFrame` if none of the samples can be fetched."""
        samples = list(filter(Frame.is_at_hand, samples)) or samples
        self.settings, self.backend, self.detector = settings, backend, samples[0].detector
        self.calibration, pixels = calibrate(samples), samples[0].pixels
        self.peak_limits = peak_limits(self.calibration, pixels.size)
        self.broad_limits = broad_limits(self.calibration, pixels.size)
        self.beam, self.scratch = beam_of(self.detector), threading.local()
        self.adaptive = self.with_background(adaptive_search(self.calibration, float(self.peak_limits.threshold)), None)
        self.search = self.adaptive
        if settings.rule == "paper":
            conditioning = unrounded(self.calibration.conditioning, pixels.dtype)
            threshold = min(int(np.ceil(settings.threshold * conditioning.scale)), INVALID)
            self.search = self.with_background(Search("paper", threshold, 0, None, conditioning, 3), None)
        self.hot_pixels = np.empty(0, np.int64)
        self.subtracts = False  # whether `search` has a learned background
        self.background_level = 0.0
        self.others: list[Searcher] = []  # for frames in other units, darks and the like

        summaries = [backend.summarise(frame.exposure, self.adaptive) for frame in samples]
        valid, clipped = np.transpose([self.count(summary, self.adaptive) for summary in summaries]).tolist()
        self.usual_valid, self.usual_clipped = max(*valid, 1), min(clipped)
        self.roughness = float(np.median([self.units(summaries[at], self.adaptive) for at in self.calibration.alike]))
        self.diffuse = learn_diffuse([summaries[at].cells for at in self.calibration.alike])
        self.least_valid = max(LEAST_VALID_PIXELS, LEAST_VALID_SHARE * self.unmasked_pixels())

    def unmasked_pixels(self) -> int:
        """As a summary counts them."""
        empty = Exposure(np.zeros(self.detector.shape, np.uint16))
        if self.detector.invalid is None:
            return empty.pixels.size
        return self.count(
            self.backend.summarise(empty, Search("adaptive", 0, 0, self.adaptive.background)), self.adaptive
        )[0]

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
        self.search, self.subtracts = self.with_background(self.search, median), True
        self.background_level = max(usual_cell(median) - self.search.conditioning.offset, 0)

    def find(self, frames: Sequence[Frame], search: Search) -> list[Searched]:
        """Only a frame that needs a calibration of its own has its pixels fetched."""
        if len(frames) > 1 and self.backend.scans_on_host:
            usual = map_now(partial(self.find_if_usual, search=search), frames, self.backend.threads)
            return [found or self.find([frame], search)[0] for frame, found in zip(frames, usual, strict=True)]
        try:
            exposures = [frame.exposure for frame in frames]
            scans = scan_by_module(self.backend, exposures, search)
            return [self.look_at(*each, search) for each in zip(frames, exposures, scans, strict=True)]
        except UnreadableFrame as error:
            if len(frames) > 1:
                return [searched for frame in frames for searched in self.find([frame], search)]
            return [Searched(np.empty(0, PEAK), 0, str(error), False, self.detector)]

    def find_if_usual(self, frame: Frame, search: Search) -> Searched | None:
        """For any thread: frames that need another calibration must take their turns."""
        with suppress(UnreadableFrame):
            scan = self.scan(frame, search)
            counts = self.count(scan.summary, search)
            if self.fits(scan.summary, search, *counts) and not self.lacks_background(frame, scan.summary, search):
                peaks = self.features(frame.exposure, scan, search, self.hot_pixels)
                return self.assess(peaks, scan.summary, frame.doubt, *counts)
        return None

    def look_at(self, frame: Frame, exposure: Exposure, scan: Scan, search: Search) -> Searched:
        own, counts = self, self.count(scan.summary, search)
        if not self.fits(scan.summary, search, *counts) or self.lacks_background(frame, scan.summary, search):
            own, scan = self.other_for(frame, scan, search)
            search = own.search_under(search.rule)
            counts = own.count(scan.summary, search)
        peaks = own.features(exposure, scan, search, self.hot_pixels)
        return self.assess(peaks, scan.summary, frame.doubt, *counts)

    def scan(self, frame: Frame, search: Search) -> Scan:
        return scan_by_module(self.backend, [frame.exposure], search)[0]

    def search_under(self, rule: str) -> Search:
        return self.search if rule == "paper" else self.adaptive

    def count(self, summary: Summary, search: Search) -> tuple[int, int]:
        """Of the valid pixels, and of those beyond the range of 16 bits."""
        valid, clipped = count_cells(summary.cells, bool(search.conditioning.offset))
        return valid * CELL_SIDE**2, clipped * CELL_SIDE**2

    def units(self, summary: Summary, search: Search) -> float:
        return summary.roughness / search.conditioning.scale

    def fits(self, summary: Summary, search: Search, valid: int, clipped: int) -> bool:
        """Whether the frame is in the units that were calibrated. A change of gain shows in its noise."""
        if clipped > self.usual_clipped + CLIPPED_SHARE * valid:
            return False
        if not valid:
            return True
        if self.calibration.counts_photons:  # unless all of it has sunk below zero
            return bool(summary.steps) or search.conditioning.valid_range[0] >= 0
        roughness = self.units(summary, search)
        if search.rule == "paper":
            return roughness * PAPER_QUIET >= self.roughness or search.background is not self.adaptive.background
        if summary.steps < LEAST_STEPS and roughness >= self.roughness:  # a few cosmic rays or spots in a dark frame
            return True
        quieter = roughness * NOISE_RANGE < self.roughness and search is self.adaptive  # a background takes noise away
        return bool(roughness) and not quieter and roughness <= NOISE_RANGE * self.roughness

    def lacks_background(self, frame: Frame, summary: Summary, search: Search) -> bool:
        """After a fall in gain, subtracting would print the fixed pattern over the spots. The level gives a hint."""
        if search is self.adaptive or search.rule == "paper":
            return False
        level = usual_cell(summary.cells) * 2**search.summary_shift / CELL_PAIRS + PAIR_BIAS * summary.roughness
        if level - DIFFERENCE_BIAS >= -MISSING_BACKGROUND * self.background_level:
            return False
        return NOISE_RANGE * self.units(self.scan(frame, self.adaptive).summary, search) < self.roughness

    def other_for(self, frame: Frame, scan: Scan, search: Search) -> tuple["Searcher", Scan]:
        """One whose calibration fits the frame, and its scan."""
        plain = scan if search is self.adaptive else self.scan(frame, self.adaptive)
        if not plain.summary.steps and frame.pixels.min() == frame.pixels.max():  # it has no units to learn
            return self, self.scan(frame, self.search_under(search.rule))
        for other in self.others:
            scan = other.scan(frame, own_search := other.search_under(search.rule))
            if other.fits(scan.summary, own_search, *other.count(scan.summary, own_search)):
                return other, scan
        other = Searcher([frame], self.settings, self.backend)
        if other.roughness:
            self.others = [other, *self.others][:OTHER_CALIBRATIONS]
        return other, other.scan(frame, other.search_under(search.rule))

    def features(self, frame: Exposure, scan: Scan, search: Search, hot_pixels: NDArray[np.int64]) -> Peaks:
        picture, summary, panels = masked_frame(frame, scan.patches, search), scan.summary, self.detector.bounds
        if search.rule == "paper":
            return measure_peaks(picture, scan.records, hot_pixels[:0], panels, self.peak_limits, sift=False)
        peaks = measure_peaks(picture, scan.records, hot_pixels, panels, self.peak_limits, sift=True)
        if not summary.cells.size:
            return peaks
        if (image := getattr(self.scratch, "image", None)) is None:
            image = self.scratch.image = new_summary_image(summary_shape(self.detector.shape))
        return with_summary(peaks, summary.cells, self.diffuse, image, self.beam, self.broad_limits, picture.width)

    def assess(self, peaks: Peaks, summary: Summary, doubt: str, valid: int, clipped: int) -> Searched:
        coverage = min(valid / self.usual_valid, 1)
        if valid < self.least_valid:
            doubt = f"too little valid area: {valid} of {self.detector.shape[0] * self.detector.shape[1]} pixels"
        elif clipped > valid / 2:
            doubt = "most of the frame is beyond the range of 16 bits"
        is_whole = not doubt and coverage >= WHOLE_COVERAGE and bool(summary.steps or len(peaks))
        return Searched(peaks, coverage, doubt, is_whole, self.detector)
