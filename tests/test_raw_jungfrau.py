"""Raw JUNGFRAU through the commands: from darks to a pedestal, and from that to hits."""

import csv

import h5py
import numpy as np
import pytest
from emulated_gpu import install
from raw_frames import KEV, calibration_for, encode, photon_run, write_sls
from scipy.spatial import KDTree

from mpfast import HitFinder
from mpfast.commands.main import main
from mpfast.live.session import run_live
from mpfast.readers import InputOptions

MODULE = 512, 1024
PEDESTALS, GAINS = calibration_for(MODULE)
ENERGY = "--photon-energy", KEV * 1000


def mpfast(*words):
    return main(list(map(str, words)))


def column(folder, name):
    with (folder / "frames.csv").open() as file:
        return [row[name] for row in csv.DictReader(file)]


def peaks(folder):
    with h5py.File(folder / "peaks.h5") as file:
        return {name: dataset[:] for name, dataset in file["entry_1/result_1"].items()}


def darks(count, stage, pedestals=PEDESTALS):
    return encode(np.zeros((count, *MODULE)), pedestals, GAINS, stage, seed=stage + 1)


def test_from_darks_to_saved_hits(tmp_path, capsys):
    dark = np.concatenate([darks(8, 0), darks(3, 2), darks(3, 1)])
    dark[:, 10, 10], dark[:, 20, 20] = 0x3FFF, 0x4000 + 14000  # stuck at the top, and in G1
    dark[:8, 30, 30] += np.arange(8, dtype=np.uint16) * 100
    master = write_sls(tmp_path, dark, "dark", lost={(0, 0, 50)})
    pedestal = tmp_path / "pedestal.h5"
    assert mpfast("pedestal", master, "-o", pedestal) == 0
    assert "8 darks in G0, 3 in G1 and 3 in G2" in capsys.readouterr().out
    with h5py.File(pedestal) as file:
        bad = file["pixel_mask"][:]
        assert np.argwhere(bad).tolist() == [[10, 10], [20, 20], [30, 30]]
        np.testing.assert_allclose(file["gains"][:][:, ~bad], PEDESTALS[:, ~bad], atol=25)

    photons = photon_run(8, MODULE, {2, 5})
    run = write_sls(tmp_path, encode(photons, PEDESTALS, GAINS * KEV), lost={(5, 0, 3), (6, 0, 3)})
    GAINS.tofile(gain_map := tmp_path / "gainMaps_M001.bin")
    out, options = tmp_path / "out", ("--pedestal", pedestal, "--gain-map", gain_map, *ENERGY)
    assert mpfast("find", run, "-o", out, *options, "--save-hits") == 0
    assert column(out, "decision") == ["miss", "miss", "hit", "miss", "miss", "hit", "unjudged", "miss"]
    assert column(out, "reason")[6] == "4 of its 512 rows never arrived"
    with h5py.File(out / "hits.cxi") as file:
        saved = file["entry_1/data_1/data"][:]
    faint = (photons[2] < 25) & ~bad
    assert min(abs(frame - photons[2])[faint].max() for frame in saved) < 0.3
    assert "adu_per_photon = 1\n" in (out / "hits.geom").read_text()

    assert mpfast("inspect", run, *options) == mpfast("show", out, 2, "-o", tmp_path / "frame.png") == 0
    assert mpfast("decide", out, "-o", tmp_path / "again", "--min-peaks", 500) == 0
    assert mpfast("find", run, "-o", out, *options, "--save-hits", "--resume") == 0
    gain_map.touch()
    assert mpfast("find", run, "-o", out, *options, "--save-hits", "--resume") == 2
    assert "an input file" in capsys.readouterr().err


def test_each_storage_cell_has_its_own_pedestal(tmp_path, capsys):
    cells = {15: PEDESTALS, 0: PEDESTALS + np.random.default_rng(1).normal(0, 300, MODULE) * [[[1]], [[0]], [[0]]]}
    dark = np.concatenate([darks(3, 0, own) for own in cells.values()])
    master = write_sls(tmp_path, dark, "dark", daq_info=[0xF00] * 3 + [0] * 3)
    pedestal = tmp_path / "pedestal.h5"
    assert mpfast("pedestal", master, "-o", pedestal) == 0
    run = write_sls(tmp_path, dark[[0, 3, 1, 4]], daq_info=[0xF00, 0, 0xF00, 0x100])
    assert mpfast("find", run, "-o", tmp_path / "out", "--pedestal", pedestal, *ENERGY) == 1
    assert column(tmp_path / "out", "decision") == ["miss", "miss", "miss", "unjudged"]
    assert "from storage cell 1," in column(tmp_path / "out", "reason")[3]
    np.save(tmp_path / "run.npy", dark)
    assert mpfast("find", tmp_path / "run.npy", "-o", tmp_path / "other", "--pedestal", pedestal, *ENERGY) == 2
    assert "do not say which is theirs" in capsys.readouterr().err


def test_wide_pixels_at_chip_borders_make_no_hits(tmp_path):
    rows, columns = (np.where(np.isin((np.arange(side) + 1) % 256, (0, 1)), 2, 1) for side in MODULE)
    photons = np.random.default_rng(2).poisson(8 * np.outer(rows, columns), (4, *MODULE))
    np.save(tmp_path / "run.npy", encode(photons, PEDESTALS, GAINS * KEV))
    np.save(tmp_path / "p.npy", PEDESTALS)
    assert mpfast("find", tmp_path / "run.npy", "-o", tmp_path / "out", "--pedestal", tmp_path / "p.npy", *ENERGY) == 0
    assert column(tmp_path / "out", "decision") == ["miss"] * 4


def test_the_hit_finder_takes_raw_arrays(tmp_path):
    raw = encode(photon_run(4, MODULE, {1}), PEDESTALS, GAINS * KEV)
    raw[3, 40:44] = 0xFFFF
    np.save(tmp_path / "p.npy", PEDESTALS)
    results = HitFinder(pedestal=tmp_path / "p.npy", photon_energy=KEV * 1000).process(raw)
    assert [result.decision for result in results] == ["miss", "hit", "miss", "unjudged"]


@pytest.mark.parametrize("level", [0, 0.0005])
def test_rare_soft_photons_are_no_peaks(tmp_path, level):
    raw = encode(photon_run(6, MODULE, {3}, level), PEDESTALS, GAINS * 4)
    np.save(tmp_path / "p.npy", PEDESTALS)
    results = HitFinder(pedestal=tmp_path / "p.npy", photon_energy=4000).process(raw)
    assert [result.decision for result in results] == ["miss"] * 3 + ["hit"] + ["miss"] * 2


def test_live_converts_its_frames(tmp_path):
    np.save(tmp_path / "p.npy", PEDESTALS[:, :128, :256])
    raw = encode(photon_run(36, (128, 256), {34}), PEDESTALS[:, :128, :256], GAINS[:, :128, :256] * KEV)
    run_live(
        iter(raw), tmp_path / "out", InputOptions(pedestal=tmp_path / "p.npy", photon_energy=KEV * 1000), wait=True
    )
    assert column(tmp_path / "out", "decision")[32:] == ["miss", "miss", "hit", "miss"]


def test_refusals_of_the_pedestal_command(tmp_path, capsys):
    np.save(forced := tmp_path / "forced.npy", darks(1, 1))
    np.save(converted := tmp_path / "converted.npy", np.ones(MODULE))
    refusals = {
        "no darks in G0": (forced, "-o", tmp_path / "p.h5"),
        "darks are uint16": (converted, "-o", tmp_path / "p.h5"),
        "pass --overwrite": (forced, "-o", converted),
        "is a folder": (forced, "-o", tmp_path, "--overwrite"),
        "is one of the darks": (forced, "-o", forced, "--overwrite"),
    }
    for cause, words in refusals.items():
        assert mpfast("pedestal", *words) == 2
        assert cause in capsys.readouterr().err
    assert sorted(tmp_path.iterdir()) == [converted, forced]


@pytest.fixture(scope="module")
def real(real_data, tmp_path_factory):
    """The command that finds the real raw frames, and its results on the CPU."""
    source, folder = real_data / "jungfrau", tmp_path_factory.mktemp("real")
    np.save(folder / "raw.npy", [np.fromfile(source / f"mod5_raw{n}.bin", "<u2").reshape(MODULE) for n in "567"])
    pedestals = (f"--pedestal={source}/mod5_pedeG{stage}.bin" for stage in range(3))
    command = "find", folder / "raw.npy", *pedestals, *ENERGY
    assert mpfast(*command, "-o", folder / "cpu", "--backend", "cpu") == 0
    return command, folder / "cpu"


def test_real_frames_give_the_peaks_of_their_sources_conversion(real_data, real, tmp_path):
    np.save(tmp_path / "photons.npy", np.fromfile(real_data / "jungfrau/mod5_conv5.bin", "<f4").reshape(MODULE))
    assert mpfast("find", tmp_path / "photons.npy", "-o", tmp_path / "out") == 0
    ours, theirs = (
        np.transpose([own[name][0, : own["nPeaks"][0]] for name in ("peakYPosRaw", "peakXPosRaw")])
        for own in (peaks(real[1]), peaks(tmp_path / "out"))
    )
    assert column(real[1], "decision") == ["hit"] * 3 and len(theirs) > 200
    assert np.mean(KDTree(ours).query(theirs)[0] < 1) >= 0.95
    assert np.mean(KDTree(theirs).query(ours)[0] < 1) >= 0.95


@pytest.mark.parametrize("backend", ["reference", "emulated-gpu", "hls-sim", "rtl-sim"])
def test_real_frames_are_the_same_on_every_backend(real, tmp_path, monkeypatch, capsys, backend):
    if backend == "emulated-gpu":
        install(monkeypatch)
    assert mpfast(*real[0], "-o", tmp_path, "--backend", backend.removeprefix("emulated-")) == 0
    np.testing.assert_equal(peaks(tmp_path), peaks(real[1]))
    assert "took over" not in capsys.readouterr().err


@pytest.mark.parametrize(("taught_by", "judged"), [("master_0.json", "*"), ("d0_f[01]_0.raw", "d0_f[23]_0.raw")])
def test_real_darks_less_their_pedestal_are_misses(real_data, tmp_path, taught_by, judged):
    first, second = (sorted(real_data.glob(f"jungfrau/jungfrau_single_{name}")) for name in (taught_by, judged))
    assert mpfast("pedestal", *first, "-o", tmp_path / "pedestal.h5") == 0
    assert mpfast("find", *second, "-o", tmp_path / "out", "--pedestal", tmp_path / "pedestal.h5", *ENERGY) == 0
    assert column(tmp_path / "out", "decision") == ["miss"] * (10 if judged == "*" else 4)


def find_with_calibration(folder, photons, pedestals, energy=KEV):
    np.save(folder / "run.npy", encode(photons, PEDESTALS, GAINS * KEV))
    np.save(folder / "pedestal.npy", pedestals)
    options = "--pedestal", folder / "pedestal.npy", "--photon-energy", 1000 * energy
    return mpfast("find", folder / "run.npy", "-o", folder / "out", *options)


def spotted(level, height):
    rng = np.random.default_rng(0)
    photons = np.full((6, *MODULE), level)
    for row, column in rng.integers(10, 500, (30, 2)):
        photons[2, row : row + 2, column : column + 2] += height
    return rng.poisson(photons)


@pytest.mark.parametrize("planes", [[0, 0, 0], [1, 1, 1], [1, 0, 2], [2, 1, 0], [1]])
def test_pedestal_planes_that_are_repeated_or_swapped_are_refused(tmp_path, capsys, planes):
    assert find_with_calibration(tmp_path, np.zeros((1, *MODULE)), PEDESTALS[planes]) == 2
    assert "in that order" in capsys.readouterr().err


def test_empty_pedestal_planes_hide_no_bright_spot(tmp_path):
    assert find_with_calibration(tmp_path, spotted(0.3, 200), PEDESTALS * np.reshape([1, 0, 0], (3, 1, 1))) == 0
    assert column(tmp_path / "out", "decision")[2] == "hit"


@pytest.mark.parametrize("level", [0.003, 0.3, 5])
@pytest.mark.parametrize("factor", [0.25, 10])
def test_a_photon_energy_that_is_far_off_loses_no_crystal(tmp_path, level, factor):
    assert find_with_calibration(tmp_path, spotted(level, 6 + 2 * level), PEDESTALS, KEV * factor) == 0
    assert column(tmp_path / "out", "decision")[2] != "miss"
