"""A run without sample explains the spots of windows and carriers, and never those of the sample."""

import json

import numpy as np
import pytest
from scenes import SHAPE, assert_decided, assert_identical, decisions, judge, scattered, spots
from trials import crystal, expose, kept

from mpfast import HitFinder, InputError
from mpfast.commands.main import main
from mpfast.live.session import run_live
from mpfast.simulation.score import read_kept

BEAM = np.divide(SHAPE, 2) + np.array([5, -6])  # no geometry says so
LABELS = ["miss", "hit", "miss", "miss"] * 12


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def on_rings(rng, radii):
    angles = rng.uniform(0, 2 * np.pi, len(radii))
    return spots(BEAM + (np.array([np.sin(angles), np.cos(angles)]) * radii).T)


def always(image):
    return lambda: image


NUISANCES = {  # each gives what makes one frame's image
    "chip": lambda rng: always(spots([(20, 20), (20, 200), (170, 20), (170, 200)], 3000, 2.5)),
    "mica": lambda rng: always(crystal(rng, 20)),
    "grainy window": lambda rng: always(on_rings(rng, [60, 80] * 14)),
    "grainy carrier": lambda rng: lambda: on_rings(rng, [40, 75] * 5),
    "salt": lambda rng: lambda: on_rings(rng, rng.choice([50, 71, 86], 3)),
}


def runs(rng, nuisance, crystals_in_blank_run=()):
    blanks = expose(rng, [nuisance() + crystal(rng) * (index in crystals_in_blank_run) for index in range(40)])
    return blanks, expose(rng, [nuisance() + crystal(rng) * (label == "hit") for label in LABELS])


@pytest.mark.parametrize("crystals", [(), range(0, 40, 4)], ids=["clean", "with crystals"])
@pytest.mark.parametrize("name", NUISANCES)
def test_spots_that_stay_or_pass_on_rings_are_explained(rng, name, crystals):
    blanks, frames = runs(rng, NUISANCES[name](rng), crystals)
    assert kept(judge(frames))[::4].mean() > 0.7
    assert_decided(judge(frames, blank_run=blanks), LABELS)


@pytest.mark.parametrize("name", ["chip", "grainy window", "grainy carrier"])
def test_they_are_explained_where_no_crystal_passes(rng, name):
    blanks, frames = runs(rng, NUISANCES[name](rng))
    assert kept(judge(frames[::2], blank_run=blanks)).sum() <= 1


def test_a_stream_uses_it_too(rng):
    blanks, frames = runs(rng, NUISANCES["grainy carrier"](rng))
    assert_decided(list(HitFinder(blank_run=iter(blanks)).stream(frames))[32:], LABELS[32:])


@pytest.mark.parametrize("rings", [range(25, 90, 7), (25, 32)], ids=["every spot on a ring", "low orders on rings"])
def test_the_rings_of_the_samples_own_spots_are_not_learned(rng, rings):
    def sample():
        return on_rings(rng, rng.choice(rings, 4)) + crystal(rng, 4 * (len(rings) == 2))

    frames = expose(rng, [sample() * (index % 2) for index in range(80)])
    blanks = expose(rng, [sample() for _ in range(60)])
    assert_identical(judge(frames, blank_run=blanks), judge(frames))


@pytest.mark.parametrize("stays", [range(48), range(12)], ids=["throughout", "for a while"])
def test_a_crystal_that_is_stuck_in_both_runs_keeps_its_frames(rng, stays):
    stuck = crystal(rng, 20)
    frames = expose(rng, [stuck if index in stays else crystal(rng) * (index % 4 == 1) for index in range(48)])
    assert decisions(judge(frames, blank_run=expose(rng, [stuck] * 30)))[: len(stays)] == ["hit"] * len(stays)


@pytest.mark.parametrize("lit", [range(10), range(0, 60, 12)], ids=["visits", "returns"])
def test_a_run_that_is_its_own_blank_run_loses_no_crystal(rng, lit):
    few = spots(scattered(rng, 6), 2000)
    frames = expose(rng, [few * (index in lit) for index in range(60)])
    assert kept(judge(frames, blank_run=frames))[lit].all()


def test_find_decide_show_and_live_take_it_from_files(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blanks, frames = runs(rng, NUISANCES["chip"](rng))
    for name, own in ("blank", blanks), ("other", blanks[:20]), ("run", frames):
        np.save(f"{name}.npy", own)
    wanted = kept(judge(frames, blank_run=blanks)).tolist()
    assert main(["find", "--blank-run", "blank.npy", "run.npy", "-o", "out", "--quiet"]) == 0
    assert main(["decide", "out", "-o", "again", "--quiet"]) == 0
    assert main(["show", "run.npy", "0", "--blank-run", "blank.npy"]) == 0
    for folder in tmp_path / "out", tmp_path / "again":
        assert list(read_kept(folder)) == wanted
        (learned,) = json.loads((folder / "summary.json").read_text())["blank_run"]["learned"]
        assert (learned["frames"], learned["spots"], learned["rings"]) == (40, 4, 0)
    assert main(["find", "run.npy", "--blank-run", "other.npy", "-o", "out", "--resume"]) == 2
    summary = run_live(frames, "live", wait=True, blank_run="blank.npy")
    assert list(read_kept(tmp_path / "live"))[32:] == wanted[32:]
    assert not summary["warnings"]


def test_a_blank_run_that_cannot_serve_is_refused_with_the_cause(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frames = expose(rng, [0] * 40)
    for blanks, options, cause in (
        (frames[:, :100], {}, "100 x 224 pixels, but this run has 192 x 224"),
        ([], {}, "no frames"),
        (frames, {"rule": "paper"}, "adaptive rule"),
    ):
        with pytest.raises(InputError, match=cause):
            judge(frames, blank_run=blanks, **options)
    np.save("run.npy", frames)
    np.save("small.npy", frames[:, :100])
    for name, cause in ("small.npy", "100 x 224"), ("absent.npy", "--blank-run: "):
        assert main(["find", "run.npy", "-o", "out", "--blank-run", name]) == 2
        assert cause in capsys.readouterr().err
    # A stream's frames exist nowhere else, so they are judged all the same.
    (warning,) = run_live(frames, "live", wait=True, blank_run="small.npy")["warnings"]
    assert "no frames of 192 x 224" in warning


def test_a_small_cell_with_many_rings_is_not_learned_though_they_explain_every_spot(rng):
    shape, rings = (384, 384), np.arange(30, 190, 16)

    def sample():
        places = 192 + rng.choice(rings, 4) * np.exp(2j * np.pi * rng.random(4)) + 192j
        return rng.poisson(5 + spots(np.column_stack([places.real, places.imag]), shape=shape)).astype(np.uint16)

    assert kept(judge([sample() for _ in range(12)], blank_run=[sample() for _ in range(80)])).all()


def test_the_samples_innermost_ring_is_not_taken_for_a_row_of_fixed_spots(rng):
    def sample():
        return on_rings(rng, [9, 9]) + crystal(rng, 12)

    frames = expose(rng, [sample() * (index % 2) for index in range(20)])
    assert_identical(judge(frames, blank_run=expose(rng, [sample() for _ in range(100)])), judge(frames))
