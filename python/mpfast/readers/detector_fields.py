"""What the fields of an NXmx detector say of its pixels. DECTRIS's streams carry the same fields."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from mpfast.flag_values import without_flags
from mpfast.readers.source import Setup, positive

FAULT_BITS = 0xFFFF  # of a pixel mask; the upper 16 are remarks on pixels that are still good
EDGE_BITS = 3 << 30  # Jungfraujoch sets them only if its operator wants module and chip edges masked


def counts_photons(description: str) -> bool:
    """Says whether the detector is a photon counter, which flags gaps with -1 and bad pixels with -2."""
    return bool(re.search("(?i)eiger|pilatus", description))


def with_description(setup: Setup, description: str) -> Setup:
    """Adds what follows from the kind of detector."""
    is_jungfrau = "jungfrau" in description.lower()
    return replace(setup, is_jungfrau=is_jungfrau, mask_bits=FAULT_BITS | EDGE_BITS * is_jungfrau)


def stated_range(description: str, underload: float | None, saturation: float | None) -> tuple[float, float]:
    """Returns the range of valid pixels. Without a stated `underload`, a photon counter's begins at 0."""
    high = _exact(positive(saturation) or math.inf)
    if underload is not None and underload < high:
        return _exact(underload), high
    return 0 if counts_photons(description) else -math.inf, high


def range_in_type(stated: tuple[float, float], dtype: np.dtype[Any], flags_top: bool) -> tuple[float, float]:
    """Fits a stated range to the pixels' type. `flags_top` says that the detector flags with its top value.

    A lower limit that the type cannot go below is dropped.
    """
    low, high = stated
    if flags_top:
        high = without_flags((low, high), dtype, flags_top)[1]
    return -math.inf if dtype.kind == "u" and low <= 0 else low, high


def with_pixel_height(setup: Setup, height: float | None) -> Setup:
    """Returns the set-up with the aspect that this pixel height gives. Pixels are square if either size is unknown."""
    aspect = height / setup.pixel_size if height and setup.pixel_size else 1.0
    return replace(setup, pixel_aspect=round(aspect, 6))


def _exact(number: float) -> float:
    return int(number) if float(number).is_integer() else number
