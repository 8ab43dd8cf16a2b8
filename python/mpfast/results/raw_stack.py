"""Saves the raw pixels of frames, with the calibrations that turned them into photons."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import h5py
import numpy as np

from mpfast.backends.arithmetic import STAGE_CODES
from mpfast.backends.interface import Conversion
from mpfast.readers.hdf5.checksums import CHECKSUM
from mpfast.results.chunks import Waiting, WriteChunk, compress, create_stack
from mpfast.results.cxi import append_rows

RAW = "/entry_1/raw_1"
MAPS = {"pedestals": Conversion.pedestals_in_adu, "adu_per_photon": Conversion.adu_per_photon}


@lru_cache(32)
def digest_of(conversion: Conversion) -> str:
    """Returns a digest by which a calibration is known."""
    return hashlib.sha256(conversion.pedestals.tobytes() + conversion.factors.tobytes()).hexdigest()


class RawStack:
    """Writes the raw frames of a CXI file, and each of their calibrations once. Call `finish` at the end."""

    def __init__(self, file: h5py.File, shape: tuple[int, ...], compression: str, write: WriteChunk) -> None:
        self._file, self._compression, self._write = file, compression, write
        self._pixels = create_stack(file, f"{RAW}/data", shape, np.uint16, compression)
        self._maps = {
            name: create_stack(file, f"{RAW}/{name}", (len(STAGE_CODES), *shape), np.float32, compression)
            for name in MAPS
        }
        self._known: dict[str, int] = {}
        self._used: list[int] = []
        self._checksums: list[int] = []

    def add(self, chunk: bytes | Waiting, digest: str, checksum: int, conversion: Callable[[], Any]) -> None:
        """Appends a raw frame. `conversion` is called only if its calibration's `digest` is new."""
        if digest not in self._known:
            self._known[digest], maps = len(self._known), conversion()
            for name, dataset in self._maps.items():
                self._append(dataset, compress(MAPS[name](maps), self._compression))
        self._append(self._pixels, chunk)
        self._used.append(self._known[digest])
        self._checksums.append(checksum)

    def finish(self) -> None:
        """Writes which calibration each frame used, and the frames' checksums."""
        append_rows(self._file, {f"{RAW}/calibration": np.array(self._used, np.int32)})
        append_rows(self._file, {f"{RAW}/{CHECKSUM}": np.array(self._checksums, np.uint64)})

    def _append(self, dataset: h5py.Dataset, chunk: bytes | Waiting) -> None:
        dataset.resize(len(dataset) + 1, axis=0)
        self._write(dataset, len(dataset) - 1, chunk)
