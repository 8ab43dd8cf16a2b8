"""Applies a geometry's flags, which are the pixel values that it declares invalid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpfast.readers.geometry.crystfel import Flag, PanelSpec
from mpfast.readers.source import Mask, Pixels


def split_flags(
    panels: Sequence[PanelSpec], valid_range: tuple[float, float], dtype: np.dtype[Any]
) -> tuple[tuple[float, float], list[tuple[tuple[slice, slice], Flag]]]:
    """Narrows the valid range by every flag that a range can express. Returns it, and the other flags.

    The range costs nothing to apply. Each other flag comes with its area, over which it needs a pass of its own.
    """
    low, high = valid_range
    shared = set.intersection(*(set(panel.flags) for panel in panels))
    low = max([low, *(value for key, value in shared if key == "flag_lessthan")])
    high = min([high, *(value for key, value in shared if key == "flag_morethan")])
    equal = {value for key, value in shared if key == "flag_equal"}
    if dtype.kind in "iu":
        bottom, top = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
        while top in equal and top < 2**53:
            high = top = top - 1
        while bottom in equal and bottom > -(2**53):
            low = bottom = bottom + 1
        equal = {value for value in equal if bottom <= value <= top}
    whole = slice(None), slice(None)
    rest = [(whole, ("flag_equal", value)) for value in sorted(equal) if low <= value <= high]
    return (low, high), rest + [(panel.area, flag) for panel in panels for flag in panel.flags if flag not in shared]


def flagged(pixels: Pixels, flag: Flag) -> Mask:
    """Marks the pixels whose values the flag declares invalid."""
    key, value = flag
    value = int(value) if value.is_integer() and abs(value) < 2**63 else value  # spares integers a conversion
    marked: Mask = (
        pixels == value if key == "flag_equal" else pixels < value if key == "flag_lessthan" else pixels > value
    )
    return marked
