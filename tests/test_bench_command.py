"""What `mpfast bench` covers and says. No test depends on how long anything takes."""

import json

import numpy as np
import pytest

from mpfast.bench import survey
from mpfast.commands.main import main


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(survey, "TILE", 128)
    monkeypatch.setattr(survey, "LEAST_BYTES", 1)
    monkeypatch.setattr(survey, "BLOCK_FRAMES", 20)
    monkeypatch.setattr(survey, "LONG_BLOCK", 20)
    monkeypatch.setattr(survey, "PEER_PIXELS", 1)
    monkeypatch.setitem(survey.SHAPES, "512", (96, 160))


def test_it_times_both_rules_the_median_and_the_peers(small, tmp_path, capsys):
    path = tmp_path / "speed.json"
    options = ["bench", "--backend", "cpu", "--size", "512", "--type", "uint16", "--rounds", "2", "--json", str(path)]
    assert main(options) == 0
    timed = {(row["work"], row["by"]) for row in json.loads(path.read_text())["timings"]}
    assert timed >= {("decision", by) for by in ("cpu, adaptive", "cpu, paper", "one read")}
    assert timed >= {(f"median of {depth}", by) for depth in (16, 100) for by in ("cpu", "numpy.median")}
    said = capsys.readouterr().err
    assert (("decision", "peakfinder8") in timed) != ("Not timed: peakfinder8" in said)
    assert (("key points", "OpenCV FAST") in timed) != ("Not timed: OpenCV FAST" in said)
    assert main(options) == 2


def test_every_size_and_type_holds_the_same_shots(small):
    scene = survey.BenchFrames.simulate()
    counts, floats = scene.frames((200, 300), "uint16", 19), scene.frames((128, 128), "float32", 2)
    assert np.array_equal(scene.frames((128, 128), "int32", 2)[1], np.nan_to_num(floats[1], nan=-1))
    assert counts[1].shape == (200, 300) and np.array_equal(counts[18], counts[1])
    assert np.array_equal(np.nan_to_num(floats[1][:72], nan=65535), counts[1][128:, 128:256])
