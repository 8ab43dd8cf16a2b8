"""The adaptive rule's first steps, subtraction and smoothing, on lanes of 16 or of 32 bits.

The rule ignores a constant, so both hold the difference less a base, which makes it positive; a lane with its top bit
set is invalid. Sixteen bits are twice as fast, and exact for differences up to `NARROW_RANGE` above the base.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, REACH, TILE_ROWS
from mpfast.backends.cpu.source import LANES, KernelInput, fetch_ahead, fill, load
from mpfast.compiled import called, compiled, inlined
from mpfast.vector import (
    add_saturating,
    any_set,
    convert,
    highest_bit,
    lane_bits,
    lane_bytes,
    lowest_bit,
    maximum,
    minimum,
    signed,
    store,
    unsigned,
    where,
)

NARROW_RANGE = 1023  # four smoothed values then fit 16 bits
MAX_BASE = 1 << 14
WIDE_INVALID = 0xFF000000  # negative however it is summed
CACHE_LINE = 64
HALO = REACH + 1  # how far a pixel's influence reaches
SMOOTHED_ROWS = TILE_ROWS + 2 * REACH
LEVELS, ACROSS, PAIRS, SPARE = range(SMOOTHED_ROWS, SMOOTHED_ROWS + 4)


class Band(NamedTuple):
    """The smoothed rows of a band of tiles and its arms, three rows of the smoothing's state, and a spare tile."""

    lanes: NDArray[Any]
    stride: int

    # For 16 bits: the base, and for each column of tiles, from -1 on, the last row that was out of range nearby.
    base: int
    strays: NDArray[np.int64]


@inlined
def place(band: Band, row: int, column: int) -> int:
    return row * band.stride + 2 * LANES + column


@inlined
def is_narrow(band: Band) -> bool:
    return bool(lane_bytes(band.lanes) == 2)


@inlined
def invalid_lanes(band: Band) -> Any:
    return convert(fill(np.uint32(INVALID if is_narrow(band) else WIDE_INVALID)), band.lanes.dtype)


@compiled
def new_band(width: int, lane: Any, base: int, strays: NDArray[np.int64]) -> Band:
    stride = (-(-width // LANES) + 2 | 1) * LANES  # an odd number of vectors, so that rows do not share cache sets
    memory = np.empty(SPARE * stride + (TILE_ROWS + 4) * LANES, lane)
    band = Band(memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :], stride, base, strays)
    for row in range(SPARE + 1):  # all between the rows is invalid
        for at in range(max(place(band, row - 1, width), 0), place(band, row, 0), LANES):
            store(band.lanes, at, invalid_lanes(band))
    return band


@inlined
def add(band: Band, a: Any, b: Any) -> Any:
    """Invalid if either is."""
    return add_saturating(a, b) if is_narrow(band) else a + b


@inlined
def pair(band: Band, a: Any, b: Any) -> Any:
    """An invalid lane is greatest unsigned and least signed, so the other stands in for it."""
    return add(band, minimum(a, b), unsigned(maximum(signed(a), signed(b))))


@inlined
def subtract(source: KernelInput, band: Band, row: int, first: int, last: int) -> None:
    width, kind = source.pixels.shape[1], band.lanes.dtype
    if source.background.size:
        for start in range(first, last, LANES):
            column = min(start, width - LANES)
            fetch_ahead(source, row * width + column)
            pixels = load(source.pixels, row * width + column)
            background = load(source.background, row * width + column)
            level = convert(pixels, kind) - convert(background, kind) - band.base
            extent = level | convert((pixels | background) >> 5, kind)  # from 2^15 on, the difference may wrap
            keep(band, row, column, level, (pixels > source.max_valid) | (background == INVALID), extent)
    else:
        for start in range(first, last, LANES):
            column = min(start, width - LANES)
            fetch_ahead(source, row * width + column)
            pixels = load(source.pixels, row * width + column)
            level = convert(pixels, kind) - band.base
            keep(band, row, column, level, pixels > source.max_valid, level)


@inlined
def keep(band: Band, row: int, column: int, level: Any, invalid: Any, extent: Any) -> None:
    store(band.lanes, place(band, LEVELS, column), where(invalid, invalid_lanes(band), level))
    if is_narrow(band):
        note_strays(band, row, column, where(invalid, 0, extent))


@inlined
def note_strays(band: Band, row: int, column: int, extent: Any) -> None:
    """Marks the tiles near any pixel whose `extent` is too great for 16 bits."""
    strays = extent & (INVALID - NARROW_RANGE)
    if any_set(strays):
        bits = lane_bits(strays > 0)
        left = (column + lowest_bit(bits) - HALO) // LANES + 1
        right = (column + highest_bit(bits) + HALO) // LANES + 1
        band.strays[left] = band.strays[(left + right) // 2] = band.strays[right] = row


@inlined
def smooth(band: Band, levels: NDArray[Any], at: int, column: int, out: int) -> None:
    """Takes in a vector of a row's `levels`, and completes the smoothed row above it."""
    level = convert(load(levels, at), band.lanes.dtype)
    before, after = convert(load(levels, at - 1), band.lanes.dtype), convert(load(levels, at + 1), band.lanes.dtype)
    across = add(band, pair(band, before, level), pair(band, level, after))
    lower = pair(band, load(band.lanes, place(band, ACROSS, column)), across)
    store(band.lanes, place(band, out, column), add(band, load(band.lanes, place(band, PAIRS, column)), lower))
    store(band.lanes, place(band, ACROSS, column), across)
    store(band.lanes, place(band, PAIRS, column), lower)


@called
def smooth_band(source: KernelInput, band: Band, top: int, left: int, right: int, follows: bool) -> None:
    """Smooths what the tiles from `left` to `right` need. It `follows` if the band holds the same tiles above."""
    height, width = source.pixels.shape
    first, last = max(left - LANES // 2, 0), min(right + LANES // 2, width)
    # A counting detector's pixels are levels as they stand, and only the ends of its rows need a copy.
    as_they_stand = is_narrow(band) and not source.background.size and not band.base and source.max_valid == INVALID - 1
    inner_end = (width - 1) // LANES * LANES if as_they_stand else 0
    if follows:
        for at in range(place(band, 0, 0), place(band, 2 * REACH, 0), LANES):
            store(band.lanes, at, load(band.lanes, at + TILE_ROWS * band.stride))
    for row in range(top + HALO if follows else top - HALO, top + TILE_ROWS + HALO):
        start, out = first, max(row - 1 - top + REACH, 0)  # the first two rows only fill the state
        if not 0 <= row < height:
            for column in range(first, last, LANES):
                store(band.lanes, place(band, LEVELS, column), invalid_lanes(band))
        elif inner_end > LANES:
            subtract(source, band, row, 0, LANES + 1)
            subtract(source, band, row, inner_end - 1, last)
            extent = load(source.pixels, row * width) + 1
            for column in range(LANES, inner_end, LANES):
                fetch_ahead(source, row * width + column)
                extent = extent | (load(source.pixels, row * width + column) + 1)
                smooth(band, source.pixels, row * width + column, column, out)
            if any_set(extent & (INVALID - NARROW_RANGE)):
                for column in range(LANES, inner_end, LANES):
                    note_strays(band, row, column, load(source.pixels, row * width + column) + 1)
            smooth(band, band.lanes, place(band, LEVELS, 0), 0, out)
            start = inner_end
        else:
            subtract(source, band, row, first, last)
        for column in range(start, last, LANES):
            smooth(band, band.lanes, place(band, LEVELS, column), column, out)
