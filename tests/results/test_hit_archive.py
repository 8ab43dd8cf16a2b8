import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest

from mpfast.detector import Detector
from mpfast.frame import Frame, Origin
from mpfast.pipeline.result import FrameResult
from mpfast.results.archive import MOST_OPEN_FILES, Archive
from mpfast.results.folder import claim_folder
from mpfast.results.frame_stack import FrameStack, pack
from mpfast.results.learned import LearnedMaps

HIT = replace(FrameResult.unjudged("", 2, readable=True), decision="hit")


class Source:
    def origin(self, index):
        return Origin("/d/r\udce9.h5", index, None)


def save(path, frames, learned=None):
    with claim_folder(path, [], [], overwrite=False) as folder:
        with ExitStack() as resources:
            archive = Archive(folder, 2, LearnedMaps({}, learned or {}), resources)
            for index, frame in enumerate(frames):
                archive.file_for(frame).add(Source(), index, HIT, frame)
            archive.finish()
        folder.publish()
    return json.loads(json.dumps(archive.files))


def packed(pixels, geometry="p0/min_fs = 0\n", invalid=None, values=(), deflate=False):
    detector = Detector.plain(pixels.shape)
    return pack(
        Frame(pixels, detector, invalid, values=lambda: dict(values), crystfel_geometry=lambda: geometry), deflate
    )


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u2", "u4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("deflate", [False, True])
def test_pixels_come_back_bit_for_bit(tmp_path, dtype, deflate):
    noise = np.random.default_rng(0).bytes(40 * 72 * np.dtype(dtype).itemsize)
    pixels = np.frombuffer(noise, dtype).reshape(72, 40).T
    invalid = np.random.default_rng(1).random(pixels.shape) < 0.1
    save(tmp_path, [packed(pixels, "", invalid, {"/LCLS/fiducial": 2**62 + 1}, deflate)])
    with h5py.File(tmp_path / "hits.cxi") as file:
        data = file["entry_1/data_1/data"]
        assert (data.dtype, data.shape) == (pixels.dtype, (1, 40, 72))
        assert set(data._filters) == ({"gzip", "shuffle"} if deflate else {"32008"})
        assert data[0].tobytes() == pixels.tobytes()
        np.testing.assert_array_equal(file["entry_1/data_1/mask"][0], invalid | ~np.isfinite(pixels))
        assert file["LCLS/fiducial"][:].tolist() == [2**62 + 1]
        assert file["entry_1/origin_1/file"][0] == b"/d/r\xe9.h5"


def test_each_layout_has_its_own_file_and_leaves_a_users_file_alone(tmp_path):
    (tmp_path / "hits_3.geom").write_text("mine")
    plain = np.ones((4, 6), np.uint16)
    frames = [packed(plain), packed(plain.T), packed(plain.astype("f4")), packed(plain, "p1/min_fs = 0"), packed(plain)]
    files = save(tmp_path, frames)
    expected = {"hits.cxi": [0, 4], "hits_2.cxi": [1], "hits_4.cxi": [2], "hits_5.cxi": [3]}
    assert {saved["file"]: saved["kept"] for saved in files} == {name: len(rows) for name, rows in expected.items()}
    for name, rows in expected.items():
        with h5py.File(tmp_path / name) as file:
            assert file["entry_1/origin_1/frame"][:].tolist() == rows
    assert (tmp_path / "hits_3.geom").read_text() == "mine"
    assert (tmp_path / "hits_5.geom").read_text().endswith("peak_list_type = cxi\n\np1/min_fs = 0\n")


def test_more_layouts_than_open_files_lose_nothing(tmp_path):
    widths = [*range(1, MOST_OPEN_FILES + 3)] * 2
    found = {}
    for saved in save(tmp_path, [packed(np.ones((2, width))) for width in widths]):
        with h5py.File(tmp_path / saved["file"]) as file:
            found |= dict.fromkeys(file["entry_1/origin_1/frame"][:].tolist(), file["entry_1/data_1/data"].shape[2])
    assert found == dict(enumerate(widths))


@pytest.mark.parametrize("count", [1, 2, 3, 50, 1030])
@pytest.mark.parametrize("odd_one", [False, True])
def test_each_frame_has_its_mask_and_a_static_one_is_stored_once(tmp_path, count, odd_one):
    invalid = np.zeros((count, 4, 6), bool)
    invalid[:, 0, 1] = True
    invalid[count // 2, 3, 3] = odd_one
    save(tmp_path, [packed(np.ones((4, 6)), invalid=own, deflate=True) for own in invalid], {(4, 6): np.array([8])})
    invalid[:, 1, 2] = True
    with h5py.File((tmp_path / "hits.cxi").rename(tmp_path / "moved.cxi")) as file:
        mask = file["entry_1/data_1/mask"]
        np.testing.assert_array_equal(mask[:], invalid)
        assert mask.is_virtual == (count > 1 and not odd_one)
        assert not mask.is_virtual or file["entry_1/storage_1/mask"].id.get_num_chunks() == 1


def test_per_shot_values_of_any_kind_keep_their_paths_unless_the_file_needs_those(tmp_path):
    def values(shot):
        clashing = {"/entry_1/result_1/nPeaks": 70 + shot, "/entry_1/data_1/data/x": shot}
        return {"/LCLS/time": b"t" * shot, "/spectrum": np.full(3, shot, "f4"), "/laser": bool(shot % 2), **clashing}

    assert len(save(tmp_path, [packed(np.ones((2, 2)), values=values(shot)) for shot in range(3)])) == 1
    with h5py.File(tmp_path / "hits.cxi") as file:
        assert file["LCLS/time"][:].tolist() == [b"", b"t", b"tt"]
        assert (file["spectrum"].dtype, file["spectrum"][2].tolist()) == ("f4", [2, 2, 2])
        assert file["laser"][:].tolist() == [False, True, False]
        assert file["entry_1/result_1/nPeaks"][:].tolist() == [0, 0, 0]
        assert file["entry_1/input_1/entry_1/result_1/nPeaks"][:].tolist() == [70, 71, 72]


def test_frames_are_compressed_where_hdf5_has_a_plugin_path():
    script = "import numpy; from mpfast.results.chunks import compress; compress(numpy.ones((8, 8)), 'bslz4')"
    environment = os.environ | {"HDF5_PLUGIN_PATH": hdf5plugin.PLUGIN_PATH}
    assert subprocess.run([sys.executable, "-c", script], env=environment, check=False).returncode == 0


def test_a_frame_that_was_packed_in_another_way_is_refused(tmp_path):
    pixels = np.arange(64, dtype=np.uint16).reshape(8, 8)
    with h5py.File(tmp_path / "hits.cxi", "w") as file, pytest.raises(ValueError, match="not packed like"):
        FrameStack(file, packed(pixels)).add(Source(), 0, packed(pixels, deflate=True))
