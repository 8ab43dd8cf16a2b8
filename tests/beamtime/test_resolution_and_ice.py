import h5py
import numpy as np
import pytest
from beamtime_runs import (
    BEAM,
    DISTANCE,
    RADII,
    WAVELENGTH,
    command,
    expose,
    geometry,
    on_rings,
    protein,
    radius_of,
    rows_of,
    summary_of,
    write_run,
)

from mpfast import HitFinder
from mpfast.simulation import Experiment
from mpfast.simulation.files import geometry_of

ICE = (3.897, 3.669, 3.441)


def judge(tmp_path, frames, distance=DISTANCE, **settings):
    return HitFinder(geometry=geometry(tmp_path / "run.geom", distance), **settings).process(frames)


def test_peaks_and_frames_have_their_resolution(tmp_path):
    rng, spacings = np.random.default_rng(0), np.linspace(12, 4.5, 20)
    result, blank = judge(tmp_path, [expose(rng, on_rings(rng, spacings)), expose(rng)])
    np.testing.assert_allclose(np.sort(result.spacings[result.snr > 10]), np.sort(spacings), rtol=0.01)
    assert result.resolution == pytest.approx(spacings[-2], rel=0.005)
    assert result.ice is blank.ice is False


@pytest.mark.parametrize("rate", [0, 1.5])
def test_false_peaks_far_out_do_not_set_a_weak_hits_resolution(tmp_path, rate):
    """The hit has one cosmic ray more than the run's blanks have on average."""
    rng = np.random.default_rng(0)
    frames = np.array([expose(rng, on_rings(rng, np.linspace(9, 7, 14))), *(expose(rng) for _ in range(60))])
    for frame in frames[1:]:
        frame[tuple(rng.integers(8, 240, (2, rng.poisson(rate))))] += 500
    for place in [(20, 20), (230, 20), (20, 230)][: round(rate) + 1]:
        frames[0][place] += 500
    result = judge(tmp_path, frames)[0]
    assert (result.spacings < 5).sum() >= round(rate) + 1
    assert result.resolution == pytest.approx(7, rel=0.03)


def test_a_miss_has_no_resolution_until_it_is_decided_again(tmp_path):
    rng, geom = np.random.default_rng(0), geometry(tmp_path / "run.geom")
    run = write_run(tmp_path / "run.h5", [expose(rng, on_rings(rng, [6] * 12))])
    assert command("find", run, "--geom", geom, "-o", tmp_path / "out", "--min-peaks", 20) == 0
    assert command("decide", tmp_path / "out", "-o", tmp_path / "lower", "--min-peaks", 8) == 0
    assert command("decide", tmp_path / "lower", "-o", tmp_path / "higher", "--min-peaks", 30) == 0
    (first,), (lower,), (higher,) = (rows_of(tmp_path / name) for name in ("out", "lower", "higher"))
    assert (first["decision"], first["resolution"], higher["resolution"]) == ("miss", "", "")
    assert float(lower["resolution"]) == pytest.approx(6, rel=0.01)


def test_without_a_geometry_they_are_unknown(tmp_path):
    rng = np.random.default_rng(0)
    assert command("find", write_run(tmp_path / "run.h5", [expose(rng, protein(rng))]), "-o", tmp_path / "out") == 0
    assert [(row["decision"], row["resolution"], row["ice"]) for row in rows_of(tmp_path / "out")] == [("hit", "", "")]
    assert summary_of(tmp_path / "out")["ice_frames"] is None


def test_each_shot_has_its_own_wavelength_and_a_missing_one_is_the_usual(tmp_path):
    rng, energies = np.random.default_rng(1), np.array([10_000, 12_000, np.nan, 0, 8000])
    frames = [expose(rng, on_rings(rng, [6] * 24)) for _ in energies]
    run = write_run(tmp_path / "run.cxi", frames, {"LCLS/photon_energy_eV": energies})
    geom = geometry(tmp_path / "run.geom", wavelength="photon_energy = /LCLS/photon_energy_eV")
    assert command("find", run, "--geom", geom, "-o", tmp_path / "out") == 0
    expected = 6 / WAVELENGTH * 12398.42 / np.array([10_000, 12_000, 10_000, 10_000, 8000])
    np.testing.assert_allclose([float(row["resolution"]) for row in rows_of(tmp_path / "out")], expected, rtol=0.01)


@pytest.mark.parametrize("first", [10_000, 0, np.nan])
@pytest.mark.parametrize("with_geometry", [False, True])
def test_one_odd_shot_has_its_own_wavelength_and_the_first_may_lack_one(tmp_path, first, with_geometry):
    rng, energies = np.random.default_rng(1), np.array([first, *[10_000] * 6, 12_000, 10_000, 10_000])
    detector = "entry_1/instrument_1/detector_1"
    values = {"LCLS/photon_energy_eV": energies, f"{detector}/distance": 0.03, f"{detector}/x_pixel_size": 1e-4}
    run = write_run(tmp_path / "run.cxi", [expose(rng, on_rings(rng, [6] * 24)) for _ in energies], values)
    geom = geometry(tmp_path / "run.geom", wavelength="photon_energy = /LCLS/photon_energy_eV")
    placed = ("--geom", geom) if with_geometry else ("--beam-centre", *BEAM)
    assert command("find", run, *placed, "-o", tmp_path / "out", "--resolution", 40, 2, "--save-hits") == 0
    expected = 6 / WAVELENGTH * 12398.42 / np.array([10_000, *energies[1:]])
    np.testing.assert_allclose([float(row["resolution"]) for row in rows_of(tmp_path / "out")], expected, rtol=0.01)
    assert "photon_energy = /LCLS/photon_energy_eV" in (tmp_path / "out/hits.geom").read_text()


def test_a_file_that_states_its_set_up_needs_no_geometry(tmp_path):
    rng, detector = np.random.default_rng(2), "entry/instrument/detector"
    with h5py.File(tmp_path / "run.nxs", "w") as file:
        file["entry/data/data"] = [expose(rng, on_rings(rng, [5] * 12))]
        file["entry/instrument/beam/incident_wavelength"] = WAVELENGTH
        fields = {"distance": DISTANCE * 1e-4, "x_pixel_size": 1e-4, "beam_center_y": 121.0, "beam_center_x": 132.0}
        file.update({f"{detector}/{name}": value for name, value in fields.items()})
    assert command("find", tmp_path / "run.nxs", "-o", tmp_path / "out") == 0
    with h5py.File(tmp_path / "out/peaks.h5") as file:
        np.testing.assert_allclose(file["entry_1/result_1/peakResolution"][0, :12], 5, rtol=0.01)


@pytest.mark.parametrize(
    "units", [("angstrom", "mm", "microns"), ("Å", "millimetres", "µm"), ("Ångström", "millimeter", "micrometers")]
)
def test_a_nexus_file_may_list_each_shots_set_up_and_spell_out_its_units(tmp_path, units):
    rng, detector, beam = np.random.default_rng(0), "entry/instrument/detector", "entry/instrument/beam"
    stated = {f"{beam}/incident_wavelength": [1.2, 1.5, 1.2], f"{detector}/distance": [30, 30, 36]}
    stated[f"{detector}/x_pixel_size"] = 100
    with h5py.File(tmp_path / "run.nxs", "w") as file:
        file["entry/data/data"] = [expose(rng, on_rings(rng, [6] * 24)) for _ in range(3)]
        file.update({f"{detector}/beam_center_y": 121.0, f"{detector}/beam_center_x": 132.0})
        for (name, value), unit in zip(stated.items(), units, strict=True):
            file.create_dataset(name, data=value).attrs["units"] = unit
    assert command("find", tmp_path / "run.nxs", "-o", tmp_path / "out", "--save-hits") == 0
    found = [float(row["resolution"]) for row in rows_of(tmp_path / "out")]
    np.testing.assert_allclose(found, [6, 7.5, 7.17], rtol=0.01)
    with h5py.File(tmp_path / "out/hits.nxs") as file:
        np.testing.assert_allclose(file[f"{beam}/incident_wavelength"], [1.2, 1.5, 1.2])


@pytest.mark.parametrize("distance_error", [0, 0.015, -0.02])
@pytest.mark.parametrize("rings", [ICE, ICE[1:2]], ids=["hexagonal", "cubic"])
def test_a_frame_with_nothing_but_ice_is_flagged_and_a_miss(tmp_path, rings, distance_error):
    rng = np.random.default_rng(3)
    frames = [expose(rng, on_rings(rng, rng.choice(rings, count))) for count in (16, 25, 60)]
    assert [own.decision for own in HitFinder().process(frames)] == ["hit"] * 3
    results = judge(tmp_path, frames, DISTANCE * (1 + distance_error))
    assert [(own.decision, own.ice) for own in results] == [("miss", True)] * 3


def test_a_crystal_with_ice_stays_a_hit_with_its_own_peaks_and_resolution(tmp_path):
    rng = np.random.default_rng(4)
    spots = protein(rng, 12, reach=radius_of(6))
    (result,) = judge(tmp_path, [expose(rng, np.r_[spots, on_rings(rng, rng.choice(ICE, 40))])])
    assert (result.decision, result.ice, len(result.peaks)) == ("hit", True, 12)
    assert result.resolution > 6


def test_the_spots_between_the_rings_count_for_those_that_the_rings_hide(tmp_path):
    rng = np.random.default_rng(5)
    (result,) = judge(tmp_path, [expose(rng, np.r_[on_rings(rng, [4.5] * 8), on_rings(rng, rng.choice(ICE, 40))])])
    assert (result.decision, len(result.peaks)) == ("hit", 8)


def test_the_papers_rule_flags_ice_and_explains_nothing(tmp_path):
    rng = np.random.default_rng(6)
    (result,) = judge(tmp_path, [expose(rng, on_rings(rng, rng.choice(ICE, 30)))], rule="paper")
    assert (result.decision, result.ice) == ("hit", True)


def test_a_few_spots_or_one_row_on_a_ring_may_be_a_crystal(tmp_path):
    rng = np.random.default_rng(7)
    turns = np.arange(11) * 6 / radius_of(ICE[1])
    row = BEAM + radius_of(ICE[1]) * np.column_stack([np.sin(turns), np.cos(turns)])
    results = judge(tmp_path, [expose(rng, row), expose(rng, on_rings(rng, ICE * 2), photons=3000)])
    assert [own.kept for own in results] == [True, True]


def test_smooth_rings_are_flagged_and_the_waters_ring_is_not(tmp_path):
    rng = np.random.default_rng(8)
    ice = 3 + sum(4 * np.exp(-0.5 * ((RADII - radius) / 1.2) ** 2) for radius in radius_of(ICE))
    water = 2000 + 8000 * np.exp(-0.5 * ((RADII - radius_of(3.5)) / 17) ** 2)
    assert [own.ice for own in judge(tmp_path, [expose(rng, level=ice), expose(rng)])] == [True, False]
    assert [own.ice for own in judge(tmp_path, [expose(rng, level=water) for _ in range(4)])] == [False] * 4


@pytest.mark.parametrize("preset", ["pilatus", "large-cell"])
def test_no_distance_loses_a_simulated_crystal(tmp_path, preset):
    experiment = Experiment(preset, 16, 256, 1.0, seed=31)
    frames = [shot.pixels for shot in experiment]
    kept = [own.kept for own in HitFinder().process(frames)]
    assert sum(kept) >= 8
    for error in np.linspace(-0.6, 1, 17):
        (tmp_path / "run.geom").write_text(geometry_of(experiment, error))
        assert [own.kept for own in HitFinder(geometry=tmp_path / "run.geom").process(frames)] == kept
