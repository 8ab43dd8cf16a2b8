"""The per-pixel median, by a sorting network run on cache-sized stretches of the frames."""

from functools import cache
from typing import Any

import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from mpfast.backends.cpu.source import LANES, load
from mpfast.support.compiled import compiled
from mpfast.support.vector import maximum, minimum, store

STRETCH = 256


@cache
def median_network(depth: int) -> NDArray[np.int64]:
    """Returns those comparisons of Batcher's odd-even merge sort that the lower median depends on."""
    powers = [1 << bit for bit in range(depth.bit_length())]
    comparisons = [
        (low, low + gap)
        for size in powers
        for gap in reversed(powers[: size.bit_length()])
        for first in range(gap % size, depth - gap, 2 * gap)
        for low in range(first, min(first + gap, depth - gap))
        if low // (2 * size) == (low + gap) // (2 * size)
    ]
    needed, kept = {(depth - 1) // 2}, []
    for comparison in reversed(comparisons):
        if needed.intersection(comparison):
            needed.update(comparison)
            kept.append(comparison)
    return np.array(kept[::-1], np.int64).reshape(-1, 2)


@compiled
def median(frames: Any, network: NDArray[np.int64], start: int, stop: int, out: NDArray[np.uint16]) -> None:
    """Fills `out[start:stop]` with the median of a list of flat frames."""
    values = np.zeros(len(frames) * STRETCH, np.uint16)
    middle = (len(frames) - 1) // 2 * STRETCH
    for first in range(start, stop, STRETCH):
        length = min(STRETCH, stop - first)
        for index, frame in enumerate(frames):
            copy(frame, first, values, index * STRETCH, length)
        for step in range(len(network)):
            low, high = network[step, 0] * STRETCH, network[step, 1] * STRETCH
            for x in range(0, STRETCH, LANES):
                a, b = load(values, low + x), load(values, high + x)
                store(values, low + x, minimum(a, b))
                store(values, high + x, maximum(a, b))
        copy(values, middle, out, first, length)


@compiled
def copy(source: NDArray[np.uint16], start: int, target: NDArray[np.uint16], at: int, length: int) -> None:
    for x in range(length):  # unsigned indices vectorise; slices would count references
        target[np.uint64(at + x)] = source[np.uint64(start + x)]


def listed(frames: list[Any]) -> Any:
    """Returns the frames as a Numba list. That list's own constructor would be compiled afresh in every process."""
    typed = _start_list(frames[0])
    for frame in frames[1:]:
        _append(typed, frame)
    return typed


@compiled
def _start_list(frame: Any) -> Any:
    frames = List()
    frames.append(frame)
    return frames


@compiled
def _append(frames: Any, frame: Any) -> None:
    frames.append(frame)
