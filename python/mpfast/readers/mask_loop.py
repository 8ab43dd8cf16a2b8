"""The compiled loop behind `mask_bits`. NumPy would take two passes, and three times as long."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.support.compiled import compiled


@compiled
def flag_differing(values: NDArray[Any], pattern: NDArray[Any], flags: NDArray[np.bool_]) -> None:
    """Flags the values that differ from a `pattern`, which has the type of the `values`.

    The pattern's first element has the bits that count, and its second says what they should be.
    """
    bits, wanted = pattern[0], pattern[1]
    for index in range(len(values)):
        flags[index] = values[index] & bits != wanted
