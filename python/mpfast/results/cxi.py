"""Creates HDF5 and CXI files whose datasets grow by a row for each frame."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

import mpfast
from mpfast.results import FORMAT_VERSION

CXI_VERSION = 160
DEFLATE_LEVEL = 1  # deflate is the one filter that every HDF5 has; higher levels cost far more than they save
TEXT = h5py.string_dtype()
CHUNK_ROWS, CHUNK_BYTES = 4096, 1 << 19


@contextmanager
def open_hdf5(path: Path | IO[bytes], mode: str, **options: Any) -> Iterator[h5py.File]:
    """Opens a file for writing, in such a way that a full disk fails the write itself."""
    # No chunk cache: a full disk must fail the write itself. HDF5 crashes at exit if it could not flush a cache.
    file = h5py.File(path, mode, libver=("earliest", "v110"), rdcc_nbytes=0, **options)
    try:
        yield file
    except BaseException:
        with suppress(OSError, RuntimeError):  # the first error is the one to report
            file.close()
        raise
    file.close()


@contextmanager
def create_hdf5(path: Path | IO[bytes], **options: Any) -> Iterator[h5py.File]:
    """Creates a file that states its format version and the release that wrote it."""
    with open_hdf5(path, "w", **options) as file:
        file.attrs.update(format_version=FORMAT_VERSION, mpfast_version=mpfast.__version__)
        yield file


@contextmanager
def create_cxi(path: Path | IO[bytes], **options: Any) -> Iterator[h5py.File]:
    """Creates a file that also states its CXI version."""
    with create_hdf5(path, **options) as file:
        file.create_dataset("cxi_version", data=[CXI_VERSION], dtype="i4", chunks=True)  # else it is cached too
        yield file


@contextmanager
def create_small(path: Path) -> Iterator[h5py.File]:
    """Creates a file in memory and then writes it out, since HDF5 would cache its small datasets."""
    image = io.BytesIO()
    with create_hdf5(image) as file:
        yield file
    path.write_bytes(image.getbuffer())


def create_growing(
    group: h5py.Group, name: str, dtype: DTypeLike, chunks: tuple[int, ...], **more: Any
) -> h5py.Dataset:
    """Creates a compressed dataset with no rows yet. Its rows have the shape of a chunk's rows."""
    more = {"maxshape": (None, *chunks[1:]), "shuffle": not np.dtype(dtype).hasobject} | more
    return group.create_dataset(name, (0, *chunks[1:]), dtype, chunks=chunks, compression=DEFLATE_LEVEL, **more)


def append_rows(file: h5py.File, rows: Mapping[str, NDArray[Any]]) -> None:
    """Adds to the dataset at each path. Its first rows, even if there are none, make it."""
    for path, values in rows.items():
        if (dataset := file.get(path)) is None:
            row_bytes = max(values.itemsize * int(np.prod(values.shape[1:])), 1)
            chunk = min(max(CHUNK_BYTES // row_bytes, 1), CHUNK_ROWS)
            dtype = TEXT if values.dtype.hasobject else values.dtype
            dataset = create_growing(file, path, dtype, (chunk, *values.shape[1:]))
        dataset.resize(len(dataset) + len(values), axis=0)
        dataset[len(dataset) - len(values) :] = values
