import csv
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

import mpfast
from mpfast.commands.main import main
from mpfast.errors import UnreadableFrame
from mpfast.readers import Run
from mpfast.runs import journal
from mpfast.runs.writer import ResultWriter

DATA = "entry_1/data_1/data"
SHAPE = (64, 96)
RESULTS = ["frames.csv", "hits.lst", "inputs.csv", "mask.h5", "peaks.h5", "powder.h5", "report.html", "summary.json"]
SAVED_RESULTS = sorted([*RESULTS, "hits.cxi", "hits.geom", "hits.nxs", "saved.lst"])
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")


def make_frames(count, hits, shape=SHAPE):
    """Poisson noise, with 15 spots on each of the frames `hits`, and where they are."""
    rng = np.random.default_rng(0)
    frames = rng.poisson(3, (count, *shape)).astype(np.uint16)
    grid = np.mgrid[8 : shape[0] - 12 : 14, 8 : shape[1] - 12 : 14].reshape(2, -1).T
    spots = {hit: rng.permutation(grid)[:15] + rng.integers(0, 6, (15, 2)) for hit in hits}
    for hit, places in spots.items():
        for row, column in places:
            frames[hit, row - 1 : row + 2, column - 1 : column + 2] += np.outer([5, 12, 5], [5, 12, 5]).astype("u2")
    return frames, spots


def write_run(path, frames, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset(DATA, data=frames, chunks=(1, *frames.shape[1:]), **storage)
        file["LCLS/photon_energy_eV"] = 9000.0 + np.arange(len(frames))
    return path


def find(*words):
    return main(["find", *map(str, words)])


def start(*words, **how):
    command = [sys.executable, "-m", "mpfast", "find", *map(str, words)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **how)


def table(folder):
    with (folder / "frames.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in sorted(folder.iterdir())}


def datasets(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


@pytest.fixture
def short_run(tmp_path):
    return write_run(tmp_path / "run.h5", make_frames(20, [2, 7])[0])


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Three blocks, compressed with a filter that HDF5 does not have built in."""
    frames, _ = make_frames(1500, range(3, 1500, 50))
    return write_run(tmp_path_factory.mktemp("long") / "run.h5", frames, **hdf5plugin.Bitshuffle())


def test_the_result_files_agree_with_the_input_and_each_other(tmp_path, monkeypatch, capsys):
    frames, spots = make_frames(20, [2, 7])
    run = write_run(tmp_path / "=my run.h5", frames)
    original = run.read_bytes()
    monkeypatch.chdir(tmp_path)
    assert find(run.name, "-o", "a/b", "--radius", 0, "inf") == 0
    out = tmp_path / "a/b"

    assert list(contents(out)) == summary(out)["files"] == RESULTS
    rows = table(out)
    assert [(row["file"], int(row["event"])) for row in rows] == [(str(run), event) for event in range(20)]
    assert [row["decision"] for row in rows] == ["hit" if event in spots else "miss" for event in range(20)]
    assert (out / "hits.lst").read_text() == f"{run} //2\n{run} //7\n"
    assert [summary(out)[name] for name in ("frames", "hits", "misses", "unjudged")] == [20, 2, 18, 0]
    with h5py.File(out / "peaks.h5") as file:
        peaks = file["entry_1/result_1"]
        assert peaks["nPeaks"][:].tolist() == [int(row["n_peaks"]) for row in rows]
        found = np.c_[peaks["peakYPosRaw"][7], peaks["peakXPosRaw"][7]]
    assert np.linalg.norm(spots[7][:, None] - found, axis=2).min(axis=1).max() < 0.4
    assert run.read_bytes() == original
    printed = capsys.readouterr()
    assert "20 frames: 2 hits (10.0%), 18 misses" in printed.out
    assert "20/20" in printed.err


def test_settings_reach_the_pipeline_and_quiet_is_silent(short_run, tmp_path, capsys):
    assert find(short_run, "-o", tmp_path, "--min-peaks", 40, "--regions", 4, "--backend", "reference", "--quiet") == 0
    assert (summary(tmp_path)["hits"], summary(tmp_path)["backend"]) == (0, "reference")
    assert summary(tmp_path)["settings"]["min_peaks"] == 40
    assert datasets(tmp_path / "peaks.h5")["entry_1/result_1/descriptor"].shape == (20, 4)
    assert capsys.readouterr() == ("", "")


def test_fresh_workers_read_compressed_frames_and_change_nothing(long_run, tmp_path):
    one, many = tmp_path / "one", tmp_path / "many"
    assert find(long_run, "-o", one, "--save-hits", "--workers", 1) == 0
    assert find(long_run, "-o", many, "--save-hits", "--workers", 8) == 0
    for name in "frames.csv", "hits.lst", "hits.geom":
        assert (one / name).read_bytes() == (many / name).read_bytes()
    for name in "peaks.h5", "hits.cxi":
        np.testing.assert_equal(datasets(one / name), datasets(many / name))
    varying = dict.fromkeys(["seconds", "frames_per_second", "workers", "threads"])
    assert summary(one) | varying == summary(many) | varying
    assert summary(many)["workers"] == 3

    saved, source = datasets(many / "hits.cxi"), datasets(long_run)
    events, sampled = saved["entry_1/origin_1/event"], saved["entry_1/result_1/sampled_miss"] == 1
    assert events[~sampled].tolist() == list(range(3, 1500, 50))
    assert 5 <= sampled.sum() == summary(many)["saved"][0]["sampled_misses"] <= 30
    assert set(saved["entry_1/result_1/decision"][sampled]) == {b"miss"}
    for name in DATA, "LCLS/photon_energy_eV":
        np.testing.assert_array_equal(saved[name], source[name][events], strict=True)


@pytest.mark.parametrize("with_geometry", [False, True])
def test_saved_modules_are_a_slab_with_its_masks_and_read_back(tmp_path, with_geometry):
    frames = make_frames(12, [2, 7], (128, 96))[0].astype(np.float32)
    frames[7, 100, 1] = np.nan
    mask = np.zeros((128, 96), np.uint8)
    mask[0, :5] = 1
    np.save(tmp_path / "mask.npy", mask)
    run, out = write_run(tmp_path / "run.h5", frames.reshape(12, 2, 64, 96)), tmp_path / "out"
    assert find(run, "-o", out, "--save-hits", "--mask", tmp_path / "mask.npy", "--mask-good", "zero") == 0
    saved = datasets(out / "hits.cxi")
    events = saved["entry_1/origin_1/event"]
    np.testing.assert_array_equal(saved[DATA], frames[events], strict=True)
    np.testing.assert_array_equal(saved["entry_1/data_1/mask"], mask | np.isnan(frames[events]))
    assert not summary(out)["saved"][0]["geometry_complete"]

    geometry = ["--geom", out / "hits.geom"] if with_geometry else []
    assert find(out / "hits.cxi", "-o", tmp_path / "again", "--save-hits", *geometry) == 0
    again = datasets(tmp_path / "again/hits.cxi")
    kept, kept_again = (file["entry_1/result_1/sampled_miss"] == 0 for file in (saved, again))
    assert events[kept].tolist() == [2, 7]
    for name in DATA, "entry_1/data_1/mask", "LCLS/photon_energy_eV":
        np.testing.assert_array_equal(again[name][kept_again], saved[name][kept])


def test_a_mixed_run_gets_more_files_and_an_overwrite_removes_them(short_run, tmp_path):
    other = make_frames(12, [4], (80, 80))[0].astype(np.uint32) + 70_000
    out = tmp_path / "out"
    assert find(short_run, write_run(tmp_path / "other.h5", other), "-o", out, "--save-hits") == 0
    second = datasets(out / "hits_2.cxi")
    assert 4 in second["entry_1/origin_1/event"]
    np.testing.assert_array_equal(second[DATA], other[second["entry_1/origin_1/event"]], strict=True)
    assert find(short_run, "-o", out, "--overwrite") == 0
    assert list(contents(out)) == RESULTS


@pytest.mark.parametrize("workers", [1, 4])
def test_a_clear_hit_is_saved_without_being_decoded_again(tmp_path, monkeypatch, workers):
    frames, reads, usual = make_frames(120, [40, 77])[0], [], Run.read
    frames[77, 0, :9] = 65535
    run = write_run(tmp_path / "run.h5", frames, compression=1)
    monkeypatch.setattr(Run, "read", lambda run, index: reads.append(index) or usual(run, index))
    monkeypatch.setattr("mpfast.results.sums.RunSums.add", lambda *_: None)  # which reads a sample of its own
    monkeypatch.setattr(
        ResultWriter, "publish", lambda *given, usual=ResultWriter.publish: reads.append(-1) or usual(*given)
    )
    assert find(run, "-o", tmp_path / "out", "--save-hits", "--workers", workers) == 0
    assert [reads[: reads.index(-1)].count(hit) for hit in (40, 77)] == [1, 1]
    saved = datasets(tmp_path / "out/hits.cxi")
    np.testing.assert_array_equal(saved[DATA.lstrip("/")], frames[saved["entry_1/origin_1/frame"]])
    np.testing.assert_array_equal(saved["entry_1/data_1/mask"], frames[saved["entry_1/origin_1/frame"]] == 65535)


@pytest.mark.parametrize("masks_vary", [False, True])
def test_the_saved_masks_hold_a_hot_pixel_that_only_a_later_block_has(tmp_path, masks_vary):
    frames = make_frames(1000, [5, 6, 700])[0]
    frames[500:, 3, 3] = np.random.default_rng(0).integers(400, 500, 500)
    frames[6, 0, 0] = 65535 * masks_vary
    assert find(write_run(tmp_path / "run.h5", frames), "-o", tmp_path / "out", "--save-hits", "--workers", 1) == 0
    saved = datasets(tmp_path / "out/hits.cxi")
    expected = saved["entry_1/origin_1/frame"] >= 500 * masks_vary
    np.testing.assert_array_equal(saved["entry_1/data_1/mask"][:, 3, 3], expected)


def test_a_run_without_hits_saves_an_empty_stack(tmp_path):
    assert find(write_run(tmp_path / "run.h5", make_frames(1, [])[0]), "-o", tmp_path / "out", "--save-hits") == 0
    assert list(contents(tmp_path / "out")) == SAVED_RESULTS
    assert (tmp_path / "out/hits.lst").read_text() == ""
    assert datasets(tmp_path / "out/hits.cxi")[DATA].shape == (0, *SHAPE)


def test_a_bad_chunk_is_unjudged_and_the_rest_is_processed(tmp_path, capsys):
    run = write_run(tmp_path / "run.h5", make_frames(20, [2, 7])[0], compression="gzip")
    with h5py.File(run, "r+") as file:
        file[DATA].id.write_direct_chunk((2, 0, 0), b"not deflate")
    assert find(run, "-o", tmp_path, "--save-hits", "--quiet") == 1
    assert table(tmp_path)[2]["decision"] == "unjudged"
    assert "run.h5" in table(tmp_path)[2]["reason"]
    assert (tmp_path / "hits.lst").read_text() == f"{run} //7\n"
    assert "1 unjudged" in capsys.readouterr().err


def test_a_hit_that_cannot_be_read_again_is_reported(short_run, tmp_path, monkeypatch):
    def vanished(*_):
        raise UnreadableFrame("run.h5: No such file or directory")

    monkeypatch.setattr(journal, "pack", vanished)
    assert find(short_run, "-o", tmp_path, "--save-hits") == 1
    assert [table(tmp_path)[event]["decision"] for event in (2, 7)] == ["unjudged"] * 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run.h5"], "--overwrite"),
        (["out/hits.cxi", "--overwrite"], "is an input"),
        (["out/hits.lst", "--overwrite"], "is an input"),
        (["out/hits.cxi", "-o", "run.h5"], "not a folder"),
        (["absent.h5", "--overwrite"], "absent.h5"),
        (["run.h5", "--overwrite", "--workers", 0], "workers"),
        (["run.h5", "--overwrite", "--backend", "abacus"], "abacus"),
        (["run.h5", "--overwrite", "--regions", 3], "regions"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_the_old_results(short_run, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert find(short_run, "-o", "out", "--save-hits", "--quiet") == 0
    before = contents(tmp_path / "out")
    assert find("-o", "out", *words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(("limit", "workers"), [(5_000, 1), (100_000, 2)])
def test_a_full_disk_is_one_line_and_leaves_the_old_results(long_run, tmp_path, limit, workers):
    assert find(long_run, "-o", tmp_path, "--workers", 1) == 0
    before = contents(tmp_path)
    process = start(
        *(long_run, "-o", tmp_path, "--save-hits", "--overwrite", "--quiet", "--workers", workers),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert process.communicate()[1] == f"mpfast: {tmp_path}: the results were not written: File too large\n"
    assert process.returncode == 3
    assert contents(tmp_path) == before | {".mpfast-unfinished": False}


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(child) for child in children if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes()]


@needs_proc
@pytest.mark.parametrize(
    ("stop", "status", "message"),
    [
        (lambda process: os.killpg(process.pid, signal.SIGINT), 130, "mpfast: interrupted\n"),
        (lambda process: process.kill(), -signal.SIGKILL, ""),
        (lambda process: os.kill(workers_of(process)[0], signal.SIGKILL), 3, "mpfast: a worker process died"),
    ],
    ids=["Ctrl-C", "kill -9", "worker killed"],
)
def test_a_stopped_run_leaves_no_results_and_no_workers(long_run, short_run, tmp_path, stop, status, message):
    out = tmp_path / "out"
    process = start(*[long_run] * 300, "-o", out, "--save-hits", "--quiet", "--workers", 2)
    try:
        while not any(out.glob(".*/*/*.block")):
            assert process.poll() is None
            time.sleep(0.02)
        assert find(short_run, "-o", out, "--overwrite") == 2
        stop(process)
        errors = process.communicate(timeout=60)[1]  # returns only when the workers, which share stderr, are gone
    finally:
        process.kill()
    assert process.returncode == status
    assert errors.startswith(message)
    assert len(errors.splitlines()) == bool(message)
    assert not [path for path in out.rglob("*") if path.name in SAVED_RESULTS]
    assert find(short_run, "-o", out) == 2
    assert find(short_run, "-o", out, "--overwrite") == 0
    assert list(contents(out)) == RESULTS


def test_a_ctrl_c_that_lands_in_a_finaliser_still_stops_the_run(monkeypatch, capsys):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def run(args):
        Interrupted()
        given_up.wait()  # as on a file server that does not answer
        return 0

    given_up = threading.Event()
    (watchdog := threading.Timer(20, given_up.set)).start()
    monkeypatch.setattr("mpfast.commands.find.run", run)
    assert find("run.h5", "-o", "out") == 130
    watchdog.cancel()
    assert not given_up.is_set()
    assert capsys.readouterr().err == "mpfast: interrupted\n"


@pytest.mark.parametrize(("option", "expected"), [("--help", "simulate"), ("--version", mpfast.__version__)])
def test_help_and_version_import_nothing_heavy(option, expected):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "mpfast", option], capture_output=True, text=True)
    assert (done.returncode, expected in done.stdout) == (0, True)
    assert "numpy" not in done.stderr
