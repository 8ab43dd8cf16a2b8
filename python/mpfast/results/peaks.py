"""Writes and reads the CXI peak list of `peaks.h5` and `hits.cxi`."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.result import FrameResult
from mpfast.results.chunks import compress
from mpfast.results.columns import COUNTS, Columns
from mpfast.results.cxi import append_rows, create_growing
from mpfast.support.threads import map_now

PEAK_GROUP = "/entry_1/result_1"
UNFILTERED_GROUP = "/entry_1/unfiltered_1"  # all the peaks, where the user chose among them
POSITIONS = ("peakYPosRaw", "peakXPosRaw")
MEASURES = {"intensities": "peakTotalIntensity", "snr": "peakSNR", "sizes": "peakNPixels", "spacings": "peakResolution"}
PEAK_FIELDS = (*POSITIONS, *MEASURES.values())
STORED_FIELDS = [each for each in fields(FrameResult) if each.metadata]

# Chunks that hold no peak are never written, so one crowded frame does not widen every row on disk.
CHUNK_FRAMES, CHUNK_PEAKS = 128, 32
BUFFER_FRAMES, BUFFER_PEAKS = 4096, 1 << 20


class PeakList:
    """Writes a row for each frame, after any rows that the file already has. Call `flush` at the end.

    All rows are as wide as that of the frame with the most peaks.
    """

    def __init__(self, file: h5py.File, regions: int, group: str = PEAK_GROUP, threads: int = 1) -> None:
        self._file, self._group, self._threads = file, group, threads
        example = _datasets([FrameResult.unjudged("", regions, readable=False)], group)
        append_rows(file, {path: values[:0] for path, values in example.items()})
        self._fields = [
            file[group][name]
            if name in file[group]
            else create_growing(file[group], name, np.float32, (CHUNK_FRAMES, CHUNK_PEAKS), maxshape=(None, None))
            for name in PEAK_FIELDS
        ]
        self._width = (
            max(self._fields[0].shape[1], 1) if len(self._fields[0]) else 1
        )  # CrystFEL cannot read a row of no columns
        self._waiting: list[FrameResult] = []
        self._waiting_peaks = 0

    def add(self, result: FrameResult) -> None:
        self._waiting.append(result)
        self._waiting_peaks += len(result.peaks)
        full = len(self._waiting) >= BUFFER_FRAMES or self._waiting_peaks >= BUFFER_PEAKS
        if full and (len(self._fields[0]) + len(self._waiting)) % CHUNK_FRAMES == 0:
            self.flush()

    def extend(self, results: Sequence[FrameResult]) -> None:
        for result in results:
            self.add(result)

    def flush(self) -> None:
        """Writes the results that are waiting."""
        results, self._waiting, self._waiting_peaks, first = self._waiting, [], 0, len(self._fields[0])
        if not results:
            return
        append_rows(self._file, _datasets(results, self._group))
        self._width = max(self._width, *(len(result.peaks) for result in results))
        for dataset in self._fields:
            dataset.resize((first + len(results), self._width))
        if rest := results[: -first % CHUNK_FRAMES]:  # of a band that was begun earlier, which HDF5 must read again
            for dataset, tiles in zip(self._fields, _tiles(rest), strict=True):
                for number, tile in enumerate(tiles):
                    columns = range(self._width)[number * CHUNK_PEAKS :][:CHUNK_PEAKS]
                    dataset[first : first + len(rest), columns.start : columns.stop] = tile[: len(rest), : len(columns)]
            results, first = results[len(rest) :], first + len(rest)
        bands = [results[start : start + CHUNK_FRAMES] for start in range(0, len(results), CHUNK_FRAMES)]
        for number, chunks in enumerate(map_now(self._chunks, bands, self._threads)):
            for dataset, column, chunk in chunks:
                dataset.id.write_direct_chunk((first + number * CHUNK_FRAMES, column), chunk)

    def _chunks(self, results: list[FrameResult]) -> list[tuple[h5py.Dataset, int, bytes]]:
        """Returns the compressed chunks of one band of frames, each with its dataset and its first column."""
        return [
            (dataset, number * CHUNK_PEAKS, compress(tile, "deflate"))
            for dataset, tiles in zip(self._fields, _tiles(results), strict=True)
            for number, tile in enumerate(tiles)
        ]


def _tiles(results: list[FrameResult]) -> Iterator[NDArray[np.float32]]:
    """Yields, for each of the `PEAK_FIELDS`, the chunks of one band of frames from left to right."""
    counts = np.array([len(result.peaks) for result in results])
    rows, columns = np.repeat(np.arange(len(results)), counts), np.arange(counts.sum())
    columns -= np.repeat(counts.cumsum() - counts, counts)
    measures = (np.concatenate([getattr(result, name) for result in results]) for name in MEASURES)
    for values in (*np.concatenate([result.peaks for result in results]).T, *measures):
        tiles = np.zeros((-(-counts.max() // CHUNK_PEAKS), CHUNK_FRAMES, CHUNK_PEAKS), np.float32)
        tiles[columns // CHUNK_PEAKS, rows, columns % CHUNK_PEAKS] = values
        yield tiles


def _datasets(results: Sequence[FrameResult], group: str) -> dict[str, NDArray[Any]]:
    datasets = {"nPeaks": np.array([len(result.peaks) for result in results], np.int32)}
    for field in STORED_FIELDS if group == PEAK_GROUP else ():
        cells = (getattr(result, field.name) for result in results)
        values = np.array([-1 if cell is None else cell for cell in cells], field.metadata["dtype"])
        parts = field.metadata["datasets"]
        datasets |= dict(zip(parts, values.T, strict=True)) if parts else {field.name: values}
    return {f"{group}/{name}": values for name, values in datasets.items()}


def read_columns(group: h5py.Group, rows: slice) -> Columns:
    """Returns some rows of each stored field that the file has, except for the peaks."""
    columns: Columns = {}
    for field in STORED_FIELDS:
        if parts := field.metadata["datasets"]:
            columns[field.name] = np.column_stack([group[name][rows] for name in parts]).tolist()
        elif field.name in group and field.metadata["dtype"] == "i1":
            columns[field.name] = [None if cell < 0 else bool(cell) for cell in group[field.name][rows].tolist()]
        elif field.name in group:
            dtype = {"S": str, "u": bool}.get(field.metadata["dtype"][0], group[field.name].dtype)
            values = group[field.name][rows].astype(dtype)
            columns[field.name] = values.tolist() if values.ndim == 1 else values
    return columns


def read_peaks(group: h5py.Group, frames: range) -> Columns:
    """Returns the peaks of some frames without their padding, and the number of peaks in each frame."""
    measures = {field: name for field, name in MEASURES.items() if name in group}
    names, counts = (*POSITIONS, *measures.values()), group["nPeaks"][frames.start : frames.stop]
    bands = [np.empty((len(names), 0), np.float32)]
    for start in frames[::CHUNK_FRAMES]:
        own = counts[start - frames.start :][:CHUNK_FRAMES]
        padded = np.stack([group[name][start : start + len(own), : max(own.max(), 1)] for name in names])
        bands.append(padded[:, np.arange(padded.shape[2]) < own[:, None]])
    peaks = np.concatenate(bands, axis=1)
    return {COUNTS: counts, "peaks": peaks[:2].T} | dict(zip(measures, peaks[2:], strict=True))
