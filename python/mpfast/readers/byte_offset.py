"""Decodes CBF's byte-offset compression with vector instructions.

Each pixel is stored as its difference from the one before, in one byte. The least value of a size, such as -128,
says that the difference follows in twice as many bytes instead. Those are rare, so most pixels are a running sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import UnreadableFrame
from mpfast.support.compiled import compiled, inlined
from mpfast.support.frame_buffers import FrameBuffers
from mpfast.support.vector import convert, filler, item, lane_bits, loader, lowest_bit, shuffler, store

LANES = 16
HALF = LANES // 2  # processors move 16-bit lanes fastest within eight
ESCAPE = -128
LONGEST = 8  # bytes of a difference

_load, _fill = loader(LANES), filler(LANES)
# Each moves the lanes of its first vector up, within each half, and takes those that it lacks from the second.
_up_one, _up_two, _up_four = (
    shuffler([lane - step if lane % HALF >= step else LANES for lane in range(LANES)]) for step in (1, 2, 4)
)
_first_half_last, _last = shuffler([LANES] * HALF + [HALF - 1] * HALF), shuffler([LANES - 1] * LANES)


def decode(packed: memoryview, shape: tuple[int, ...], dtype: np.dtype[Any], buffers: FrameBuffers) -> NDArray[Any]:
    """Returns the pixels, or raises `UnreadableFrame` if the data end before they do."""
    sums = buffers.empty(shape, np.int64 if dtype.itemsize == 8 else np.int32)
    if not _sum_up(np.frombuffer(packed, np.int8), sums.reshape(-1)):
        raise UnreadableFrame("the CBF data end before the image does")
    return sums.view(dtype) if dtype.itemsize == sums.itemsize and dtype.kind in "iu" else sums.astype(dtype)


@compiled
def _sum_up(packed: NDArray[np.int8], out: NDArray[Any]) -> bool:
    """Fills `out`, and says whether there were enough differences."""
    at = done = value = 0
    while done < len(out):
        before, plain = convert(_fill(value), out), LANES
        while plain == LANES and at + LANES <= len(packed) and done + LANES <= len(out):
            differences = _load(packed, at)
            sums = before + convert(_running_sums(convert(differences, np.int16)), out)
            store(out, done, sums)
            before, escapes = _last(sums, sums), lane_bits(differences == ESCAPE)
            plain = lowest_bit(escapes) if escapes else LANES
            at, done = at + plain, done + plain
        if done == len(out):
            break
        difference, at = _one_difference(packed, at)
        if at > len(packed):
            return False
        out[done] = value = (item(out, done - 1) if done else 0) + difference
        done += 1
    return True


@inlined
def _running_sums(lanes: Any) -> Any:
    """Returns, for each lane, the sum of the lanes up to and including it."""
    zeros = _fill(np.int16(0))
    lanes = lanes + _up_one(lanes, zeros)
    lanes = lanes + _up_two(lanes, zeros)
    lanes = lanes + _up_four(lanes, zeros)
    return lanes + _first_half_last(lanes, zeros)


@inlined
def _one_difference(packed: NDArray[np.int8], at: int) -> tuple[int, int]:
    """Returns the difference that starts at `at`, and the next one's start, which is past the end if it is cut off."""
    size = 1
    while at + size <= len(packed):
        difference = item(packed, at + size - 1) + 0  # the highest byte has the sign
        for byte in range(size - 2, -1, -1):
            difference = difference << 8 | item(packed, at + byte) & 0xFF
        if size == LONGEST or difference != -1 << 8 * size - 1:
            return difference, at + size
        at, size = at + size, 2 * size
    return 0, at + size
