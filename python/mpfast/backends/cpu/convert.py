"""The conversion of raw JUNGFRAU pixels. Nearly all are in G0, so the other stages' planes are seldom read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import (
    ADU_BITS,
    ERROR_CODES,
    FACTOR_FRACTION_BITS,
    INVALID,
    PEDESTAL_FRACTION_BITS,
    SATURATED_CODE,
    STAGE_CODES,
    ZERO_LEVEL,
)
from mpfast.backends.cpu.source import LANES, fill, load
from mpfast.backends.interface import Conversion, Plane, read_only
from mpfast.support.compiled import inlined
from mpfast.support.vector import add_saturating, any_set, byte_loader, minimum, store, subtract_saturating, where
from mpfast.support.vector import convert as cast

SHIFTS = tuple(bits + PEDESTAL_FRACTION_BITS for bits in FACTOR_FRACTION_BITS)
G0_SHIFT = SHIFTS[0] - 16  # what is left of it for the upper half of a product
load_bytes = byte_loader(LANES)


class StagePlanes(NamedTuple):
    """The plane of G0, and how many values further on in memory the next gain stage has its own."""

    g0: Plane  # empty if the frame is not raw
    step: int


NOT_RAW = (StagePlanes(read_only(np.empty((0, 0), np.uint16)), 0),) * 2


def planes_of(conversion: Conversion) -> tuple[StagePlanes, ...]:
    """Returns the pedestals and the factors, in one form for a whole detector and for one of its modules."""
    both = conversion.pedestals, conversion.factors
    return tuple(StagePlanes(read_only(own[0]), own.strides[0] // own.itemsize) for own in both)


@inlined
def level_in_g0(value: Any, pedestal: Any, factor: Any) -> Any:
    """Returns the levels of pixels in G0. It gives what `level_of` would, but stays on 16-bit lanes.

    That is possible because G0's shift drops the whole lower half of the product. A negative difference wraps round by
    2^16, and so does its product's upper half, once the factor is taken from it.
    """
    below = value < pedestal
    upper = cast(cast(value - pedestal, np.uint32) * cast(factor, np.uint32) >> 16, np.uint16) - where(below, factor, 0)
    rounded = ((upper >> G0_SHIFT - 1) + (2 * ZERO_LEVEL + 1)) >> 1
    level = subtract_saturating(rounded, where(below, fill(np.uint16(1 << 16 - G0_SHIFT)), 0))
    return where(factor == 0, INVALID, level)


@inlined
def level_of(value: Any, zero: Any, factor: Any, shift: int) -> Any:
    """Returns the levels for a signal of `value - zero` in any gain stage.

    It works on the signal's magnitude, since the product with the factor leaves no room for a sign in 32 bits.
    """
    below = subtract_saturating(zero, value)
    product = cast(subtract_saturating(value, zero) | below, np.uint32) * cast(factor, np.uint32)
    product = product - cast(minimum(below, 1), np.uint32)  # halves round upwards
    size = cast(minimum(((product >> shift - 1) + 1) >> 1, INVALID), np.uint16)
    level = where(below == 0, add_saturating(size, ZERO_LEVEL), subtract_saturating(ZERO_LEVEL, size))
    return where(factor == 0, INVALID, minimum(level, INVALID - 1))


@inlined
def convert_span(
    raw: NDArray[np.uint8], pedestals: StagePlanes, factors: StagePlanes, start: int, stop: int, out: Plane, first: int
) -> None:
    """Converts at least `LANES` pixels, given by their flat indices. `out` begins with pixel `first`."""
    for begin in range(start, stop, LANES):
        index = min(begin, stop - LANES)
        pixels = load_bytes(raw, 2 * index, np.uint16)
        value, code = pixels << PEDESTAL_FRACTION_BITS, pixels >> ADU_BITS  # the stage drops off the top
        level = level_in_g0(value, load(pedestals.g0, index), load(factors.g0, index))
        if any_set(code):
            level = where(code == 0, level, fill(np.uint16(INVALID)))
            for stage in range(1, len(STAGE_CODES)):
                factor = load(factors.g0, stage * factors.step + index)
                own = level_of(load(pedestals.g0, stage * pedestals.step + index), value, factor, SHIFTS[stage])
                own = where((pixels == SATURATED_CODE) & (factor > 0), INVALID - 1, own)
                level = where(code == STAGE_CODES[stage], own, level)
            level = where((pixels == ERROR_CODES[0]) | (pixels == ERROR_CODES[1]), INVALID, level)
        store(out, index - first, level)
