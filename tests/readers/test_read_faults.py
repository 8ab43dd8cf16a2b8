"""Missing and damaged data must be unreadable frames with a cause, never zeros."""

import pickle
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from fabio.cbfimage import CbfImage
from fabio.dtrekimage import DtrekImage
from fabio.edfimage import EdfImage
from fabio.tifimage import TifImage

from mpfast.errors import InputError


def virtual(shape, sources, dtype=np.uint16):
    layout = h5py.VirtualLayout(shape, dtype)
    for where, name, source_shape in sources:
        layout[where] = h5py.VirtualSource(name, "data", source_shape)
    return layout


def in_fresh_process(run, before=""):
    script = f"import pickle, sys\n{before}\nrun = pickle.load(sys.stdin.buffer)\n"
    script += "print([int(run.read(i).pixels[0, 0]) for i in range(len(run))])"
    result = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(run), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode().strip()


def test_missing_relative_and_unmapped_virtual_sources(write_h5, stack, run_of, check):
    write_h5("run/a.h5", {"data": stack[:2]})
    layout = virtual(stack.shape, [(np.s_[:2], "a.h5", (2, 40, 72)), (np.s_[2:4], "b.h5", (2, 40, 72))])
    run = run_of(write_h5("run/all.h5", {"data": layout}))
    check(run, [*stack[:2], *["b.h5 is missing"] * 2, *["no source"] * 2])


def test_missing_source_of_a_nested_virtual_dataset(write_h5, stack, run_of, check):
    write_h5("parts/a.h5", {"data": stack[:3]})
    halves = [(np.s_[:3], "a.h5", (3, 40, 72)), (np.s_[3:], "b.h5", (3, 40, 72))]
    write_h5("parts/inner.h5", {"data": virtual(stack.shape, halves)})
    outer = write_h5("outer.h5", {"data": virtual(stack.shape, [(np.s_[:], "parts/inner.h5", stack.shape)])})
    check(run_of(outer), [*stack[:3], *["b.h5 is missing"] * 3])


def test_virtual_source_shorter_than_promised(write_h5, stack, run_of, check):
    write_h5("a.h5", {"data": stack[:4]})
    path = write_h5("all.h5", {"data": virtual(stack.shape, [(np.s_[:], "a.h5", stack.shape)])})
    check(run_of(path), [*stack[:4], "ends", "ends"])


@pytest.mark.parametrize("even, odd", [(np.s_[::2], np.s_[1::2]), ([0, 1, 4], [2, 3, 5])])
def test_interleaved_virtual_sources(write_h5, stack, run_of, check, even, odd):
    write_h5("a.h5", {"data": stack[even]})
    write_h5("b.h5", {"data": stack[odd]})
    layout = virtual(stack.shape, [(even, "a.h5", (3, 40, 72)), (odd, "b.h5", (3, 40, 72))])
    check(run_of(write_h5("all.h5", {"data": layout})), stack)


def test_virtual_dataset_that_reshapes(write_h5, stack, run_of, check):
    write_h5("a.h5", {"data": stack.reshape(2, 3, 40, 72)})
    check(run_of(write_h5("all.h5", {"data": virtual(stack.shape, [(np.s_[:], "a.h5", (2, 3, 40, 72))])})), stack)


def test_virtual_sources_named_by_block_number(tmp_path, write_h5, stack, run_of, check):
    for block in range(3):
        write_h5(f"part{block}.h5", {"data": stack[2 * block : 2 * block + 2]})
    space = h5py.h5s.create_simple((0, 40, 72), (h5py.h5s.UNLIMITED, 40, 72))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (2, 1, 1), (2, 40, 72))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"part%b.h5", b"data", h5py.h5s.create_simple((2, 40, 72)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"data", h5py.h5t.NATIVE_UINT16, space, dcpl=properties)
    check(run_of(tmp_path / "all.h5"), stack)


def test_module_that_a_virtual_dataset_leaves_out_is_invalid(write_h5, stack, run_of):
    write_h5("a.h5", {"data": stack})
    path = write_h5("all.h5", {"data": virtual((6, 2, 40, 72), [(np.s_[:, 1], "a.h5", stack.shape)])})
    frame = run_of(path).read(3)
    np.testing.assert_array_equal(frame.pixels[40:], stack[3])
    assert frame.invalid[:40].all()
    assert not frame.invalid[40:].any()


def test_200_virtual_sources_with_64_open_files(write_h5, run_of):
    for number in range(200):
        write_h5(f"{number}.h5", {"data": np.full((1, 8, 8), number + 1, np.uint16)})
    layout = virtual((200, 8, 8), [(np.s_[n : n + 1], f"{n}.h5", (1, 8, 8)) for n in range(200)])
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))"
    assert in_fresh_process(run_of(write_h5("all.h5", {"data": layout})), limit) == str(list(range(1, 201)))


def test_compressed_file_in_a_fresh_process(write_h5, stack, run_of):
    run = run_of(write_h5("a.h5", {"data": stack}, chunks=(1, 40, 72), **hdf5plugin.Bitshuffle()))
    run.read(0)
    assert in_fresh_process(run) == str(stack[:, 0, 0].tolist())


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize("chunks", [(1, 40, 72), (2, 16, 32)])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_unwritten_chunk_differs_from_a_blank_frame(tmp_path, stack, run_of, check, chunks, fill, compression):
    stack[:2] = fill
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", stack.shape, "u2", chunks=chunks, fillvalue=fill, compression=compression)
        data[:2], data[4:] = stack[:2], stack[4:]
    blanks = stack[:2] if chunks[0] == 1 else ["fill value"] * 2
    check(run_of(tmp_path / "a.h5"), [*blanks, "was never written", "was never written", *stack[4:]])


@pytest.mark.parametrize("dtype, fill", [("u2", 0), ("i4", -1), ("f4", np.nan)])
@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (4, 40, 72)}, {"chunks": (3, 16, 32), "compression": "gzip"}], ids=str
)
def test_unwritten_frame_among_written_ones(tmp_path, write_h5, stack, run_of, check, dtype, fill, storage):
    frames = stack.astype(dtype)
    frames[2] = fill
    frames[2, 0, 1] = 1  # one photon shows that it was written
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", stack.shape, dtype, fillvalue=fill, **storage)
        data[0], data[2:5] = frames[0], frames[2:5]
    expected = [frames[0], "fill value", *frames[2:5], "fill value"]
    check(run_of(tmp_path / "a.h5"), expected)
    layout = virtual(stack.shape, [(np.s_[:], "a.h5", stack.shape)], dtype)
    check(run_of(write_h5("all.h5", {"data": layout})), expected)


def test_one_blank_module_does_not_lose_the_frame(write_h5, stack, run_of, check):
    frames = stack.reshape(3, 2, 40, 72)
    frames[1, 0] = frames[2] = 0
    for module in range(2):
        write_h5(f"{module}.h5", {"data": frames[:, module]}, chunks=(3, 40, 72))
    layout = virtual(frames.shape, [(np.s_[:, module], f"{module}.h5", (3, 40, 72)) for module in range(2)])
    check(run_of(write_h5("all.h5", {"data": layout})), [*frames[:2], "fill value"])


def test_unwritten_contiguous_dataset(tmp_path, run_of, check):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (2, 40, 72), "u2")
    check(run_of(tmp_path / "a.h5"), ["never written"] * 2)


def test_one_bad_chunk(write_h5, stack, run_of, check):
    path = write_h5("a.h5", {"data": stack}, chunks=(1, 40, 72), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["data"].id.write_direct_chunk((2, 0, 0), b"not deflate")
    check(run_of(path), [*stack[:2], "a.h5: .*filter", *stack[3:]])


def test_dangling_link_keeps_the_numbers_of_later_frames(write_h5, stack, run_of, check):
    write_h5("1.h5", {"data": stack[:2]})
    write_h5("3.h5", {"data": stack[4:]})
    links = {f"entry/data/data_00000{n}": h5py.ExternalLink(f"{n}.h5", "data") for n in (1, 2, 3)}
    run = run_of(write_h5("master.h5", links | {"entry/instrument/detector/detectorSpecific/nimages": 6}))
    check(run, [*stack[:2], "2.h5, which is missing", "2.h5, which is missing", *stack[4:]])
    assert (run.origin(5).event, run.origin(5).crystfel_event) == (5, "data_000003//1")


def test_only_a_dangling_link(write_h5, run_of, check):
    path = write_h5("a.cxi", {"entry_1/data_1/data": h5py.ExternalLink("gone.h5", "data")})
    check(run_of(path), ["gone.h5, which is missing"])


def test_truncated_file_among_good_ones(write_h5, stack, run_of, check):
    good, short = write_h5("good.h5", {"data": stack}), write_h5("short.h5", {"data": stack})
    short.write_bytes(short.read_bytes()[:9000])
    check(run_of(short, good), ["short.h5: .*truncated", *stack])
    with pytest.raises(InputError, match=r"short\.h5: .*truncated"):
        run_of(short)


@pytest.mark.parametrize(
    "suffix, image", [("cbf", CbfImage), ("edf", EdfImage), ("tif", TifImage), ("img", DtrekImage)]
)
@pytest.mark.parametrize("kept", [0, 0.05, 0.6])
def test_truncated_image_among_good_ones(tmp_path, stack, run_of, check, suffix, image, kept):
    frames = stack[:2].astype(np.int32) ** 2
    paths = [tmp_path / f"{n}.{suffix}" for n in range(2)]
    for path, frame in zip(paths, frames, strict=True):
        image(data=frame).write(str(path))
    paths[1].write_bytes(paths[1].read_bytes()[: int(kept * paths[1].stat().st_size)])
    check(run_of(*paths), [frames[0], f"1.{suffix}: "])


def test_cbf_with_a_flipped_bit(tmp_path, stack, run_of):
    path = tmp_path / "a.cbf"
    CbfImage(data=stack[0].astype(np.int32)).write(str(path))
    content = bytearray(path.read_bytes())
    content[content.index(b"\x0c\x1a\x04\xd5") + 100] ^= 2
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        run_of(path)


def test_frames_that_the_detector_marked_bad(write_h5, stack, run_of, check):
    frames = stack[:3].astype(np.float32)
    pulses = np.array([[2**60 + n] for n in range(3)], np.uint64)
    items = {"data": frames, "is_good_frame": [[1], [0], [1]], "pulse_id": pulses}
    run = run_of(write_h5("a.h5", {f"data/JF07T32V01/{name}": item for name, item in items.items()}))
    check(run, [frames[0], "is_good_frame", frames[2]])
    assert run.read(2).values() == {"/data/JF07T32V01/pulse_id": 2**60 + 2, "/data/JF07T32V01/is_good_frame": 1}


@pytest.mark.parametrize(
    "location, shape, name",
    [
        ("data/JF07T32V01/data", (2, 16, 16), "Jungfrau"),
        ("INSTRUMENT/SPB_IRDA_JF4M/DET/JNGFR01:daqOutput/data/adc", (2, 1, 16, 16), "Jungfrau"),
        ("INSTRUMENT/SPB_DET_AGIPD1M-1/DET/0CH0:xtdf/image/data", (1, 2, 512, 128), "AGIPD"),
    ],
)
def test_raw_data_is_refused_by_name(write_h5, run_of, location, shape, name):
    with pytest.raises(InputError, match=f"raw.h5: .*raw, gain-encoded {name}"):
        run_of(write_h5("raw.h5", {location: np.ones(shape, np.uint16)}))


def test_a_missing_virtual_source_does_not_crash_the_exit(tmp_path, write_h5, stack):
    write_h5("a.h5", {"data": stack[:3]})
    halves = [(np.s_[:3], "a.h5", (3, 40, 72)), (np.s_[3:], "gone.h5", (3, 40, 72))]
    path = write_h5("all.h5", {"data": virtual(stack.shape, halves)})
    command = [sys.executable, "-m", "mpfast", "find", path, "-o", tmp_path / "out"]
    assert subprocess.run(command, capture_output=True).returncode == 1


@pytest.mark.parametrize("swmr", [True, False])
def test_a_file_that_is_open_for_writing(tmp_path, write_h5, stack, run_of, check, monkeypatch, swmr):
    monkeypatch.delenv("HDF5_USE_FILE_LOCKING", raising=False)
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("data", data=stack, chunks=(1, 40, 72))
    master = write_h5("m.h5", {"entry/data/data_000001": h5py.ExternalLink("a.h5", "data")})
    script = f"import h5py; f = h5py.File({str(path)!r}, 'r+', libver='latest')\nif {swmr}: f.swmr_mode = True\n"
    command = [sys.executable, "-c", script + "print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as writer:
        writer.stdout.readline()
        if swmr:
            check(run_of(master), stack)
            check(run_of(path), stack)
        else:
            with pytest.raises(InputError, match="open for writing"):
                run_of(path)
