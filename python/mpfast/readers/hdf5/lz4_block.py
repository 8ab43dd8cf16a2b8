"""Decodes a block of LZ4 data. It is tuned for the rows of bits of sparse frames, whose sequences are very short.

A block is a list of sequences. Each has a token with two lengths, some literal bytes, and the distance back to bytes
that are to be repeated. The last sequence ends after its literal bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.support.compiled import inlined
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import filler, hidden, item, lane_bits, lane_bytes, loader, prefetch, store

Bytes = NDArray[np.uint8]

LEAST_REPEAT = 4
GOES_ON, BYTE_GOES_ON = 15, 255  # a length with this value, in the token or after it, continues in the next byte
SHORT, LONG = 16, 64  # bytes of a vector; the short one holds any literals whose length fits the token
SLACK = 3 * LONG  # bytes that the output needs after the block, since vectors reach past its end

_load_short, _load_long, _fill_long, _load_two = loader(SHORT), loader(LONG), filler(LONG), loader(2)


@inlined
def expand(packed: Bytes, at: int, end: int, out: Bytes, size: int, frame: NDArray[Any], pixel: int) -> bool:
    """Decodes the block that lies from `at` to `end`, and says whether it gave exactly `size` bytes.

    `out` needs `SLACK` spare bytes. Its last `LONG` must be zeros, which `_repeat_short` copies and nothing overwrites.
    The decoding needs little from memory, so meanwhile it prefetches the `frame` from this `pixel` on.
    """
    done, last_vector = 0, len(packed) - LONG
    while at < end and done <= size:
        prefetch(frame, pixel)
        prefetch(frame, pixel + CACHE_LINE // lane_bytes(frame))
        pixel += 2 * CACHE_LINE // lane_bytes(frame)

        token = _byte(packed, at)
        at, literals = at + 1, token >> 4
        if literals < GOES_ON and at <= last_vector:
            store(out, done, _load_short(packed, at))
        else:
            literals, at = _length(packed, at, end, literals)
            if at + literals > end or done + literals > size:
                return False
            whole = literals if at + literals <= last_vector else 0
            _copy(packed, at, out, done, whole)
            for step in range(whole, literals):
                store(out, done + step, item(packed, at + step))
        at, done = at + literals, done + literals
        if at + 2 > end:
            return at == end and done == size

        back, count = _byte(packed, at) | _byte(packed, at + 1) << 8, token & GOES_ON
        if not 0 < back <= done:
            return False
        if count < GOES_ON:
            at, count = at + 2, count + LEAST_REPEAT
            is_done = _repeat_short(out, done, back, count)
        else:
            count, at = _length(packed, at + 2, end, count)
            is_done, count = False, count + LEAST_REPEAT
        if not is_done:
            if done + count > size:
                return False
            _repeat(out, done, back, count)
        done += count
    return False


@inlined
def _byte(packed: Bytes, at: int) -> int:
    return np.int64(item(packed, at))  # type: ignore[return-value]


@inlined
def _length(packed: Bytes, at: int, end: int, length: int) -> tuple[int, int]:
    """Completes a length from the token. Returns it and the next place."""
    goes_on = length == GOES_ON
    while goes_on and at < end:
        byte = _byte(packed, at)
        length, at, goes_on = length + byte, at + 1, byte == BYTE_GOES_ON
    return length, at


@inlined
def _copy(source: Bytes, start: int, out: Bytes, at: int, count: int) -> None:
    step = 0
    while step < count:
        store(out, at + step, _load_long(source, start + step))
        step = hidden(step + LONG)


@inlined
def _repeat_short(out: Bytes, at: int, back: int, count: int) -> bool:
    """Does as `_repeat` for up to 18 bytes, without a branch that is hard to guess, and says whether that was right.

    A repeat that overlaps itself is nearly always a run of zeros, so zeros are taken from the end of `out` instead.
    """
    overlaps = hidden(back - count >> 63)  # all ones, or 0
    start = (at - back) & ~overlaps | (len(out) - LONG) & overlaps
    store(out, at, _load_short(out, start))
    store(out, at + SHORT, _load_two(out, start + SHORT))
    return not hidden(overlaps & _differs(out, at, back, 0))


@inlined
def _differs(out: Bytes, at: int, back: int, value: int) -> int:
    """Returns 0 if the `back` bytes before `at` are only one or two, and all have this value.

    In any other case, even for a longer run of that value, it returns another number. It reads the bytes singly,
    because a vector of bytes that were just written in several pieces is slow to arrive.
    """
    return (back - 1 >> 1) | (_byte(out, at - 1) ^ value) | (_byte(out, at - back) ^ value)


@inlined
def _repeat(out: Bytes, at: int, back: int, count: int) -> None:
    """Writes `count` bytes at `at`, each a copy of the byte that lies `back` places before it."""
    if back >= LONG:
        _copy(out, at - back, out, at, count)
        return
    pattern, period, step = _fill_long(item(out, at - 1)), LONG, 0
    if hidden(_differs(out, at, back, _byte(out, at - 1))):
        earlier = _load_long(out, at - back)
        if ~lane_bits(earlier == pattern) & ((1 << back) - 1):
            pattern, period = earlier, back
    while step < count:
        store(out, at + step, pattern)
        step = hidden(step + period)
