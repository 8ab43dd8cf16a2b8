"""Reads a block: a few frames from all over it first, then all of them in order."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

import numpy as np

from mpfast.backends.arithmetic import ADU_BITS
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, FrameSource
from mpfast.pipeline.blocks import LONG_BLOCK
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.support.threads import map_ahead

SOME_ROWS = 37  # a step that usually spares a look at the whole frame


def kind_of(frame: Frame) -> Hashable:
    """Returns the frame's kind, which is its detector and type. Frames of one kind share a calibration and a batch."""
    return frame.detector, frame.stored.dtype


def is_informative(frame: Frame | UnreadableFrame) -> bool:
    """Says whether a frame shows the detector's noise and units. An unreadable, flat or all-invalid one does not."""
    if isinstance(frame, UnreadableFrame) or not frame.is_at_hand():
        return False
    if frame.conversion and _varies_in_g0(frame):  # which spares converting it
        return True
    samples = (frame.pixels[rows][~invalid_pixels(frame, rows)] for rows in (np.s_[::SOME_ROWS], np.s_[:]))
    return any(values.size and values.min() < values.max() for values in samples)


def _varies_in_g0(raw: Frame) -> bool:
    values = raw.raw_pixels[::SOME_ROWS]
    wanted = (values > 0) & (values < 1 << ADU_BITS)
    for mask in raw.invalid, raw.detector.invalid:
        if mask is not None:
            wanted &= ~mask[::SOME_ROWS]
    values = values[wanted]
    return bool(values.size and values.min() < values.max())


class BlockReader:
    """Reads the frames of a block, and holds a few from all over it as `samples` for the calibration."""

    def __init__(self, frames: FrameSource, block: range, samples: int, threads: int = 1) -> None:
        """Reads the samples. Several `threads` need a source that can serve them all at once."""
        self.frames, self.block, self.threads = frames, block, threads
        self.samples: dict[int, Frame | UnreadableFrame | None] = {}
        self.samples |= (first := dict(self.read_all(self.spread(samples))))
        if not any(map(is_informative, first.values())):
            others = ((index, self.read(index)) for index in block)
            self.samples.update(islice(((index, frame) for index, frame in others if is_informative(frame)), samples))

    def read(self, index: int) -> Frame | UnreadableFrame:
        """Returns a frame, or the error that says why it cannot be read."""
        try:
            return self.samples.get(index) or self.frames.read(index)
        except UnreadableFrame as error:
            return error.with_traceback(None)

    def read_all(self, indices: Sequence[int]) -> Iterator[tuple[int, Frame | UnreadableFrame]]:
        """Yields each index with what `read` gives for it, in order. Several threads read ahead."""
        return zip(indices, map_ahead(self.read, indices, self.threads), strict=True)

    def spread(self, count: int) -> list[int]:
        """Returns up to `count` indices that are evenly spread over the block."""
        return sorted(set(np.linspace(self.block[0], self.block[-1], count).round().astype(int).tolist()))

    def like(self, frame: Frame, indices: list[int]) -> Iterator[tuple[int, Frame]]:
        """Yields those of these frames that can be read and are of the same kind as `frame`, with their indices."""
        for index, other in self.read_all(indices):
            if isinstance(other, Frame) and kind_of(other) == kind_of(frame):
                yield index, other

    def batches(
        self, stretch: range, size_for: Callable[[int], int], on_read: Callable[[int, Frame], None]
    ) -> Iterator[dict[int, Frame] | tuple[int, UnreadableFrame]]:
        """Yields the frames in order, in batches of one kind by their numbers, and each unreadable one by itself.

        `size_for` gives the length of a batch from a frame's bytes. If there are several threads, the one that has read
        a frame calls `on_read`.
        """

        def read(index: int) -> Frame | UnreadableFrame:
            if isinstance(frame := self.read(index), Frame) and self.threads > 1:
                on_read(index, frame)
            return frame

        batch, kind, size = dict[int, Frame](), None, 0
        if self.threads > 1 and len(stretch) >= LONG_BLOCK:
            # The first frame brings about the calibration. The samples' memory then serves for reading ahead.
            yield (
                (stretch[0], first)
                if isinstance(first := self.read(stretch[0]), UnreadableFrame)
                else {stretch[0]: first}
            )
            self.samples, stretch = dict.fromkeys(self.samples), stretch[1:]
            del first
        for index, frame in zip(stretch, map_ahead(read, stretch, self.threads), strict=True):
            if isinstance(frame, UnreadableFrame):
                yield index, frame
                continue
            if kind_of(frame) != kind:
                if batch:
                    yield batch
                batch, kind = {}, kind_of(frame)
                size = size_for(math.prod(frame.stored.shape) * frame.stored.dtype.itemsize)
            batch[index] = frame
            if len(batch) == size:
                yield batch
                batch = {}
        if batch:
            yield batch
