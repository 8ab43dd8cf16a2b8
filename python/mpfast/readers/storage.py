"""Where a frame's pixels are stored, and which parts of a dataset `mpfast reduce` leaves out."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Box = tuple[range, ...]  # a contiguous range along each axis

UNSEARCHED, DROPPED, KEPT = 0, 1, 2  # where two frames share a cell, the higher number holds
MOST_CELLS = 1 << 30


class StoredBox(NamedTuple):
    """A part of an HDF5 dataset, or one record of another kind of file."""

    file: Path  # its real path
    dataset: str  # its address in the file, as `stored` gives it; empty outside HDF5
    shape: Shape  # of the whole dataset
    box: Box
    is_own: bool = True  # whether it holds nothing but this frame
    is_pixels: bool = True  # and not a mask, or another image that goes with them


class CellGrid:
    """A dataset cut into equal cells, each as large as one frame's part of it, with the fate of each cell."""

    def __init__(self, shape: Shape, cell: Shape) -> None:
        counts = [-(-length // side) for length, side in zip(shape, cell, strict=True)]
        if math.prod(counts) > MOST_CELLS:  # then it is one cell, which no single frame can drop
            cell, counts = shape, [1] * len(shape)
        self.shape, self.cell, self.fates = shape, cell, np.zeros(counts, np.uint8)

    def mark(self, box: Box, fate: int) -> None:
        """Gives a fate to the cells that a box touches. A box that is not made of whole cells is always kept."""
        sides = zip(box, self.cell, strict=True)
        is_whole = not any(side.start % length or len(side) % length for side, length in sides)
        fates = self._touched(box)
        np.maximum(fates, fate if is_whole else KEPT, out=fates)

    def merge(self, other: "CellGrid") -> None:
        """Adds the fates from another grid of the same dataset. Where they differ, the higher one holds."""
        if other.cell == self.cell:
            np.maximum(self.fates, other.fates, out=self.fates)
        else:
            for fate in DROPPED, KEPT:
                for box in other.boxes(other.fates == fate):
                    self.mark(box, fate)

    def is_dropped(self, box: Box) -> bool:
        """Says whether every cell that the box touches is dropped."""
        fates = self._touched(box)
        return bool(fates.size and fates.min() == fates.max() == DROPPED)

    def boxes(self, chosen: NDArray[np.bool_]) -> Iterator[Box]:
        """Yields the box of each `chosen` cell."""
        for place in np.argwhere(chosen).tolist():
            sides = zip(place, self.cell, self.shape, strict=True)
            yield tuple(range(at * side, min((at + 1) * side, length)) for at, side, length in sides)

    def dropped_runs(self) -> list[list[int]]:
        """Returns the start and the stop of each run of dropped cells, which are numbered in C order."""
        edges = np.flatnonzero(np.diff(self.fates.ravel() == DROPPED, prepend=False, append=False))
        return list(edges.reshape(-1, 2).tolist())

    def _touched(self, box: Box) -> NDArray[np.uint8]:
        sides = zip(box, self.cell, strict=True)
        return self.fates[tuple(slice(side.start // length, -(-side.stop // length)) for side, length in sides)]
