import re
import subprocess
import sys
from dataclasses import replace
from itertools import product

import h5py
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from mpfast.commands.main import main
from mpfast.errors import InputError
from mpfast.simulation import PRESETS, Experiment, simulate_frames
from mpfast.simulation.crystal import Spots, diffract, near_ewald_sphere, reciprocal_basis
from mpfast.simulation.files import DATASET, write_run
from mpfast.simulation.scatter import Scatter
from mpfast.simulation.score import Score, score_run


def test_reciprocal_basis_is_dual_to_the_cell():
    axes = np.linalg.inv(reciprocal_basis((46, 54, 67, 82, 75, 68))).T
    lengths = np.linalg.norm(axes, axis=1)
    a, b, c = axes / lengths[:, None]
    assert lengths == pytest.approx([46, 54, 67])
    assert np.degrees(np.arccos([b @ c, a @ c, a @ b])) == pytest.approx([82, 75, 68])


@pytest.mark.parametrize("seed", range(3))
def test_ewald_search_equals_visiting_every_lattice_point(seed):
    basis = (
        reciprocal_basis((20, 25, 30, 82, 75, 110)) @ np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3))).Q
    )
    every = np.array(list(product(range(-16, 17), repeat=3)))
    points = every @ basis
    near = (abs(np.linalg.norm(points + np.array([0, 0, 0.8]), axis=1) - 0.8) < 0.01) & (
        np.linalg.norm(points, axis=1) <= 0.5
    )
    assert near.sum() > 100
    assert sorted(near_ewald_sphere(basis, 0.8, 0.5, 0.01).tolist()) == every[near].tolist()


@pytest.mark.parametrize(("centring", "share"), [("C", 1 / 2), ("I", 1 / 2), ("F", 1 / 4)])
def test_centring_removes_its_share_of_reflections(centring, share):
    preset = PRESETS["large-cell"]
    scatter = Scatter(preset.beam, 256, np.random.default_rng(0))
    crystals = replace(preset.crystals, b_factor=0)
    primitive, centred = (
        len(diffract(replace(crystals, centring=kind), scatter, 1e9, np.random.default_rng(1)).photons)
        for kind in ("P", centring)
    )
    assert centred / primitive == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("covariance", [[[0.06, 0], [0, 0.06]], [[0.7, 0.3], [0.3, 0.6]], [[4, -2], [-2, 3]]])
def test_a_spot_is_a_gaussian_integrated_over_pixels(covariance):
    centre = [12.3, 9.6]
    fine = (np.moveaxis(np.indices((480, 480)), 0, -1) + 0.5) / 20 - 0.5
    expected = multivariate_normal(centre, covariance).pdf(fine).reshape(24, 20, 24, 20).mean(axis=(1, 3))
    image = Spots(np.array([centre]), np.array([covariance], float), np.ones(1)).image(24)
    assert image == pytest.approx(expected, abs=0.02 * expected.max())
    assert image.sum() == pytest.approx(1, abs=1e-3)


def test_a_spot_on_the_edge_does_not_wrap_around():
    image = Spots(np.array([[10, -0.5]]), np.eye(2)[None], np.ones(1)).image(24)
    assert image.sum() == pytest.approx(0.5, abs=1e-3)
    assert not image[:, 12:].any()


@pytest.mark.parametrize("preset", PRESETS)
def test_labels_and_spots_describe_the_pixels(preset):
    experiment = Experiment(preset, 30, 256, 0.7, 3)
    shots, mask = list(experiment), experiment.mask
    assert {shot.label for shot in shots} == {1, 0, -1}
    contrasts = []
    for pixels, label, spots in shots:
        assert (pixels.shape, pixels.dtype) == ((256, 256), PRESETS[preset].sensor.dtype)
        assert (label == 1) == ((spots[:, 3] >= 5).sum() >= 10)
        assert label or not len(spots)
        for row, column in np.rint(spots[spots[:, 3] >= 8, :2]).astype(int):
            if min(row, column) >= 5 and mask[row, column]:
                around = np.s_[row - 5 : row + 6, column - 5 : column + 6]
                contrasts.append(pixels[row, column] > np.quantile(pixels[around][mask[around]], 0.7))
    assert len(contrasts) > 50
    assert np.mean(contrasts) > 0.95


def test_the_stated_snr_matches_the_counted_photons():
    experiment = Experiment("pilatus", 20, 256, 1, 1)
    mask, ratios = experiment.mask, []
    for pixels, _, spots in experiment:
        for row, column, _, snr in spots[spots[:, 3] >= 8]:
            box = np.s_[round(row) - 1 : round(row) + 2, round(column) - 1 : round(column) + 2]
            if mask[box].sum() == 9:
                ratios.append(np.sqrt(pixels[box].sum()) / snr)  # the background is next to nothing
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("preset", "flags"), [("counter", [65535]), ("pilatus", [-2, -1]), ("jungfrau", [np.nan])])
def test_gaps_and_dead_pixels_are_flagged_and_masked(preset, flags):
    experiment = Experiment(preset, 1, 256)
    pixels = next(iter(experiment)).pixels
    for flag in flags:
        flagged = np.isclose(pixels, flag, rtol=0, equal_nan=True)
        assert flagged.any()
        assert not experiment.mask[flagged].any()


def test_the_mask_covers_the_hot_pixels():
    experiment = Experiment("large-cell", 15, 256, 0)
    bright = np.median([shot.pixels for shot in experiment], axis=0) > 30
    assert bright.any()
    assert not experiment.mask[bright].any()


def test_a_shot_depends_on_the_seed_but_not_on_the_length_of_the_run():
    short, long, other = (
        [shot.pixels for shot in simulate_frames("cspad", frames, 64, 0.5, seed)]
        for frames, seed in ((3, 1), (5, 1), (3, 2))
    )
    assert np.array_equal(short, long[:3])
    assert not np.array_equal(short[0], short[1])
    assert not np.array_equal(short[0], other[0])


@pytest.mark.parametrize("preset", PRESETS)
def test_the_hit_rate_reaches_both_ends_at_the_smallest_size(preset):
    assert all(shot.label == 0 for shot in simulate_frames(preset, 10, 64, 0))
    assert all(shot.label != 0 for shot in simulate_frames(preset, 10, 64, 1))


@pytest.mark.parametrize(
    ("name", "value"),
    [("preset", "eiger"), ("frames", 0), ("size", 63), ("size", 4097), ("hit_rate", np.nan), ("seed", -1)],
)
def test_a_bad_option_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name.replace("_", " ")):
        simulate_frames(**{name: value})


def test_simulating_in_memory_loads_no_file_format():
    script = "import sys, mpfast.simulation as s; next(s.simulate_frames(size=64)); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"h5py", "hdf5plugin", "fabio"} & set(loaded)


def test_the_help_names_every_preset(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with pytest.raises(SystemExit):
        main(["simulate", "--help"])
    shown = capsys.readouterr().out
    assert all(preset in shown for preset in PRESETS)


def test_the_files_hold_the_shots(tmp_path):
    options = ["--preset", "jungfrau", "--frames", "6", "--size", "128", "--hit-rate", "0.6", "--seed", "4"]
    assert main(["simulate", "-o", str(tmp_path / "new" / "run.h5"), *options]) == 0
    assert {path.name for path in (tmp_path / "new").iterdir()} == {"run.cell", "run.geom", "run.h5", "run.truth.h5"}
    experiment = Experiment("jungfrau", 6, 128, 0.6, 4)
    with h5py.File(tmp_path / "new/run.h5") as run, h5py.File(tmp_path / "new/run.truth.h5") as truth:
        spots = truth["spots"][:]
        assert len(spots)
        for number, shot in enumerate(experiment):
            assert np.array_equal(run[DATASET][number], shot.pixels, equal_nan=True)
            assert truth["label"][number] == shot.label
            assert np.array_equal(spots[spots[:, 0] == number, 1:], shot.spots)
        assert np.array_equal(truth["mask"], experiment.mask)
        assert (truth.attrs["beam_y"], truth.attrs["beam_x"]) == experiment.scatter.centre
        assert (truth.attrs["gain"], truth.attrs["format_version"]) == (9.3, 1)


@pytest.mark.parametrize(
    ("preset", "lattice"),
    [("counter", "tetragonal"), ("pilatus", "monoclinic"), ("jungfrau", "triclinic"), ("ccd", "hexagonal")],
)
def test_the_cell_and_geometry_files_predict_the_resolution_of_the_spots(tmp_path, preset, lattice):
    experiment = Experiment(preset, 3, 128, 1)
    write_run(experiment, tmp_path / "run.h5")
    text = (tmp_path / "run.cell").read_text() + (tmp_path / "run.geom").read_text()
    stated = dict(re.findall(r"^(?:panel/)?(\w+) = (\S+)", text, re.MULTILINE))
    assert (stated["lattice_type"], stated["centering"]) == (lattice, PRESETS[preset].crystals.centring)
    basis = reciprocal_basis([float(stated[name]) for name in ("a", "b", "c", "al", "be", "ga")])
    allowed = np.linalg.norm(np.array(list(product(range(-6, 7), repeat=3))) @ basis, axis=1)
    centres = np.concatenate([shot.spots[:, :2] for shot in experiment])
    radii = np.linalg.norm(centres + 0.5 + [float(stated["corner_y"]), float(stated["corner_x"])], axis=1)
    angles = np.arctan(radii / float(stated["res"]) / float(stated["clen"]))
    lowest = np.sort(2 * np.sin(angles / 2) / float(stated["wavelength"]))[:5]
    assert np.median(np.abs(lowest[:, None] / allowed[allowed > 0] - 1).min(axis=1)) < 0.01
    assert float(stated["a"]) == PRESETS[preset].crystals.cell[0] / 4


@pytest.mark.parametrize("existing", ["run.h5", "run.geom", "run.cell", "run.truth.h5"])
def test_nothing_is_overwritten_unasked(tmp_path, capsys, existing):
    (tmp_path / existing).write_text("mine")
    command = ["simulate", "-o", str(tmp_path / "run.h5"), "--frames", "1", "--size", "64"]
    assert main(command) == 2
    assert existing in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert main([*command, "--overwrite"]) == 0
    assert (tmp_path / existing).read_bytes() != b"mine"


@pytest.mark.parametrize(("name", "cause"), [("run.geom", "must end in"), ("file/run.h5", "cannot be written")])
def test_an_unusable_name_is_refused(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        write_run(Experiment(frames=1, size=64), tmp_path / name)


def test_scoring_counts_each_kind_of_error(tmp_path):
    with h5py.File(tmp_path / "truth.h5", "w") as truth:
        truth["label"] = [1, 1, 0, 0, 0, -1]
        truth["spots"] = [[0, 10, 20, 99, 9], [0, 30, 30, 9, 2], [0, 50, 50, 99, 5], [1, 5, 5, 99, 9], [5, 1, 1, 99, 9]]
    none = np.empty((0, 2))
    peaks = [np.array([[11.5, 20], [30, 30], [50, 51.6], [20, 10]]), none, np.ones((3, 2)), none, none, np.ones((1, 2))]
    score = score_run([True, False, True, False, False, True], peaks, tmp_path / "truth.h5")
    assert list((score + score).describe().values()) == [
        "2 of 4 (50.0%)",
        "2 of 6 (33.3%)",
        "2 of 2 (100.0%)",
        "60.0%",
        "0.500",
        "0.333",
    ]
    with pytest.raises(InputError, match="6 frames"):
        score_run([True], peaks[:1], tmp_path / "truth.h5")


def test_a_score_of_nothing_claims_nothing():
    assert all("n/a" in value for value in Score().describe().values())


def test_the_demo_finds_the_hits_and_keeps_its_files_only_when_asked(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    command = ["demo", "--frames", "60", "--size", "256"]
    assert main(command) == 0
    assert not list(tmp_path.iterdir())
    shown = capsys.readouterr().out
    assert float(re.search(r"Accuracy +([\d.]+)%", shown)[1]) >= 95
    assert float(re.search(r"Peak recall +([\d.]+)", shown)[1]) >= 0.75

    assert main([*command, "-o", "kept"]) == 0
    assert capsys.readouterr().out.startswith(shown)
    assert (tmp_path / "kept/results/frames.csv").exists()
    assert main([*command, "-o", "kept"]) == 2
    assert main([*command, "-o", "kept", "--overwrite"]) == 0
