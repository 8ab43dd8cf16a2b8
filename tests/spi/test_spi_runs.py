"""`spi` on the run machinery: workers, ranks and stopped runs. Also what it checks, and what it hands to Dragonfly."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pattern_files as files
import pytest
import xfel_runs
from pattern_files import spi
from test_cluster import mpiexec, needs_mpi, rank
from test_find_command import datasets

from mpfast.commands.main import main

GEOMETRY = """\
wavelength = 7.75 A
clen = 0.586
res = 625
adu_per_photon = {gain}
data = /entry_1/data_1/data
p/min_fs = 0
p/max_fs = 47
p/min_ss = 0
p/max_ss = 47
p/fs = x
p/ss = y
p/corner_x = -24
p/corner_y = -24
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three blocks of frames, and one unbroken worker's results."""
    folder = tmp_path_factory.mktemp("spi-runs")
    frames, single = files.scenes(1200, seed=0)
    data, model = files.write_cxi(folder / "run.cxi", frames), folder / "model"
    labels = files.write_labels(folder / "labels.csv", single[:300])
    assert spi("train", "--like", data, "--labels", labels, "--diameter", 70, "--method", "gml", "-o", model) == 0
    words = "classify", data, "--model", model
    assert spi(*words, "-o", folder / "out", "--workers", 1) == 0
    return SimpleNamespace(frames=frames, data=data, model=model, words=words, out=folder / "out")


def assert_same(out, run):
    assert {path.name for path in out.iterdir()} == {path.name for path in run.out.iterdir()}
    assert (out / "frames.csv").read_bytes() == (run.out / "frames.csv").read_bytes()
    np.testing.assert_equal(datasets(out / "singles.cxi"), datasets(run.out / "singles.cxi"))


def decisions(out):
    return np.array([row["decision"] for row in files.rows_of(out)])


def test_a_run_of_hits_that_are_all_alike_has_no_blanks(run):
    assert set(decisions(run.out)) <= {"single", "other", "unjudged"}


def test_two_workers_equal_one(run, tmp_path):
    assert spi(*run.words, "-o", tmp_path, "--workers", 2) == 0
    assert files.summary_of(tmp_path)["workers"] == 2
    assert_same(tmp_path, run)


@needs_mpi
def test_two_ranks_equal_one_worker(run, tmp_path):
    status, said = mpiexec(*[rank(*run.words, "-o", tmp_path, command=("spi",))] * 2)
    assert (status, files.summary_of(tmp_path)["workers"]) == (0, 2), said
    assert_same(tmp_path, run)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_where_it_was(run, tmp_path, stop):
    program = (
        "import os, sys; from mpfast.spi.selection import _Classifier as C; f = C.__call__; "
        f"C.__call__ = lambda s, b, o: b.stop == 1200 and os.kill(os.getpid(), {int(stop)}) or f(s, b, o); "
        "from mpfast.commands.main import main; sys.exit(main())"
    )
    words = *run.words, "-o", tmp_path, "--workers", 1
    assert subprocess.run([sys.executable, "-c", program, "spi", *map(str, words)]).returncode != 0
    assert not (tmp_path / "frames.csv").exists()
    assert spi(*words, "--resume") == 0
    assert files.summary_of(tmp_path)["resumed_frames"] >= 300
    assert_same(tmp_path, run)


def test_a_reduced_copy_keeps_every_hit(run, tmp_path):
    assert main(["reduce", str(run.out), "-o", str(tmp_path / "copy"), "--quiet", "--despite-warnings"]) == 0
    kept = decisions(run.out) != "blank"
    with h5py.File(next((tmp_path / "copy").rglob("run.cxi"))) as copy:
        np.testing.assert_array_equal(copy["entry_1/data_1/data"][:][kept], run.frames[kept])


def test_european_xfel_ids_reach_the_table(run, tmp_path):
    trains, shape = {0: [0, 4], 1: [0, 4, 8]}, (3, files.SIDE)
    for module in range(16):  # each has three rows of the frames
        rows = run.frames[:, 3 * module : 3 * module + 3]
        xfel_runs.write_module(tmp_path / "r7", module, trains, lambda _, t, p, rows=rows: rows[t + p], shape=shape)
    panels = "".join(
        f"p{n}/{line}\n"
        for n in range(16)
        for line in (f"dim1 = {n}", "min_fs = 0", "max_fs = 47", "min_ss = 0", "max_ss = 2", "fs = x", "ss = y")
    )
    panels += "".join(f"p{n}/corner_x = -24\np{n}/corner_y = {3 * n - 24}\n" for n in range(16))
    geometry = tmp_path / "det.geom"
    geometry.write_text(GEOMETRY.format(gain=1).split("data =")[0] + "dim0 = %\ndim2 = ss\ndim3 = fs\n" + panels)
    assert spi("classify", tmp_path / "r7", "--geom", geometry, *run.words[2:], "-o", tmp_path / "out") == 0
    ids = [[int(row[name]) for name in ("train", "pulse", "cell")] for row in files.rows_of(tmp_path / "out")]
    assert ids == [
        [xfel_runs.FIRST_TRAIN + train, pulse, pulse // 2 + 1] for train in trains for pulse in trains[train]
    ]


@pytest.mark.parametrize(("true", "stated"), [(25, 1), (25, 250), (25, 50), (1, 25)])
def test_the_photon_peak_overrules_a_wrong_gain_in_the_geometry(run, tmp_path, true, stated):
    frames = np.float32(run.frames[:200] * float(true) + np.random.default_rng(0).normal(0, 0.08 * true, (200, 48, 48)))
    (tmp_path / "det.geom").write_text(GEOMETRY.format(gain=stated))
    data = files.write_cxi(tmp_path / "run.cxi", frames)
    assert spi("classify", data, "--geom", tmp_path / "det.geom", *run.words[2:], "-o", tmp_path / "out") == 0
    assert files.summary_of(tmp_path / "out")["gain"] == pytest.approx(true, rel=0.03)
    assert np.mean(decisions(tmp_path / "out") == decisions(run.out)[:200]) > 0.95


@pytest.mark.parametrize(("noise", "packing"), [(0, None), (0.1, None), (0.1, "gzip")])
def test_large_frames_are_saved_whole_whether_or_not_they_shrink(run, tmp_path, monkeypatch, noise, packing):
    monkeypatch.setattr("mpfast.spi.output.cxi_files.MOST_DEFLATED", 0)
    frames = np.float32(run.frames[:200] + np.random.default_rng(0).normal(0, noise, (200, 48, 48)))
    frames[5, 3, 4] = np.nan
    data, out = files.write_cxi(tmp_path / "run.cxi", frames, packing=packing), tmp_path / "out"
    assert spi("classify", data, *run.words[2:], "-o", out, "--gain", 1) == 0
    singles = frames[decisions(out) == "single"]
    assert len(singles) > 20
    with h5py.File(out / "singles.cxi") as saved:
        pixels = saved["entry_1/data_1/data"]
        assert bool(pixels.id.get_create_plist().get_nfilters()) == (not noise or packing is not None)
        np.testing.assert_array_equal(pixels[:], singles)
        np.testing.assert_array_equal(saved["entry_1/data_1/mask"][:] > 0, np.isnan(singles) | (files.gap() > 0))


def exported(run, tmp_path, frames, *words):
    data, out = files.write_cxi(tmp_path / "run.cxi", frames), tmp_path / "out"
    assert spi("classify", data, *run.words[2:], "-o", out, "--save", "emc", *words) == 0
    return out, datasets(out / "singles_detector.h5")


@pytest.mark.parametrize("limit", [None, 300])
def test_saturated_pixels_are_masked_for_dragonfly(run, tmp_path, limit):
    frames = np.random.default_rng(0).binomial(run.frames[:200], np.linspace(0.6, 1, 200)[:, None, None])
    frames = np.minimum(frames, limit or 65_000).astype(np.uint16)
    out, detector = exported(run, tmp_path, frames)
    saturated = (frames[np.isin(decisions(out), ("single", "unjudged"))] == limit).any(0)
    assert saturated.any() == bool(limit)
    np.testing.assert_array_equal(detector["mask"] == 2, (saturated | (files.gap() > 0)).ravel())


def test_dragonfly_patterns_can_be_cut_and_binned(run, tmp_path):
    frames = np.minimum(run.frames[:100], 60_000)
    out, detector = exported(run, tmp_path, frames, "--q-max", 0.05, "--bin", 2)
    voxel = 2 * files.PIXEL / files.DISTANCE / 0.775
    reach = np.linalg.norm([detector[name] for name in ("qx", "qy", "qz")], axis=0).max()
    assert reach == pytest.approx(0.05 / voxel, abs=0.8)
    radius = np.linalg.norm(files.directions() - (0, 0, 1), axis=1).reshape(frames.shape[1:]) / 0.775
    inside = (frames[decisions(out) == "single"] * (1 - files.gap()))[:, radius < 0.05].sum(1)
    header = np.fromfile(out / "singles.emc", "<i4")
    count, pixels = header[:2]
    assert (count, pixels) == (len(inside), len(detector["qx"]))
    ones, multi = header[256 : 256 + 2 * count].reshape(2, -1)
    assert ones.sum() + header[-multi.sum() :].sum() == pytest.approx(inside.sum(), rel=0.01)


def test_a_gain_in_the_geometry_is_not_used_on_photon_counts(run, tmp_path):
    (tmp_path / "det.geom").write_text(GEOMETRY.format(gain=25))
    data = files.write_cxi(tmp_path / "run.cxi", np.random.default_rng(0).binomial(run.frames[:200], 0.1).astype("u2"))
    assert spi("classify", data, "--geom", tmp_path / "det.geom", *run.words[2:], "-o", tmp_path / "out") == 0
    assert files.summary_of(tmp_path / "out")["gain"] == 1
