"""Writes saved frames into a CXI file, with their masks, origins and per-shot values.

Whoever judges a block also packs its frames, so that the one process that writes only copies bytes.
"""

import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame, FrameSource, Origin, Values
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.readers.hdf5.checksums import CHECKSUM, checksum_of
from mpfast.results.chunks import NEED_NO_PLUGIN, Waiting, WriteChunk, compress, create_stack, write_chunk
from mpfast.results.cxi import append_rows
from mpfast.results.metadata import SavedMetadata
from mpfast.results.peaks import PEAK_GROUP
from mpfast.results.raw_stack import RAW, digest_of
from mpfast.results.value_columns import ValueColumns

DATA = "/entry_1/data_1/data"
MASK = "/entry_1/data_1/mask"
ORIGIN = "/entry_1/origin_1"
STORAGE = "/entry_1/storage_1"  # what virtual datasets are made of
OWN_PATHS = DATA, MASK, ORIGIN, RAW, STORAGE, PEAK_GROUP, "/cxi_version"
BUFFER_ROWS = 1024
STRIPE_PIXELS = 1 << 17  # they stay in cache
NO_PIXELS = np.empty(0, np.int64)

LearnedPixels = Callable[[], NDArray[np.int64]]  # flat indices


@dataclass(frozen=True)
class PackedFrame:
    """A frame that is ready to be saved, with its pixels and mask already compressed."""

    shape: tuple[int, ...]
    dtype: str
    geometry: str
    compression: str
    pixels: bytes | Waiting  # as an HDF5 chunk
    copied: bool  # whether that can be taken from the input again, without being compressed anew
    mask: bytes  # a bit for each pixel, deflated
    values: Values  # arrays or bytes
    weight: float = 1.0  # how many frames it stands for
    raw: bytes | Waiting = b""  # likewise a chunk, if the pixels were converted
    calibration: str = ""  # the digest of that conversion
    checksums: tuple[int, ...] = ()  # of the pixels, and of the raw ones
    has_metadata: bool = False

    @property
    def kind(self) -> object:
        """A value that is equal for all the frames that can share a file."""
        return self.shape, self.dtype, self.geometry, self.compression, bool(self.raw)


def pack(frame: Frame, deflate: bool = False, weight: float = 1.0) -> PackedFrame:
    """Compresses a frame for saving. Raises `UnreadableFrame` if its per-shot values cannot be read."""
    frame = frame.whole()
    pixels, chunk, compression = frame.pixels, frame.chunk(), "deflate" if deflate else "bslz4"
    copied = bool(chunk and not frame.conversion and (chunk.compression in NEED_NO_PLUGIN or not deflate))
    compression, data = chunk if chunk and copied else (compression, compress(pixels, compression))
    height = STRIPE_PIXELS // pixels.shape[1] // 8 * 8  # fills whole bytes
    stripes = (slice(top, top + height) for top in range(0, len(pixels), height))
    mask = _deflated(b"".join(np.packbits(invalid_pixels(frame, rows)).data for rows in stripes))
    values = {path: own if isinstance(own, bytes) else np.asarray(own) for path, own in frame.values().items()}
    raw = (compress(frame.raw_pixels, compression), digest_of(frame.conversion)) if frame.conversion else (b"", "")
    geometry = frame.crystfel_geometry()
    checksums = tuple(map(checksum_of, (pixels, frame.raw_pixels) if frame.conversion else (pixels,)))
    packed = PackedFrame(
        pixels.shape, pixels.dtype.str, geometry, compression, data, copied, mask, values, weight, *raw
    )
    return replace(packed, checksums=checksums, has_metadata=bool(frame.metadata))


@lru_cache(1)  # most frames have the mask of the one before
def _deflated(bits: bytes) -> bytes:
    return zlib.compress(bits, 1)


class MaskStack:
    """Writes a mask for each frame, which includes the pixels that were `learned` by then.

    As long as all the masks are alike, only one is stored, at the end.
    """

    def __init__(self, file: h5py.File, like: PackedFrame, learned: LearnedPixels) -> None:
        self._file, self._shape, self._learned = file, like.shape, learned
        self._compression = "deflate" if like.compression in NEED_NO_PLUGIN else "bslz4"
        self._dataset: h5py.Dataset | None = None
        self._count, self._common, self._latest = 0, self._bits(like.mask), like.mask
        self._chunk: tuple[bytes, NDArray[np.int64]] | None = None  # of the latest, and the learned pixels in it

    def add(self, mask: bytes) -> None:
        """Appends a frame's mask, as `PackedFrame` has it."""
        if mask != self._latest:
            if self._dataset is None:
                self._dataset = create_stack(self._file, MASK, self._shape, np.uint8, self._compression)
                for row in range(self._count):
                    self._write(self._dataset, row)
            self._common, self._latest, self._chunk = self._common & self._bits(mask), mask, None
        if self._dataset is not None:
            self._write(self._dataset, self._count)
        self._count += 1

    def common(self) -> NDArray[np.uint8]:
        """Returns the pixels that every frame masks."""
        return self._image(self._common)

    def finish(self) -> None:
        """Completes the dataset. If all the masks were alike, it is a virtual dataset that repeats one."""
        if self._dataset is None:
            path = MASK if self._count < 2 else f"{STORAGE}/mask"
            self._dataset = create_stack(self._file, path, self._shape, np.uint8, self._compression)
            self._write(self._dataset, 0)
            if path != MASK:
                # Readers go through all of a virtual dataset's mappings, so two short lists serve better than one.
                some = _repeated(self._dataset, f"{STORAGE}/masks", 1, math.isqrt(self._count))
                _repeated(some, MASK, len(some), self._count)
                self._count = 1
        self._dataset.resize(self._count, axis=0)

    def _write(self, dataset: h5py.Dataset, row: int) -> None:
        if row % BUFFER_ROWS == 0:
            dataset.resize(row + BUFFER_ROWS, axis=0)
        if self._chunk is None or self._chunk[1] is not self._learned():
            self._chunk = compress(self._image(self._bits(self._latest)), self._compression), self._learned()
        dataset.id.write_direct_chunk((row, 0, 0), self._chunk[0])

    def _bits(self, mask: bytes) -> NDArray[np.uint8]:
        return np.frombuffer(zlib.decompress(mask), np.uint8)

    def _image(self, bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
        image = np.unpackbits(bits, count=math.prod(self._shape))
        image[self._learned()] = 1
        return image.reshape(self._shape)


def _repeated(dataset: h5py.Dataset, path: str, period: int, rows: int) -> h5py.Dataset:
    """Creates a virtual dataset of so many `rows`, which repeats the first `period` rows of another."""
    shape = dataset.shape[1:]
    layout = h5py.VirtualLayout((rows, *shape), dataset.dtype)
    source = h5py.VirtualSource(".", dataset.name, (period, *shape))
    for start in range(0, rows, period):
        layout[start : start + period] = source[: rows - start]
    return dataset.file.create_virtual_dataset(path, layout, fillvalue=0)


class FrameStack:
    """Writes frames of one kind into a CXI file. Call `finish` at the end."""

    def __init__(
        self,
        file: h5py.File,
        like: PackedFrame,
        learned: LearnedPixels = lambda: NO_PIXELS,
        write: WriteChunk = write_chunk,
    ) -> None:
        self._write, self._kind = write, like.kind
        self._file, self._rows, self._count = file, list[Values](), 0
        self._pixels = create_stack(file, DATA, like.shape, like.dtype, like.compression)
        self.masks = MaskStack(file, like, learned)
        append_rows(file, {path: values[:0] for path, values in _stacked([_origin_row(0, Origin(), 0, 0)]).items()})
        self._columns, self._metadata = ValueColumns(file, OWN_PATHS), SavedMetadata(file)
        self._values: list[Values] = []

    def __len__(self) -> int:
        return self._count

    def add(self, source: FrameSource, index: int, frame: PackedFrame, more: Values | None = None) -> None:
        """Appends the frame with this number in the `source`. `more` has further values for its row, by their paths."""
        if frame.kind != self._kind:  # HDF5 takes any bytes as a chunk, and would give them back as wrong pixels
            raise ValueError(f"frame {index} was not packed like the other frames of its file")
        origin = source.origin(index)
        metadata = self._metadata.number_of(origin.file, partial(source.read, index)) if frame.has_metadata else -1
        if not self._rows:
            self._pixels.resize(self._count + BUFFER_ROWS, axis=0)  # which is slow, and takes no room
        self._write(self._pixels, self._count, frame.pixels)
        self.masks.add(frame.mask)
        self._count += 1
        self._values.append(frame.values)
        self._rows.append(_origin_row(index, origin, frame.checksums[0], metadata) | (more or {}))
        if len(self._rows) >= BUFFER_ROWS:
            self._flush()

    def finish(self) -> None:
        """Writes the rows that are waiting, and completes the datasets."""
        self._flush()
        self._pixels.resize(self._count, axis=0)
        self.masks.finish()
        self._metadata.lend_attributes(self._columns.places())

    def _flush(self) -> None:
        if self._rows:
            append_rows(self._file, _stacked(self._rows))
            self._columns.append(self._values)
            self._rows, self._values = [], []


def _origin_row(index: int, origin: Origin, checksum: int, metadata: int) -> Values:
    names = {"file": os.fsencode(origin.file), "crystfel_event": os.fsencode(origin.crystfel_event or "")}
    numbers = {"event": origin.event, "frame": index, CHECKSUM: np.uint64(checksum), "input": metadata}
    return {f"{ORIGIN}/{name}": value for name, value in (names | numbers).items()}


def _stacked(rows: list[Values]) -> dict[str, NDArray[Any]]:
    return {
        path: np.array([row[path] for row in rows], object if isinstance(first, bytes) else None)
        for path, first in rows[0].items()
    }
