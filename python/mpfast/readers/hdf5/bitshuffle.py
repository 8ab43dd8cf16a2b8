"""Decodes bitshuffle-LZ4 chunks, the compression of Eiger and Jungfrau files and of the DECTRIS stream.

With the HDF5 plugin, decoding a frame takes longer than searching it. Here each block goes from the chunk through
the first-level cache straight into the frame.

A chunk is its decoded size (8 bytes, big-endian), the size of a block (4), and then each block's packed size (4) and
LZ4 data. A block holds a row of bits for each bit of the pixel type. Up to 7 last pixels follow as they are.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from mpfast.support.compiled import compiled, inlined
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import any_set, convert, filler, lane_bits, lane_bytes, loader, prefetch, store

Bytes = NDArray[np.uint8]

HEADER = struct.Struct(">QI")
HEADER_BYTES = HEADER.size
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
LANES = 32
HALF = LANES // 2  # processors interleave bytes fastest within 16
GROUP = 8 * LANES  # pixels unshuffled at a time
SLACK = 4 * LANES  # whole vectors are written and read past the end of a block
LEAST_MATCH = 4

_load, _fill = loader(LANES), filler(LANES)


def decompress(
    chunk: bytes | memoryview, shape: tuple[int, ...], dtype: DTypeLike, empty: Callable[..., NDArray[Any]] = np.empty
) -> NDArray[Any]:
    """Returns the array in a chunk, in memory from `empty`. Raises `ValueError` if it is damaged or of another size."""
    dtype = np.dtype(dtype)
    if (item := dtype.itemsize) not in UNSIGNED or dtype.kind not in "biuf":
        raise ValueError(f"bitshuffle-LZ4 data of type {dtype} cannot be decoded")
    packed = np.frombuffer(memoryview(chunk).toreadonly(), np.uint8)  # one compiled form for all buffers
    if len(packed) < HEADER_BYTES:
        raise ValueError("the bitshuffle-LZ4 data are cut short")
    size, block = HEADER.unpack_from(chunk)
    if size != math.prod(shape) * item:
        raise ValueError(f"the bitshuffle-LZ4 data hold {size:,} bytes, not {math.prod(shape) * item:,}")
    values = empty(shape, dtype)
    if not block or block % (8 * item) or not _decode(packed, values.reshape(-1).view(UNSIGNED[item]), block // item):
        raise ValueError("the bitshuffle-LZ4 data are damaged")
    return values


@compiled
def _decode(packed: Bytes, out: NDArray[Any], block: int) -> bool:
    """Decodes a chunk into `out`, which is unsigned, and says whether it was sound. `block` counts pixels."""
    item, shuffled = lane_bytes(out), len(out) - len(out) % 8
    stride = min(block, shuffled) + GROUP
    rows, planes = np.zeros(item * stride + SLACK, np.uint8), np.empty(item * stride, np.uint8)
    at = HEADER_BYTES
    for start in range(0, shuffled, block):
        count = min(block, shuffled - start)
        if at + 4 > len(packed):
            return False
        length = 0
        for byte in range(4):
            length = length << 8 | packed[at + byte]
        at += 4
        if at + length > len(packed) or not _expand(packed, at, at + length, rows, count * item, out, start):
            return False
        at += length
        for byte in range(item):
            _make_plane(rows, byte * count, count // 8, planes, byte * stride)
        _join(planes, stride, out, start, count)
    rest = out[shuffled:].view(np.uint8)
    if at + len(rest) > len(packed):
        return False
    for byte in range(len(rest)):
        rest[byte] = packed[at + byte]
    return True


@compiled
def join_bytes(planes: Bytes, out: NDArray[Any]) -> None:
    """Undoes HDF5's plain shuffle, which stores all first bytes, then all second bytes, and so on."""
    _join(planes, len(out), out, 0, len(out))


@inlined
def _make_plane(rows: Bytes, first: int, width: int, planes: Bytes, start: int) -> None:
    """Makes one byte of every pixel from eight rows of bits. High bytes are mostly zero, and take a short cut."""
    for column in range(0, width, LANES):
        bits = _load(rows, first + column)
        for row in range(1, 8):
            bits = bits | _load(rows, first + row * width + column)
        if any_set(bits):
            _unshuffle(rows, first + column, width, planes, start + 8 * column)
        else:
            for part in range(8):
                store(planes, start + 8 * column + part * LANES, bits)


@inlined
def _join(planes: Bytes, stride: int, out: NDArray[Any], start: int, count: int) -> None:
    """Makes pixels of their first bytes, their second bytes, and so on."""
    for pixel in range(0, count - LANES + 1, LANES):
        values = convert(_load(planes, pixel), out)
        for byte in range(1, lane_bytes(out)):
            values = values | convert(_load(planes, byte * stride + pixel), out) << 8 * byte
        store(out, start + pixel, values)
    for pixel in range(count - count % LANES, count):
        value = np.uint64(0)
        for byte in range(lane_bytes(out)):
            value |= np.uint64(planes[byte * stride + pixel]) << np.uint64(8 * byte)
        out[start + pixel] = value


@inlined
def _expand(packed: Bytes, at: int, end: int, out: Bytes, size: int, frame: NDArray[Any], pixel: int) -> bool:
    """Decodes one LZ4 block of literal bytes and repeats, and says whether it gave `size` bytes.

    The decoding needs little from memory, so meanwhile it prefetches the part of the `frame` that the block is for.
    """
    done, last_pixel = 0, pixel + size // lane_bytes(frame)
    while at < end:
        prefetch(frame, min(pixel, last_pixel))
        prefetch(frame, min(pixel + CACHE_LINE // lane_bytes(frame), last_pixel))
        pixel += 2 * CACHE_LINE // lane_bytes(frame)
        token = np.int64(packed[np.uint64(at)])
        literals, at = _length(packed, at + 1, end, token >> 4)
        if at + literals > end or done + literals > size:
            return False
        if at + literals + LANES <= len(packed):
            store(out, done, _load(packed, at))
            for step in range(LANES, literals, LANES):
                store(out, done + step, _load(packed, at + step))
        else:
            for step in range(literals):
                out[done + step] = packed[at + step]
        at, done = at + literals, done + literals
        if at + 2 > end:
            return at == end and done == size
        back = np.int64(packed[np.uint64(at)]) | np.int64(packed[np.uint64(at + 1)]) << 8
        repeated, at = _length(packed, at + 2, end, token & 15)
        repeated += LEAST_MATCH
        if back == 0 or back > done or done + repeated > size:
            return False
        _repeat(out, done, back, repeated)
        done += repeated
    return False


@inlined
def _length(packed: Bytes, at: int, end: int, length: Any) -> tuple[int, int]:
    """Completes an LZ4 length, which goes on in further bytes if it is 15. Returns it and the next place."""
    more = length == 15
    while more and at < end:
        byte = np.int64(packed[np.uint64(at)])
        length, at, more = length + byte, at + 1, byte == 255
    return length, at


@inlined
def _repeat(out: Bytes, at: int, back: Any, count: int) -> None:
    """Writes `count` bytes at `at`, each a copy of the byte that lies `back` places before it."""
    first = _load(out, at - back)
    if back >= min(count, LANES):
        store(out, at, first)
        for step in range(LANES, count, LANES):
            store(out, at + step, _load(out, at + step - back))
        return
    same = _fill(out[np.uint64(at - 1)])
    if not ~lane_bits(first == same) & ((1 << back) - 1):  # one byte over and over, as in the rows of high bits
        for step in range(0, count, LANES):
            store(out, at + step, same)
    else:  # a short pattern: one vector of it serves at every multiple of its period
        for step in range(min(count, LANES)):
            out[np.uint64(at + step)] = out[np.uint64(at + step - back)]
        if count > LANES:
            pattern, period = _load(out, at), LANES - LANES % back
            for step in range(period, count, period):
                store(out, at + step, pattern)


def _emit_unshuffle(builder: Any, rows: Any, width: Any, out: Any) -> None:
    words = ir.VectorType(ir.IntType(64), LANES // 8)

    def pointer(base: Any, offset: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())

    def pick(first: Any, second: Any, lanes: list[int]) -> Any:
        return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes))

    starts = (builder.mul(width, width.type(row)) for row in range(8))
    vectors = [builder.load(pointer(rows, start, words), align=1) for start in starts]
    # Each byte of eight rows is a square of bits. It is transposed by swapping ever larger corners.
    for distance, bits in (1, 0x55), (2, 0x33), (4, 0x0F):
        shift, mask = (ir.Constant(words, [each] * words.count) for each in (distance, bits * 0x0101010101010101))
        for row in (row for row in range(8) if not row & distance):
            moved = builder.and_(builder.xor(builder.lshr(vectors[row], shift), vectors[row + distance]), mask)
            vectors[row] = builder.xor(vectors[row], builder.shl(moved, shift))
            vectors[row + distance] = builder.xor(vectors[row + distance], moved)
    # Perfect shuffles of each half then bring the bytes of each column together.
    octets = ir.VectorType(cgutils.int8_t, LANES)
    vectors = [builder.bitcast(vector, octets) for vector in vectors]
    zips = [
        [half + start + lane + side for half in (0, HALF) for lane in range(HALF // 2) for side in (0, LANES)]
        for start in (0, HALF // 2)
    ]
    for _ in range(3):
        pairs = zip(vectors[:4], vectors[4:], strict=True)
        vectors = [pick(first, second, lanes) for first, second in pairs for lanes in zips]
    for half in 0, HALF:
        lanes = [side + half + lane for side in (0, LANES) for lane in range(HALF)]
        for number in range(0, len(vectors), 2):
            place = width.type(half * len(vectors) + number * HALF)
            builder.store(pick(vectors[number], vectors[number + 1], lanes), pointer(out, place, octets), align=1)


def _unshuffle_typed(_: Any, rows: Any, column: Any, width: Any, out: Any, place: Any) -> tuple[Any, Any]:
    """Makes `GROUP` bytes at `out[place]` from `LANES` columns of eight rows of bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, target = (
            builder.gep(context.make_array(signature.args[at])(context, builder, values[at]).data, [values[at + 1]])
            for at in (0, 3)
        )
        _emit_unshuffle(builder, source, values[2], target)

    return types.void(rows, types.int64, types.int64, out, types.int64), emit


_unshuffle = intrinsic(_unshuffle_typed)
