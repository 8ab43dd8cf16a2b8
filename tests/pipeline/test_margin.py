"""A frame short of a hit is kept if a blank cannot explain it, unless the user has set a threshold."""

import csv
import json

import h5py
import numpy as np
import pytest
from scenes import SHAPE, assert_decided, decisions, judge, scattered, spots
from trials import crystal, expose

from mpfast.commands.main import main
from mpfast.job import find_hits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frames(rng):
    """A hit, seven faint spots, three strong ones, and five blanks."""
    return expose(rng, [crystal(rng), crystal(rng, 7, photons=90), crystal(rng, 3, photons=5000), *[0] * 5])


def test_frames_in_the_margin_are_unjudged_and_say_why(frames):
    results = judge(frames)
    assert decisions(results) == ["hit", "unjudged", "unjudged", *["miss"] * 5]
    assert "short of a hit" in results[1].reason
    assert "strong spots" in results[2].reason
    assert [round(result.score) for result in results[1:3]] == [7, 3]


def test_a_threshold_that_the_user_sets_has_no_margin(frames):
    assert decisions(judge(frames, min_peaks=10)) == ["hit", *["miss"] * 7]


def test_the_margin_is_outside_the_hit_rate_and_survives_deciding_again(frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("run.h5", "w") as file:
        file["data"] = frames
    assert main(["find", "run.h5", "-o", "found", "--quiet", "--workers", "1"]) == 0
    assert main(["decide", "found", "-o", "again", "--quiet"]) == 0
    for folder in (tmp_path / "found", tmp_path / "again"):
        rows = list(csv.DictReader((folder / "frames.csv").read_text().splitlines()))
        assert [row["decision"] for row in rows] == ["hit", "unjudged", "unjudged", *["miss"] * 5]
        assert [row["reason"] for row in rows] == [result.reason for result in judge(frames)]
        assert [float(row["score"]) for row in rows] == [result.score for result in judge(frames)]
        assert json.loads((folder / "summary.json").read_text())["hit_rate"] == pytest.approx(1 / 6, abs=1e-3)


def test_a_threshold_says_how_many_frames_it_dropped_that_the_default_keeps(frames, tmp_path, capsys):
    np.save(tmp_path / "run.npy", frames)
    assert main(["find", str(tmp_path / "run.npy"), "-o", str(tmp_path / "out"), "--min-peaks", "10"]) == 0
    assert "--min-peaks dropped 2 frames" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["find", "--help"])
    assert "default: 10" not in " ".join(capsys.readouterr().out.split())


def test_the_report_quotes_no_one_score_for_all_the_marginal_frames(rng, tmp_path):
    np.save(tmp_path / "run.npy", expose(rng, [crystal(rng, count, photons=90) for count in (7, 8, 9, 0, 0, 0, 0)]))
    (reason,) = find_hits([tmp_path / "run.npy"], tmp_path / "out", workers=1)["unjudged_reasons"]
    assert reason["frames"] == 3
    assert not any(map(str.isdigit, reason["example"]))


def test_the_margin_keeps_a_lone_frame_whose_blanks_are_unknown(frames):
    assert [judge(frame)[0].decision for frame in frames[:4]] == ["hit", "unjudged", "unjudged", "miss"]


def test_a_partial_frame_allows_for_spots_that_fell_mostly_on_its_missing_part(rng):
    """Half of a crystal with ten spots shows five on average, and often only four."""
    halves = [spots(scattered(rng, count, shape=(SHAPE[0] // 2, SHAPE[1])), photons=90) for count in (4, 1)]
    frames = expose(rng, [0, 0, *halves, 0, 0, 0, 0]).astype(np.float32)
    frames[2:4, SHAPE[0] // 2 :] = np.nan
    assert decisions(judge(frames, min_peaks=10))[2:4] == ["unjudged", "miss"]


@pytest.mark.parametrize("spread", [0, 40])
def test_the_threshold_changes_nothing_that_is_measured(rng, spread):
    """With a spread there is a fixed pattern, and the resting crystal could be learned with it."""
    resting, pattern = crystal(rng, 14, photons=3000), rng.integers(spread + 1, size=SHAPE, dtype=np.uint16)
    frames = expose(rng, [resting * (index >= 40) for index in range(140)]) + pattern
    usual = judge(frames)
    assert_decided(usual, ["miss"] * 40 + ["hit"] * 100)
    for min_peaks in (3, 30):
        for one, other in zip(usual, judge(frames, min_peaks=min_peaks), strict=True):
            for name in ("peaks", "intensities", "snr", "descriptor", "statistics", "strong_spots", "coverage"):
                np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


@pytest.mark.parametrize(("count", "min_peaks", "decision"), [(7, 6, "hit"), (4, 6, "unjudged"), (4, None, "unjudged")])
def test_the_invalid_half_of_a_frame_may_hold_the_rest_of_a_crystal(rng, count, min_peaks, decision):
    half = spots(scattered(rng, count, shape=(SHAPE[0] // 2, SHAPE[1])), photons=90)
    frames = expose(rng, [0, 0, half, 0, 0, 0, 0, 0]).astype(np.float32)
    frames[2, SHAPE[0] // 2 :] = np.nan
    result = judge(frames, min_peaks=min_peaks)[2]
    assert result.decision == decision
    assert decision == "hit" or "part of the frame is invalid" in result.reason
