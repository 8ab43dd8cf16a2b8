"""The adaptive rule, a band of tiles at a time: on 16-bit lanes, and on 32 for the tiles that need them."""

from typing import Any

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
    SPARE,
    Band,
    add,
    new_band,
    pair,
    place,
    smooth_band,
)
from mpfast.backends.cpu.source import FLOAT_BIAS, LANES, KernelInput, fetch_ahead, fill, load, logarithm, record
from mpfast.backends.cpu.summary import summarise_band
from mpfast.backends.interface import Plane, Records
from mpfast.compiled import called, compiled, inlined
from mpfast.vector import (
    any_set,
    convert,
    lane_bits,
    lane_sum,
    lowest_bit,
    maximum,
    minimum,
    signed,
    store,
    subtract_saturating,
    view,
    where,
)

RECIPROCAL_TABLE = np.array(RECIPROCALS)
PROBES = 16
WIDE_SHARE = 4  # once one tile in this many needs 32 bits, the next bands use them throughout
WIDE_BANDS = 8

Marks = NDArray[np.int64]  # for each row of a band: a count, then that many columns of key points


@inlined
def contrast(band: Band, at: int) -> tuple[Any, Any]:
    """Its positive part, and its saturated magnitude. Both are 0 where it is unknown."""
    lanes, down = band.lanes, REACH * band.stride
    centre = load(lanes, at)
    across = pair(band, load(lanes, at - REACH), load(lanes, at + REACH))
    along = pair(band, load(lanes, at - down), load(lanes, at + down))
    arms, fourfold = add(band, across, along), convert(maximum(signed(centre), 0), lanes.dtype) << 2
    rise = subtract_saturating(fourfold, arms)
    magnitude = where(signed(centre | across | along) < 0, 0, rise | subtract_saturating(arms, fourfold))
    return rise, convert(minimum(magnitude, MAX_CONTRAST), np.uint16)


@inlined
def limit(level: int, threshold: int) -> int:
    one = 1 << NOISE_FRACTION_BITS
    return min((one + level % one << level // one >> NOISE_FRACTION_BITS) + threshold, MAX_CONTRAST - 1)


@inlined
def summit_bits(band: Band, at: int) -> int:
    lanes, stride = band.lanes, band.stride
    earlier, later = signed(load(lanes, at - 1)), signed(load(lanes, at + 1))
    for step in range(-1, 2):
        earlier = maximum(earlier, signed(load(lanes, at - stride + step)))
        later = maximum(later, signed(load(lanes, at + stride + step)))
    centre = signed(load(lanes, at))
    bits: int = lane_bits((centre >= earlier) & (centre > later))
    return bits


@called
def search_tiles(
    source: KernelInput, band: Band, top: int, left: int, right: int, margin: int, threshold: int, marks: Marks
) -> None:
    rises = place(band, SPARE, 0)
    for column in range(left, right, LANES):
        zeros, count = fill(np.uint16(0)), fill(np.uint16(TILE_ROWS // 2))
        highest, total = convert(zeros, band.lanes.dtype), view(zeros, np.int32)
        for row in range(0, TILE_ROWS, 2):
            # Every other row of the next band: else memory would idle now, and fall behind then.
            fetch_ahead(source, (top + TILE_ROWS + HALO + row) * source.pixels.shape[1] + column)
            at = place(band, REACH + row, column)
            (even, magnitude), odd = contrast(band, at), contrast(band, at + band.stride)[0]
            store(band.lanes, rises + row * LANES, even)
            store(band.lanes, rises + (row + 1) * LANES, odd)
            highest, count = maximum(highest, maximum(even, odd)), where(magnitude == 0, count - 1, count)
            couples = view(magnitude, np.uint32)
            total = total + (logarithm(couples & 0xFFFF) + logarithm(couples >> 16))
        samples = lane_sum(count)
        noise = (lane_sum(total) - samples * FLOAT_BIAS) * RECIPROCAL_TABLE[samples] >> MEAN_SHIFT
        least = limit(noise + margin, threshold)
        if not any_set(subtract_saturating(highest, least)):
            continue
        for row in range(TILE_ROWS):
            bits = lane_bits(load(band.lanes, rises + row * LANES) > least)
            if bits:
                bits &= summit_bits(band, place(band, REACH + row, column))
            while bits:
                marks[row, 0] += 1
                marks[row, marks[row, 0]] = column + lowest_bit(bits)
                bits &= bits - 1


@inlined
def narrow_base(source: KernelInput) -> int:
    """A little under the usual low differences. It changes the speed, and never the result."""
    lowest = convert(fill(np.uint16(INVALID)), np.int32)
    for probe in range(PROBES):
        index = (source.pixels.size - LANES) * (2 * probe + 1) // (2 * PROBES + 1)
        pixels = load(source.pixels, index)
        level = where(pixels > source.max_valid, INVALID, convert(pixels, np.int32))
        if source.background.size:
            background = load(source.background, index)
            level = where(background == INVALID, INVALID, level - convert(background, np.int32))
        lowest = minimum(lowest, level)
    base: int = lane_sum(lowest) // LANES - NARROW_RANGE // 8
    return max(-MAX_BASE if source.background.size else 0, min(base, MAX_BASE))


@compiled
def adaptive(
    source: KernelInput,
    margin: int,
    threshold: int,
    records: Records,
    shift: int,
    cells: Plane,
    steps: NDArray[np.int64],
) -> int:
    """Also summarises each band while it is in cache, unless there are no `cells`."""
    height, width = source.pixels.shape
    tiles = -(-width // LANES)
    strays = np.full(tiles + 2, -TILE_ROWS)
    narrow, wide = new_band(width, np.uint16, narrow_base(source), strays), new_band(width, np.uint32, -INVALID, strays)
    marks = np.empty((TILE_ROWS, width + 1), np.int64)
    found = wide_bands = 0
    follows = False

    for top in range(0, height, TILE_ROWS):
        marks[:, 0] = 0
        if wide_bands:
            smooth_band(source, wide, top, 0, tiles * LANES, wide_bands < WIDE_BANDS)
            search_tiles(source, wide, top, 0, width, margin, threshold, marks)
            wide_bands, follows = wide_bands - 1, False
        else:
            smooth_band(source, narrow, top, 0, tiles * LANES, follows)
            first = redone = 0
            for end in range(1, tiles + 1):  # in stretches of tiles that need the same width
                strayed = strays[end] >= top - HALO
                if end < tiles and strayed == (strays[end + 1] >= top - HALO):
                    continue
                if strayed:
                    smooth_band(source, wide, top, first * LANES, end * LANES, False)
                    search_tiles(source, wide, top, first * LANES, end * LANES, margin, threshold, marks)
                    redone += end - first
                else:
                    search_tiles(source, narrow, top, first * LANES, end * LANES, margin, threshold, marks)
                first = end
            wide_bands, follows = WIDE_BANDS if redone * WIDE_SHARE > tiles else 0, True
        summarise_band(source, top, shift, cells, steps)
        for row in range(TILE_ROWS):
            for mark in range(marks[row, 0]):
                found = record(records, found, top + row, marks[row, mark + 1])
    return found
