"""The adaptive rule, run on one band of tiles at a time. It uses 16-bit lanes, and 32 bits for tiles that need them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import (
    INVALID,
    MAX_CONTRAST,
    MEAN_SHIFT,
    NOISE_FRACTION_BITS,
    REACH,
    RECIPROCALS,
    TILE_ROWS,
)
from mpfast.backends.cpu.smooth import (
    HALO,
    MAX_BASE,
    NARROW_RANGE,
    OWN_ROWS,
    STRIDE,
    Band,
    add,
    is_narrow,
    new_band,
    pair,
    place,
    smooth,
    stands_as_levels,
    subtract,
)
from mpfast.backends.cpu.source import (
    FLOAT_BIAS,
    LANES,
    KernelInput,
    fill,
    load,
    load_pixels,
    logarithms,
    record,
)
from mpfast.backends.cpu.thumbnail import add_steps, make_thumbnail_tiles
from mpfast.backends.cpu.window import ScanInput, Upcoming, begin_fetch, fetch_lines, filled, moved_to, open_window
from mpfast.backends.interface import Plane, Records
from mpfast.support.compiled import called, compiled, inlined
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import (
    align_stack,
    any_set,
    convert,
    item,
    lane_bits,
    lane_sum,
    lowest_bit,
    maximum,
    minimum,
    signed,
    store,
    subtract_saturating,
    unsigned,
    where,
)

RECIPROCAL_TABLE = np.array(RECIPROCALS)
PROBES = 16
# Once more than one tile in `WIDE_SHARE` has had to be done again in 32 bits, the next bands use those throughout.
WIDE_SHARE = 3
WIDE_EXCESS = 24  # in that count, so that one spot on a narrow frame does not bring it about
WIDE_BANDS = 8
NONE_ABOVE = -1


class Marks(NamedTuple):
    """The settings that make a key point, and the key points that have been marked in the current band."""

    margin: int
    threshold: int
    bits: NDArray[np.uint32]  # for each row and tile, a bit for each column
    upcoming: Upcoming


@inlined
def contrast(band: Band, at: int) -> tuple[Any, Any]:
    """Returns the positive part of a vector's contrast, and its saturated magnitude, which is 0 where unknown."""
    lanes, down = band.smoothed, REACH * STRIDE
    centre = load(lanes, at)
    across = pair(load(lanes, at - REACH), load(lanes, at + REACH))
    along = pair(load(lanes, at - down), load(lanes, at + down))
    arms, fourfold = add(band, across, along), unsigned(maximum(signed(centre), 0)) << 2
    rise = subtract_saturating(fourfold, arms)
    magnitude = where(signed(centre | across | along) < 0, 0, rise | subtract_saturating(arms, fourfold))
    return rise, convert(minimum(magnitude, MAX_CONTRAST), np.uint16)


@inlined
def limit(level: int, threshold: int) -> int:
    """Returns the contrast that a key point must exceed, given the logarithm of the noise plus the margin."""
    one = 1 << NOISE_FRACTION_BITS
    return min((one + level % one << level // one >> NOISE_FRACTION_BITS) + threshold, MAX_CONTRAST - 1)


@inlined
def summit_bits(band: Band, at: int) -> int:
    """Returns a bit for each lane that no neighbour exceeds. Of equal neighbours, the last in raster order wins."""
    lanes, stride = band.smoothed, STRIDE
    earlier, later = signed(load(lanes, at - 1)), signed(load(lanes, at + 1))
    for step in range(-1, 2):
        earlier = maximum(earlier, signed(load(lanes, at - stride + step)))
        later = maximum(later, signed(load(lanes, at + stride + step)))
    centre = signed(load(lanes, at))
    bits: int = lane_bits((centre >= earlier) & (centre > later))
    return bits


@inlined
def measure_tile(source: KernelInput, band: Band, top: int, column: int, marks: Marks) -> int:
    """Stores a tile's contrasts in `band.rises`, and returns its limit, or `NONE_ABOVE` if none exceeds it."""
    total, width = fill(np.uint16(0)), source.pixels.shape[1]
    highest = convert(total, band.smoothed.dtype)
    ahead = begin_fetch(marks.upcoming, source, (top + TILE_ROWS + HALO) * width + column * TILE_ROWS)
    for row in range(0, TILE_ROWS, 2):
        fetch_lines(marks.upcoming.data, ahead + row * CACHE_LINE, 2)
        at = place(REACH + row, column)
        (even, magnitude), odd = contrast(band, at), contrast(band, at + STRIDE)[0]
        store(band.rises, row * LANES, even)
        store(band.rises, (row + 1) * LANES, odd)
        highest = maximum(highest, maximum(even, odd))
        total = total + logarithms(magnitude)
    # A lane's eight logarithms add up to less than 2^11, so the biases in its total count its samples that are not 0.
    samples = lane_sum((total + TILE_ROWS // 2 * ((1 << 11) - FLOAT_BIAS)) >> 11)
    noise = (lane_sum(total) - samples * FLOAT_BIAS & 0xFFFF) * RECIPROCAL_TABLE[samples] >> MEAN_SHIFT
    least = limit(noise + marks.margin, marks.threshold)
    return least if lane_bits(highest > least) else NONE_ABOVE


@inlined
def mark_tile(band: Band, column: int, least: int, marks: Marks) -> None:
    """Marks the summits of the tile just measured whose contrast exceeds `least`."""
    rows = 0
    for row in range(TILE_ROWS):
        rows |= (lane_bits(load(band.rises, row * LANES) > least) != 0) << row
    while rows:
        row, rows = lowest_bit(rows), rows & (rows - 1)
        above = lane_bits(load(band.rises, row * LANES) > least)
        marks.bits[row, column // LANES] = above & summit_bits(band, place(REACH + row, column))


@called
def sweep(source: KernelInput, band: Band, top: int, left: int, right: int, follows: bool, marks: Marks) -> None:
    """Marks the key points in a band's tiles from column `left` to `right`. A 16-bit sweep skips tiles with strays.

    `follows` says that the band last swept the tiles above these, so their last rows need not be smoothed again.
    """
    align_stack(0)
    # A few tiles in 32 bits are smoothed half a tile out of step, so that their arms take one more tile and not two.
    lag = 0 if is_narrow(band) else LANES // 2
    for own in range(top if follows else top - TILE_ROWS, top + 1, TILE_ROWS):
        start = 0 if own == top else OWN_ROWS
        from_pixels = own == top and stands_as_levels(source, band, top)
        # Each step runs one tile behind the step before it. It needs that step's next tile, or would otherwise have to
        # wait for its last sum.
        least = NONE_ABOVE
        for column in range(left - LANES, right + 2 * LANES, LANES):
            if not from_pixels and left - LANES <= column - lag and column <= right:
                subtract(source, band, own, start, column - lag)
            if column - lag >= left:
                smooth(source, band, own, start, column - lag - LANES, from_pixels)
            tile = column // LANES - 2
            if least != NONE_ABOVE:
                mark_tile(band, (tile - 1) * LANES, least, marks)
            least = NONE_ABOVE
            if own == top and tile * LANES >= left and not (is_narrow(band) and item(band.strays, tile + 1) >= top):
                least = measure_tile(source, band, top, tile * LANES, marks)
        if least != NONE_ABOVE:
            mark_tile(band, right - LANES, least, marks)


@inlined
def take_marks(marks: Marks, top: int, records: Records, found: int) -> int:
    """Records the band's key points in raster order, clears their marks, and returns the new count."""
    rows = 0
    for first in range(0, marks.bits.shape[1], LANES):
        for row in range(TILE_ROWS):
            rows |= any_set(load(marks.bits, row * marks.bits.shape[1] + first)) << row
    while rows:
        row, rows = lowest_bit(rows), rows & (rows - 1)
        for first in range(0, marks.bits.shape[1], LANES):
            tiles = lane_bits(load(marks.bits, row * marks.bits.shape[1] + first) > 0)
            while tiles:
                tile, tiles = first + lowest_bit(tiles), tiles & (tiles - 1)
                bits, marks.bits[row, tile] = marks.bits[row, tile] + 0, 0  # signed
                while bits:
                    found, bits = record(records, found, top + row, tile * LANES + lowest_bit(bits)), bits & (bits - 1)
    return found


@inlined
def narrow_base(given: ScanInput, source: KernelInput) -> int:
    """Chooses the base for 16-bit lanes: a little under the frame's usual low differences.

    The choice changes the speed, and never the result.
    """
    lowest = convert(fill(np.uint16(INVALID)), np.int32)
    for probe in range(PROBES):
        index = (source.height * source.pixels.shape[1] - LANES) * (2 * probe + 1) // (2 * PROBES + 1)
        pixels = load_pixels(filled(given, source, index, index, index + LANES), index)
        level = where(pixels > source.max_valid, INVALID, convert(pixels, np.int32))
        if source.background.size:
            background = load(source.background, index)
            level = where(background == INVALID, INVALID, level - convert(background, np.int32))
        lowest = minimum(lowest, level)
    base: int = lane_sum(lowest) // LANES - NARROW_RANGE // 8
    return max(0 if source.only_masks else -MAX_BASE, min(base, MAX_BASE))


@compiled
def adaptive(
    given: ScanInput,
    margin: int,
    threshold: int,
    records: Records,
    shift: int,
    cells: Plane,
    steps: NDArray[np.int64],
    all_steps: bool,
) -> int:
    """Lists a frame's key points in `records`, and returns their number, even if they do not all fit.

    It also fills the thumbnail's `cells`, if there are any, while each band is in the cache. Without `all_steps`, the
    `steps` only show whether there are any.
    """
    source, frame, stored = open_window(given), given.frame, given.frame.stored
    upcoming = Upcoming(stored.data, stored.itemsize, stored.invalid, frame.pedestals.g0, frame.factors.g0)
    tiles = -(-source.pixels.shape[1] // LANES)
    strays = np.full(tiles + 2, -TILE_ROWS)
    narrow = new_band(tiles, np.uint16, narrow_base(given, source), strays, cells, shift)
    wide = new_band(tiles, np.uint32, -INVALID, strays, cells, shift)
    marks = Marks(margin, threshold, np.zeros((TILE_ROWS, -(-tiles // LANES) * LANES), np.uint32), upcoming)
    return sweep_frame(given, source, narrow, wide, marks, records, steps, all_steps)


@called
def sweep_frame(
    given: ScanInput,
    source: KernelInput,
    narrow: Band,
    wide: Band,
    marks: Marks,
    records: Records,
    steps: NDArray[np.int64],
    all_steps: bool,
) -> int:
    """Sweeps each band in 16 bits, and again in 32 where it has strays. Returns the number of key points.

    After many strays, the next `WIDE_BANDS` bands are swept in 32 bits only.
    """
    width, strays, shift, cells = source.pixels.shape[1], narrow.strays, narrow.shift, narrow.cells
    tiles = len(strays) - 2
    found = wide_bands = excess = 0
    follows = False

    source = moved_to(given, source, -TILE_ROWS)
    make_thumbnail_tiles(source, HALO - TILE_ROWS, 0, width, shift, cells)
    add_steps(source, 0, cells, steps)
    for top in range(0, source.height, TILE_ROWS):
        source = moved_to(given, source, top)
        binned = not wide_bands and stands_as_levels(source, narrow, top)
        if wide_bands:
            sweep(source, wide, top, 0, tiles * LANES, wide_bands < WIDE_BANDS, marks)
            wide_bands, follows = wide_bands - 1, False
        else:
            sweep(source, narrow, top, 0, tiles * LANES, follows, marks)
            first = redone = 0
            for end in range(1, tiles + 1):  # in stretches of tiles that need 32 bits
                if strays[end] < top:
                    first = end
                elif end == tiles or strays[end + 1] < top:
                    sweep(source, wide, top, first * LANES, end * LANES, False, marks)
                    redone += end - first
            excess = min(max(excess + redone * WIDE_SHARE - tiles, 0), WIDE_EXCESS)
            wide_bands, follows = WIDE_BANDS if excess == WIDE_EXCESS else 0, True
        if not binned:
            make_thumbnail_tiles(source, top + HALO, 0, width, shift, cells)
        if all_steps or not steps[1]:
            add_steps(source, top + TILE_ROWS, cells, steps)  # the next band's, whose first rows were just read
        found = take_marks(marks, top, records, found)
    return found
