"""A run's images: its virtual powder pattern, and the sums of its hits and of its blanks."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame, cause
from mpfast.frame import Frame
from mpfast.pipeline.result import FrameResult
from mpfast.results.folder import PEAKS
from mpfast.results.frame_stack import DATA
from mpfast.results.layout import read_layout
from mpfast.results.learned import LearnedMaps
from mpfast.results.powder import CLASSES, PROFILES, Powder
from mpfast.results.reduced_copy import RESULTS
from mpfast.results.sums import FrameSum, SummedImage
from mpfast.view.opened import OpenedRun
from mpfast.view.pixels import FrameFinder

SUMMING_SECONDS = 2.0  # for each request
EXAMPLE_TRIES = 5  # frames, of which one may tell the detector


class StoredMaps(NamedTuple):
    """What `powder.h5` holds. Earlier releases stored no detector and no sums."""

    peaks: NDArray[Any]
    profiles: dict[str, NDArray[Any]]
    detector: Detector | None
    sums: dict[str, SummedImage]


class RunMaps:
    """Holds the images of the run's commonest shape of frame. Make a new one when the run has changed.

    They come from `powder.h5`. What that lacks is made from a sample of the results, or from the frames.
    """

    def __init__(self, run: OpenedRun, finder: FrameFinder, earlier: "RunMaps | None" = None) -> None:
        self._run, self._finder, self._problem = run, finder, ""
        self._own_sums: dict[str, FrameSum] = earlier._own_sums if earlier else {}
        self._example: Frame | None = earlier._example if earlier else None

    @cached_property
    def _stored(self) -> StoredMaps | None:
        name = next((own["powder"] for own in self._run.record.about.get("masks", ())), "")
        try:
            if path := self._run.file(name):
                with h5py.File(path) as file:
                    peaks, profiles = file[DATA][()], {key: own[()] for key, own in file[PROFILES].items()}
                    sums = {key: own for key in CLASSES if (own := SummedImage.read(file, key))}
                    return StoredMaps(peaks, profiles, read_layout(file, peaks.shape), sums)
            if name and self._run.folder.name != RESULTS:  # a copy leaves it out
                self._problem = f"{name} is missing"
        except Exception as error:  # HDF5 raises many kinds
            self._problem = f"{name} cannot be read: {cause(error)}"
        return None

    def problem(self) -> str:
        """Returns what is wrong with `powder.h5`, if anything is."""
        return "" if self._stored else self._problem

    @cached_property
    def sampled(self) -> dict[int, FrameResult]:
        """Results of this shape from all over the run, by their frames' numbers."""
        results = {} if self._run.record.is_spi else self._run.sampled_results()
        shapes = Counter(own.shape for own in results.values() if own.readable).most_common(1)
        shape = self._stored.peaks.shape if self._stored else shapes and shapes[0][0]
        return {index: own for index, own in results.items() if own.shape == shape}

    def example(self) -> Frame | None:
        """Returns a frame of zeros on the run's detector, or None if not even its shape is known."""
        if not self._example and (detector := (self._stored and self._stored.detector) or self._detector_of_a_frame()):
            self._example = blank_frame(detector)
        shape = self._stored.peaks.shape if self._stored else next((own.shape for own in self.sampled.values()), None)
        return self._example or (blank_frame(Detector.plain(shape)) if shape else None)

    def _detector_of_a_frame(self) -> Detector | None:
        columns = self._run.columns
        kept = [index for index, own in self.sampled.items() if own.kept] or list(self.sampled)
        candidates = kept or columns["frame"][columns["verdict"] == b"hit"].tolist()
        for index in candidates[:: len(candidates) // EXAMPLE_TRIES + 1]:
            with suppress(UnreadableFrame):
                frame = self._finder.find(index).frame
                return replace(frame.detector, scattering=frame.scattering)
        return None

    @property
    def is_whole(self) -> bool:
        """Whether the powder pattern and the profiles are of all frames, and not of `sampled` alone."""
        return self._stored is not None

    @cached_property
    def powder(self) -> tuple[NDArray[Any], dict[str, NDArray[Any]]] | None:
        """The number of the hits' peaks on each pixel, and the mean radial profiles."""
        if self._stored:
            return self._stored.peaks, self._stored.profiles
        if not (self.sampled and (example := self.example())):
            return None
        powder = Powder(example.detector.shape)
        powder.add(list(self.sampled.values()))
        return powder.peaks, powder.profiles(example)

    @cached_property
    def fixed_pixels(self) -> dict[tuple[int, ...], NDArray[np.int64]]:
        """The flat indices of the pixels that the run set aside, by the frames' shape."""
        with suppress(Exception), h5py.File(self._run.folder / PEAKS) as file:  # the run's page says what is wrong
            return LearnedMaps.read(file).fixed_pixels
        return {}

    def summed(self, name: str) -> SummedImage | None:
        """Returns the sum of the `hits` or the `blanks`: the one that `add_frames` made, or else the stored one."""
        if (own := self._own_sums.get(name)) and own.frames:
            return own.image()
        return self._stored.sums.get(name) if self._stored else None

    def add_frames(self, name: str) -> None:
        """Reads further hits or blanks for a while, in a fixed random order, into a sum that is not binned."""
        if not (example := self.example()):
            return
        columns, shape = self._run.columns, example.detector.shape
        if name not in self._own_sums:
            stored, self._own_sums[name] = self.summed(name), FrameSum(shape, 1)
            if stored and stored.binning == 1:
                self._own_sums[name].take_up(stored)
        total = self._own_sums[name]
        frames = np.setdiff1d(columns["frame"][columns["verdict"] == CLASSES[name].encode()], total.frames)
        deadline = time.monotonic() + SUMMING_SECONDS
        for index in map(int, np.random.default_rng(len(total.frames)).permutation(frames)):
            with suppress(UnreadableFrame):
                if (frame := self._finder.find(index).frame).detector.shape == shape:
                    total.add(index, frame)
            if time.monotonic() > deadline:
                break


def blank_frame(detector: Detector) -> Frame:
    """Returns a frame of zeros that takes no memory."""
    return Frame(np.broadcast_to(np.float32(0), detector.shape), detector, scattering=detector.scattering)


def as_frame(values: NDArray[Any], binning: int, example: Frame) -> Frame:
    """Returns an image on the detector of `example`. Each value covers a square of `binning` pixels."""
    height, width = example.detector.shape
    values = values.astype(np.float32, copy=False)
    pixels = values if binning == 1 else values.repeat(binning, axis=1)[:, :width].repeat(binning, axis=0)[:height]
    return Frame(pixels, Detector((height, width), example.detector.panels), scattering=example.scattering)
