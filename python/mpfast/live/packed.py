"""Holds an array as it came over the wire. Its size is checked before any of it is decompressed."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import MAX_HEIGHT, MAX_WIDTH
from mpfast.readers.hdf5 import bitshuffle

MOST_FRAME_BYTES = 256 << 20
FRAMING = struct.Struct(">QI")  # of both HDF5 filters: the bytes in all, and in a block


@dataclass(frozen=True)
class Packed:
    """A frame's bytes, which may be compressed. Making or unpacking one that cannot be a frame raises `ValueError`."""

    shape: tuple[int, ...]  # rows and columns, or modules of them
    dtype: str
    codec: str  # "bslz4", "lz4", or empty
    data: bytes

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or min(self.shape) < 1:
            raise ValueError(f"a frame needs rows and columns, not the shape {self.shape}")
        if np.dtype(self.dtype).kind not in "uif" or np.dtype(self.dtype).itemsize > 8:
            raise ValueError(f"pixels must be integers or real numbers of up to 64 bits, not {np.dtype(self.dtype)}")
        if self.shape[-1] > MAX_WIDTH or math.prod(self.shape[:-1]) > MAX_HEIGHT or self.nbytes > MOST_FRAME_BYTES:
            limit = f"{MAX_HEIGHT} x {MAX_WIDTH} pixels and {MOST_FRAME_BYTES >> 20} MiB"
            raise ValueError(f"a frame of shape {self.shape} is past the limit of {limit}")
        if self.codec not in ("", "bslz4", "lz4"):
            raise ValueError(f"unknown compression {self.codec[:20]!r}")
        if self.codec and len(self.data) < FRAMING.size:
            raise ValueError("the compressed data are cut short")
        if (stated := FRAMING.unpack_from(self.data)[0] if self.codec else len(self.data)) != self.nbytes:
            raise ValueError(f"{stated} bytes of pixels do not fit the shape {self.shape}")

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> "Packed":
        """Copies an array without compressing it, since a source may fill the same array again."""
        native = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
        return cls(native.shape, native.dtype.str, "", native.tobytes())

    @classmethod
    def of_lz4_block(cls, shape: tuple[int, ...], dtype: str, data: bytes) -> "Packed":
        """Takes a bare LZ4 block, as Stream 1 sends it.

        It adds the framing of HDF5's filter, so that the frame can be saved as it is.
        """
        size = min(math.prod(shape) * np.dtype(dtype).itemsize, MOST_FRAME_BYTES)
        packed = cls(shape, dtype, "lz4", FRAMING.pack(size, size) + len(data).to_bytes(4, "big") + data)
        # To the filter, a block of this length is one that was left uncompressed.
        return cls(shape, dtype, "", _lz4_block(data, size)) if len(data) == size else packed

    @property
    def nbytes(self) -> int:
        """Returns the size of the pixels once they are unpacked."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def unpack(self, empty: Callable[..., NDArray[Any]] = np.empty) -> NDArray[Any]:
        """Returns the pixels, which may be read-only. `empty` provides the memory for a bitshuffled frame."""
        if self.codec == "bslz4":
            return bitshuffle.decompress(self.data, self.shape, np.dtype(self.dtype), empty)
        return np.frombuffer(_from_lz4(self.data) if self.codec else self.data, self.dtype).reshape(self.shape)


def _lz4_block(data: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(data, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise ValueError("the LZ4 data are damaged") from error


def _from_lz4(data: bytes) -> bytes:
    (total, block), place, pieces = FRAMING.unpack_from(data), FRAMING.size, []
    for start in range(0, total, block):
        size, stored = min(block, total - start), int.from_bytes(data[place : place + 4], "big")
        piece = data[place + 4 : place + 4 + stored]
        pieces.append(piece if stored == size else _lz4_block(piece, size))
        if len(pieces[-1]) != size:
            raise ValueError("the LZ4 data are cut short")
        place += 4 + stored
    return b"".join(pieces)
