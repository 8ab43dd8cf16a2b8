"""Cuts out the pixels around each key point, in detector units, from a scan's patches or else from the frame."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
from mpfast.backends.cpu.stored import StoredPixels, bounds_as, by_type, read_as, stored_pixels
from mpfast.backends.interface import Exposure, Patches, Records, Search
from mpfast.support.compiled import called, inlined, step
from mpfast.support.vector import convert, filler, loader, prefetch, shuffler, store, where

LANES, RADIUS, ROWS = PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
SIZE = ROWS * LANES
SPARE = 2 * LANES  # after a patch, for loads that reach past it
LEVEL_RANGE = 0, INVALID - 1

CENTRE = RADIUS * LANES + RADIUS
DOWN, ACROSS = (offsets.ravel() for offsets in np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : LANES - RADIUS])
DISTANCE = np.hypot(DOWN, ACROSS)
COLUMNS = ACROSS[:LANES].astype(np.float32)
CORE_RADIUS = 3.5

Patch = NDArray[np.float32]  # flat
load, fill = loader(LANES), filler(LANES)
# Each lane's neighbour, given two vectors.
from_left, from_right = (shuffler(range(first, first + LANES)) for first in (LANES - 1, 1))


class MaskedFrame(NamedTuple):
    """Holds a frame with its masks and background, in the form that compiled code takes."""

    stored: StoredPixels  # or only its patches, one below the other
    background: NDArray[np.uint16]  # empty if there is none
    unit: float  # detector units in one of the pixels'
    step: float  # and in one of the background's
    width: int
    gathered: bool  # whether patches are `stored`


def masked_frame(frame: Exposure, patches: Patches | None, search: Search) -> MaskedFrame:
    """Prepares a frame for measuring. If its scan has `patches`, the frame's own pixels are not touched."""
    level, width = 1 / search.conditioning.scale, frame.stored.shape[1]
    values = frame if patches is None else Exposure(patches.reshape(-1, LANES), frame.invalid)
    valid_range, unit = (LEVEL_RANGE, level) if frame.conversion else (search.conditioning.valid_range, 1.0)
    return MaskedFrame(stored_pixels(values, valid_range), search.plane, unit, level, width, patches is not None)


@step
def aligned(size: int) -> NDArray[np.float32]:
    """Returns an uninitialised array of floats, placed so that its vectors do not split cache lines."""
    memory = np.empty(size + LANES, np.float32)
    return memory[-(memory.ctypes.data // 4) % LANES :][:size]


@inlined
def floats(value: float | np.floating[Any]) -> Any:
    """Returns a vector that has this value in every lane."""
    return fill(np.float32(value))


@inlined
def under(frame: MaskedFrame, index: int) -> Any:
    """Returns a vector of the background in detector units, with NaN for masked pixels."""
    level = floats(0)
    if frame.background.size:
        background = convert(load(frame.background, index), np.float32)
        level = where(background == INVALID, np.nan, background * floats(frame.step))
    return where(load(frame.stored.invalid, index) == 0, level, np.nan) if frame.stored.invalid.size else level


@inlined
def within(index: int, size: int) -> int:
    """Returns the nearest index from which a whole vector can be loaded. A frame with a key point has one."""
    return min(max(index, 0), size - LANES)


@inlined
def moved(row: Any, lanes: int, patch: Patch) -> Any:
    """Shifts a vector that `within` made load so many `lanes` too early. The end of `patch` serves as scratch."""
    if not lanes:
        return row
    store(patch, SIZE + RADIUS, row)
    return load(patch, SIZE + RADIUS + min(max(lanes, -RADIUS), LANES - RADIUS))


@inlined
def panel_at(panels: NDArray[Any], row: float, column: float) -> int:
    """Returns the number of the panel that holds this place, or that of the last panel if none does."""
    for index in range(len(panels) - 1):
        if panels[index, 0] <= row < panels[index, 1] and panels[index, 2] <= column < panels[index, 3]:
            return index
    return len(panels) - 1


@inlined
def read_rows_as(stored: StoredPixels, pixel: Any, given: tuple[int, int, Patch]) -> None:
    """Copies a patch's rows from its `corner` on, with NaN for values that are out of bounds.

    Pixels outside the array get arbitrary values.
    """
    (corner, stride, patch), bounds, size = given, bounds_as(stored, pixel), stored.data.size // stored.itemsize
    for down in range(ROWS):
        at = within(corner + down * stride, size)
        values, valid = read_as(stored, pixel, at, bounds)
        store(patch, down * LANES, moved(where(valid, values, np.nan), corner + down * stride - at, patch))


read_rows = by_type(read_rows_as)


@called
def cut(frame: MaskedFrame, records: Records, number: int, panels: NDArray[np.int64], patch: Patch) -> None:
    """Fills `patch` with the pixels around one key point, less the background.

    Invalid pixels, and those of other panels, become NaN. Each row of `panels` is a top, bottom, left and right edge.
    """
    row, column = records[number, 0] + 0, records[number, 1] + 0  # signed
    corner, masked = (
        (row - RADIUS) * frame.width + column - RADIUS,
        max(frame.stored.invalid.size, frame.background.size),
    )
    read_rows(frame.stored, (number * SIZE, LANES, patch) if frame.gathered else (corner, frame.width, patch))
    panel, columns = panels[panel_at(panels, row, column)], load(COLUMNS, 0) + floats(column)
    inner = panel[0] + RADIUS <= row < panel[1] - RADIUS and panel[2] + RADIUS <= column <= panel[3] + RADIUS - LANES
    for down in range(0 if inner and not masked and frame.unit == 1 else ROWS):
        level, index = floats(np.nan), corner + down * frame.width
        if panel[0] <= row + down - RADIUS < panel[1]:
            level = load(patch, down * LANES) * floats(frame.unit)
            if masked:
                level = level - moved(under(frame, within(index, masked)), index - within(index, masked), patch)
        store(patch, down * LANES, where((columns >= panel[2]) & (columns < panel[3]), level, np.nan))
    for start in range(SIZE, SIZE + SPARE, LANES):
        store(patch, start, floats(0))


@inlined
def fetch_rows(array: NDArray[Any], corner: int, width: int, items: int) -> None:
    """Prefetches the rows of a patch. One pixel takes up so many of the array's `items`."""
    at, stride, last = corner * items, width * items, (LANES - 1) * items
    for _ in range(ROWS):
        prefetch(array, at)
        prefetch(array, at + last)
        at += stride


@inlined
def fetch(frame: MaskedFrame, records: Records, number: int) -> None:
    """Prefetches a key point's patch, since the kernel has pushed most of the frame out of the nearer caches."""
    corner = (records[number, 0] - RADIUS) * frame.width + records[number, 1] - RADIUS
    if not frame.gathered:
        fetch_rows(frame.stored.data, corner, frame.width, frame.stored.itemsize)
    if frame.background.size:
        fetch_rows(frame.background, corner, frame.width, 1)


@step
def wanted(records: Records, ignored: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    """Returns the numbers of the key points that are not on the `ignored` pixels, which are sorted flat indices."""
    numbers, count, place = np.empty(len(records), np.int64), 0, 0
    for number in range(len(records)):
        pixel = records[number, 0] * width + records[number, 1]
        while place < len(ignored) and ignored[place] < pixel:
            place += 1
        numbers[count] = number
        count += place == len(ignored) or ignored[place] != pixel
    return numbers[:count]
