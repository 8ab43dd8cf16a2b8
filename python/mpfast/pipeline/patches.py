"""The surroundings of key points in the detector's own units, from a scan's patches or else from the frame."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
from mpfast.backends.interface import Exposure, Patches, Records, Search
from mpfast.compiled import compiled, inlined
from mpfast.vector import convert, filler, loader, prefetch, slider, store, where

LANES, RADIUS, ROWS = PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
SIZE = ROWS * LANES
SPARE = 2 * LANES  # after a patch, for loads that reach past it
AHEAD = 3  # patches
PATCHES_AT_ONCE = 256  # they stay in cache
LEVEL_RANGE = np.uint16(0), np.uint16(INVALID - 1)

CENTRE = RADIUS * LANES + RADIUS
DOWN, ACROSS = (offsets.ravel() for offsets in np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : LANES - RADIUS])
DISTANCE = np.hypot(DOWN, ACROSS)
CORE_RADIUS = 3.5

Patch = NDArray[np.float32]  # flat
load, fill = loader(LANES), filler(LANES)
from_left, from_right = slider(LANES - 1), slider(1)  # each lane's neighbour, given two vectors


class MaskedFrame(NamedTuple):
    """A frame with its masks and background. Arrays that do not apply are empty."""

    pixels: NDArray[Any]  # or only its patches, one below the other
    invalid: NDArray[np.uint8]
    background: NDArray[np.uint16]
    low: Any
    high: Any
    unit: float  # detector units in one of the pixels'
    step: float  # and in one of the background's
    width: int
    gathered: bool  # whether `pixels` are patches


def masked_frame(frame: Exposure, patches: Patches | None, search: Search) -> MaskedFrame:
    step, width = 1 / search.conditioning.scale, frame.stored.shape[1]
    values = frame if patches is None else Exposure(patches.reshape(-1, LANES), frame.invalid)
    arrays = values.arrays(search.background)
    if frame.conversion:
        return MaskedFrame(*arrays, *LEVEL_RANGE, step, step, width, True)
    return MaskedFrame(*arrays, *search.conditioning.bounds(frame.stored.dtype), 1.0, step, width, patches is not None)


@compiled
def aligned(size: int) -> NDArray[np.float32]:
    """Empty floats, whose vectors do not split cache lines."""
    memory = np.empty(size + LANES, np.float32)
    return memory[-(memory.ctypes.data // 4) % LANES :][:size]


@inlined
def floats(value: float | np.floating[Any]) -> Any:
    return fill(np.float32(value))


@inlined
def cut_pixel(frame: MaskedFrame, row: int, column: int, pixel: Any) -> np.float32:
    if not frame.low <= pixel <= frame.high or (frame.invalid.size and frame.invalid[row, column]):
        return np.float32(np.nan)
    level = np.float32(pixel) * np.float32(frame.unit)
    if not frame.background.size:
        return level
    background = frame.background[row, column]
    return np.float32(np.nan) if background == INVALID else level - np.float32(background) * np.float32(frame.step)


@inlined
def cut_row(frame: MaskedFrame, index: int, pixels: Any) -> Any:
    level = convert(pixels, np.float32) * floats(frame.unit)
    level = where((pixels >= frame.low) & (pixels <= frame.high), level, np.nan)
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
def cut(frame: MaskedFrame, number: int, row: int, column: int, panel: NDArray[np.int64], patch: Patch) -> None:
    """Invalid pixels, and those outside the panel's top, bottom, left and right, become NaN."""
    top, left = row - RADIUS, column - RADIUS
    down, across = (number * ROWS - top, -left) if frame.gathered else (0, 0)  # from the frame to `pixels`
    for start in range(SIZE, SIZE + SPARE, LANES):
        store(patch, start, floats(0))
    whole = left >= panel[2] and left + LANES <= panel[3]
    for y in range(top, top + ROWS):
        start = (y - top) * LANES
        if not panel[0] <= y < panel[1]:
            store(patch, start, floats(np.nan))
        elif whole:
            pixels = load(frame.pixels, (y + down) * frame.pixels.shape[1] + left + across)
            store(patch, start, cut_row(frame, y * frame.width + left, pixels))
        else:
            store(patch, start, floats(np.nan))
            for x in range(max(left, panel[2]), min(left + LANES, panel[3])):
                patch[start + x - left] = cut_pixel(frame, y, x, frame.pixels[y + down, x + across])


@compiled
def cut_patches(
    frame: MaskedFrame, records: Records, first: int, ignored: NDArray[np.int64], panels: NDArray[np.int64]
) -> tuple[NDArray[np.float32], Records, int]:
    """A patch a row, for some key points from the `first` on; those key points; and where to go on.

    `ignored` are sorted flat indices of pixels. `panels` has rows of top, bottom, left and right.
    """
    numbers, count = np.empty(PATCHES_AT_ONCE, np.int64), 0
    place = np.searchsorted(ignored, records[first, 0] * frame.width)
    number = first
    while number < len(records) and count < PATCHES_AT_ONCE:
        pixel = records[number, 0] * frame.width + records[number, 1]
        while place < len(ignored) and ignored[place] < pixel:
            place += 1
        numbers[count] = number
        count += place == len(ignored) or ignored[place] != pixel
        number += 1
    patches, kept = aligned(count * (SIZE + SPARE)).reshape(count, SIZE + SPARE), np.empty((count, 2), np.uint16)
    for index in range(count):
        row, column = records[numbers[index], 0] + 0, records[numbers[index], 1] + 0  # signed
        if index + AHEAD < count and not frame.gathered:  # the kernel has pushed most of it out of the nearer caches
            later = numbers[index + AHEAD]
            for y in range(-RADIUS, RADIUS + 1):
                prefetch(frame.pixels, (records[later, 0] + y) * frame.width + records[later, 1] - RADIUS)
                prefetch(frame.pixels, (records[later, 0] + y) * frame.width + records[later, 1] + RADIUS + 1)
        kept[index, 0], kept[index, 1] = row, column
        cut(frame, numbers[index], row, column, panels[panel_at(panels, row, column)], patches[index])
    return patches, kept, number
