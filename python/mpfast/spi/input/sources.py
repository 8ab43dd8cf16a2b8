"""Frames as diffraction patterns: with the direction in which each pixel looks."""

import math
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame
from mpfast.flag_values import without_flags
from mpfast.frame import Frame, FrameSource
from mpfast.learning.label_join import UNLABELLED, LabelledFrames, join_labels
from mpfast.pipeline.calibrate.conditioning import is_valid, valid_range
from mpfast.readers import InputOptions, open_run
from mpfast.readers.geometry.crystfel import GeometryFile
from mpfast.readers.geometry.detectors import FrameReader
from mpfast.readers.geometry.masks import read_mask
from mpfast.readers.source import Mask, Setup
from mpfast.spi.input.dragonfly import EmcFile, is_emc, read_detector
from mpfast.spi.input.pixel_map import PixelMap, pixel_map_of, settle

MASK_SAMPLE = 8  # patterns; a pixel that is invalid in all of them is masked


@dataclass(frozen=True)
class PatternOptions:
    """What a user may say about the patterns, beyond what their file does."""

    images: InputOptions = field(default_factory=InputOptions)
    detector: Path | None = None  # Dragonfly's
    setup: Setup = field(default_factory=Setup)


class Pattern(NamedTuple):
    """One frame with the map of its pixels. Its arrays are flat."""

    values: NDArray[Any]  # in the file's units
    masked: Mask  # by the detector's mask or the frame's own
    valid_range: tuple[float, float]
    pixel_map: PixelMap
    frame: Frame

    @property
    def invalid(self) -> Mask:
        """The pixels that are masked or outside the valid range. This takes a pass over all of them."""
        return self.masked | ~is_valid(self.values, self.valid_range)


class PatternReader(ABC):
    """Reads the frames of an image file or a photon file as patterns. `open_patterns` makes one."""

    frames: FrameSource
    pixel_map: PixelMap  # of the first pattern that can be read
    first: Pattern  # likewise; only of images
    gain: float | None  # stated detector units per photon
    dtype: np.dtype[Any] = np.dtype(np.int64)  # holds the values of every pattern
    files: list[Path]
    parts: dict[str, set[Path]]  # as from `Run.parts`
    notes: list[str]
    geometry: GeometryFile | None = None
    saturation = math.inf  # the least value that is no true count, as far as the input says
    path: Path
    options: PatternOptions

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the input for itself, and keeps it open."""
        return open_patterns, (self.path, self.options, ExitStack())

    def __len__(self) -> int:
        return len(self.frames)

    @abstractmethod
    def read(self, index: int) -> Pattern:
        """Returns a pattern, or raises `UnreadableFrame`."""


def open_patterns(path: Path, options: PatternOptions, resources: ExitStack) -> PatternReader:
    """Opens a photon file or a run of images. It is closed with `resources`."""
    if options.detector and (
        options.images.geometry or options.images.beam_centre or options.setup.distance or options.setup.pixel_size
    ):
        raise InputError("--detector places every pixel: leave out --geom, --beam-centre, --distance and --pixel-size")
    source = _Photons(path, options, resources) if is_emc(path) else _Images(path, options, resources)
    source.path, source.options = path, options
    source.files += filter(None, (options.detector, options.images.mask))
    return source


def spread(count: int, most: int, stretch: int = 16) -> list[int]:
    """Returns up to `most` indices from all over a run, in stretches, as neighbours are often compressed together."""
    if count <= most:
        return list(range(count))
    stretch = min(stretch, most)
    starts = np.linspace(0, count - stretch, most // stretch).astype(int)
    return [int(start) + step for start in starts for step in range(stretch)]


def _dragonfly_map(detector: Path, options: PatternOptions, pixels: int) -> PixelMap:
    pixel_map = read_detector(detector, options.setup.wavelength)
    if len(pixel_map) != pixels:
        raise InputError(f"{detector} has {len(pixel_map):,} pixels, but the patterns have {pixels:,}")
    return pixel_map


class _Photons(PatternReader):
    def __init__(self, path: Path, options: PatternOptions, resources: ExitStack) -> None:
        self.frames = file = EmcFile(path, resources)
        if options.detector is None:
            raise InputError(f"{path} holds no geometry: give its Dragonfly detector file with --detector")
        self.pixel_map = _dragonfly_map(options.detector, options, file.pixels)
        self.gain, self.files, self.parts, self.notes = options.images.gain or 1.0, [path], {}, []
        if options.images.mask:
            bad, note = read_mask(options.images.mask, options.images)
            if bad.size != len(self.pixel_map):
                raise InputError(f"--mask has {bad.size:,} pixels, but the patterns have {len(self.pixel_map):,}")
            self.pixel_map = replace(self.pixel_map, bad=self.pixel_map.bad | bad.ravel())
            self.notes.append(note)

    def read(self, index: int) -> Pattern:
        frame = self.frames.read(index)
        return Pattern(frame.pixels[0], self.pixel_map.bad, Setup.valid_range, self.pixel_map, frame)


class _Images(PatternReader):
    def __init__(self, path: Path, options: PatternOptions, resources: ExitStack) -> None:
        self.frames = self._run = resources.enter_context(open_run([path], options.images))
        self._options = options
        self._mapped: tuple[FrameReader, PixelMap] | None = None
        self._latest: tuple[Any, PixelMap] | None = None
        self._told: dict[str, None] = {}
        self.parts = self._run.parts()
        self.files = [*self._run.files, *chain.from_iterable(self.parts.values())]
        first, frame = self._first_readable(path)
        self.gain, self.dtype, reader = frame.detector.gain, frame.pixels.dtype, self._run.reader(first)
        stated = (panel.numbers.get("max_adu") for panel in reader.geometry.panels)
        first_flag = np.nextafter(without_flags(frame.detector.valid_range, self.dtype)[1], math.inf, dtype=np.float64)
        self.saturation = min(filter(None, (*stated, reader.source.setup.saturation, float(first_flag))))
        masks = []
        for index in {first, *spread(len(self), MASK_SAMPLE, 1)}:
            with suppress(UnreadableFrame):
                masks.append(self.read(index).invalid)
        self.first = self.read(first)
        pixel_map = self.first.pixel_map
        always = np.all([mask for mask in masks if len(mask) == len(pixel_map)], axis=0)
        self.pixel_map = replace(pixel_map, bad=pixel_map.bad | always)
        self.notes = [*self._run.notes, *self._told]

    def _first_readable(self, path: Path) -> tuple[int, Frame]:
        for index in range(len(self)):
            try:
                frame, reader = self._run.read_with_reader(index)
            except UnreadableFrame as error:
                problem = error
                continue
            self._map_for(frame, reader)  # its refusal is of the whole run
            return index, frame
        raise InputError(f"no pattern of {path} can be read: {problem}")

    def _map_for(self, frame: Frame, reader: FrameReader) -> PixelMap:
        """Returns the map that goes with a reader. Each entry of a file has its own."""
        if (mapped := self._mapped) is None or mapped[0] is not reader:  # another thread may replace it meanwhile
            mapped = self._mapped = reader, self._new_map(frame.origin.file, reader)
        return mapped[1]

    def _new_map(self, file: str, reader: FrameReader) -> PixelMap:
        source = reader.source
        detector, options = reader.detector, self._options
        key: Any = detector
        if not options.detector:
            if reader.geometry.modules_unplaced:
                raise InputError(f"{file} has several modules: give their positions with --geom or --detector")
            try:
                geometry, setup = settle(reader.geometry, source.setup, source.beam_values(0), options.setup)
            except InputError as error:
                raise InputError(f"{file}: {error}") from error
            self.geometry = self.geometry or geometry
            key = detector, geometry, setup
            if not (reader.geometry.path or source.setup.panels or options.images.beam_centre or source.setup.beam):
                self._told["the beam is taken to meet the image's centre; if it does not, give --beam-centre"] = None
        if (latest := self._latest) and latest[0] == key:
            return latest[1]
        if options.detector:
            pixel_map = _dragonfly_map(options.detector, options, detector.shape[0] * detector.shape[1])
            bad = pixel_map.bad if detector.invalid is None else pixel_map.bad | detector.invalid.ravel()
            setup = Setup(wavelength=options.setup.wavelength or source.setup.wavelength)
            pixel_map = replace(pixel_map, bad=bad, setup=setup, shape=detector.shape)
        else:
            pixel_map = pixel_map_of(geometry, setup, detector.shape, detector.invalid)
        self._latest = key, pixel_map
        return pixel_map

    def read(self, index: int) -> Pattern:
        frame, reader = self._run.read_with_reader(index)
        own = frame.pixels.dtype
        if not np.can_cast(own, self.dtype) or (own.kind == "f") != (self.dtype.kind == "f"):  # likely in other units
            raise UnreadableFrame(f"{frame.origin.file} holds {own}, unlike the first file; classify it by itself")
        try:
            pixel_map = self._map_for(frame, reader)
        except InputError as error:
            raise UnreadableFrame(str(error)) from error
        masked = pixel_map.bad if frame.invalid is None else pixel_map.bad | frame.invalid.ravel()
        return Pattern(frame.pixels.ravel(), masked, valid_range(frame), pixel_map, frame)


def read_truth(path: Path, patterns: PatternReader) -> tuple[dict[int, bool], list[str]]:
    """Returns whether each labelled pattern is a single, by its index, and notes on labels that name no pattern."""
    run = LabelledFrames(patterns.files[0], map(patterns.frames.origin, range(len(patterns))), "single and other")
    notes = join_labels([run], [path], wanted="single")
    return {index: label == 1 for index, label in enumerate(run.labels.tolist()) if label != UNLABELLED}, notes
