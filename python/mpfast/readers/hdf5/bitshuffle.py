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

from mpfast.readers.hdf5.lz4_block import SLACK, Bytes, expand
from mpfast.support.compiled import compiled, inlined
from mpfast.support.frame_buffers import CACHE_LINE
from mpfast.support.vector import any_set, convert, lane_bytes, loader, store

HEADER = struct.Struct(">QI")
HEADER_BYTES = HEADER.size
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
LANES = 64
PIECE = 16  # processors interleave bytes fastest within 16
GROUP = 8 * LANES  # pixels unshuffled at a time

_load = loader(LANES)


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
    memory = np.zeros(2 * item * stride + SLACK + CACHE_LINE, np.uint8)
    memory = memory[-memory.ctypes.data % CACHE_LINE :]
    planes, rows = memory[: item * stride], memory[item * stride :]
    at = HEADER_BYTES
    for start in range(0, shuffled, block):
        count = min(block, shuffled - start)
        if at + 4 > len(packed):
            return False
        length = 0
        for byte in range(4):
            length = length << 8 | packed[at + byte]
        at += 4
        if at + length > len(packed) or not expand(packed, at, at + length, rows, count * item, out, start):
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
    # Perfect shuffles of each piece then bring the bytes of each column together.
    octets, pieces = ir.VectorType(cgutils.int8_t, LANES), range(0, LANES, PIECE)
    vectors = [builder.bitcast(vector, octets) for vector in vectors]
    zips = [
        [piece + start + lane + side for piece in pieces for lane in range(PIECE // 2) for side in (0, LANES)]
        for start in (0, PIECE // 2)
    ]
    for _ in range(3):
        pairs = zip(vectors[:4], vectors[4:], strict=True)
        vectors = [pick(first, second, lanes) for first, second in pairs for lanes in zips]
    for piece in pieces:
        lanes = [side + piece + lane for side in (0, LANES) for lane in range(PIECE)]
        for number in range(0, len(vectors), 2):
            two = pick(vectors[number], vectors[number + 1], lanes)
            builder.store(two, pointer(out, width.type(piece * len(vectors) + number * PIECE), two.type), align=1)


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
