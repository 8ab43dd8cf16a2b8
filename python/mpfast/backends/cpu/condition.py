"""Conditioning. The rules take 16-bit frames, as the hardware does."""

from typing import Any, NamedTuple

import numpy as np

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cpu.stored import LANES, StoredPixels, bounds_as, by_type, read_as, stored_pixels
from mpfast.backends.interface import Conditioning, Exposure, Plane
from mpfast.support.compiled import called, compiled, inlined
from mpfast.support.vector import convert, loader, maximum, minimum, round_even, store, where

load = loader(LANES)


class Unconditioned(NamedTuple):
    stored: StoredPixels
    scale: float
    offset: int
    ceiling: int


def unconditioned(frame: Exposure, recipe: Conditioning) -> Unconditioned:
    return Unconditioned(stored_pixels(frame, recipe.valid_range), float(recipe.scale), recipe.offset, recipe.ceiling)


@inlined
def condition_as(stored: StoredPixels, pixel: Any, given: tuple[Unconditioned, int, int, Plane, int]) -> None:
    (frame, start, stop, out, first), bounds = given, bounds_as(stored, pixel)
    for begin in range(start, stop, LANES):
        index = min(begin, stop - LANES)
        values, valid = read_as(stored, pixel, index, bounds)
        level = minimum(maximum(round_even(values * frame.scale) + frame.offset, 0), frame.ceiling)
        store(out, index - first, convert(where(valid, convert(level, np.int32), INVALID), np.uint16))


condition_any = by_type(condition_as)


@called
def condition_span(frame: Unconditioned, start: int, stop: int, out: Plane, first: int) -> None:
    """Of none or at least `LANES` pixels, by their flat indices. `out` begins with pixel `first`."""
    condition_any(frame.stored, (frame, start, stop, out, first))
    for begin in range(start, stop if frame.stored.invalid.size else start, LANES):
        index = min(begin, stop - LANES)
        store(out, index - first, where(load(frame.stored.invalid, index) == 0, load(out, index - first), INVALID))


@compiled
def condition(frame: Unconditioned, out: Plane) -> None:
    condition_span(frame, 0, out.size, out, 0)
