"""The adaptive rule's first steps, subtraction and smoothing, a tile at a time, on lanes of 16 or of 32 bits.

The rule ignores a constant, so a lane holds the difference less a base, which makes it positive. A lane with its top
bit set is invalid. Sixteen bits are twice as fast, and exact for differences up to `NARROW_RANGE` above the base, or
under `LONE_RANGE` for a pixel among dim ones. A pixel beyond that is called a stray, and the tiles near it are done
again in 32 bits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_SIDE, DIFFERENCE_BIAS, INVALID, REACH, TILE_ROWS
from mpfast.backends.cpu.source import LANE_NUMBERS, LANES, KernelInput, fill, load, load_pixels
from mpfast.backends.cpu.thumbnail import crossed, make_thumbnail_tiles, small_sums
from mpfast.backends.interface import Plane
from mpfast.support.compiled import inlined, step
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import (
    add_saturating,
    any_set,
    convert,
    highest_bit,
    item,
    lane_bits,
    lane_bytes,
    loader,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    shuffler,
    signed,
    store,
    unsigned,
    where,
)

NARROW_RANGE = 1023  # four smoothed values then fit 16 bits
LONE_RANGE = 4095  # no step of the smoothing then overflows
MAX_BASE = 1 << 14
WIDE_INVALID = 0xFF000000  # negative however it is summed
HALO = REACH + 1  # how far a pixel's influence reaches
OWN_ROWS = TILE_ROWS - 2 * HALO  # of the levels that a band adds: the others reach into the next band too

# Rows overlap in memory: a new tile takes the place of one that is finished. So a band stays in the nearest cache.
STRIDE = 4 * LANES
SMOOTHED_ROWS = TILE_ROWS + 2 * REACH
ACROSS, PAIRS, CARRIED = 2 * REACH * LANES, (2 * REACH + 1) * LANES, (2 * REACH + 2) * LANES

load_two, widened = loader(2), shuffler([0, 1] * (LANES // 2))
two_on, between = shuffler(range(2, LANES + 2)), shuffler([*range(1, LANES), 2 * LANES - 2])


class Band(NamedTuple):
    """The working memory for one row of tiles, with the rows above and below that their arms reach."""

    smoothed: NDArray[Any]
    levels: NDArray[Any]
    rises: NDArray[Any]  # one tile's contrasts
    carried: NDArray[Any]  # for the tile below each: the last smoothed rows, and the state of the smoothing

    # For 16 bits: the base, and for each column of tiles, from -1 on, the top of the last band that a stray reaches.
    base: int
    strays: NDArray[np.int64]

    cells: Plane  # of the thumbnail
    shift: int


@inlined
def place(row: int, column: int) -> int:
    """Returns the index of a pixel in a band's arrays."""
    return row * STRIDE + 2 * LANES + column


@inlined
def is_narrow(band: Band) -> bool:
    """Says whether the band has 16-bit lanes. This is known when the code is compiled."""
    return bool(lane_bytes(band.smoothed) == 2)


@inlined
def invalid_lanes(band: Band) -> Any:
    return convert(fill(np.uint32(INVALID if is_narrow(band) else WIDE_INVALID)), band.smoothed.dtype)


@step
def new_band(tiles: int, lane: Any, base: int, strays: NDArray[np.int64], cells: Plane, shift: int) -> Band:
    """Allocates a band of so many tiles, with lanes of the type `lane`, aligned to a cache line."""
    size = place(SMOOTHED_ROWS, (tiles + 1) * LANES)
    memory = np.empty(3 * size + (tiles + 1) * CARRIED + CACHE_LINE, lane)
    memory = memory[-memory.ctypes.data % CACHE_LINE // memory.itemsize :]
    smoothed, levels, rises = memory[:size], memory[size : 2 * size], memory[2 * size : 3 * size]
    return Band(smoothed, levels, rises, memory[3 * size :], base, strays, cells, shift)


@inlined
def add(band: Band, a: Any, b: Any) -> Any:
    """Adds two vectors. A lane of the sum is invalid if either operand's is."""
    return add_saturating(a, b) if is_narrow(band) else a + b


@inlined
def pair(a: Any, b: Any) -> Any:
    """Adds two vectors, with a valid lane standing in for an invalid one. Two invalid lanes give an invalid sum.

    This works because an invalid lane is the greater one without a sign, and the lesser one with a sign.
    """
    return minimum(a, b) + unsigned(maximum(signed(a), signed(b)))


@inlined
def stands_as_levels(source: KernelInput, band: Band, top: int) -> bool:
    """Says whether the band at `top` can be smoothed straight from the pixels, without `subtract`.

    That holds for a counting detector's pixels. It never holds at the frame's first and last rows, because the loads
    would reach outside the frame.
    """
    return is_plain(source, band) and top >= 0 and top + HALO + TILE_ROWS < source.height


@inlined
def is_plain(source: KernelInput, band: Band) -> bool:
    return is_narrow(band) and source.only_masks and not band.base and source.max_valid == INVALID - 1


@inlined
def subtract(source: KernelInput, band: Band, top: int, start: int, column: int) -> None:
    """Stores a tile's differences, less the base, in `band.levels`. In 16 bits, strays become `LONE_RANGE`.

    It covers the rows that the tile above did not need: `TILE_ROWS` of them from `top + HALO` on, less the first
    `start`.
    """
    height, width, first = source.height, source.pixels.shape[1], top + HALO
    inside = range(max(start, -first), min(TILE_ROWS, height - first))
    if len(inside) < TILE_ROWS - start or not 0 <= column <= width - LANES:
        for row in range(TILE_ROWS):
            store(band.levels, place(row, column), invalid_lanes(band))
    if not -LANES < column < width:
        return
    column = max(min(column, width - LANES), 0)
    if source.background.size:  # each is compiled apart
        for row in inside:
            store(band.levels, place(row, column), difference(source, band, (first + row) * width + column, True))
    else:
        for row in inside:
            store(band.levels, place(row, column), difference(source, band, (first + row) * width + column, False))


@inlined
def difference(source: KernelInput, band: Band, at: int, has_background: bool) -> Any:
    """Returns one vector of what `subtract` stores."""
    pixels, kind = load_pixels(source, at), band.levels.dtype
    level, invalid = convert(pixels, kind) - band.base, pixels > source.max_valid
    if has_background:
        background = load(source.background, at)
        level, invalid = level - convert(background, kind), invalid | (background == INVALID)
        if is_narrow(band):  # from 2^15 on, the difference may wrap
            level = level | convert((pixels | background) & 1 << 15, kind)
    return where(invalid, invalid_lanes(band), minimum(level, LONE_RANGE) if is_narrow(band) else level)


@inlined
def note_strays(band: Band, top: int, column: int, upper_extent: Any, lower_extent: Any, most: int) -> bool:
    """Marks the tiles near any pixel whose extent has a bit that `most` lacks, and says whether there is one.

    The upper extent is that of the first `OWN_ROWS`, and the lower that of the rest.
    """
    strays = (upper_extent | lower_extent) & (INVALID - most)
    if not (is_narrow(band) and any_set(strays)):
        return False
    bits, last_band = lane_bits(strays > 0), top + TILE_ROWS * any_set(strays & lower_extent)
    for tile in range((column + lowest_bit(bits) - HALO) // LANES, (column + highest_bit(bits) + HALO) // LANES + 1):
        store(band.strays, tile + 1, max(item(band.strays, tile + 1), last_band))
    return True


@inlined
def smooth_row(band: Band, out: int, before: Any, level: Any, after: Any, above: Any, upper: Any) -> tuple[Any, Any]:
    """Stores the smoothed row that a new row of levels completes. Returns `above` and `upper` for the next row."""
    across = add(band, pair(before, level), pair(level, after))
    lower = pair(above, across)
    store(band.smoothed, out, add(band, upper, lower))
    return across, lower


@inlined
def pixels_about(source: KernelInput, at: int, masked: bool) -> tuple[Any, Any, Any]:
    """Returns the vectors at `at - 1`, `at` and `at + 1`. With a mask, shuffles cost less than six loads."""
    before = load_pixels(source, at - 1)
    if not masked:
        return before, load_pixels(source, at), load_pixels(source, at + 1)
    before, end = before | load(source.background, at - 1), at + LANES - 1
    two = load_two(source.pixels, end - source.first) | load_two(source.background, end)
    after = two_on(before, widened(two, two))
    return before, between(before, after), after


@inlined
def smooth_pixels(
    source: KernelInput, band: Band, top: int, column: int, above: Any, upper: Any, masked: bool, at_edge: bool
) -> tuple[Any, Any]:
    """Smooths a tile straight from its pixels, and sums its thumbnail cells while they are in registers."""
    width, kind, cells = source.pixels.shape[1], band.smoothed.dtype, band.cells
    columns, invalid, extent = load(LANE_NUMBERS, 0) + column, fill(np.uint16(INVALID)), fill(np.uint16(0))
    first, last = where(columns == 0, invalid, 0), where(columns >= width - 1, invalid, 0)
    beyond, whole = where(columns >= width, invalid, 0), column + LANES <= cells.shape[1] * CELL_SIDE
    for cell_top in range(0, TILE_ROWS, CELL_SIDE):
        earlier = upper_pairs = lower_pairs = invalid
        for row in range(CELL_SIDE):
            at, out = (top + HALO + cell_top + row) * width + column, place(2 * REACH + cell_top + row, column)
            before, level, after = pixels_about(source, at, masked)
            if at_edge:
                before, level, after = before | first, level | beyond, after | last
            lanes = convert(before, kind), convert(level, kind), convert(after, kind)
            (above, upper), extent = smooth_row(band, out, *lanes, above, upper), extent | (level + 1)
            if row % 2:
                pairs = add_saturating(minimum(earlier, crossed(level)), DIFFERENCE_BIAS * masked)
                upper_pairs, lower_pairs = lower_pairs, pairs
            earlier = level
        if whole:
            at = (top + HALO + cell_top) // CELL_SIDE * cells.shape[1] + column // CELL_SIDE
            prefetch(cells, at + LANES)
            store(cells, at, small_sums(upper_pairs, lower_pairs, band.shift))
    if note_strays(band, top, column, extent, extent, NARROW_RANGE) or not whole:
        make_thumbnail_tiles(source, top + HALO, column, column + LANES, band.shift, cells)
    return above, upper


@inlined
def smooth_levels(
    source: KernelInput, band: Band, top: int, start: int, column: int, above: Any, upper: Any
) -> tuple[Any, Any]:
    """Smooths a tile from the levels that `subtract` stored, and notes where the sums grow too great for 16 bits.

    A smoothed value is the sum of two halves, and four values fit if each half is under twice `LONE_RANGE`. A level of
    `LONE_RANGE` always reaches that. Beside the rows of `smooth_pixels`, which checks no sums, only half of it is safe.
    """
    extent = upper_extent = zeros = signed(convert(fill(np.uint16(0)), band.levels.dtype))
    for half in range(start, TILE_ROWS, OWN_ROWS):
        upper_extent, extent = extent, zeros
        for row in range(half, half + OWN_ROWS):
            at, out = place(row, column), place(2 * REACH + row, column)
            before, level, after = load(band.levels, at - 1), load(band.levels, at), load(band.levels, at + 1)
            above, upper = smooth_row(band, out, before, level, after, above, upper)
            extent = maximum(extent, signed(upper))
    most = LONE_RANGE if is_plain(source, band) else 2 * LONE_RANGE + 1
    note_strays(band, top, column, unsigned(upper_extent) + 2, unsigned(extent) + 2, most)  # 2 * LONE_RANGE is too much
    return above, upper


@inlined
def smooth(source: KernelInput, band: Band, top: int, start: int, column: int, from_pixels: bool) -> None:
    """Completes a tile's smoothed rows, either from the levels that `subtract` stored or straight from the pixels."""
    width, carried = source.pixels.shape[1], (column + LANES - 1) // LANES * CARRIED
    if not -LANES < column < width:
        for row in range(SMOOTHED_ROWS):
            store(band.smoothed, place(row, column), invalid_lanes(band))
        return
    for row in range(2 * REACH):
        store(band.smoothed, place(row, column), load(band.carried, carried + row * LANES))
    above, upper = load(band.carried, carried + ACROSS), load(band.carried, carried + PAIRS)
    if is_narrow(band) and from_pixels:
        given, masked = (source, band, top, column, above, upper), source.background.size > 0
        if not 0 < column < width - LANES:  # each of the three is compiled apart, without the steps that it can spare
            above, upper = smooth_pixels(*given, masked, True)
        else:
            above, upper = smooth_pixels(*given, True, False) if masked else smooth_pixels(*given, False, False)
    else:
        above, upper = smooth_levels(source, band, top, start, column, invalid_lanes(band) if start else above, upper)
    store(band.carried, carried + ACROSS, above)
    store(band.carried, carried + PAIRS, upper)
    for row in range(2 * REACH):
        store(band.carried, carried + row * LANES, load(band.smoothed, place(TILE_ROWS + row, column)))
