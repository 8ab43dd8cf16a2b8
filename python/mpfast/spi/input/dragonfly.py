"""Dragonfly's detector files and `.emc` photon files, in their plain and HDF5 forms."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.frame import Frame, Origin
from mpfast.readers.hdf5.files import find_dataset
from mpfast.readers.source import Setup, full_path
from mpfast.spi.input.pixel_map import MAX_PIXELS, PixelMap
from mpfast.support.text_files import text_lines

LIMITS = {"pixels": MAX_PIXELS, "patterns": 1 << 27}
MAX_TEXT_BYTES = 512 << 20
HEADER_WORDS = 256
WORD = np.dtype("<i4")
SPARSE = 0
BAD = 2  # in a mask; 1 only keeps a pixel out of Dragonfly's search for orientations
COLUMNS = ("qx", "qy", "qz", "corr", "mask")
LISTS = ("place_ones", "place_multi", "count_multi")
STRIDE = 4096  # patterns whose places in the file are worked out together
_DAMAGE = (OSError, ValueError, TypeError, KeyError, RuntimeError, OverflowError)  # as h5py and NumPy report it

Words = NDArray[Any]


def read_detector(path: Path, wavelength: float | None) -> PixelMap:
    """Reads a Dragonfly detector file, in text or HDF5. It states no wavelength, so the caller gives that."""
    try:
        table, radius = _hdf5_detector(path) if h5py.is_hdf5(path) else _text_detector(path)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read as a Dragonfly detector file: {cause(error)[:300]}") from error
    if not 0 < radius < np.inf or not np.isin(table[:, 4], (0, 1, BAD)).all():
        raise InputError(f"{path}: ewald_rad must be positive, and each value of the mask 0, 1 or 2")
    bad = table[:, 4] == BAD
    with np.errstate(all="ignore"):
        directions, correction = table[:, :3] / radius + (0, 0, 1), table[:, 3]
        fits = (abs(np.linalg.norm(directions, axis=1) - 1) < 1e-3) & (correction > 0) & (correction < np.inf)
    if (wrong := np.flatnonzero(~fits & ~bad)).size:
        raise InputError(f"{path}: pixel {wrong[0]} is off the Ewald sphere of radius {radius:g}, or has no valid corr")
    if (~bad).sum() < 2:
        raise InputError(f"{path}: every pixel is masked")
    directions[~fits], correction[~fits] = (0, 0, 1), 0
    relative = np.minimum(correction / correction[~bad].max(), np.finfo(np.float32).max)
    return PixelMap(directions.astype(np.float32), relative.astype(np.float32), bad, Setup(wavelength=wavelength))


def _hdf5_detector(path: Path) -> tuple[NDArray[np.float64], float]:
    with h5py.File(path) as file:
        *columns, radius = (_dataset(file, name) for name in (*COLUMNS, "ewald_rad"))
        _check_count(columns[0].size, "pixels")
        if len({column.shape for column in columns}) > 1 or radius.size != 1:
            raise ValueError(f"{', '.join(COLUMNS)} must have one length, and ewald_rad one value")
        table = np.column_stack([column[()].ravel() for column in columns]).astype(np.float64)
        return table, float(np.ravel(radius[()])[0])


def _text_detector(path: Path) -> tuple[NDArray[np.float64], float]:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"it is past the limit of {MAX_TEXT_BYTES >> 20} MB for text; use the HDF5 form")
    rows = filter(None, (line.partition("#")[0].strip() for line in text_lines(path)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        header = next(rows, "").split()
        if len(header) != 3 or not header[0].isdecimal():
            raise ValueError("its first line must hold the number of pixels, detd and ewald_rad, in UTF-8")
        _check_count(count := int(header[0]), "pixels")
        table = np.loadtxt(rows, ndmin=2)
    if table.shape != (count, len(COLUMNS)):
        raise ValueError(f"it must have {count} rows of {' '.join(COLUMNS)}, not {len(table)} of {table.shape[1]}")
    return table, float(header[2])


def write_detector(path: Path, pixel_map: PixelMap, pitch: float | None = None, **more: Any) -> None:
    """Writes a Dragonfly detector file in HDF5, with `more` as further datasets.

    A voxel spans the angle `pitch`, which is by default that between neighbouring pixels.
    """
    radius = 1 / (pitch or pixel_map.pitch)
    q = (pixel_map.directions.astype(np.float64) - (0, 0, 1)) * radius
    columns = *q.T, pixel_map.correction.astype(np.float64), pixel_map.bad.astype(np.uint8) * BAD
    with h5py.File(path, "w") as file:
        file.update(dict(zip(COLUMNS, columns, strict=True)), detd=radius, ewald_rad=radius, **more)


def _dataset(file: Any, name: str) -> Any:
    if (dataset := find_dataset(file, name)) is None:
        raise ValueError(f"it has no dataset {name}")
    return dataset


def _check_count(count: int, things: str) -> None:
    if not 0 < count <= LIMITS[things]:
        raise ValueError(f"it states {count:,} {things}; the limit is 1 to {LIMITS[things]:,}")


def is_emc(path: Path) -> bool:
    """Says whether this is a photon file: by its content if it opens as HDF5, and otherwise by its name."""
    try:
        with h5py.File(path) as file:
            return "place_ones" in file
    except _DAMAGE:
        return path.suffix.lower() == ".emc"


class EmcFile:
    """A photon file, in which each pattern is a frame of one row. It is closed with `resources`."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        try:
            self._lists = _Hdf5Lists(path, resources) if h5py.is_hdf5(path) else _BinaryLists(path, resources)
        except _DAMAGE as error:
            raise InputError(f"{path} cannot be read as a Dragonfly photon file: {cause(error)}") from error
        self._name, self.pixels = full_path(path), self._lists.pixels
        self.detector = Detector.plain((1, self.pixels), gain=1.0)

    def __len__(self) -> int:
        return self._lists.patterns

    def origin(self, index: int) -> Origin:
        return Origin(self._name, index)

    def read(self, index: int) -> Frame:
        try:
            ones, places, counts = self._lists.read(index)
        except _DAMAGE as error:
            raise UnreadableFrame(str(error)) from error
        where = np.concatenate([ones, places])
        if where.size and not 0 <= where.min() <= where.max() < self.pixels:
            raise UnreadableFrame(f"a photon lies outside the {self.pixels} pixels")
        if len(places) != len(counts) or counts.min(initial=0) < 0:
            raise UnreadableFrame("count_multi is negative, or differs from place_multi in length")
        pattern = np.bincount(ones.astype(np.intp), minlength=self.pixels)
        np.add.at(pattern, places, counts.astype(pattern.dtype))
        return Frame(pattern[None], self.detector, origin=self.origin(index))


class _BinaryLists:
    """Reads the lists of a binary photon file. It remembers only where every `STRIDE`th pattern starts."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._file = resources.enter_context(path.open("rb"))
        self.patterns, self.pixels, kind = map(int, self._words(0, HEADER_WORDS)[:3])
        _check_count(self.patterns, "patterns")
        _check_count(self.pixels, "pixels")
        if kind != SPARSE:
            raise ValueError(f"it has frame type {kind}, and only the sparse type {SPARSE} is read")
        size = path.stat().st_size
        if size < (HEADER_WORDS + 2 * self.patterns) * WORD.itemsize:
            raise ValueError(f"it is too short for the {self.patterns:,} patterns that it states")
        sums = [self._lengths(first).sum(axis=1) for first in range(0, self.patterns, STRIDE)]
        self._before = np.cumsum([(0, 0), *sums], axis=0)
        ones, multi = self._before[-1].tolist()
        self._starts = np.cumsum([HEADER_WORDS + 2 * self.patterns, ones, multi, multi]).tolist()
        if size > (expected := self._starts[-1] * WORD.itemsize):
            raise ValueError(f"it has {size:,} bytes, but its header accounts for {expected:,}")
        self._edges = lru_cache(2)(self._edges_of)

    def _words(self, start: int, count: int) -> Words:
        content = os.pread(self._file.fileno(), count * WORD.itemsize, start * WORD.itemsize)  # threads share the file
        if len(content) < count * WORD.itemsize:
            raise ValueError("the file is truncated")
        return np.frombuffer(content, WORD)

    def _lengths(self, first: int) -> NDArray[np.int64]:
        count = min(STRIDE, self.patterns - first)
        lengths = np.array([self._words(HEADER_WORDS + at + first, count) for at in (0, self.patterns)], np.int64)
        if lengths.min() < 0 or lengths.max() > self.pixels:
            raise ValueError(f"a pattern lists a negative number of pixels, or more than all {self.pixels:,}")
        return lengths

    def _edges_of(self, stretch: int) -> NDArray[np.int64]:
        return np.column_stack([self._before[stretch], self._lengths(stretch * STRIDE)]).cumsum(axis=1)

    def read(self, event: int) -> tuple[Words, ...]:
        stretch, at = divmod(event, STRIDE)
        ones, multi = self._edges(stretch)[:, at : at + 2].tolist()
        spans = zip(self._starts, (ones, multi, multi), strict=False)
        return tuple(self._words(start + low, high - low) for start, (low, high) in spans)


class _Hdf5Lists:
    def __init__(self, path: Path, resources: ExitStack) -> None:
        file = resources.enter_context(h5py.File(path))
        self._lists, pixels = [_dataset(file, name) for name in LISTS], _dataset(file, "num_pix")
        for name, dataset in zip(LISTS, self._lists, strict=True):
            whole_numbers = np.dtype(h5py.check_vlen_dtype(dataset.dtype)).kind in "iu"
            if not whole_numbers or dataset.shape != (self._lists[0].size,):
                raise ValueError(f"{name} must hold a list of integers for each pattern")
        if pixels.size != 1:
            raise ValueError("num_pix must be one number")
        self.patterns, self.pixels = len(self._lists[0]), int(np.ravel(pixels[()])[0])
        _check_count(self.patterns, "patterns")
        _check_count(self.pixels, "pixels")

    def read(self, event: int) -> tuple[Words, ...]:
        return tuple(dataset[event] for dataset in self._lists)


@contextmanager
def writing_emc(path: Path, pixels: int) -> Iterator[Callable[[Words], None]]:
    """Writes a photon file, and gives the function that adds a pattern to it.

    The file's five lists follow one another, so each waits in a temporary file until the end.
    """

    def add(photons: Words) -> None:
        ones, multi = np.flatnonzero(photons == 1), np.flatnonzero(photons > 1)
        counts = np.minimum(photons[multi].astype(np.float64), np.iinfo(WORD).max)
        for part, values in zip(parts, (len(ones), len(multi), ones, multi, counts), strict=True):
            part.write(np.asarray(values, WORD).tobytes())

    with ExitStack() as files:
        parts = [files.enter_context(TemporaryFile(dir=path.parent)) for _ in range(5)]
        yield add
        header = np.zeros(HEADER_WORDS, WORD)
        header[:3] = parts[0].tell() // WORD.itemsize, pixels, SPARSE  # the first list has a word for each pattern
        with path.open("wb") as file:
            file.write(header.tobytes())
            for part in parts:
                part.seek(0)
                shutil.copyfileobj(part, file)
