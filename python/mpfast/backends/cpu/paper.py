"""The paper rule, on 16-bit lanes."""

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import REACH
from mpfast.backends.cpu.source import LANES, KernelInput, load, record
from mpfast.backends.interface import Records
from mpfast.support.compiled import compiled, inlined
from mpfast.support.vector import convert, lane_bits, lowest_bit, prefetch, store, subtract_saturating, where

RING = 8  # a row and its arms

Levels = NDArray[np.uint16]


@inlined
def subtract_row(source: KernelInput, row: int, levels: Levels, start: int, threshold: int) -> int:
    """Stores a row's differences, and returns a bit for each of its vectors that reaches the threshold.

    Vectors that are 64 apart share a bit.
    """
    width, bright = source.pixels.shape[1], 0
    for vector in range(-(-width // LANES)):
        x = min(vector * LANES, width - LANES)
        prefetch(source.pixels, (row + 2) * width + x)
        level = convert(load(source.pixels, row * width + x), np.uint16)
        level = where(level > source.max_valid, 0, level)
        if source.background.size:
            prefetch(source.background, (row + 2) * width + x)
            level = subtract_saturating(level, load(source.background, row * width + x))
        store(levels, start + x, level)
        bright |= (lane_bits(level >= threshold) != 0) << vector % 64
    return bright


@inlined
def candidate_bits(levels: Levels, above: int, at: int, below: int, threshold: int) -> int:
    """Returns a bit for each lane that reaches the threshold and is brighter than at least three of its arms."""
    centre = load(levels, at)
    left, right = centre > load(levels, at - REACH), centre > load(levels, at + REACH)
    up, down = centre > load(levels, above), centre > load(levels, below)
    bits: int = lane_bits((centre >= threshold) & ((left & right & (up | down)) | (up & down & (left | right))))
    return bits


@inlined
def brightest(levels: Levels, stride: int, row: int, column: int) -> tuple[int, int]:
    """Returns the row and column of the brightest pixel in the 3 x 3 around a candidate. The last of a tie wins."""
    highest, best_row, best_column = 0, row, column
    for y in range(row - 1, row + 2):
        for x in range(column - 1, column + 2):
            level = levels[np.uint64(y % RING * stride + LANES + x)]
            if level >= highest:
                highest, best_row, best_column = level, y, x
    return best_row, best_column


@compiled
def paper(source: KernelInput, threshold: int, records: Records) -> int:
    """Lists a frame's key points in `records`, and returns their number, even if they do not all fit."""
    height, width = source.pixels.shape
    vectors = -(-width // LANES)
    stride = (vectors + 1) * LANES
    levels = np.zeros(RING * stride + 2 * LANES, np.uint16)
    marks = np.zeros((RING, vectors), np.int64)  # a bit a pixel: several candidates may name one key point
    bright, marked = np.zeros(RING, np.int64), np.zeros(RING, np.bool_)
    found = 0

    for newest in range(height + 2):
        row, below = newest - REACH, newest % RING * stride + LANES
        above, at = (row - REACH) % RING * stride + LANES, row % RING * stride + LANES
        if newest < height:
            bright[newest % RING] = subtract_row(source, newest, levels, below, threshold)
        waiting = bright[row % RING] if REACH <= row < height - REACH else 0
        while waiting:
            for x in range(lowest_bit(waiting) * LANES, width, 64 * LANES):
                bits = candidate_bits(levels, above + x, at + x, below + x, threshold)
                while bits:
                    column = x + lowest_bit(bits)
                    bits &= bits - 1
                    if REACH <= column < width - REACH:
                        key_row, key_column = brightest(levels, stride, row, column)
                        marks[key_row % RING, key_column // LANES] |= 1 << key_column % LANES
                        marked[key_row % RING] = True
            waiting &= waiting - 1

        settled = (row - 1) % RING
        for vector in range(vectors if marked[settled] else 0):
            bits, marks[settled, vector] = marks[settled, vector], 0
            while bits:
                found = record(records, found, row - 1, vector * LANES + lowest_bit(bits))
                bits &= bits - 1
        marked[settled] = False
    return found
