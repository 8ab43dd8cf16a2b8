"""Brings a frame to the adaptive rule a band at a time, conditioning it on the way if it needs that.

The rows then stay in cache, and memory delivers the next band while the rule works on this one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import TILE_ROWS
from mpfast.backends.cpu.condition import Unconditioned, condition_span
from mpfast.backends.cpu.smooth import HALO
from mpfast.backends.cpu.source import LANES, KernelInput, load
from mpfast.backends.interface import Plane
from mpfast.support.compiled import inlined, step
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import lane_bytes, prefetch, store

WINDOW_ROWS = TILE_ROWS + 2 * HALO + 2  # a vector may reach into the row before or after


class ScanInput(NamedTuple):
    """A frame as the adaptive rule takes it."""

    frame: Unconditioned  # at least `LANES` wide
    stands: bool  # whether its pixels are 16-bit levels as they are
    window: Plane  # room for the levels: `WINDOW_ROWS`, which move down the frame, or all its rows
    background: Plane  # this and the others are as in `KernelInput`
    max_valid: int
    only_masks: bool


class Upcoming(NamedTuple):
    """The frame's stored bytes, its mask and a raw frame's planes, from which the next band is prefetched."""

    data: NDArray[np.uint8]
    itemsize: int
    invalid: NDArray[np.uint8]
    pedestals: Plane  # of G0, as are the factors
    factors: Plane


@step
def open_window(given: ScanInput) -> KernelInput:
    """Returns the rule's input, before any row is in it. If the frame `stands`, it is its own window."""
    data = given.frame.stored.data
    pixels = data.view(np.uint16) if given.stands else given.window
    return KernelInput(pixels, given.background, given.max_valid, given.only_masks, len(data), 0)


@inlined
def filled(given: ScanInput, source: KernelInput, first: int, start: int, stop: int) -> KernelInput:
    """Returns the window from pixel `first` on, with the pixels from `start` to `stop` in it."""
    if given.stands:
        return source
    condition_span(given.frame, start, stop, source.pixels, first)
    return KernelInput(source.pixels, source.background, source.max_valid, source.only_masks, source.height, first)


@inlined
def moved_to(given: ScanInput, source: KernelInput, top: int) -> KernelInput:
    """Returns the window with the rows that the band at `top` looks at. It was last at the band above."""
    width, moves = source.pixels.shape[1], len(source.pixels) < source.height
    for at in range(width, (2 * HALO + 1) * width if moves else 0, LANES):
        store(source.pixels, at, load(source.pixels, at + TILE_ROWS * width))
    start, stop = max(top + HALO, 0), min(top + HALO + TILE_ROWS, source.height)
    return filled(given, source, (top - HALO - 1) * width if moves else 0, start * width, stop * width)


@inlined
def fetch_lines(array: NDArray[Any], start: int, lines: int) -> None:
    """Prefetches so many cache lines of the array, from the flat index `start` on."""
    for line in range(lines):
        prefetch(array, start + line * (CACHE_LINE // lane_bytes(array)))


@inlined
def begin_fetch(upcoming: Upcoming, source: KernelInput, index: int) -> int:
    """Begins to fetch a tile's worth of the next band, in address order, which memory delivers fastest.

    It leaves a line for each row of the tile, to be fetched between the rule's steps, and returns their start.
    """
    at = index * upcoming.itemsize
    if source.background.size:
        fetch_lines(source.background, index, TILE_ROWS)
    if upcoming.invalid.size:
        fetch_lines(upcoming.invalid, index, TILE_ROWS // 2)
    if upcoming.factors.size:
        fetch_lines(upcoming.pedestals, index, TILE_ROWS)
        fetch_lines(upcoming.factors, index, TILE_ROWS)
    if upcoming.itemsize > 2:
        fetch_lines(upcoming.data, at, TILE_ROWS)
        at += TILE_ROWS * CACHE_LINE
    return at
