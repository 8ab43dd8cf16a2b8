"""Quantiles of a few thousand numbers. NumPy's own take ten times as long, and a calibration needs dozens."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpfast.support.compiled import inlined


def quantile(values: ArrayLike, shares: ArrayLike) -> Any:
    """Returns what `np.quantile` would. None of the values may be NaN."""
    ordered = np.sort(values, axis=None)
    return np.interp(np.multiply(shares, len(ordered) - 1), np.arange(len(ordered)), ordered)


def median(values: ArrayLike) -> float:
    ordered = np.sort(values, axis=None)
    return (float(ordered[len(ordered) // 2]) + float(ordered[(len(ordered) - 1) // 2])) / 2


@inlined
def insert(ordered: NDArray[Any], count: int, value: Any) -> int:
    """Inserts a value among the first `count` of `ordered`, which stay sorted, and returns the new count.

    Compiled code finds its medians this way, because loading Numba's own median would import SciPy.
    """
    place = count
    while place and ordered[place - 1] > value:
        ordered[place], place = ordered[place - 1], place - 1
    ordered[place] = value
    return count + 1
