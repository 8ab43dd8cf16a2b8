"""Fetches a finished run's results from the card, and refuses those that cannot be right."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from mpfast.backends.interface import KeyPoints, Patches, Thumbnail
from mpfast.errors import DeviceError
from mpfast.fpga import layout
from mpfast.fpga.interface import PATCH, RECORD, STATUS, Flag
from mpfast.fpga.runtimes.interface import Unit


class ResultBuffers(Protocol):
    """The buffers that a run wrote, or the parts of them that one order of a network kernel wrote."""

    @property
    def unit(self) -> Unit: ...

    def fetch(self, argument: str, size: int) -> layout.Bytes:
        """Returns the host's copy, whose first `size` bytes are now the card's."""


def read_counts(slot: ResultBuffers, statuses: int, capacity: int | None = None) -> list[int]:
    """Returns the count in each status. Raises `DeviceError` for any flag but a true overflow of `capacity`."""
    size, written, overflow = statuses * STATUS.itemsize, int(Flag.WRITTEN), int(Flag.OVERFLOW)
    status = slot.fetch("status", size)[:size].view(STATUS).tolist()
    for count, flags in status:
        if not flags & written:
            raise DeviceError(f"{slot.unit.name} finished without writing its status")
        if flags != written | (overflow if capacity is not None and count > capacity else 0):
            raise DeviceError(f"{slot.unit.name} gave the count {count} with the flags {Flag(flags).name}")
    return [count for count, _ in status]


def read_key_points(slot: ResultBuffers, frames: int, shape: tuple[int, ...], capacity: int) -> list[KeyPoints]:
    """Returns each frame's key points, once they are known to lie inside the frame and in raster order."""
    counts = read_counts(slot, frames, capacity)
    if max(counts) > shape[0] * shape[1]:
        raise DeviceError(f"{slot.unit.name} counted more key points than a frame has pixels")
    kept = [min(count, capacity) for count in counts]
    end = max((frame * capacity + count for frame, count in enumerate(kept) if count), default=0)
    host = slot.fetch("records", end * RECORD.itemsize)
    rooms = host[: frames * capacity * RECORD.itemsize].view(np.uint16).reshape(frames, capacity, 2)
    records = np.concatenate([rooms[frame, :count] for frame, count in enumerate(kept)])
    rows, columns = records.T
    if rows.max(initial=0) >= shape[0] or columns.max(initial=0) >= shape[1]:
        raise DeviceError(f"{slot.unit.name} gave a key point outside the frame")
    position = (np.arange(frames).repeat(kept) * shape[0] + rows) * shape[1] + columns
    if (position[1:] <= position[:-1]).any():
        raise DeviceError(f"{slot.unit.name} gave key points out of raster order")
    spans = pairwise(accumulate(kept, initial=0))
    return [KeyPoints(count, records[start:end]) for count, (start, end) in zip(counts, spans, strict=True)]


def read_patches(slot: ResultBuffers, lists: Sequence[KeyPoints]) -> list[Patches]:
    """Returns each frame's patches: one for every record in its list."""
    counts = [len(records) for _, records in lists]
    return layout.unpack_patches(slot.fetch("patches", sum(counts) * PATCH.itemsize), counts)


def read_thumbnails(slot: ResultBuffers, frames: int, shape: tuple[int, ...]) -> list[Thumbnail]:
    """Returns each frame's thumbnail, and refuses one that counts an impossible number of steps."""
    host = slot.fetch("thumbnails", frames * layout.thumbnail_type(shape).itemsize)
    thumbnails = layout.unpack_thumbnails(host, shape, frames)
    if any(thumbnail.steps > shape[0] * shape[1] for thumbnail in thumbnails):
        raise DeviceError(f"{slot.unit.name} counted more steps than a frame has pixels")
    return thumbnails
