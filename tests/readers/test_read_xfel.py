import csv
import json
import pickle
import sys

import h5py
import numpy as np
import pytest
from xfel_runs import AGIPD, FIRST_TRAIN, LPD, SHAPE, label, write_jungfrau, write_module

from mpfast.commands.main import main
from mpfast.errors import InputError, UnreadableFrame
from mpfast.job import find_hits
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.redecide import decide_again

ID_PATHS = ("entry_1/trainId", "entry_1/pulseId", "entry_1/cellId")
ROWS = SHAPE[0]


def contents(run, index):
    """The one value of each module that is not ignored, by its place in the slab."""
    frame = run.read(index)
    pixels, invalid = (values.reshape(-1, *SHAPE) for values in (frame.pixels, invalid_pixels(frame)))
    return {slot: np.unique(pixels[slot]).item() for slot in range(len(pixels)) if not invalid[slot].all()}


def ids(run):
    found = (run.origin(index).ids for index in range(len(run)))
    return [(train - FIRST_TRAIN, pulse, cell) for train, pulse, cell in found]


@pytest.mark.parametrize("detector", [AGIPD, LPD])
def test_modules_are_aligned_by_train_and_pulse(tmp_path, run_of, detector):
    held = {
        2: {0: [0, 4, 8], 1: [0, 4], 2: [4]},
        3: {1: [4, 0], 2: [0, 4], 3: [8]},  # starts late, and out of order
        10: {0: [4, 8], 1: [], 2: [0, 4]},  # drops a pulse and a train
    }
    for module, trains in held.items():
        write_module(tmp_path, module, trains, detector=detector)
    write_module(tmp_path, 2, {3: [8]}, sequence=1, detector=detector)
    held[2][3] = [8]
    run = pickle.loads(pickle.dumps(run_of(tmp_path)))
    frames = [(0, 0), (0, 4), (0, 8), (1, 0), (1, 4), (2, 0), (2, 4), (3, 8)]
    assert ids(run) == [(train, pulse, pulse // 2 + 1) for train, pulse in frames]
    assert run.read(0).pixels.shape == (16 * ROWS, SHAPE[1])
    for index in (7, 0, 3, 1, 6, 2, 5, 4):
        train, pulse = frames[index]
        assert contents(run, index) == {m: label(m, train, pulse) for m in held if pulse in held[m].get(train, ())}
    assert any("8 of 24 module images" in note for note in run.notes)


def test_a_run_equals_what_extra_data_reads(tmp_path, run_of):
    from extra_data import RunDirectory
    from extra_data.components import AGIPD1M

    def noise(*key):
        return np.random.default_rng(key).random((512, 128))

    for module, trains in ((1, {0: [0, 2], 1: [0, 2]}), (15, {1: [0, 2]})):
        names = {"device_id": f"{AGIPD}/CORR/{module}CH0", "legacy_name": f"{AGIPD}/DET/{module}CH0"}
        path, group = write_module(tmp_path, module, trains, noise, shape=None, channel_name="output", **names)
        with h5py.File(path, "r+") as file:
            file[group]["mask"][1, 3, 70] = 1 << 21
    expected = AGIPD1M(RunDirectory(str(tmp_path), parallelize=False)).masked_data().ndarray(module_gaps=True)
    run = run_of(tmp_path)
    assert len(run) == 4
    for index in range(4):
        frame = run.read(index)
        masked = np.where(invalid_pixels(frame), np.nan, frame.pixels)
        np.testing.assert_array_equal(masked, expected[:, index].reshape(8192, 128))
    assert [run.read(index).invalid[512 + 3, 70] for index in range(4)] == [False, True, False, False]


def test_jungfrau_bursts(tmp_path, run_of):
    path, group = write_jungfrau(tmp_path, 1, [0, 1])
    write_jungfrau(tmp_path, 3, [1, 2])
    with h5py.File(path, "r+") as file:
        file[group]["mask"][1, 1, 5, 6] = 2
    run = run_of(tmp_path)
    assert ids(run) == [(train, *rest) for train in range(3) for rest in ((0, 15), (1, 0))]
    assert run.read(0).pixels.shape == (8 * ROWS, SHAPE[1])
    assert contents(run, 1) == {0: label(1, 0, 1)}
    assert contents(run, 2) == {0: label(1, 1, 0), 2: label(3, 1, 0)}
    assert contents(run, 5) == {2: label(3, 2, 1)}
    assert [np.argwhere(run.read(index).invalid[:ROWS]).tolist() for index in (2, 3)] == [[], [[5, 6]]]


def test_one_of_several_detectors_is_chosen_by_name(tmp_path, run_of):
    write_module(tmp_path, 0, {0: [0]})
    write_jungfrau(tmp_path, 3, [0], detector="FXE_XAD_JF500K")
    with pytest.raises(InputError, match=f"--dataset from FXE_XAD_JF500K, {AGIPD}"):
        run_of(tmp_path)
    run = run_of(tmp_path, dataset="FXE_XAD_JF500K")
    assert run.read(1).pixels.shape == SHAPE
    assert contents(run, 1) == {0: label(3, 0, 1)}


@pytest.mark.parametrize("kind", ["AGIPD", "LPD", "JUNGFRAU"])
def test_raw_runs_are_refused(tmp_path, run_of, kind):
    if kind == "JUNGFRAU":
        write_jungfrau(tmp_path, 1, [0], raw=True)
    else:
        write_module(tmp_path, 0, {0: [0]}, detector=AGIPD if kind == "AGIPD" else LPD, shape=None, raw=True)
    with pytest.raises(InputError, match=f"raw, gain-encoded {kind} data"):
        run_of(tmp_path)


def test_a_module_file_alone_is_refused(tmp_path, run_of):
    with pytest.raises(InputError, match="name the folder"):
        run_of(write_module(tmp_path, 0, {0: [0]})[0])


def test_the_missing_extra_is_named(tmp_path, run_of, monkeypatch):
    write_module(tmp_path, 0, {0: [0]})
    monkeypatch.setitem(sys.modules, "extra_data.file_access", None)
    with pytest.raises(InputError, match=r"mpfast\[xfel\]"):
        run_of(tmp_path)


def test_damage_is_never_silent(tmp_path, run_of):
    paths = [write_module(tmp_path, module, {0: [0, 2, 4]}) for module in range(3)]
    write_module(tmp_path, 3, {0: [0, 4, 4]})
    paths[0][0].write_bytes(paths[0][0].read_bytes()[:3000])
    (tmp_path / "CORR-R0007-DA01-S00000.h5").write_bytes(b"holds no frames")
    with h5py.File(paths[1][0], "r+") as file:
        file[paths[1][1]]["mask"].id.write_direct_chunk((1, 0, 0), b"not deflated")
    run = run_of(tmp_path)
    assert len(run) == 4
    assert contents(run, 0) == {module: label(module, 0, 0) for module in (1, 2, 3)}
    for index, cause in ((1, "AGIPD01"), (2, "several frames for train"), (3, "AGIPD00.*truncated")):
        with pytest.raises(UnreadableFrame, match=cause):
            run.read(index)
    assert main(["inspect", str(tmp_path)]) == 1


def test_a_module_that_was_never_written_is_unreadable(tmp_path, run_of):
    write_module(tmp_path, 0, {0: [0, 2]})
    path, group = write_module(tmp_path, 1, {0: [0, 2]})
    with h5py.File(path, "r+") as file:
        del file[group]["data"]
        file[group].create_dataset("data", (2, *SHAPE), "f4", chunks=(1, *SHAPE))[0] = 7
    run = run_of(tmp_path)
    assert contents(run, 0)[1] == 7
    with pytest.raises(UnreadableFrame, match="never written"):
        run.read(1)


@pytest.mark.parametrize("by_module", [True, False])
def test_a_geometry_finds_its_module(tmp_path, run_of, write_geom, by_module):
    write_module(tmp_path / "run", 4, {0: [0]})
    write_module(tmp_path / "run", 5, {0: [0]})
    dims, top = (("%", 5, "ss", "fs"), 0) if by_module else (("%", "ss", "fs"), 5 * ROWS)
    panel = {"min_ss": top, "max_ss": top + ROWS - 1, "min_fs": 0, "max_fs": SHAPE[1] - 1, "fs": "x", "ss": "y"}
    panel |= {"corner_x": 0, "corner_y": 0} | {f"dim{axis}": dim for axis, dim in enumerate(dims)}
    head = "data = /entry_1/data_1/data\nmask = /entry_1/data_1/mask\nmask_bad = 0xffff"
    geometry = write_geom(head, panel="".join(f"p/{key} = {value}\n" for key, value in panel.items()))
    assert contents(run_of(tmp_path / "run", geometry=geometry), 0) == {5: label(5, 0, 0)}


SPOTS = [(row, column) for row in (7, 16) for column in (9, 20, 34, 45, 55)]
MODULES, PULSES = (0, 1, 3, 4, 6, 7), range(0, 20, 2)
HITS, MASKED = [(1, 6), (3, 0)], (2, 4)


def spotted(module, train, pulse):
    image = np.random.default_rng([module, train, pulse]).poisson(3, SHAPE).astype(np.float32)
    if (train, pulse) in (*HITS, MASKED):
        for row, column in SPOTS:
            image[row - 1 : row + 2, column - 1 : column + 2] += np.outer([5, 12, 5], [5, 12, 5])
    return image


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xfel")
    for module in MODULES:
        trains = {train: [] if (module, train) == (3, 1) else PULSES for train in range(4)}
        path, group = write_module(folder / "run", module, trains, spotted, detector="HED_DET_AGIPD500K2G")
        with h5py.File(path, "r+") as file:
            row = len(PULSES) * (1 if module == 3 else 2) + PULSES.index(MASKED[1])
            file[group]["mask"][row] = spotted(module, *MASKED) > 20
    (folder / "run/CORR-R0007-AGIPD02-S00000.h5").write_bytes(b"cut short")
    return folder, find_hits([folder / "run"], folder / "out", workers=1, save_hits=True)


def test_hits_carry_their_ids_to_every_output(judged):
    folder, summary = judged
    expected = [(FIRST_TRAIN + train, pulse, pulse // 2 + 1) for train in range(4) for pulse in PULSES]
    hits = [index for index, (train, pulse, _) in enumerate(expected) if (train - FIRST_TRAIN, pulse) in HITS]
    with (folder / "out/frames.csv").open() as file:
        header, *rows, lost = csv.reader(file)
    assert header[5:] == ["reason", "train", "pulse", "cell", "resolution", "ice"]
    assert [tuple(map(int, row[6:9])) for row in rows] == expected
    assert [row[2] for row in rows] == ["hit" if index in hits else "miss" for index in range(len(rows))]
    assert (lost[0][-17:], lost[2], lost[6:]) == ("AGIPD02-S00000.h5", "unjudged", [""] * 5)
    assert (folder / "out/hits.lst").read_text() == ""
    assert (summary["listed"], summary["unreadable"]) == (0, 1)
    with h5py.File(folder / "out/peaks.h5") as file:
        assert list(zip(*(file[path][:] for path in ID_PATHS), strict=True)) == [*expected, (-1, -1, -1)]
        peaks = file["entry_1/result_1"]
        found = [peaks[f"peak{axis}PosRaw"][hits[0], : peaks["nPeaks"][hits[0]]].round() for axis in "YX"]
    planted = {(module * ROWS + row, column) for module in MODULES if module != 3 for row, column in SPOTS}
    assert set(zip(*found, strict=True)) == planted
    with h5py.File(folder / "out/hits.cxi") as file:
        saved = file["entry_1/origin_1/frame"][:].tolist()
        assert list(zip(*(file[path][:] for path in ID_PATHS), strict=True)) == [expected[index] for index in saved]
        pixels, mask = (file["entry_1/data_1"][name][saved.index(hits[0])] for name in ("data", "mask"))
    np.testing.assert_array_equal(pixels[4 * ROWS : 5 * ROWS], spotted(4, *HITS[0]))
    assert np.flatnonzero(mask.reshape(8, -1).any(axis=1)).tolist() == [2, 3, 5]


def test_the_other_commands_take_a_run(judged, tmp_path, capsys):
    folder, _ = judged
    decide_again(folder / "out", tmp_path / "again")
    assert (tmp_path / "again/frames.csv").read_bytes() == (folder / "out/frames.csv").read_bytes()
    assert main(["inspect", str(folder / "run"), "--json"]) == 1
    facts = json.loads(capsys.readouterr().out)
    assert (facts["shape"], len(facts["problems"])) == ([8 * ROWS, SHAPE[1]], 1)
    for name in ("run", "out"):
        assert main(["show", str(folder / name), "13", "-o", str(tmp_path / f"{name}.png"), "--size", "256"]) == 0
        assert "Frame 13: hit" in capsys.readouterr().out


def test_two_workers_equal_one(judged, tmp_path, monkeypatch):
    monkeypatch.setattr("mpfast.pipeline.blocks.BLOCK_FRAMES", 20)
    for workers in (1, 2):
        summary = find_hits([judged[0] / "run"], tmp_path / str(workers), workers=workers, save_hits=True)
        assert (summary["workers"], summary["hits"]) == (workers, len(HITS))
    assert (tmp_path / "1/frames.csv").read_bytes() == (tmp_path / "2/frames.csv").read_bytes()
