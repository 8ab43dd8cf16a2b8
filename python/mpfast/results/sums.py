"""Makes the summed images of a run's hits and of its blanks, which `powder.h5` holds.

Adding a frame takes several times as long as judging it, so only a sample of the frames is added. The sample depends
on nothing but the frames' numbers and decisions. It is therefore the same for any workers, and after `--resume`.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpfast.backends.interface import Conditioning, read_only
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, FrameSource
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.calibrate.conditioning import valid_range
from mpfast.pipeline.result import BlockResult
from mpfast.results.adding import add_frame
from mpfast.results.learned import MOST_SHAPES
from mpfast.results.powder import CLASSES

SUMS, SUMS_VERSION = "/entry_1/sums_1", 1

# These keep the cost at 1% to 2% of a run; `benchmarks/view.py` measures it. Each class has its own allowance.
FREE_PIXELS = 2_000_000  # that any run may add, since they take little time beside starting up
READING_PIXELS = 150_000  # take as long to add as it takes to begin reading a frame
FRAMES_FOR_A_SAMPLE = 500  # each so many frames of the run pay for one more
FULL_PACE_SAMPLES = 32  # beyond these the sample grows as a square root, since one process adds them for all workers
FREE_CELLS = 1_300_000  # a short run's images are binned to no more than these
FRAMES_FOR_FULL_SIZE = 16_384  # pay for making and writing images that are not binned

NO_FLAGS = np.zeros((0, 0), bool)


def sample_size(frames: ArrayLike, pixels: int) -> Any:
    """Returns how many hits, and how many blanks, are added in a run of so many frames of so many pixels."""
    paid = np.divide(frames, FRAMES_FOR_A_SAMPLE)
    return FREE_PIXELS / (pixels + READING_PIXELS) + np.minimum(paid, np.sqrt(paid * FULL_PACE_SAMPLES))


def binning_for(frames: int, pixels: int) -> int:
    """Returns the side of the squares of pixels that share a cell. It is a power of two, as most panels' sides are."""
    cells = max(FREE_CELLS, pixels * frames / FRAMES_FOR_FULL_SIZE)
    return 1 << max(math.ceil(math.log(pixels / cells, 4) - 1e-9), 0)


class SummedImage(NamedTuple):
    """A finished sum. Each cell has the sum of an average pixel in it, or NaN if none of its pixels was ever valid."""

    cells: NDArray[np.float32]
    binning: int
    frames: list[int]  # their numbers in the run

    @classmethod
    def read(cls, file: h5py.File, name: str) -> "SummedImage | None":
        """Returns the sum of the `hits` or the `blanks`, or None if the file has none."""
        if (stored := file.get(f"{SUMS}/{name}")) is None:
            return None
        if (version := file[SUMS].attrs["format_version"]) != SUMS_VERSION:
            raise ValueError(f"its summed images have format {version}, but this mpfast reads {SUMS_VERSION}")
        return cls(stored[()], int(stored.attrs["binning"]), file[f"{SUMS}/{name}_frames"][()].tolist())


class FrameSum:
    """Adds up frames of one shape."""

    def __init__(self, shape: tuple[int, int], binning: int) -> None:
        self.binning, self.frames = binning, list[int]()
        self._totals, self._counts = np.zeros((2, *(-(-side // binning) for side in shape)), np.float32)

    def take_up(self, earlier: SummedImage) -> None:
        """Goes on from a finished sum of the same binning, which must be 1."""
        known, self.frames = np.isfinite(earlier.cells), earlier.frames.copy()
        self._totals[known], self._counts[known] = earlier.cells[known], len(self.frames)

    def add(self, index: int, frame: Frame) -> None:
        """Adds the frame with this number. Flag values and its masked pixels are left out."""
        frame = frame.whole()
        pixels = frame.pixels
        pixels = pixels.astype(np.float32 if pixels.dtype.char == "e" else pixels.dtype.newbyteorder("="), copy=False)
        limits = Conditioning(valid_range=valid_range(frame)).bounds(pixels.dtype)
        masks = [mask for mask in (frame.invalid, frame.detector.invalid) if mask is not None] or [NO_FLAGS]
        invalid = masks[0] | masks[1] if len(masks) > 1 else masks[0]
        add_frame(read_only(pixels), *limits, read_only(invalid), self.binning, self._totals, self._counts)
        self.frames.append(index)

    def image(self) -> SummedImage:
        """Returns the sum. Where a pixel was invalid in some frames, its mean in the others stands in."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            cells = self._totals * (np.float32(len(self.frames)) / self._counts)
        return SummedImage(cells, self.binning, self.frames.copy())


class RunSums:
    """Chooses the sample as the blocks of a run come in order, and keeps a sum for each shape of frame and class."""

    def __init__(self) -> None:
        self._sums: dict[tuple[tuple[int, int], str], FrameSum] = {}

    def add(self, judged: BlockResult, source: FrameSource, saved: Collection[int] | None = None) -> None:
        """Adds a frame whenever its class has less than its share of the sample so far.

        A stream passes the offsets in the block of the frames that it `saved`, since no others can be read. Its length
        is unknown, so its share is that of a run which ends at the frame, or with the first block.
        """
        reached = np.asarray(judged.block) + 1
        length = np.maximum(reached, BLOCK_FRAMES) if saved is not None else len(source)
        for shape in dict.fromkeys(result.shape for result in judged.frames if result.readable):
            allowed = sample_size(length, math.prod(shape)) * reached / length
            binning = binning_for(0 if saved is not None else len(source), math.prod(shape))
            for name, decision in CLASSES.items():
                taken = len(own.frames) if (own := self._sums.get((shape, name))) else 0
                for offset in np.flatnonzero(allowed > taken).tolist():
                    result = judged.frames[offset]
                    is_due = result.decision == decision and result.shape == shape and allowed[offset] > taken
                    if is_due and (saved is None or offset in saved):
                        taken += self._add_frame(shape, name, binning, judged.block[offset], source)

    def _add_frame(self, shape: tuple[int, int], name: str, binning: int, index: int, source: FrameSource) -> bool:
        if (shape, name) not in self._sums and len(self._sums) >= MOST_SHAPES * len(CLASSES):
            return False
        with suppress(UnreadableFrame):
            if (frame := source.read(index)).detector.shape == shape:
                own = self._sums.get((shape, name)) or FrameSum(shape, binning)
                own.add(index, frame)
                self._sums[shape, name] = own
                return True
        return False

    def write(self, file: h5py.File, shape: tuple[int, int]) -> None:
        """Writes the sums of one shape. They are not compressed, which would take longer than making them."""
        group = file.create_group(SUMS)
        group.attrs["format_version"] = SUMS_VERSION
        for name in CLASSES:
            if own := self._sums.get((shape, name)):
                group.create_dataset(name, data=own.image().cells).attrs["binning"] = own.binning
                group[f"{name}_frames"] = np.array(own.frames, np.int64)
