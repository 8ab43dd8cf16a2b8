"""The input and the small steps that both rules and the thumbnail share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import LOG_FRACTION_BITS, TILE_COLUMNS
from mpfast.backends.interface import Plane, Records
from mpfast.support.compiled import inlined
from mpfast.support.vector import convert, filler, loader, signed, view

LANES = TILE_COLUMNS
FLOAT_BIAS = 127 << LOG_FRACTION_BITS  # float32 exponents are stored plus 127
LANE_NUMBERS = np.arange(LANES, dtype=np.uint16)
load, fill = loader(LANES), filler(LANES)


class KernelInput(NamedTuple):
    """A frame's levels and its background, as the rules and the thumbnail read them."""

    pixels: NDArray[Any]  # conditioned, and at least `LANES` wide: all rows, or a window that moves down the frame
    background: Plane  # empty if there is none
    max_valid: int
    only_masks: bool  # as `Search.only_masks`
    height: int
    first: int = 0  # the flat index in the frame at which `pixels` begin


@inlined
def load_pixels(source: KernelInput, index: int) -> Any:
    """Loads a vector of levels, given their flat index in the frame."""
    return load(source.pixels, index - source.first)


@inlined
def float_bits(numbers: Any) -> Any:
    """Returns the bits that these 32-bit lanes have as floats."""
    return view(convert(signed(numbers), np.float32), np.uint32)


@inlined
def logarithms(magnitudes: Any) -> Any:
    """Returns the reference's logarithm of 16-bit lanes plus `FLOAT_BIAS`, or 0 for 0. The top of a float holds it."""
    couples = view(magnitudes, np.uint32)
    tops = float_bits(couples & 0xFFFF) >> 16 | float_bits(couples >> 16) & 0xFFFF0000
    return view(tops, np.uint16) >> 7 - LOG_FRACTION_BITS


@inlined
def record(records: Records, found: int, row: int, column: int) -> int:
    """Counts a key point, and stores it if there is room."""
    if found < len(records):
        records[found, 0], records[found, 1] = row, column
    return found + 1
