"""Turns the values of a mask into flags. A detector may store such a mask with every frame, so this has to be quick."""

import numpy as np

from mpfast.backends.interface import read_only
from mpfast.readers.source import Mask, Pixels

ALL_BITS = -1


def differing(values: Pixels, bits: int = ALL_BITS, wanted: int = 0) -> Mask:
    """Flags the values in which these `bits` are not as `wanted`."""
    if bits == ALL_BITS:
        return np.asarray(values != wanted)
    from mpfast.readers.mask_loop import flag_differing  # Numba is slow to import

    if values.dtype.kind != "u" or not values.dtype.isnative or wanted >> 8 * values.itemsize:
        values = values.astype(np.int64).view(np.uint64)
    flags, pattern = np.empty(values.shape, bool), np.array([bits % 2**64, wanted], np.uint64).astype(values.dtype)
    flag_differing(read_only(values).reshape(-1), pattern, flags.reshape(-1))
    return flags
