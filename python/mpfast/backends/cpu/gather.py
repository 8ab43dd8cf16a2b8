"""Copies the patches out of a raw frame's levels, since those levels are not kept."""

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
from mpfast.backends.interface import Plane, Records
from mpfast.support.compiled import compiled
from mpfast.support.vector import loader, store

ROW_BYTES = 2 * PATCH_COLUMNS
load = loader(PATCH_COLUMNS)


@compiled
def gather(levels: Plane, records: Records, patches: NDArray[np.uint8], first: int) -> None:
    """Copies the patch of each key point into the bytes of `patches`, from patch number `first` on."""
    height, width = levels.shape
    for index in range(len(records)):
        top, left = records[index, 0] - PATCH_RADIUS, records[index, 1] - PATCH_RADIUS
        for row in range(top, top + PATCH_ROWS):
            at = ((first + index) * PATCH_ROWS + row - top) * ROW_BYTES
            if 0 <= row < height and 0 <= left <= width - PATCH_COLUMNS:
                store(patches, at, load(levels, row * width + left))
                continue
            for column in range(left, left + PATCH_COLUMNS):
                inside = 0 <= row < height and 0 <= column < width
                store(patches, at + 2 * (column - left), np.uint16(levels[row, column] if inside else INVALID))
