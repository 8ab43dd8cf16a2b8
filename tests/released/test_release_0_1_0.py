"""What release 0.1.0 stored opens whole.

That release wrote all of `0.1.0.tar.xz`, in a folder /beamtime. From `run.h5`, whose frame 10 is damaged: the result
folder `found` (less its report), four classifiers, `stopped` before its results were written, and a `killed` live run.
Then a small model of each single-particle method, for `patterns.cxi`. `expected.json` has what it made of those.
"""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from archives import cells, mpfast, unpack

from mpfast import HitFinder
from mpfast.pipeline.decide.model import load_model
from mpfast.results.stored import StoredRun


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack("0.1.0", ["run.h5"], "stopped/.mpfast-unfinished/run.json")


def assert_holds_all_of(new, old):
    """Today's sample of the misses has the old one and more."""

    def compare(name, item):
        if isinstance(item, h5py.Dataset) and name not in ("entry_1/origin_1/file", "cxi_version"):
            np.testing.assert_array_equal(ours[name][()][rows], item[()], name)

    with h5py.File(new) as ours, h5py.File(old) as theirs:
        frames = "entry_1/origin_1/frame"
        rows = np.isin(ours[frames], theirs[frames]) if frames in theirs else slice(None)
        theirs.visititems(compare)


def geometry_values(folder):
    """Leaves out the comments, which now mark more of the values as unknown."""
    return [line.partition(";")[0].strip() for line in Path(folder, "hits.geom").read_text().splitlines()]


def assert_like_found(folder):
    columns = "file", "event", "decision", "n_peaks", "score"
    assert cells(folder, *columns) == cells("found", *columns)
    assert "run.h5" in cells(folder, "reason")[10][0]
    for name in "peaks.h5", "hits.cxi":
        assert_holds_all_of(Path(folder, name), Path("found", name))
    assert Path(folder, "hits.lst").read_text() == Path("found/hits.lst").read_text()
    assert geometry_values(folder) == geometry_values("found")


def test_a_result_folder_is_decided_again_and_drawn():
    assert mpfast("decide found -o again --save-hits --quiet") == 1
    assert_like_found("again")
    assert mpfast("decide found -o stricter --min-peaks 25 --quiet") == 1
    assert [row for row, cell in enumerate(cells("stricter", "decision")) if cell == ["hit"]] == list(range(4, 48, 8))
    assert mpfast("show found 4") == 0


def test_a_result_folder_is_audited_and_has_no_sizes_to_choose_peaks_by(capsys):
    with h5py.File("found/hits.cxi") as saved:
        sampled = saved["entry_1/result_1/sampled_miss"][:].tolist()
    chunk = (
        "----- Begin chunk -----\nImage filename: found/hits.cxi\nEvent: //{}\nindexed_by = x\n----- End chunk -----\n"
    )
    Path("run.stream").write_text("CrystFEL stream format 2.3\n" + "".join(map(chunk.format, range(len(sampled)))))
    assert mpfast("audit found run.stream --json") == 0
    assert json.loads(capsys.readouterr().out)["sampled_indexed"] == sum(sampled) == 1
    assert mpfast("decide found -o again --min-pixels 2") == 2


def test_a_result_folder_trains_a_model():
    assert mpfast("train found --labels labels.csv --classifier nb -o new.model") == 0


def test_saved_hits_are_read_with_their_geometry_and_values():
    assert mpfast("find found/hits.cxi --geom found/hits.geom -o again --save-hits --quiet") == 0
    with h5py.File("again/hits.cxi") as ours, h5py.File("found/hits.cxi") as theirs:
        kept = theirs["entry_1/result_1/sampled_miss"][:] == 0
        again = ours["entry_1/result_1/sampled_miss"][:] == 0
        assert kept.sum() == 18
        for name in "entry_1/data_1/data", "LCLS/photon_energy_eV":
            np.testing.assert_array_equal(ours[name][:][again], theirs[name][:][kept])


def test_a_stopped_run_starts_again():
    assert mpfast("find run.h5 -o stopped --save-hits --resume --quiet") == 1
    summary = StoredRun(Path("stopped")).summary
    assert summary["frames"] == 48 and "resumed_frames" not in summary
    assert not Path("stopped/.mpfast-unfinished").exists()


def test_a_live_journal_is_finished(expected):
    assert mpfast("live --finish -o killed --quiet") == 0
    assert cells("killed", "decision", "n_peaks", "score") == expected["live"]
    with h5py.File("killed/hits.cxi") as saved, h5py.File("run.h5") as run:
        frames = saved["entry_1/origin_1/frame"][:]
        assert set(frames) >= {row for row, (decision, *_) in enumerate(expected["live"]) if decision != "miss"}
        sound = frames != 10
        np.testing.assert_array_equal(saved["entry_1/data_1/data"][:][sound], run["entry_1/data_1/data"][frames[sound]])


@pytest.mark.parametrize("classifier", ["mlp", "svm", "rf", "nb"])
def test_a_classifier_scores_as_it_did_and_judges_frames(expected, classifier):
    grounds = StoredRun(Path("found")).grounds()
    scores = load_model(f"{classifier}.model").scores(grounds.descriptor, grounds.statistics)
    assert scores.tolist() == pytest.approx(expected[classifier], abs=1e-5)
    with h5py.File("run.h5") as run:
        results = HitFinder(model=f"{classifier}.model").process(run["entry_1/data_1/data"][16:])
    assert [result.decision == "hit" for result in results] == [row % 8 in (1, 4, 7) for row in range(32)]


@pytest.mark.parametrize("method", ["fit", "gml"])
def test_a_single_particle_model_decides_as_it_did(expected, method):
    assert mpfast(f"spi classify patterns.cxi --model {method}.model -o out") == 0
    decisions, scores = zip(*cells("out", "decision", "score"), strict=True)
    assert list(decisions) == [decision for decision, _ in expected[method]]
    assert list(map(float, scores)) == pytest.approx([score for _, score in expected[method]], abs=1e-3)
    assert mpfast("spi select out -o none --threshold 2") == 0
    assert cells("none", "decision", "score") == [["other", score] for score in scores]
