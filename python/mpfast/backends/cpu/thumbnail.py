"""The despiked thumbnail, a band of tiles at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_PAIRS, CELL_SIDE, DIFFERENCE_BIAS, INVALID, TILE_ROWS
from mpfast.backends.cpu.source import FLOAT_BIAS, LANE_NUMBERS, LANES, KernelInput, fill, load, load_pixels, logarithms
from mpfast.backends.interface import Plane
from mpfast.support.compiled import called, compiled, inlined
from mpfast.support.vector import (
    add_saturating,
    any_set,
    convert,
    evens,
    lane_sum,
    maximum,
    minimum,
    odds,
    store,
    subtract_saturating,
    view,
    where,
)

INVALID_SUM = 1 << 24  # more than any valid cell


@inlined
def levels(source: KernelInput, index: int) -> Any:
    """Loads a vector of levels with the background subtracted. Invalid lanes exceed `highest_level`."""
    pixels = convert(load_pixels(source, index), np.uint16)
    if not source.background.size:
        return pixels
    background = load(source.background, index)
    above = add_saturating(subtract_saturating(pixels, background), DIFFERENCE_BIAS)
    level = minimum(subtract_saturating(above, subtract_saturating(background, pixels)), INVALID - 1)
    return where((pixels > min(source.max_valid, INVALID - 1)) | (background == INVALID), INVALID, level)


@inlined
def highest_level(source: KernelInput) -> int:
    return INVALID - 1 if source.background.size else min(source.max_valid, INVALID - 1)


@inlined
def crossed(row: Any) -> Any:
    """Swaps the two columns of each 2 x 2, so that a lane lies diagonally below the same one of the row above."""
    couples = view(row, np.uint32)
    return view((couples >> 16) | (couples << 16), np.uint16)


@inlined
def diagonal_pairs(source: KernelInput, index: int) -> tuple[Any, Any]:
    """Returns a vector of levels, and the partners that lie diagonally below them."""
    return levels(source, index), crossed(levels(source, index + source.pixels.shape[1]))


@inlined
def small_sums(upper: Any, lower: Any, shift: int) -> Any:
    """Sums the lower pixels of pairs into cells, in 16 bits. Each must be `INVALID` or too small to saturate a sum."""
    sums = add_saturating(upper, lower)
    sums = add_saturating(sums, view(view(sums, np.uint64) >> 32, np.uint16))
    sums = add_saturating(sums, view(view(sums, np.uint64) >> 16, np.uint16))
    return convert(view(where(sums == INVALID, INVALID, sums >> shift), np.uint64), np.uint16)


@inlined
def cell_sums(source: KernelInput, index: int, shift: int) -> Any:
    """Returns the cells of the four rows of one vector that begin at `index`."""
    a, b = diagonal_pairs(source, index)
    c, d = diagonal_pairs(source, index + 2 * source.pixels.shape[1])
    upper, lower, highest = minimum(a, b), minimum(c, d), highest_level(source)
    if not any_set(subtract_saturating(maximum(upper + 1, lower + 1), min(highest + 1, INVALID // CELL_PAIRS))):
        return small_sums(upper, lower, shift)
    columns = convert(upper, np.uint32) + convert(lower, np.uint32)
    columns = where(maximum(upper, lower) > highest, INVALID_SUM, columns)
    halves = evens(columns) + odds(columns)
    sums = evens(halves) + odds(halves)
    return convert(where(sums >= INVALID_SUM, INVALID, minimum(sums >> shift, INVALID - 1)), np.uint16)


@called
def make_thumbnail_tiles(source: KernelInput, top: int, left: int, right: int, shift: int, cells: Plane) -> None:
    """Fills the cells of a band from column `left` to `right`. `top` may be the first row of any cell."""
    width, covered = source.pixels.shape[1], cells.shape[1] * CELL_SIDE
    for row in range(max(top // CELL_SIDE, 0), min((top + TILE_ROWS) // CELL_SIDE, len(cells))):
        for start in range(left, min(right, covered), LANES):
            column = min(start, covered - LANES)
            sums = cell_sums(source, row * CELL_SIDE * width + column, shift)
            store(cells, row * cells.shape[1] + column // CELL_SIDE, sums)


@called
def add_steps(source: KernelInput, top: int, cells: Plane, steps: NDArray[np.int64]) -> None:
    """Adds the steps between the rows `top` and `top + 1` to `steps`: the sum of their logarithms, and their number."""
    width, covered = source.pixels.shape[1], cells.shape[1] * CELL_SIDE
    if top // CELL_SIDE >= len(cells):
        return
    count = fill(np.uint16(0))
    total = convert(count, np.int32)
    for start in range(0, covered, LANES):
        column = min(start, covered - LANES)
        a, b = diagonal_pairs(source, top * width + column)
        counted = (maximum(a, b) <= highest_level(source)) & (load(LANE_NUMBERS, 0) >= start - column)
        step = where(counted, maximum(a, b) - minimum(a, b), 0)
        count, total = count + minimum(step, 1), total + convert(logarithms(step), np.int32)
    steps[0] += lane_sum(total) - lane_sum(count) * FLOAT_BIAS
    steps[1] += lane_sum(count)


@compiled
def make_thumbnail(source: KernelInput, shift: int, cells: Plane, steps: NDArray[np.int64]) -> None:
    """Fills the `cells` and `steps` of a whole frame."""
    for top in range(0, source.height, TILE_ROWS):
        make_thumbnail_tiles(source, top, 0, source.pixels.shape[1], shift, cells)
        add_steps(source, top, cells, steps)
