"""Reads whole chunks of a dataset past HDF5's filters, straight into the frame's memory.

HDF5 would decode each chunk into a buffer of its own, copy it from there, and hold its lock meanwhile.
"""

import math
from contextlib import suppress
from typing import Any

import h5py
import hdf5plugin  # (importing it registers the compression filters in this process)
import numpy as np
from zlib_ng import zlib_ng

from mpfast.frame import Chunk
from mpfast.readers.reading_lock import decoding
from mpfast.readers.source import Pixels, Shape

LEAST_DIRECT = 1 << 16  # bytes of a chunk; HDF5 is quicker with many small ones
_PLAIN = "plain"
_NUMBERS = "bBhHiIlLqQefd"  # NumPy's codes for integers and floats of up to 8 bytes
_LZ4 = 2  # among the bitshuffle filter's options
_COMPRESSIONS: dict[tuple[int, ...], str] = {
    (): _PLAIN,
    (hdf5plugin.BSHUF_ID,): "bslz4",
    (hdf5plugin.LZ4_ID,): "lz4",
    (h5py.h5z.FILTER_DEFLATE,): "gzip",
    (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE): "deflate",
}
_ABSENT = OSError, RuntimeError, ValueError, MemoryError  # the size that HDF5 gives for an absent chunk is arbitrary


def holds_native_numbers(dataset: Any) -> bool:
    """Tells whether the stored bytes are numbers as this machine has them."""
    dtype = dataset.dtype
    return bool(dtype.char in _NUMBERS and dtype.isnative and dataset.id.get_type() == h5py.h5t.py_create(dtype))


class DirectChunks:
    """The chunks of one dataset, each named by its first corner."""

    def __init__(self, dataset: Any, properties: Any) -> None:
        filters = [properties.get_filter(number) for number in range(properties.get_nfilters())]
        name = _COMPRESSIONS.get(tuple(code for code, *_ in filters))
        is_known = name != "bslz4" or filters[0][2][2:5:2] == (dataset.dtype.itemsize, _LZ4)
        self._id = dataset.id
        self._compression = name if is_known and dataset.chunks and holds_native_numbers(dataset) else None
        size = math.prod(dataset.chunks or ()) * dataset.dtype.itemsize
        self.can_fill = self._compression not in (None, "lz4") and size >= LEAST_DIRECT

    def compressed(self, corner: Shape) -> Chunk | None:
        """Returns a chunk as it is stored, if it is there and has a compression that `Chunk` can name."""
        if self._compression and self._compression != _PLAIN:
            with suppress(*_ABSENT):
                skipped_filters, packed = self._id.read_direct_chunk(corner)
                return None if skipped_filters else Chunk(self._compression, packed)
        return None

    def fill(self, corner: Shape, out: Pixels) -> bool:
        """Decodes a chunk into `out`, which is contiguous. Raises `ValueError` if the chunk is damaged.

        It returns False if the chunk is absent, or was stored without its filters. HDF5 must then read it.
        """
        if self._compression == _PLAIN:
            try:
                return len(self._id.read_direct_chunk(corner, out=out.data.cast("B"))[1]) == out.nbytes
            except _ABSENT:
                return False
        if chunk := self.compressed(corner):
            with decoding():
                _decode(chunk, out)
        return chunk is not None


def _decode(chunk: Chunk, out: Pixels) -> None:
    from mpfast.readers.hdf5.bitshuffle import decompress, join_bytes  # Numba is slow to import

    if chunk.compression == "bslz4":
        decompress(chunk.data, out.shape, out.dtype, lambda *_: out)
        return
    inflater = zlib_ng.decompressobj()
    try:
        plain = np.frombuffer(inflater.decompress(chunk.data, out.nbytes + 1), np.uint8)
    except zlib_ng.error as error:  # type: ignore[misc]  # its stub is wrong
        raise ValueError(error) from error
    if len(plain) != out.nbytes or not inflater.eof:
        raise ValueError("the deflated data are damaged")
    pixels = out.reshape(-1)
    if chunk.compression == "deflate":
        join_bytes(plain, pixels.view(f"u{out.itemsize}"))
    else:
        pixels.view(np.uint8)[:] = plain
