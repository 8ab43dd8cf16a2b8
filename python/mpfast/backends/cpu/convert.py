"""The conversion of raw JUNGFRAU pixels. Nearly all are in G0, so the other stages' planes are seldom read."""

from typing import Any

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
from mpfast.backends.interface import Plane
from mpfast.support.compiled import compiled, inlined
from mpfast.support.vector import add_saturating, any_set, minimum, store, subtract_saturating, where
from mpfast.support.vector import convert as cast

SHIFTS = tuple(bits + PEDESTAL_FRACTION_BITS for bits in FACTOR_FRACTION_BITS)


@inlined
def level_of(value: Any, zero: Any, factor: Any, shift: int) -> Any:
    """From the size of `value - zero`, since its product with the factor fills 32 bits without a sign."""
    below = subtract_saturating(zero, value)
    product = cast(subtract_saturating(value, zero) | below, np.uint32) * cast(factor, np.uint32)
    product = product - cast(minimum(below, 1), np.uint32)  # halves round upwards
    size = cast(minimum(((product >> shift - 1) + 1) >> 1, INVALID), np.uint16)
    level = where(below == 0, add_saturating(size, ZERO_LEVEL), subtract_saturating(ZERO_LEVEL, size))
    return where(factor == 0, INVALID, minimum(level, INVALID - 1))


@compiled
def convert(raw: Plane, invalid: NDArray[np.uint8], pedestals: Plane, factors: Plane, out: Plane) -> None:
    """The frame has at least `LANES` pixels. Each plane is contiguous, and `invalid` is empty if there is no mask."""
    pedestal, factor = pedestals[0], factors[0]
    for start in range(0, out.size, LANES):
        index = min(start, out.size - LANES)
        pixels = load(raw, index)
        value, code = pixels << PEDESTAL_FRACTION_BITS, pixels >> ADU_BITS  # the stage drops off the top
        level = level_of(value, load(pedestal, index), load(factor, index), SHIFTS[0])
        if any_set(code):
            level = where(code == 0, level, fill(np.uint16(INVALID)))
            for stage in range(1, len(STAGE_CODES)):
                own_factor = load(factors[stage], index)
                own = level_of(load(pedestals[stage], index), value, own_factor, SHIFTS[stage])
                own = where((pixels == SATURATED_CODE) & (own_factor > 0), INVALID - 1, own)
                level = where(code == STAGE_CODES[stage], own, level)
            level = where((pixels == ERROR_CODES[0]) | (pixels == ERROR_CODES[1]), INVALID, level)
        if invalid.size:
            level = where(load(invalid, index) == 0, level, INVALID)
        store(out, index, level)
