"""Cuts the surroundings of key points out of a frame, in the detector's own units."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.interface import Exposure, Records, Search
from mpfast.compiled import compiled, inlined
from mpfast.vector import convert, filler, loader, prefetch, store, where

LANES = 16
RADIUS = 7
ROWS = 2 * RADIUS + 1  # each a vector wide, so the last column is spare
SIZE = ROWS * LANES
SPARE = 2 * LANES  # after a patch, for loads that reach past it
AHEAD = 2  # patches

Patch = NDArray[np.float32]  # flat
load, fill = loader(LANES), filler(LANES)


class MaskedFrame(NamedTuple):
    """A frame with its masks and background. Arrays that do not apply are empty."""

    pixels: NDArray[Any]
    invalid: NDArray[np.uint8]
    background: NDArray[np.uint16]
    low: Any
    high: Any
    step: float  # detector units in one of the background's


def masked_frame(frame: Exposure, search: Search) -> MaskedFrame:
    conditioning = search.conditioning
    low, high = conditioning.bounds(frame.pixels.dtype)
    return MaskedFrame(*frame.arrays(search.background), low, high, 1 / conditioning.scale)


@inlined
def floats(value: float | np.floating[Any]) -> Any:
    return fill(np.float32(value))


@inlined
def is_usable(frame: MaskedFrame, row: int, column: int) -> bool:
    if frame.invalid.size and frame.invalid[row, column]:
        return False
    if frame.background.size and frame.background[row, column] == INVALID:
        return False
    return bool(frame.low <= frame.pixels[row, column] <= frame.high)


@inlined
def cut_row(frame: MaskedFrame, index: int) -> Any:
    pixels = load(frame.pixels, index)
    level = where((pixels >= frame.low) & (pixels <= frame.high), convert(pixels, np.float32), np.nan)
    if frame.invalid.size:
        level = where(load(frame.invalid, index) == 0, level, np.nan)
    if frame.background.size:
        background = convert(load(frame.background, index), np.float32)
        level = where(background == INVALID, np.nan, level - background * floats(frame.step))
    return level


@inlined
def panel_at(panels: NDArray[Any], row: float, column: float) -> int:
    for index in range(len(panels) - 1):
        if panels[index, 0] <= row < panels[index, 1] and panels[index, 2] <= column < panels[index, 3]:
            return index
    return len(panels) - 1


@inlined
def cut(frame: MaskedFrame, row: int, column: int, panel: NDArray[np.int64], patch: Patch) -> None:
    """Invalid pixels, and those outside the panel's top, bottom, left and right, become NaN."""
    top, left = row - RADIUS, column - RADIUS
    for start in range(SIZE, SIZE + SPARE, LANES):
        store(patch, start, floats(0))
    whole = left >= panel[2] and left + LANES <= panel[3]
    for y in range(top, top + ROWS):
        start = (y - top) * LANES
        if not panel[0] <= y < panel[1]:
            store(patch, start, floats(np.nan))
        elif whole:
            store(patch, start, cut_row(frame, y * frame.pixels.shape[1] + left))
        else:
            for x in range(left, left + LANES):
                level = np.float32(np.nan)
                if panel[2] <= x < panel[3] and is_usable(frame, y, x):
                    level = np.float32(frame.pixels[y, x])
                    if frame.background.size:
                        level -= np.float32(frame.background[y, x]) * np.float32(frame.step)
                patch[start + x - left] = level


@compiled
def cut_patches(frame: MaskedFrame, records: Records, panels: NDArray[np.int64]) -> NDArray[np.float32]:
    """A patch a row. `panels` has rows of top, bottom, left and right."""
    patches = np.empty((len(records), SIZE + SPARE), np.float32)
    width = frame.pixels.shape[1]
    for index in range(len(records)):
        row, column = records[index, 0] + 0, records[index, 1] + 0  # signed
        if index + AHEAD < len(records):  # the kernel has pushed most of the frame out of the nearer caches
            for y in range(-RADIUS, RADIUS + 1):
                prefetch(frame.pixels, (records[index + AHEAD, 0] + y) * width + records[index + AHEAD, 1])
        cut(frame, row, column, panels[panel_at(panels, row, column)], patches[index])
    return patches
