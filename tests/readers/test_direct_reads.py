"""Large frames are read past HDF5's own buffers, into memory that earlier frames have used."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mpfast.errors import UnreadableFrame
from mpfast.readers.hdf5.files import Files

SHAPE = 4, 3, 200, 128  # a module of float32 is large enough to be read directly
FRAMES = np.random.default_rng(0).uniform(1, 100, SHAPE).astype(np.float32)
CHUNKS = [None, (1, *SHAPE[1:]), (1, 1, *SHAPE[2:]), (2, 2, *SHAPE[2:]), (1, 3, 150, 100), (1, 1, 10, 10)]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<u2"])
@pytest.mark.parametrize("chunks", CHUNKS)
@pytest.mark.parametrize("storage", [{}, {"compression": 1, "shuffle": True}, hdf5plugin.Bitshuffle()])
def test_every_layout_gives_the_stored_values(tmp_path, dtype, chunks, storage):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=FRAMES.astype(dtype), chunks=chunks, **storage)
    array = Files().array(tmp_path / "a.h5", "data")
    for number, frame in enumerate(FRAMES.astype(dtype)):
        assert_array_equal(array.frame(number), frame)


@pytest.mark.parametrize("fill_time", [h5py.h5d.FILL_TIME_NEVER, h5py.h5d.FILL_TIME_IFSET])
@pytest.mark.parametrize("chunks", CHUNKS[1:3])
def test_a_frame_that_was_never_written_does_not_show_the_one_before(tmp_path, fill_time, chunks):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    properties.set_fill_time(fill_time)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        made = h5py.h5d.create(file.id, b"data", h5py.h5t.NATIVE_FLOAT, h5py.h5s.create_simple(SHAPE), properties)
        h5py.Dataset(made)[0] = FRAMES[0]
    array = Files().array(tmp_path / "a.h5", "data")
    assert_array_equal(array.frame(0), FRAMES[0])
    assert not array.read_mask((range(1, 2), *map(range, SHAPE[1:]))).any()
    assert_array_equal(array.frame(0), FRAMES[0])
    with pytest.raises(UnreadableFrame, match="never written"):
        array.frame(1)


@pytest.mark.parametrize("modules", [(0, 1, 2), (0, 2), (0, 0, 2)])
@pytest.mark.parametrize("dtype", ["f4", "u1", "i4"])
def test_a_virtual_frame_has_holes_only_where_no_module_is(tmp_path, modules, dtype):
    layout = h5py.VirtualLayout(SHAPE, dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for place, module in enumerate(modules):
            source = file.create_dataset(f"m{place}", data=FRAMES[:, module] ** 5, chunks=(1, *SHAPE[2:]))
            layout[:, module] = h5py.VirtualSource(source)
        wanted = file.create_virtual_dataset("data", layout, fillvalue=7)[()]
    wanted[:, [module not in modules for module in range(3)]] = 7  # which HDF5 forgets where mappings overlap
    array = Files().array(tmp_path / "a.h5", "data")
    for number in range(len(FRAMES)):
        frame = array.frame(number)
        assert_array_equal(np.ma.getdata(frame), wanted[number])
        assert np.ma.getmaskarray(frame).mean(axis=(1, 2)).tolist() == [module not in modules for module in range(3)]
