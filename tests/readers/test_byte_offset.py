"""The decoder of CBF's byte-offset compression, beside fabio and the standard."""

import struct

import numpy as np
import pytest
from fabio.cbfimage import CbfImage

from mpfast.errors import UnreadableFrame
from mpfast.readers.byte_offset import decode
from mpfast.readers.images import read_image
from mpfast.support.frame_buffers import FrameBuffers


def by_the_standard(values):
    packed = b""
    for difference in np.diff([0, *map(int, values)]).tolist():
        for code, bits in zip("bhiq", (8, 16, 32, 64), strict=True):
            fits = abs(difference) < 1 << bits - 1
            packed += struct.pack(f"<{code}", difference if fits else -1 << bits - 1)
            if fits:
                break
    return memoryview(packed)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4", "i8"])
@pytest.mark.parametrize("seed", range(3))
def test_differences_of_every_size_at_every_place(dtype, seed):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    for length in (1, 15, 16, 17, 33, 2000):
        values = rng.integers(0, 128, length)  # so that sixteen differences add up to more than a byte
        large = rng.integers(max(limits.min, -(2**61)), min(limits.max, 2**61), length) >> rng.integers(0, 40, length)
        values = np.where(rng.random(length) < 0.1 * seed, large, values).astype(dtype)
        decoded = decode(by_the_standard(values), (1, length), np.dtype(dtype), FrameBuffers())
        assert decoded.dtype == dtype and decoded.tolist() == [values.tolist()]


def test_a_file_that_fabio_wrote(tmp_path):
    rng = np.random.default_rng(0)
    values = (rng.integers(-(2**30), 2**30, (30, 50)) >> rng.integers(0, 90, (30, 50)).clip(max=28)).astype(np.int32)
    CbfImage(data=values).write(str(tmp_path / "frame.cbf"))
    np.testing.assert_array_equal(read_image(tmp_path / "frame.cbf"), values, strict=True)


def test_a_difference_just_past_32_bits_in_an_image_of_32_bits():
    values = np.array([[0, -(2**31), 0, 2**31 - 1, -(2**31), 5]], np.int32)
    assert (decode(by_the_standard(values[0]), values.shape, values.dtype, FrameBuffers()) == values).all()


def test_data_that_are_cut_anywhere_are_refused():
    packed = by_the_standard([*range(40), 300, 70_000, 2**40, *range(20), 2**40])
    for end in range(len(packed)):
        with pytest.raises(UnreadableFrame, match="end before"):
            decode(packed[:end], (1, 64), np.dtype("i8"), FrameBuffers())
