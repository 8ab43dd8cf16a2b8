"""The steps of one group of frames on one lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, PATCH_COLUMNS, PATCH_ROWS
from mpfast.backends.gpu import kernels
from mpfast.backends.gpu.kernels import COMPACT_THREADS, RUN, WARP, Variant, blocks
from mpfast.backends.gpu.lane import Lane
from mpfast.backends.gpu.resident import array_of
from mpfast.backends.interface import Conditioning, Exposure, KeyPoints, Patches, Search, Thumbnail, thumbnail_shape
from mpfast.errors import DeviceError

RECORD_BYTES = 4
ROWS_A_BLOCK = COMPACT_THREADS // WARP  # where a warp takes a row
LEVEL = np.dtype(np.uint16)

Kernels = Callable[[Variant | None, str], Any]


class Group:
    """Frames of one shape and type that are placed on the device, and are searched together.

    For raw frames, `conversions` holds the device's address of each one's conversion.
    """

    def __init__(
        self, lane: Lane, kernel: Kernels, frames: Sequence[Exposure], conversions: Sequence[int] = (), name: str = ""
    ) -> None:
        self._lane, self._kernel, self._conversions, self._name = lane, kernel, conversions, name
        first, self._count = frames[0].stored, len(frames)
        self._dtype, (self._height, self._width) = first.dtype, first.shape
        self.pitch = blocks(self._width, RUN) * RUN  # of the planes that the rules read, in pixels
        placed = lane.place([array for frame in frames for array in (array_of(frame), frame.invalid)], f"{name}pixels")
        self._pixels, self._masks = placed[::2], placed[1::2]

    def planes(self, conditioning: Conditioning) -> tuple[list[int], np.dtype[Any], int]:
        """Returns what the rules are to read: each frame's address, their type and the greatest valid value.

        Frames that the rules cannot read as they are get conditioned first.
        """
        limit = conditioning.raw_limit(self._dtype)
        aligned = self.pitch == self._width and not any(at % (self._dtype.itemsize * RUN) for at in self._pixels)
        if limit is not None and aligned and not any(self._masks):
            return self._pixels, self._dtype, limit
        return self.queue_levels(conditioning), LEVEL, conditioning.ceiling

    def queue_levels(self, conditioning: Conditioning) -> list[int]:
        """Queues the conversion or conditioning of the frames, and returns the addresses of the new planes.

        The rows of those planes are `pitch` pixels apart.
        """
        size, conversions = LEVEL.itemsize * self._height * self.pitch, self._conversions or [0] * self._count
        out = self._lane.device(f"{self._name}levels", self._count * size)
        table = self._lane.table(np.transpose([self._pixels, self._masks, conversions]), f"{self._name}exposures")
        fields = table, out, self._height, self._width, self.pitch, conditioning.scale, conditioning.offset
        layout = kernels.levels_layout(self._dtype)
        levels = np.array([(*fields, conditioning.ceiling, *conditioning.bounds(self._dtype))], layout)
        name = "convert" if self._conversions else "condition"
        self._launch(Variant(self._dtype.name), name, (blocks(self._height, ROWS_A_BLOCK), self._count), levels)
        return list(range(out, out + self._count * size, size))

    def queue_search(self, search: Search, background: int, capacity: int) -> None:
        """Queues the search, which lists up to `capacity` records for each frame.

        `background` is an address on the device, or 0 for none.
        """
        lane, count, height, words = self._lane, self._count, self._height, blocks(self._width, WARP)
        self._planes, dtype, max_valid = self.planes(search.conditioning)
        valid_padding = self.pitch > self._width and max_valid == INVALID and search.rule == "adaptive"
        self._variant, self._capacity = Variant(dtype.name, True, background != 0, valid_padding), capacity
        marks = lane.zeros("marks", 4 * count * height * words)
        row_counts = lane.zeros("row_counts", 4 * count * height)
        fields = lane.table(self._planes, "planes"), background, marks, row_counts, height, self._width, self.pitch
        limits = min(search.threshold, INVALID + 1), search.margin, max_valid
        self._search = np.array([(*fields, *limits)], kernels.SEARCH_LAYOUT)
        grid = blocks(self._width, kernels.BLOCK_COLUMNS), blocks(height, kernels.BLOCK_ROWS), count
        self._launch(self._variant, search.rule, grid, self._search, threads=kernels.SEARCH_THREADS)

        rows = np.uint64(row_counts), np.uint64(lane.device("row_starts", 4 * count * height))
        self._records = np.uint64(lane.device("records", RECORD_BYTES * count * capacity))
        self._launch(
            None, "scan", (count,), rows[0], np.int32(height), rows[1], np.uint64(lane.device("found", 4 * count))
        )
        arguments = np.uint64(marks), *rows, np.int32(height), np.int32(words), np.uint32(capacity), self._records
        self._launch(None, "scatter", (blocks(height, ROWS_A_BLOCK), count), *arguments)
        self._found = lane.fetch("found", 4 * count).view(np.uint32)

    def queue_thumbnails(self, shift: int) -> Callable[[], list[Thumbnail]]:
        """Queues the thumbnails, and returns the function that gives them once the lane has been waited for.

        `queue_search` must have been called.
        """
        lane, shape = self._lane, (self._count, *thumbnail_shape((self._height, self._width)))
        cells, steps = np.zeros(shape, LEVEL), np.zeros((*shape[:2], 2), np.uint32)
        if cells.size:
            out = np.uint64(lane.device("cells", cells.nbytes)), np.uint64(lane.device("steps", steps.nbytes))
            grid = blocks(shape[1], ROWS_A_BLOCK), self._count
            self._launch(self._variant, "thumbnail", grid, self._search, np.int32(shift), *out)
            cells = lane.fetch("cells", cells.nbytes).view(LEVEL).reshape(shape)
            steps = lane.fetch("steps", steps.nbytes).view(np.uint32).reshape(steps.shape)
        return lambda: [
            Thumbnail(own.copy(), *sums) for own, sums in zip(cells, steps.sum(1, np.int64).tolist(), strict=True)
        ]

    def queue_patches(self) -> Callable[[], list[Patches | None]]:
        """Queues the patches, and returns the function that gives them once the lane has been waited for.

        The search must have been waited for. A frame whose records did not fit gets None.
        """
        found, raw = self._counts(), bool(self._conversions)
        values, dtype, pitch = (self._planes, LEVEL, self.pitch) if raw else (self._pixels, self._dtype, self._width)
        counts = np.where(found <= self._capacity, found, 0)
        ends = np.cumsum(counts)
        patches: NDArray[Any] = np.empty((0, PATCH_ROWS, PATCH_COLUMNS), dtype)
        if size := int(ends[-1]) * PATCH_ROWS * PATCH_COLUMNS * dtype.itemsize:
            table = np.uint64(self._lane.table(np.transpose([values, ends - counts, counts]), "gatherings"))
            shape, out = (
                map(np.int32, (self._height, self._width, pitch)),
                np.uint64(self._lane.device("patches", size)),
            )
            arguments = table, *shape, self._records, np.uint32(self._capacity), out
            self._launch(Variant(dtype.name), "gather", (int(counts.max()), self._count), *arguments)
            patches = self._lane.fetch("patches", size).view(dtype).reshape(-1, PATCH_ROWS, PATCH_COLUMNS)
        return lambda: [
            own.copy() if len(own) == count else None
            for own, count in zip(np.split(patches, ends[:-1]), found, strict=True)
        ]

    def key_points(self) -> list[KeyPoints]:
        """Fetches and checks each frame's key points. The search must have been waited for.

        It fetches only as many records of each frame as the fullest frame has.
        """
        found = self._counts()
        most = min(int(found.max()), self._capacity)
        if not most:
            return [KeyPoints(count, np.empty((0, 2), np.uint16)) for count in found.tolist()]
        fetched = self._lane.fetch("records", RECORD_BYTES * most, len(found), RECORD_BYTES * self._capacity)
        self._lane.wait()
        records = fetched.view(np.uint16).reshape(len(found), most, 2)
        rows, columns, used = records[..., 0], records[..., 1], np.arange(most) < found[:, None]
        wrong = (rows >= self._height) | (columns >= self._width)
        wrong[:, 1:] |= np.diff(rows.astype(np.int64) << 16 | columns) <= 0
        if (wrong & used).any():
            raise DeviceError(f"{self._lane.name} gave records outside the frame or out of order")
        return [KeyPoints(count, own[:count].copy()) for count, own in zip(found.tolist(), records, strict=True)]

    def _counts(self) -> NDArray[np.int64]:
        if self._found.max() > self._height * self._width:
            raise DeviceError(f"{self._lane.name} counted more key points than pixels")
        return self._found.astype(np.int64)

    def _launch(
        self, variant: Variant | None, name: str, grid: tuple[int, ...], *arguments: Any, threads: int = COMPACT_THREADS
    ) -> None:
        """Queues a kernel on the lane. CuPy passes a NumPy array of one element by value, as a struct."""
        with self._lane.stream:
            self._kernel(variant, name)(grid, (threads,), arguments)
