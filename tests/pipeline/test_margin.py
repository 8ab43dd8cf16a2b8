"""A frame short of a hit is kept if a blank cannot explain it, unless the user has set a threshold."""

import csv
import json

import h5py
import numpy as np
import pytest
from scenes import SHAPE, decisions, judge, scattered, spots
from trials import crystal, expose

from mpfast.commands.main import main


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
    assert "3 strong spots" in results[2].reason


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
        assert json.loads((folder / "summary.json").read_text())["hit_rate"] == pytest.approx(1 / 6, abs=1e-3)


@pytest.mark.parametrize("spread", [0, 40])
def test_the_threshold_changes_nothing_that_is_measured(rng, spread):
    """With a spread there is a fixed pattern, and the resting crystal could be learned with it."""
    resting, pattern = crystal(rng, 14, photons=3000), rng.integers(spread + 1, size=SHAPE, dtype=np.uint16)
    frames = expose(rng, [resting * (index >= 40) for index in range(140)]) + pattern
    usual = judge(frames)
    assert decisions(usual) == ["miss"] * 40 + ["hit"] * 100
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
