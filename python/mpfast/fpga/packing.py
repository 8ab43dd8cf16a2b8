"""Gets frames into the card's buffers at the speed of memory, in the layout of `layout.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.interface import Conditioning, Exposure, Plane, read_only
from mpfast.errors import DeviceError
from mpfast.fpga import layout
from mpfast.fpga.interface import STRIPE_BITS, KeypointKernel
from mpfast.fpga.layout import Bytes
from mpfast.support.compiled import compiled
from mpfast.support.vector import loader, store

PIECE = STRIPE_BITS // 8
NARROW_INVALID = 0xFF
load = loader(PIECE)


def is_conditioned(frame: Exposure, conditioning: Conditioning) -> bool:
    """Tells whether conditioning would leave this frame unchanged. To check is quicker than to condition."""
    unscaled = frame.pixels.dtype.char in "BH" and conditioning.scale == 1 and not conditioning.offset
    if frame.invalid is not None or not unscaled:
        return False
    low, high = map(int, conditioning.bounds(frame.pixels.dtype))
    return low == 0 and int(frame.pixels.max()) <= min(high, conditioning.ceiling)


def narrowed(plane: Plane, flagged: bool = True) -> Bytes:
    """Returns a plane as bytes for an 8-bit kernel, or raises `DeviceError` if a level does not fit.

    If `flagged` is set, the level 255 is reserved for invalid pixels.
    """
    greatest = int(plane.max(initial=0, where=plane != INVALID) if flagged else plane.max())
    if greatest > NARROW_INVALID - flagged:
        raise DeviceError(f"an 8-bit kernel cannot take the level {greatest}: use one with b16 in its name")
    return plane.astype(np.uint8)


def widened(levels: Bytes) -> Plane:
    """Turns 8-bit levels back into a plane, in which 255 becomes `INVALID`."""
    return np.where(levels == NARROW_INVALID, np.uint16(INVALID), levels)


def pack_frame(kernel: KeypointKernel, frame: NDArray[Any], stripes: Sequence[Bytes], index: int = 0) -> None:
    """Does what `layout.pack_frame` does, but in one pass, and leaves the padding as it was."""
    size = layout.stripe_bytes(kernel, frame.shape)
    rooms = tuple(stripe[index * size : (index + 1) * size].reshape(len(frame), -1) for stripe in stripes)
    rows = read_only(frame.astype(layout.pixel_type(kernel), copy=False)).view(np.uint8)
    if len(rooms) == 1:
        rooms[0][:, : rows.shape[1]] = rows
    else:
        _deal(rows, rooms)


@compiled
def _deal(rows: Bytes, rooms: tuple[Bytes, ...]) -> None:
    """Deals the bytes of each row out to the stripes in turn, `PIECE` bytes at a time."""
    height, width = rows.shape
    word = PIECE * len(rooms)
    for row in range(height):
        for stripe in range(len(rooms)):
            room = rooms[stripe]
            column, target = stripe * PIECE, 0
            while column + PIECE <= width:
                store(room, row * room.shape[1] + target, load(rows, row * width + column))
                column += word
                target += PIECE
            for byte in range(width - column):
                room[row, target + byte] = rows[row, column + byte]
