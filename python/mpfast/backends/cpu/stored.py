"""Pixels of any type, read from their bytes, so that one compiled form serves every type."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conditioning, Exposure
from mpfast.support.compiled import inlined
from mpfast.support.vector import byte_loader, convert

LANES = 16
UNSIGNED, FLOAT = ord("u"), ord("f")
load_bytes = byte_loader(LANES)


class StoredPixels(NamedTuple):
    """A frame's bytes, with what compiled code needs to read them as pixels."""

    data: NDArray[np.uint8]  # a row of bytes for each row of pixels
    kind: int  # of number: "u", "i" or "f", as a code
    itemsize: int
    bounds: NDArray[np.uint8]  # a vector of the least valid pixel, and one of the greatest
    invalid: NDArray[np.uint8]  # empty if there is no mask


def stored_pixels(frame: Exposure, valid_range: tuple[float, float]) -> StoredPixels:
    """Returns the frame's pixels and mask in the one form that compiled code takes for every type."""
    pixels, invalid = frame.arrays()
    return StoredPixels(pixels.view(np.uint8), *_type_of(valid_range, pixels.dtype), invalid)


@lru_cache
def _type_of(valid_range: tuple[float, float], dtype: np.dtype[Any]) -> tuple[int, int, NDArray[np.uint8]]:
    bounds = np.repeat(Conditioning(valid_range=valid_range).bounds(dtype), LANES)
    return ord(dtype.kind), dtype.itemsize, bounds.view(np.uint8)


@inlined
def bounds_as(stored: StoredPixels, pixel: Any) -> tuple[Any, Any]:
    """Returns the least and the greatest valid pixel, as vectors of the type `pixel`."""
    return load_bytes(stored.bounds, 0, pixel), load_bytes(stored.bounds, LANES * stored.itemsize, pixel)


@inlined
def read_as(stored: StoredPixels, pixel: Any, index: int, bounds: tuple[Any, Any]) -> tuple[Any, Any]:
    """Returns a vector of pixels as floats, and says which of them are within `bounds`."""
    pixels = load_bytes(stored.data, index * stored.itemsize, pixel)
    return convert(pixels, np.float32), (pixels >= bounds[0]) & (pixels <= bounds[1])


def by_type(step: Callable[[StoredPixels, Any, Any], Any]) -> Callable[[StoredPixels, Any], Any]:
    """Makes a step that finds the pixels' type as it runs, and passes it to `step` as the second argument."""

    def choose(stored: StoredPixels, given: Any) -> Any:
        unsigned = stored.kind == UNSIGNED
        if stored.kind == FLOAT:
            return step(stored, np.float32, given) if stored.itemsize == 4 else step(stored, np.float64, given)
        if stored.itemsize == 2:
            return step(stored, np.uint16, given) if unsigned else step(stored, np.int16, given)
        if stored.itemsize == 4:
            return step(stored, np.uint32, given) if unsigned else step(stored, np.int32, given)
        if stored.itemsize == 1:
            return step(stored, np.uint8, given) if unsigned else step(stored, np.int8, given)
        return step(stored, np.uint64, given) if unsigned else step(stored, np.int64, given)

    choose.__qualname__ = f"{step.__name__}_by_type"  # names its machine code
    return inlined(choose)
