"""The CXI peak list of `peaks.h5` and `hits.cxi`, and the growing datasets that it is made of."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

import mpfast
from mpfast.errors import InputError
from mpfast.pipeline.result import STATISTICS, FrameResult
from mpfast.pipeline.verdict import Evidence
from mpfast.results import FORMAT_VERSION

PEAK_GROUP = "/entry_1/result_1"
PEAK_FIELDS = ("peakYPosRaw", "peakXPosRaw", "peakTotalIntensity", "peakSNR")
CXI_VERSION = 160
DEFLATE_LEVEL = 1  # deflate is the one filter that every HDF5 has; higher levels cost far more than they save

# Chunks that hold no peak are never written, so one crowded frame does not widen every row on disk.
CHUNK_FRAMES, CHUNK_PEAKS = 128, 32
TILE_PEAKS = 8192  # columns padded in memory at a time
BUFFER_FRAMES, BUFFER_PEAKS = 4096, 1 << 20


@contextmanager
def create_cxi(path: Path) -> Iterator[h5py.File]:
    # No chunk cache: a full disk must fail the write itself. HDF5 crashes at exit if it could not flush a cache.
    file = h5py.File(path, "w", libver=("earliest", "v108"), rdcc_nbytes=0)
    try:
        file.attrs.update(format_version=FORMAT_VERSION, mpfast_version=mpfast.__version__)
        file.create_dataset("cxi_version", data=[CXI_VERSION], dtype="i4", chunks=True)  # else it is cached too
        yield file
    except BaseException:
        with suppress(OSError, RuntimeError):  # the first error is the one to report
            file.close()
        raise
    file.close()


def read_evidence(path: Path, rows: slice = slice(None)) -> Evidence:
    """All that is needed to decide these frames of a `peaks.h5` again."""
    try:
        with h5py.File(path) as file:
            return evidence_in(file[PEAK_GROUP], rows)
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a peak list from `mpfast find`: {error}") from error


def evidence_in(group: h5py.Group, rows: slice) -> Evidence:
    doubtful = group["doubtful"][rows].astype(bool)
    strong_spots, coverage = (
        group[name][rows] if name in group else np.full(len(doubtful), getattr(FrameResult, name))
        for name in ("strong_spots", "coverage")  # which release 0.1.0 did not store
    )
    return Evidence(group["descriptor"][rows], group["statistics"][rows], doubtful, strong_spots, coverage)


def create_growing(
    group: h5py.Group, name: str, dtype: DTypeLike, chunks: tuple[int, ...], **more: Any
) -> h5py.Dataset:
    """A compressed dataset with no rows yet, whose rows have the shape of a chunk's."""
    more = {"maxshape": (None, *chunks[1:]), "shuffle": not np.dtype(dtype).hasobject} | more
    return group.create_dataset(name, (0, *chunks[1:]), dtype, chunks=chunks, compression=DEFLATE_LEVEL, **more)


class PeakList:
    """A row per frame, as wide as the most crowded one. Call `flush` at the end.

    `extras` are the paths and types of further datasets with one value a frame.
    """

    def __init__(self, file: h5py.File, regions: int, extras: Iterable[tuple[str, DTypeLike]] = ()) -> None:
        group = file.require_group(PEAK_GROUP)
        scalars: list[tuple[str, DTypeLike]] = [
            ("doubtful", "u1"),
            ("strong_spots", "i4"),
            ("coverage", "f4"),
            ("nPeaks", "i4"),
            ("decision", "S8"),
            ("score", "f4"),
        ]
        self._columns = [
            create_growing(group, "descriptor", np.int32, (BUFFER_FRAMES, regions)),
            create_growing(group, "statistics", np.float32, (BUFFER_FRAMES, len(STATISTICS))),
            *(create_growing(group, name, dtype, (BUFFER_FRAMES,)) for name, dtype in (*scalars, *extras)),
        ]
        self._fields = [
            create_growing(group, name, np.float32, (CHUNK_FRAMES, CHUNK_PEAKS), maxshape=(None, None))
            for name in PEAK_FIELDS
        ]
        self._width = 1  # CrystFEL cannot read a row of no columns
        self._waiting: list[FrameResult] = []
        self._waiting_rows: list[tuple[object, ...]] = []
        self._waiting_peaks = 0

    def add(self, result: FrameResult, *extras: object) -> None:
        self._waiting.append(result)
        evidence = result.descriptor, result.statistics, result.doubtful, result.strong_spots, result.coverage
        self._waiting_rows.append((*evidence, len(result.peaks), result.decision, result.score, *extras))
        self._waiting_peaks += len(result.peaks)
        if len(self._waiting) >= BUFFER_FRAMES or self._waiting_peaks >= BUFFER_PEAKS:
            self.flush()

    def flush(self) -> None:
        results, rows = self._waiting, self._waiting_rows
        if not results:
            return
        self._waiting, self._waiting_rows, self._waiting_peaks = [], [], 0
        first = len(self._columns[0])
        for dataset, values in zip(self._columns, zip(*rows, strict=True), strict=True):
            dataset.resize(first + len(rows), axis=0)
            dataset[first:] = np.asarray(values, dataset.dtype)
        self._width = max(self._width, *(len(result.peaks) for result in results))
        for dataset in self._fields:
            dataset.resize((first + len(results), self._width))
        for start in range(0, len(results), CHUNK_FRAMES):
            self._write_band(first + start, results[start : start + CHUNK_FRAMES])

    def _write_band(self, first: int, results: list[FrameResult]) -> None:
        width = max(len(result.peaks) for result in results)
        for left in range(0, width, TILE_PEAKS):
            columns = slice(left, min(left + TILE_PEAKS, width))
            tiles = np.zeros((len(PEAK_FIELDS), len(results), columns.stop - left), np.float32)
            for row, result in enumerate(results):
                if len(peaks := result.peaks[columns]):
                    tiles[:, row, : len(peaks)] = *peaks.T, result.intensities[columns], result.snr[columns]
            for dataset, tile in zip(self._fields, tiles, strict=True):
                dataset[first : first + len(results), columns] = tile
