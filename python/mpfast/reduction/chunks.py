"""Copies a large HDF5 dataset without its dropped cells, and compares such a copy with its original."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from h5py import h5d, h5o, h5p, h5s, h5z
from numpy.typing import NDArray

from mpfast.readers.hdf5.copying import is_filtered
from mpfast.readers.storage import DROPPED, Box, CellGrid, Shape
from mpfast.results.chunks import compress
from mpfast.results.cxi import DEFLATE_LEVEL
from mpfast.support.threads import map_now

CHUNK_BYTES = 1 << 20  # of a dataset that holds no frames
BATCH_BYTES = 32 << 20  # so many bytes are compressed at once
CACHE_BYTES, CACHE_SLOTS = 256 << 20, 100_003  # for an original whose chunks each span several frames
BITSHUFFLE_OWN_OPTIONS = 3  # the filter puts its version and the size of a pixel in front of those that it is given


class CopyDiffers(Exception):
    """What was read back from the disk is not what the original holds."""


def invalid_value(dtype: np.dtype[Any], flags_negatives: bool) -> Any:
    """Returns the value with which detectors of this pixel type mark a pixel that has no data."""
    if dtype.kind == "f":
        return np.nan
    return np.iinfo(dtype).max if dtype.kind == "u" else -1 if flags_negatives else np.iinfo(dtype).min


def written_chunks(dataset: Any) -> NDArray[np.bool_]:
    """Returns whether each chunk of a low-level dataset is in its file."""
    chunk = dataset.get_create_plist().get_chunk()
    written = np.zeros(_counts(dataset.shape, chunk), bool)

    def mark(stored: Any) -> None:
        place = tuple(at // side for at, side in zip(stored.chunk_offset, chunk, strict=True))
        if all(map(int.__lt__, place, written.shape)):
            written[place] = True

    dataset.chunk_iter(mark)
    return written


def _counts(shape: Shape, chunk: Shape) -> Shape:
    return tuple(-(-length // side) for length, side in zip(shape, chunk, strict=True))


class ChunkCopier:
    """Copies one dataset chunk by chunk, leaving out the dropped chunks, and can compare the copy with it.

    Chunks that are compressed already, and that each lie within one frame, are copied as they are. Any other dataset is
    cut into new chunks. Those are compressed with deflate, which every HDF5 program can read.
    """

    def __init__(self, dataset: Any, grid: CellGrid | None, flags_negatives: bool | None, threads: int) -> None:
        """`flags_negatives` is None for a dataset that holds no pixels, and so keeps its fill value."""
        self._threads, self._properties, self._shape = threads, dataset.get_create_plist(), dataset.shape
        self._grid, self._dataset = grid or CellGrid(self._shape, self._shape), dataset
        self._own = self._properties.get_chunk() if self._properties.get_layout() == h5d.CHUNKED else None
        self._written = written_chunks(dataset) if self._own else None
        sides = zip(self._own or self._shape, self._grid.cell, self._shape, strict=True)
        self._is_direct = is_filtered(dataset) and all(
            cell % side == 0 or cell >= length for side, cell, length in sides
        )
        self._chunk: Shape = self._own if self._own and self._is_direct else self._new_chunk(grid is not None)
        self._wanted, has_gaps = self._wanted_chunks()
        self._fill = h5py.Dataset(dataset).fillvalue
        if flags_negatives is not None and not has_gaps:  # a gap in the original must read as it did
            self._fill = invalid_value(dataset.dtype, flags_negatives)

    def _new_chunk(self, holds_frames: bool) -> Shape:
        """Returns the shape of a new chunk: one image if the dataset holds frames, or else up to `CHUNK_BYTES`."""
        if holds_frames:
            cell = self._grid.cell
            image = [axis for axis, side in enumerate(cell) if side > 1][-2:]
            return tuple(side if axis in image else 1 for axis, side in enumerate(cell))
        chunk, room = [], CHUNK_BYTES // self._dataset.dtype.itemsize
        for length in reversed(self._shape):
            chunk.append(min(length, max(room, 1)))
            room //= length
        return tuple(reversed(chunk))

    def _wanted_chunks(self) -> tuple[NDArray[np.bool_], bool]:
        """Returns which chunks the copy has, and whether the original lacks some that are not dropped."""
        starts = [np.arange(0, length, side) for length, side in zip(self._shape, self._chunk, strict=True)]
        cells = np.ix_(*(own // side for own, side in zip(starts, self._grid.cell, strict=True)))
        left = self._grid.fates[cells] != DROPPED
        written = self._written
        if written is None:
            written = np.array(bool(self._dataset.get_storage_size() or self._properties.get_external_count()))
        elif not self._is_direct and self._own:  # a new chunk is written if any of those that it overlaps was
            for axis, (first, side, own) in enumerate(zip(starts, self._chunk, self._own, strict=True)):
                before = np.insert(np.cumsum(written, axis), 0, 0, axis)
                last = (np.minimum(first + side, self._shape[axis]) - 1) // own
                written = before.take(last + 1, axis) > before.take(first // own, axis)
        return left & written, bool((left & ~written).any())

    def _boxes(self) -> Iterator[Box]:
        for number in np.flatnonzero(self._wanted):
            sides = zip(np.unravel_index(number, self._wanted.shape), self._chunk, self._shape, strict=True)
            yield tuple(range(int(at) * side, min((int(at) + 1) * side, length)) for at, side, length in sides)

    def _batches(self) -> Iterator[list[Box]]:
        boxes, count = self._boxes(), max(BATCH_BYTES // (math.prod(self._chunk) * self._dataset.dtype.itemsize), 1)
        return iter(lambda: list(itertools.islice(boxes, count)), [])

    def write(self, group: Any, name: bytes, advance: Callable[[float], None]) -> None:
        """Creates the copy as `name` in `group`. `advance` is told of the original's bytes as they are done."""
        copy = h5d.create(group, name, self._dataset.get_type().copy(), self._space(), self._creation())
        share = self._dataset.get_storage_size() / max(np.count_nonzero(self._wanted), 1)
        for boxes in self._batches():
            if self._is_direct:
                chunks = [self._dataset.read_direct_chunk(_corner(box)) for box in boxes]
            else:
                deflated = map_now(lambda own: compress(own, "deflate"), list(map(self._read, boxes)), self._threads)
                chunks = [(0, data) for data in deflated]
            for box, (skipped_filters, data) in zip(boxes, chunks, strict=True):
                copy.write_direct_chunk(_corner(box), data, skipped_filters)
            advance(share * len(boxes))

    def compare(self, copy: Any, advance: Callable[[float], None]) -> None:
        """Raises `CopyDiffers` unless the copy has exactly the wanted chunks, with the original's contents.

        HDF5 itself also decodes one chunk, since the right bytes may have been stored with a wrong filter.
        """
        if not np.array_equal(written_chunks(copy), self._wanted):
            raise CopyDiffers("it has other chunks")
        share = self._dataset.get_storage_size() / max(np.count_nonzero(self._wanted), 1)
        for boxes in self._batches():
            chunks = [copy.read_direct_chunk(_corner(box)) for box in boxes]
            if self._is_direct:
                is_equal = all(
                    self._dataset.read_direct_chunk(_corner(box)) == own for box, own in zip(boxes, chunks, strict=True)
                )
            else:
                is_equal = all(
                    map_now(_inflates_to, list(zip(chunks, map(self._read, boxes), strict=True)), self._threads)
                )
            if not is_equal:
                raise CopyDiffers("a chunk differs")
            advance(share * len(boxes))
        for box in itertools.islice(self._boxes(), 1):
            try:
                original = _read(self._dataset, box)
            except OSError:  # the original is damaged here, and so is its exact copy
                return
            if _read(copy, box).tobytes() != original.tobytes():
                raise CopyDiffers("a chunk does not decode to the original's values")

    def _space(self) -> Any:
        """Returns the copy's dataspace, which keeps the original's maximum shape only if that has chunks.

        HDF5 allows no chunk that is longer than a fixed axis, and a dataset without chunks cannot have grown.
        """
        return self._dataset.get_space() if self._own else h5s.create_simple(self._shape)

    def _creation(self) -> Any:
        """Returns a new creation property list for the copy.

        The original's own list cannot be used, since bitshuffle adds to its options whenever a dataset is made.
        """
        properties = h5p.create(h5p.DATASET_CREATE)
        properties.set_chunk(self._chunk)
        properties.set_obj_track_times(False)
        properties.set_fill_value(np.array(self._fill, self._dataset.dtype))
        if not self._is_direct:
            properties.set_shuffle()
            properties.set_deflate(DEFLATE_LEVEL)
        for number in range(self._properties.get_nfilters() if self._is_direct else 0):
            code, flags, options, _ = self._properties.get_filter(number)
            given = {hdf5plugin.BSHUF_ID: options[BITSHUFFLE_OWN_OPTIONS:], h5z.FILTER_SHUFFLE: ()}.get(code, options)
            properties.set_filter(code, flags, given)
        return properties

    def _read(self, box: Box) -> NDArray[Any]:
        """Returns a new chunk's values, with zeros where it reaches past the dataset's edge."""
        values = _read(self._dataset, box)
        padding = [(0, side - length) for side, length in zip(self._chunk, values.shape, strict=True)]
        return values if values.shape == self._chunk else np.pad(values, padding)


def with_chunk_cache(group: Any, name: bytes) -> Any:
    """Opens a member of a low-level group. A dataset keeps its latest chunks decoded."""
    if h5o.get_info(group, name).type != h5o.TYPE_DATASET:
        return h5o.open(group, name)
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_chunk_cache(CACHE_SLOTS, CACHE_BYTES, 1.0)
    return h5d.open(group, name, access)


def _corner(box: Box) -> Shape:
    return tuple(side.start for side in box)


def _read(dataset: Any, box: Box) -> NDArray[Any]:
    """Returns the values in the file's own type and byte order."""
    values, space = np.zeros(tuple(map(len, box)), dataset.dtype), dataset.get_space()
    space.select_hyperslab(_corner(box), values.shape)
    dataset.read(h5s.create_simple(values.shape), space, values, dataset.get_type())
    return values


def _inflates_to(pair: tuple[tuple[int, bytes], NDArray[Any]]) -> bool:
    """Tells whether a stored chunk, once inflated and unshuffled, holds these values."""
    (skipped_filters, data), values = pair
    try:
        planes = np.frombuffer(zlib.decompress(data, bufsize=values.nbytes), np.uint8)
    except zlib.error:
        return False
    shuffled = values.reshape(-1).view(np.uint8).reshape(-1, values.itemsize).T
    return (
        not skipped_filters
        and planes.size == values.nbytes
        and np.array_equal(planes.reshape(shuffled.shape), shuffled)
    )
