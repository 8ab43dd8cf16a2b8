"""Memory for frames, used over and over. The system takes as long to clear a fresh array as a decoder to fill it."""

import math
import weakref
from collections import deque
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MOST_SPARE = 64  # of each size
SIZES = 6  # that are kept: those of a frame, its modules and their masks
KEPT_BYTES = 8 << 20
CACHE_LINE = 64  # bytes


@cache
def keep_freed_memory() -> None:
    """Makes glibc reuse freed memory, where it would otherwise map fresh pages for each large array.

    It does so for blocks up to the size of the largest that it has seen freed, so this allocates and frees one.
    """
    np.empty(KEPT_BYTES, np.uint8)


def aligned_empty(size: int) -> NDArray[np.uint8]:
    """Returns so many bytes, from the start of a cache line on."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


class FrameBuffers:
    """Hands out arrays, and takes their memory back when they are gone. Any number of threads may use it."""

    def __init__(self) -> None:
        self._spare = lru_cache(SIZES)(lambda size: deque[memoryview](maxlen=MOST_SPARE))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Returns an array, whose memory comes back when it and all its views are gone."""
        spare = self._spare(size := math.prod(shape) * np.dtype(dtype).itemsize)
        try:
            memory = spare.pop()
        except IndexError:
            memory = aligned_empty(size).data
        owner = np.frombuffer(memory, dtype)
        weakref.finalize(owner, spare.append, memory).atexit = False
        return owner.reshape(shape)
