"""From a raw run to a selection, through the commands, with a size and a beam centre that are stated wrongly."""

import shutil
from functools import partial
from types import SimpleNamespace

import h5py
import numpy as np
import pattern_files as files
import pytest
from pattern_files import spi

from mpfast.spi.fit import training
from mpfast.spi.interface import Pixels
from mpfast.spi.model import load_model
from mpfast.spi.particles import icosahedron
from mpfast.spi.simulation import PAPER_FLUENCE, Conditions, Kind, simulate

FRAMES, GAIN = 5000, 25
BEAM = 24.3, 22.9  # row and column; the image's centre is at 23.5
ROWS, COLUMNS = np.indices((files.SIDE, files.SIDE)).reshape(2, -1)
MASK = files.gap() | (np.hypot(ROWS - 23.5, COLUMNS - 23.5) < 3).reshape(files.SIDE, files.SIDE)


def raw_frames(count, every, seed, diameter=70, beam=BEAM, shares=(0.5, 0.2, 0.05, 0.1, 0.1, 0.05)):
    """In detector units. Also gives the kinds, with -1 for a blank."""
    rng, kinds = np.random.default_rng(seed), np.full(count, -1)
    q = np.stack([COLUMNS - beam[1], ROWS - beam[0], 0 * ROWS], 1) * files.PIXEL / files.DISTANCE / 0.775
    gas, streak = 4 / (1 + (q**2).sum(1) / 0.01**2), 30 * (COLUMNS == 25) * (ROWS > 8) * (ROWS < 22)
    photons = rng.poisson(rng.lognormal(0, 0.3, (count, 2)) @ [gas, streak]).astype(np.float32)
    scenes = Conditions(photons=1, fluence=PAPER_FLUENCE, shares=shares, size_spread=0.02)
    hits, kinds[::every] = simulate(icosahedron(diameter), Pixels(q, np.ones(len(q))), count // every, scenes, seed)
    photons[::every] += hits
    return np.float32(GAIN * photons + rng.normal(0, 3, photons.shape)).reshape(count, *MASK.shape), kinds


def column(folder, name):
    cells = [row[name] for row in files.rows_of(folder)]
    return np.array(cells if name in ("decision", "reason") else [float(cell or "nan") for cell in cells])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (frames, kinds) = tmp_path_factory.mktemp("raw"), raw_frames(FRAMES, 50, seed=0)
    data, model, out = files.write_cxi(folder / "raw.cxi", frames, MASK), folder / "model", folder / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "train_default", partial(training.train_default, examples=24_000))
        assert spi("train", "--like", data, "--diameter", 60, "-o", model) == 0
    assert spi("classify", data, "--model", model, "-o", out) == 0
    return SimpleNamespace(frames=frames, kinds=kinds, data=data, model=model, out=out)


@pytest.fixture
def classify(run, tmp_path):
    def classify(frames):
        data = files.write_cxi(tmp_path / "other.cxi", frames, MASK)
        assert spi("classify", data, "--model", run.model, "-o", tmp_path / "out", "--gain", GAIN) == 0
        return column(tmp_path / "out", "decision"), files.summary_of(tmp_path / "out")

    return classify


def test_blanks_and_singles_are_found(run):
    decision, summary, single = column(run.out, "decision"), files.summary_of(run.out), run.kinds == Kind.SINGLE
    assert "blank" not in decision[run.kinds >= 0]
    assert np.mean(decision[run.kinds < 0] == "blank") >= 0.99
    assert min(single[decision == "single"].mean(), np.mean(decision[single] == "single")) >= 0.9
    assert summary["hit_rate"] == np.mean(decision != "blank") == pytest.approx(0.02, abs=0.006)
    assert summary["warnings"] == []


def test_each_pattern_has_its_size_and_photons(run):
    sizes, single = column(run.out, "size_nm"), run.kinds == Kind.SINGLE
    assert np.median(sizes[single]) == pytest.approx(70, rel=0.03)
    assert np.median(column(run.out, "ellipticity")[single]) < 0.04
    assert np.isnan(sizes[column(run.out, "decision") == "blank"]).all()
    photons = np.rint(run.frames / GAIN).clip(0)[:, MASK == 0].sum(1)
    np.testing.assert_allclose(column(run.out, "photons"), photons, rtol=0.02)
    assert "Size against photons" in (run.out / "report.html").read_text()


def test_the_model_has_the_size_the_beam_and_the_streak_of_the_data(run):
    model = load_model(run.model)
    assert model.profile.diameter == pytest.approx(70, rel=0.03)
    assert model.annulus.q_range == pytest.approx((0.6 / 70, 5.6 / 70), rel=0.03)
    assert model.annulus.beam_pixel(np.zeros(2)) == pytest.approx(BEAM, abs=0.25)
    assert not np.isin(files.SIDE * np.arange(9, 18) + 25, model.annulus.members).any()
    for change in "beam centre was moved", "masked as streaks", "refined from 60 to":
        assert change in model.training["changes"]


def test_a_beam_that_has_moved_since_training_is_followed(classify):
    frames, kinds = raw_frames(200, 1, seed=1, beam=(BEAM[0] - 1, BEAM[1] + 1))
    decision, summary = classify(frames)
    assert summary["blanks"] == 0
    assert summary["learned"]["beam_shift_pixels"] == pytest.approx(2**0.5, abs=0.25)
    assert np.mean(decision[kinds == Kind.SINGLE] == "single") >= 0.85


def test_scarce_singles_are_not_made_up_from_others(classify):
    frames, kinds = raw_frames(500, 1, seed=2, shares=(0.08, 0.3, 0.1, 0.3, 0.12, 0.1))
    decision, summary = classify(frames)
    assert summary["learned"]["single_share"] == pytest.approx(0.1, abs=0.05)
    assert np.mean(kinds[decision == "single"] == Kind.SINGLE) >= 0.75


def test_another_particle_brings_a_warning(classify, capsys):
    _, summary = classify(raw_frames(100, 1, seed=3, diameter=45)[0])
    assert summary["learned"]["diameter_nm"] == pytest.approx(45, rel=0.04)
    assert "Warning: the hits do not fit the model" in capsys.readouterr().err


def test_a_run_without_hits_says_so(run, classify):
    decision, summary = classify(run.frames[run.kinds < 0][:300])
    assert np.mean(decision == "blank") >= 0.99
    assert "too few" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("words", "name", "low", "high"),
    [
        (["--threshold", 0.95], "score", 0.95, 1),
        (["--size", 69, 71], "size_nm", 69, 71),
        (["--photons", 20_000, 1e9], "photons", 20_000, 1e9),
        (["--ellipticity", 0, 0.012], "ellipticity", 0, 0.012),
    ],
)
def test_selecting_again_needs_no_model(run, tmp_path, monkeypatch, words, name, low, high):
    monkeypatch.setattr("mpfast.spi.model.load_model", None)
    assert spi("select", run.out, "-o", tmp_path, *words) == 0
    before, values = column(run.out, "decision"), column(run.out, name)
    expected = (before == "single") & (values >= low) & (values <= high)
    assert 0 < expected.sum() < (before == "single").sum()
    assert (column(tmp_path, "decision") == np.where((before == "single") & ~expected, "other", before)).all()
    with h5py.File(tmp_path / "singles.cxi") as saved:
        np.testing.assert_array_equal(saved["entry_1/data_1/data"], run.frames[expected])


def test_a_selection_is_kept_until_it_is_widened(run, tmp_path):
    assert spi("select", run.out, "-o", tmp_path, "--size", 69, 71) == 0
    narrow = files.rows_of(tmp_path)
    assert "size_nm is outside 69 to 71" in column(tmp_path, "reason")
    assert spi("select", tmp_path, "-o", tmp_path, "--overwrite") == 0
    assert files.rows_of(tmp_path) == narrow
    assert spi("select", tmp_path, "-o", tmp_path, "--overwrite", "--size", 0, 1000) == 0
    assert files.rows_of(tmp_path) == files.rows_of(run.out)


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("summary.json", "spi classify", "find", "another command"),
        ("summary.json", '"digest": "', '"digest": "0', "has changed"),
        ("frames.csv", ",7,", ",8,", "not the run's frames in order"),
        ("frames.csv", ",blank,", ",empty,", "unknown decision"),
    ],
)
def test_results_that_no_longer_match_are_refused(run, tmp_path, capsys, file, old, new, named):
    results = shutil.copytree(run.out, tmp_path / "results")
    (results / file).write_text((results / file).read_text().replace(old, new))
    assert spi("select", results, "-o", tmp_path / "out") == 2
    assert named in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))
