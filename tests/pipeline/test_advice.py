"""A run tells its user what it could not decide."""

import json
from argparse import Namespace

import h5py
import numpy as np
import pytest
from scenes import SHAPE, scattered, spots
from trials import blocks, crystal, expose

from mpfast.commands.main import main
from mpfast.commands.messages import conclude
from mpfast.job import find_hits
from mpfast.results.tally import RESTING_CHECK

ALL_IS_WELL = "No. Every frame was read"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def find(folder, frames):
    with h5py.File(folder / "run.h5", "w") as file:
        file["data"] = frames
    summary = find_hits([folder / "run.h5"], folder / "out", workers=1)
    return summary, (folder / "out" / "report.html").read_text(encoding="utf-8")


def test_a_clean_run_needs_no_advice(rng, tmp_path):
    summary, report = find(tmp_path, expose(rng, [crystal(rng), *[0] * 23]))
    assert summary["warnings"] == summary["checks"] == []
    assert ALL_IS_WELL in report


@pytest.mark.parametrize("count", [4, 25])
def test_keeping_nearly_every_frame_is_a_warning(rng, tmp_path, count):
    """Four spots keep the frames in the margin, and 25 make them hits."""
    summary, report = find(tmp_path, expose(rng, [crystal(rng, count, photons=2000)] * 24))
    (warning,), (check,) = summary["warnings"], summary["checks"]
    assert "100% of the frames were kept" in warning
    assert "resting crystal" in check
    assert "100% of the frames were kept" in report
    assert ALL_IS_WELL not in report


def test_what_was_taken_to_be_fixed_is_to_be_checked(rng, tmp_path):
    fixed = blocks(scattered(rng, 12)) + spots([(70, 100), (118, 126)])
    (check,) = find(tmp_path, expose(rng, [fixed] * 100))[0]["checks"]
    assert "2 of them spots near the beam" in check
    assert "lattice" in check


def test_a_learned_background_is_to_be_checked(rng, tmp_path):
    frames = expose(rng, [0] * 24) + rng.integers(40, size=SHAPE, dtype=np.uint16)
    assert any("--background-depth 0" in check for check in find(tmp_path, frames)[0]["checks"])


def printed_by_find(folder, capsys, frames, *options, **datasets):
    """Returns the lines on the terminal, without the progress bar and the notice that only a first run gives."""
    with h5py.File(folder / "run.h5", "w") as file:
        file.update({"entry_1/data_1/data": frames} | datasets)
    main(["find", str(folder / "run.h5"), "-o", str(folder / "out"), "--workers", "1", *options])
    lines = capsys.readouterr().err.splitlines()
    return [line for line in lines if line.strip() and " frames/s" not in line and not line.startswith("Compiling")]


def test_an_ordinary_run_prints_only_where_its_report_is(rng, tmp_path, capsys, monkeypatch):
    """It has hot pixels, a mask and a frame in the margin, and the machine has no card or GPU."""
    monkeypatch.setattr("mpfast.fpga.selection.find_spec", lambda name: None)
    monkeypatch.setattr("mpfast.fpga.selection._refuse_pyxrt_of_another_python", lambda: None)
    monkeypatch.setattr("mpfast.backends.choice.PREFERRED", ("fpga",))
    frames = expose(rng, [crystal(rng), crystal(rng, 4, photons=2000), *[0] * 98])
    frames[:, 40, 50] = 5000
    mask = {"entry_1/data_1/mask_shared": np.zeros(SHAPE, np.uint16)}
    assert printed_by_find(tmp_path, capsys, frames, **mask) == [f"Report: {tmp_path / 'out/report.html'}"]
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["marginal"] and summary["checks"] and len(summary["notes"]) == 2
    assert "peaks that stay in place" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_run_without_hits_says_what_it_took_to_be_fixed(rng, tmp_path, capsys):
    frames = expose(rng, [blocks(scattered(rng, 12))] * 100)
    assert any(line.startswith("Check: peaks that stay") for line in printed_by_find(tmp_path, capsys, frames))


def test_a_resting_crystal_and_a_mask_that_is_not_used_are_printed(rng, tmp_path, capsys):
    frames = expose(rng, [crystal(rng, 25, photons=2000)] * 24)
    mask = {"entry_1/data_1/mask_shared": np.zeros((3, 5), np.uint16)}
    printed = "\n".join(printed_by_find(tmp_path, capsys, frames, **mask))
    assert "Check: the same spots recur" in printed
    assert "Note: the file's mask /entry_1/data_1/mask_shared is not used" in printed


def test_recurring_spots_are_not_mentioned_if_most_frames_were_dropped(rng, tmp_path, capsys):
    """`live` takes hot clusters for a resting crystal in its first frames, until it has seen more."""
    summary, _ = find(tmp_path, expose(rng, [crystal(rng), *[0] * 23]))
    conclude(summary | {"checks": [RESTING_CHECK]}, Namespace(quiet=False, output=tmp_path), "")
    assert "Check:" not in capsys.readouterr().err
