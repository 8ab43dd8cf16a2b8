"""Conditioning. The rules take 16-bit frames, as the hardware does, so only this is compiled for each pixel type."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.interface import Conditioning, Plane
from mpfast.compiled import compiled
from mpfast.vector import convert, loader, maximum, minimum, round_even, store, where

LANES = 16
load = loader(LANES)


class TypedConditioning(NamedTuple):
    """A `Conditioning` for one pixel type."""

    low: Any
    high: Any
    in_integers: bool  # whether it is exact without floating point
    scale: np.float32
    offset: np.float32
    ceiling: int


@lru_cache
def typed_conditioning(conditioning: Conditioning, dtype: np.dtype[Any]) -> TypedConditioning:
    low, high = conditioning.bounds(dtype)
    unscaled = conditioning.scale == 1 and conditioning.offset == 0
    in_integers = unscaled and dtype.kind != "f" and int(low) >= -(2**31) and int(high) < 2**31
    scale, offset = np.float32(conditioning.scale), np.float32(conditioning.offset)
    return TypedConditioning(low, high, in_integers, scale, offset, conditioning.ceiling)


@compiled
def condition(pixels: NDArray[Any], invalid: NDArray[np.uint8], recipe: TypedConditioning, out: Plane) -> None:
    """The frame has at least `LANES` pixels. `invalid` is empty if there is no mask."""
    for start in range(0, out.size, LANES):
        index = min(start, out.size - LANES)
        values = load(pixels, index)
        if recipe.in_integers:
            level = convert(values, np.int32)
        else:
            real = round_even(convert(values, np.float32) * recipe.scale) + recipe.offset
            level = convert(minimum(maximum(real, 0), INVALID), np.int32)
        level = minimum(maximum(level, 0), recipe.ceiling)
        level = convert(where((values >= recipe.low) & (values <= recipe.high), level, INVALID), np.uint16)
        if invalid.size:
            level = where(load(invalid, index) == 0, level, INVALID)
        store(out, index, level)
