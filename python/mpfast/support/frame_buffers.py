"""Memory for frames, used over and over. The system takes as long to clear a fresh array as a decoder to fill it."""

import math
import weakref
from collections import deque
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MOST_SPARE = 64
KEPT_BYTES = 8 << 20
CACHE_LINE = 64  # bytes


@cache
def keep_freed_memory() -> None:
    """Once glibc has seen so large a block freed, it reuses smaller ones, where it would map fresh pages for each."""
    np.empty(KEPT_BYTES, np.uint8)


class FrameBuffers:
    """For any number of threads."""

    def __init__(self) -> None:
        self._spare = deque[memoryview](maxlen=MOST_SPARE)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Its memory comes back when it and all its views are gone."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            while len(memory := self._spare.pop()) != size:
                pass
        except IndexError:
            fresh = np.empty(size + CACHE_LINE, np.uint8)
            memory = fresh[-fresh.ctypes.data % CACHE_LINE :][:size].data
        owner = np.frombuffer(memory, dtype)
        weakref.finalize(owner, self._spare.append, memory).atexit = False
        return owner.reshape(shape)
