"""Compresses images into HDF5 chunks and writes those, so that any process can do the compressing."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import DTypeLike, NDArray
from zlib_ng import zlib_ng

from mpfast.results.cxi import DEFLATE_LEVEL

# By the names that a `Chunk` has. Only the first two are compressed here.
FILTERS: dict[str, Any] = {
    "bslz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "deflate": {"compression": DEFLATE_LEVEL, "shuffle": True},
    "gzip": {"compression": DEFLATE_LEVEL},
    "lz4": hdf5plugin.LZ4(),
    "plain": {},
}
NEED_NO_PLUGIN = ("deflate", "gzip", "plain")

# If HDF5_PLUGIN_PATH is set, HDF5 takes its filters from there, and those may be unable to make a dataset here.
for _name in "bshuf", "lz4":
    with suppress(RuntimeError):  # HDF5 will not let go of a filter while a dataset that uses it is open
        hdf5plugin.register(_name, force=True)


@dataclass(frozen=True)
class Waiting:
    """Stands for a chunk that is still in the input, or that lies at `place` in its block's file of the journal."""

    frame: int
    size: int
    place: int | None = None
    checksum: int = 0  # of one in the journal


WriteChunk = Callable[[h5py.Dataset, int, bytes | Waiting], None]


def write_chunk(dataset: h5py.Dataset, row: int, chunk: Any) -> None:
    """Writes a compressed image as one row of a stack."""
    dataset.id.write_direct_chunk((row, *[0] * (dataset.ndim - 1)), chunk)


def create_stack(
    file: h5py.File, path: str, shape: tuple[int, ...], dtype: DTypeLike, compression: str, rows: int = 0
) -> h5py.Dataset:
    """Creates a dataset of images that can grow, with a chunk for each image."""
    return file.create_dataset(
        path, (rows, *shape), dtype, chunks=(1, *shape), maxshape=(None, *shape), **FILTERS[compression]
    )


def compress(image: NDArray[Any], compression: str) -> bytes:
    """Returns an image as the chunk that HDF5 would make of it with one of the `FILTERS`."""
    if compression == "deflate":
        planes = np.ascontiguousarray(image).view(np.uint8).reshape(-1, image.itemsize).T  # HDF5's shuffle
        # Noise has no repeats to search for, so run-length matching packs it as tightly and takes less time.
        deflate = zlib_ng.compressobj(DEFLATE_LEVEL, strategy=zlib_ng.Z_RLE)
        return b"".join([*(deflate.compress(plane.copy().data) for plane in planes), deflate.flush()])
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        dataset = file.create_dataset("image", data=image, chunks=image.shape, **FILTERS[compression])
        return bytes(dataset.id.read_direct_chunk((0,) * image.ndim)[1])


def write_image(file: h5py.File, path: str, image: NDArray[Any]) -> h5py.Dataset:
    """Writes one image as a deflated dataset, which needs no plugin to read."""
    dataset = file.create_dataset(path, image.shape, image.dtype, chunks=image.shape, **FILTERS["deflate"])
    dataset.id.write_direct_chunk((0,) * image.ndim, compress(image, "deflate"))
    return dataset
