"""The values that detectors store in place of a count, for a gap, an error or an overflow."""

from functools import lru_cache
from typing import Any

import numpy as np

# A spot's top may fill any of these, so only a detector that is known to flag with it loses its highest value.
_FILLED_BY_SPOTS = ("uint8", "int8", "int16")


def unflagged(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Returns an integer type's range without the values that detectors use as flags.

    Those are the highest value, the lowest of a signed type, and the second highest of uint32 and uint64.
    """
    limits = np.iinfo(dtype)
    return limits.min + (dtype.kind == "i"), limits.max - (2 if dtype.kind == "u" and dtype.itemsize >= 4 else 1)


@lru_cache
def without_flags(
    valid_range: tuple[float, float], dtype: np.dtype[Any], flags_top: bool = False
) -> tuple[float, float]:
    """Narrows a valid range so that it holds no flags of this type.

    `flags_top` says that the detector flags with its highest value, even in a type that a spot may fill.
    """
    if dtype.kind not in "iu":
        return valid_range
    low, high = unflagged(dtype)
    high += dtype.name in _FILLED_BY_SPOTS and not flags_top
    return max(valid_range[0], low), min(valid_range[1], high)
