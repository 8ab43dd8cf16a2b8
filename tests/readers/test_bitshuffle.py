import struct
from itertools import islice

import h5py
import hdf5plugin
import numpy as np
import pytest

from mpfast.errors import UnreadableFrame
from mpfast.readers.hdf5.bitshuffle import decompress
from mpfast.readers.hdf5.files import Files


def packed_by_the_plugin(values, block=0):
    with h5py.File("memory", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("data", data=values, chunks=values.shape, **hdf5plugin.Bitshuffle(block))
        return dataset.id.read_direct_chunk((0,) * values.ndim)[1]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4", "f8"])
@pytest.mark.parametrize("block", [0, 8, 136, 1 << 16])
def test_it_undoes_the_plugin(dtype, block):
    rng = np.random.default_rng(0)
    for count in 5, 8, 255, 256, 4096, 20_011:
        noise = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
        patterns = [np.resize(noise[: 8 * period], count) for period in range(1, 35)]
        for values in noise, np.zeros(count), rng.poisson(0.05, count), rng.poisson(9, count), *patterns:
            values = values.astype(dtype)
            assert decompress(packed_by_the_plugin(values, block), values.shape, dtype).tobytes() == values.tobytes()


def test_damage_never_writes_outside_the_frame_and_what_is_accepted_is_right():
    rng = np.random.default_rng(0)
    values = rng.poisson(0.03, 4096).astype("u2")
    values[::1040] = 0xFFFF
    chunk, refused = packed_by_the_plugin(values), 0
    for place in range(16, len(chunk)):
        damaged, memory = bytearray(chunk), np.full(3 * len(values), 7, "u2")
        damaged[place] ^= 1 << rng.integers(8)
        try:
            found = decompress(damaged, values.shape, "u2", lambda *_, memory=memory: memory[4096:8192])
        except ValueError:
            refused += 1
        else:
            np.testing.assert_array_equal(found, plainly_decoded(damaged[16:]))
        assert (memory[:4096] == 7).all()
        assert (memory[8192:] == 7).all()
    assert 0.2 < refused / len(chunk) < 0.8


def plainly_decoded(block):
    """One block of 16-bit pixels, a byte at a time."""
    data, out = iter(block), bytearray()

    def length(first):
        more = 255 * (first == 15)
        while more == 255:
            first += (more := next(data))
        return first

    for token in data:
        out += bytes(islice(data, length(token >> 4)))
        if back := int.from_bytes(bytes(islice(data, 2)), "little"):
            for _ in range(length(token & 15) + 4):
                out.append(out[-back])
    return (1 << np.arange(16)) @ np.unpackbits(np.frombuffer(out, "u1"), bitorder="little").reshape(16, -1)


def test_every_truncation_is_refused():
    chunk = packed_by_the_plugin(np.random.default_rng(0).poisson(0.3, 1003).astype("u2"), 256)
    for length in range(len(chunk)):
        with pytest.raises(ValueError, match="bitshuffle"):
            decompress(chunk[:length], (1003,), "u2")


@pytest.mark.parametrize(
    ("size", "block", "lz4"),
    [
        (16, 16, b"\x1ba\x02\x00\x00"),
        (16, 16, b"\x1ba\x00\x00\x00"),
        (16, 16, b"\x1fa\x01\x00\xff\xff\x00\x00"),
        (16, 16, b"\xf0\xff\xff\x00a"),
        (16, 16, b"\x1aa\x01\x00\x00"),
        (16, 0, b"\x1ba\x01\x00\x00"),
        (16, 12, b"\x1ba\x01\x00\x00"),
        (1 << 60, 16, b"\x1ba\x01\x00\x00"),
    ],
    ids=["before the start", "no distance", "long repeat", "long literal", "short", "no block", "odd block", "huge"],
)
def test_impossible_data_are_refused(size, block, lz4):
    assert decompress(struct.pack(">QII", 16, 16, 5) + b"\x1b\xff\x01\x00\x00", (16,), "u1").tolist() == [255] * 16
    with pytest.raises(ValueError, match="bitshuffle"):
        decompress(struct.pack(">QII", size, block, len(lz4)) + lz4, (16,), "u1")


@pytest.mark.parametrize(
    ("chunks", "dtype", "storage", "direct"),
    [
        ((1, 300, 260), "u2", {}, True),
        ((2, 128, 200), "i4", {}, True),
        ((1, 300, 260), ">u2", {}, False),
        ((1, 300, 260), "u2", {"fletcher32": True}, False),
        ((1, 300, 260), "u2", hdf5plugin.Bitshuffle(cname="zstd"), False),
    ],
)
def test_frames_equal_those_of_hdf5(tmp_path, monkeypatch, chunks, dtype, storage, direct):
    frames = np.random.default_rng(0).poisson(5, (3, 300, 260)).astype(dtype)
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file.create_dataset("data", data=frames, chunks=chunks, **{**hdf5plugin.Bitshuffle(), **storage})
    if direct:
        monkeypatch.delattr(h5py.Dataset, "__getitem__")
    array = Files().array(tmp_path / "run.h5", "data")
    for index, frame in enumerate(frames):
        np.testing.assert_array_equal(array.read((range(index, index + 1), range(300), range(260))).values[0], frame)


def test_absent_damaged_and_unfiltered_chunks(tmp_path):
    frame = np.random.default_rng(0).poisson(5, (1, 256, 256)).astype("u2")
    with h5py.File(tmp_path / "run.h5", "w") as file:
        data = file.create_dataset("data", (3, 256, 256), "u2", chunks=frame.shape, **hdf5plugin.Bitshuffle())
        data.id.write_direct_chunk((0, 0, 0), frame.tobytes(), filter_mask=1)
        data.id.write_direct_chunk((1, 0, 0), packed_by_the_plugin(frame)[:-100])
    array = Files().array(tmp_path / "run.h5", "data")
    np.testing.assert_array_equal(array.read((range(1), range(256), range(256))).values, frame)
    for index, cause in (1, "damaged"), (2, "never written"):
        with pytest.raises(UnreadableFrame, match=cause):
            array.read((range(index, index + 1), range(256), range(256)))
