"""Writes an HDF5 file with holes for its large chunks, which any number of processes can then fill."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mpfast.results.chunks import Waiting, write_chunk

PAGE = 4096  # machines that write to one page of a shared file may undo each other's bytes


class Hole(NamedTuple):
    """The place in a file at which a waiting chunk must be written."""

    path: Path
    offset: int
    chunk: Waiting


class FileWithHoles(io.BufferedRandom):
    """A file for h5py to write to. HDF5 cannot place a chunk without writing it, so this file skips that write."""

    def __init__(self, path: Path, holes: list[Hole]) -> None:
        super().__init__(io.FileIO(path, "w+"))
        self._path, self._holes = path, holes
        self._due: tuple[int, Waiting] | None = None  # by the address of its stand-in

    def write_chunk(self, dataset: h5py.Dataset, row: int, chunk: bytes | Waiting) -> None:
        """Writes a chunk, or leaves a hole for one that is `Waiting`."""
        if isinstance(chunk, bytes):
            return write_chunk(dataset, row, chunk)
        stand_in = np.empty(chunk.size, np.uint8)
        self._due = stand_in.ctypes.data, chunk
        write_chunk(dataset, row, stand_in)
        if self._due:
            raise OSError(f"HDF5 {h5py.version.hdf5_version} did not write a chunk from where it was given")

    def write(self, data: Any) -> int:
        if self._due and (np.frombuffer(data, np.uint8).ctypes.data, len(data)) == (self._due[0], self._due[1].size):
            self._holes.append(Hole(self._path, self.tell(), self._due[1]))
            self._due = None
            self.seek(len(data), io.SEEK_CUR)
            return len(data)
        return super().write(data)
