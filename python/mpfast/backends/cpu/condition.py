"""Takes any frame to 16-bit levels, since the rules work on those, as the hardware does."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cpu.convert import NOT_RAW, StagePlanes, convert_span, planes_of
from mpfast.backends.cpu.source import LANES, load
from mpfast.backends.cpu.stored import FLOAT, StoredPixels, bounds_as, by_type, load_bytes, read_as, stored_pixels
from mpfast.backends.cpu.stored import LANES as FLOAT_LANES
from mpfast.backends.interface import Conditioning, Exposure, Plane
from mpfast.support.compiled import called, compiled, inlined
from mpfast.support.vector import (
    absolute,
    convert,
    count_bits,
    lane_bits,
    maximum,
    minimum,
    round_even,
    store,
    view,
    where,
)

NOT_COUNTS = -1
# Adding this rounds a float32 to a whole number, which its lowest bits then hold. Halves go to the even one.
WHOLE = 1.5 * 2**23
WHOLE_BITS = int(np.float32(WHOLE).view(np.int32))
LARGEST_OFFSET = 1 << 22  # that way of rounding holds for offsets below this
STRETCH = 512  # pixels


class Unconditioned(NamedTuple):
    """A frame as it is stored, with all that it takes to make levels of it."""

    stored: StoredPixels
    scale: float
    offset: int
    ceiling: int
    highest_count: int  # the highest valid count if the pixels need no scale or offset, or else `NOT_COUNTS`
    pedestals: StagePlanes
    factors: StagePlanes


def unconditioned(frame: Exposure, recipe: Conditioning) -> Unconditioned:
    """Returns the frame as compiled code takes it. The bounds of a raw frame are those of its levels."""
    stored = stored_pixels(frame, (0, INVALID - 1) if frame.conversion else recipe.valid_range)
    planes = planes_of(frame.conversion) if frame.conversion else NOT_RAW
    highest_count = _highest_count(recipe, frame.stored.dtype)
    return Unconditioned(stored, float(recipe.scale), recipe.offset, recipe.ceiling, highest_count, *planes)


@lru_cache
def _highest_count(recipe: Conditioning, dtype: np.dtype[Any]) -> int:
    low, high = recipe.bounds(dtype)
    are_counts = dtype.kind in "iu" and dtype.itemsize in (2, 4) and low == 0 <= high
    return int(high) if are_counts and recipe.scale == 1 and not recipe.offset else NOT_COUNTS


@inlined
def condition_as(stored: StoredPixels, pixel: Any, given: tuple[float, int, int, int, int, Plane, int]) -> None:
    """Conditions a span of pixels of the type `pixel`. This is the general way, through floats."""
    (scale, offset, ceiling, start, stop, out, first), bounds = given, bounds_as(stored, pixel)
    for begin in range(start, stop, FLOAT_LANES):
        index = min(begin, stop - FLOAT_LANES)
        values, valid = read_as(stored, pixel, index, bounds)
        level = minimum(maximum(round_even(values * scale) + offset, 0), ceiling)
        store(out, index - first, convert(where(valid, convert(level, np.int32), INVALID), np.uint16))


condition_any = by_type(condition_as)


@inlined
def round_floats(frame: Unconditioned, start: int, out: Plane, first: int) -> bool:
    """Conditions `STRETCH` pixels of float32 in half the steps, and says whether that was right.

    It is right if each pixel is NaN, which comes out as `INVALID`, or is valid and needs no clipping.
    """
    least, greatest = bounds_as(frame.stored, np.float32)
    lowest, highest, odd = greatest, least, frame.offset & 1
    for index in range(start, start + STRETCH, FLOAT_LANES):
        values = load_bytes(frame.stored.data, 4 * index, np.float32)
        lowest, highest = minimum(values, lowest), maximum(values, highest)
        bits = view(absolute(values * frame.scale + (WHOLE + frame.offset - odd)), np.int32) - (WHOLE_BITS - odd)
        store(out, index - first, convert(minimum(maximum(bits, 0), INVALID), np.uint16))
    unclipped = (lowest * frame.scale >= -frame.offset) & (highest * frame.scale <= frame.ceiling - frame.offset)
    ordinary: int = count_bits(lane_bits(unclipped & (lowest >= least) & (highest <= greatest)))
    return ordinary == FLOAT_LANES


@inlined
def scale_span(frame: Unconditioned, start: int, stop: int, out: Plane, first: int) -> None:
    """Conditions any pixels that `clip_counts` cannot. Where it can, it takes the short way of `round_floats`."""
    is_float32 = frame.stored.kind == FLOAT and frame.stored.itemsize == 4
    can_round = is_float32 and abs(frame.offset) < LARGEST_OFFSET and stop - start >= STRETCH
    size = STRETCH if can_round else max(stop - start, 1)
    for begin in range(start, stop, size):
        index = min(begin, stop - size)
        if not (can_round and round_floats(frame, index, out, first)):
            condition_any(frame.stored, (frame.scale, frame.offset, frame.ceiling, index, index + size, out, first))


@inlined
def clip_counts(frame: Unconditioned, pixel: Any, start: int, stop: int, out: Plane, first: int) -> None:
    """Conditions counts without going through floats.

    `pixel` is an unsigned type, so negative flags lie above every valid count.
    """
    for begin in range(start, stop, FLOAT_LANES):
        index = min(begin, stop - FLOAT_LANES)
        counts = load_bytes(frame.stored.data, index * frame.stored.itemsize, pixel)
        level = where(counts <= frame.highest_count, minimum(counts, frame.ceiling), INVALID)
        store(out, index - first, convert(level, np.uint16))


@called
def condition_span(frame: Unconditioned, start: int, stop: int, out: Plane, first: int) -> None:
    """Makes the levels of the pixels from flat index `start` to `stop`. `out` begins with pixel `first`.

    The span must be empty, or at least `LANES` long.
    """
    if frame.factors.g0.size:
        convert_span(frame.stored.data, frame.pedestals, frame.factors, start, stop, out, first)
    elif frame.highest_count == NOT_COUNTS:
        scale_span(frame, start, stop, out, first)
    elif frame.stored.itemsize == 4:
        clip_counts(frame, np.uint32, start, stop, out, first)
    else:
        clip_counts(frame, np.uint16, start, stop, out, first)
    for begin in range(start, stop if frame.stored.invalid.size else start, LANES):
        index = min(begin, stop - LANES)
        store(out, index - first, where(load(frame.stored.invalid, index) == 0, load(out, index - first), INVALID))


@compiled
def condition(frame: Unconditioned, out: Plane) -> None:
    """Fills `out` with the levels of the whole frame."""
    condition_span(frame, 0, out.size, out, 0)
