"""`train`, `evaluate` and `find --model`, from frames to decisions."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from labelled_runs import examples, frames_with, write_frames
from numpy.testing import assert_array_equal

from mpfast import HitFinder, InputError
from mpfast.commands.main import main
from mpfast.learning.examples import load_examples
from mpfast.learning.training import TrainingOptions, train
from mpfast.pipeline.decide.model import load_model
from mpfast.pipeline.decide.verdict import verdict_on
from mpfast.pipeline.settings import Settings
from mpfast.results.stored import StoredRun

SPOTS = [0, 14, 40, 0] * 15  # the labels call 14 spots a miss, which the count rule does not
HIT = np.array(SPOTS) == 40


def mpfast(*words):
    return main(list(map(str, words)))


def write_csv(path, rows, header="file,event,label"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Runs a/run.h5 and b/run.h5, the second in reverse, each with its truth and its results in out."""
    home = tmp_path_factory.mktemp("learning")
    for name, step in (("a", 1), ("b", -1)):
        run = write_frames(home / name / "run.h5", frames_with(SPOTS[::step], seed=step + 1))
        with h5py.File(home / name / "run.truth.h5", "w") as truth:
            truth["label"] = HIT[::step].astype(np.int8)
        assert mpfast("find", run, "-o", home / name / "out", "--save-hits", "--backend", "cpu", "--quiet") == 0
    assert mpfast("train", home / "a/out", "--labels", home / "a/run.truth.h5", "-o", home / "model") == 0
    return home


def test_a_model_decides_another_run_without_scikit_learn(home, tmp_path):
    script = "import sys, mpfast.commands.main as m; assert m.main() == 0; assert 'sklearn' not in sys.modules"
    options = ["-o", tmp_path, "--model", home / "model", "--backend", "cpu"]
    subprocess.run([sys.executable, "-c", script, "find", home / "b/run.h5", *options], check=True)
    with (tmp_path / "frames.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [row["decision"] == "hit" for row in rows] == HIT[::-1].tolist()

    model, summary = load_model(home / "model"), json.loads((tmp_path / "summary.json").read_text())
    assert (summary["decision_threshold"], summary["model"]["classifier"]) == (model.threshold, "mlp")
    scores = [float(row["score"]) for row in rows]
    assert verdict_on(StoredRun(home / "b/out").grounds(), Settings(), model).scores.tolist() == scores
    counted = verdict_on(StoredRun(tmp_path).grounds(), Settings())
    assert_array_equal(counted.decisions == "hit", np.array(SPOTS[::-1]) > 0)
    with h5py.File(home / "b/run.h5") as file:
        assert [each.score for each in HitFinder(model=home / "model").process(file["entry_1/data_1/data"])] == scores


@pytest.mark.parametrize("threshold", [0, 2])
def test_a_masked_frame_stays_unjudged(home, threshold):
    frames = np.ma.array(frames_with([0] * 8), mask=False)
    frames[3, 5:] = np.ma.masked
    results = HitFinder(model=replace(load_model(home / "model"), threshold=threshold)).process(frames)
    assert [index for index, result in enumerate(results) if result.decision == "unjudged"] == [3]


def test_under_the_paper_rule_the_models_misses_become_the_background():
    frames = frames_with([0] * 250)
    frames[110:125] = frames[130] = frames_with([20])[0]  # the count rule takes these for hits
    tolerant = train([examples(hit_peaks=(90, 150), miss_peaks=(0, 30), rule="paper")], TrainingOptions("svm")).model
    counted, learned = (HitFinder(rule="paper", model=model).process(frames) for model in (None, tolerant))
    assert (len(counted[120].peaks), len(learned[120].peaks), learned[120].decision) == (20, 20, "miss")
    assert (len(counted[130].peaks), len(learned[130].peaks)) == (20, 0)


def test_evaluate_within_and_across_runs(home, capsys, monkeypatch):
    monkeypatch.chdir(home)
    assert mpfast("evaluate", "a/out", "b/out", "--labels", "b/run.truth.h5", "a/run.truth.h5") == 0
    decided, within, across = (" ".join(part.split()) for part in capsys.readouterr().out.split("###")[1:])
    assert "| All | 50.00% | 100.00% | 66.67% | 75.00% | 0 of 30 | 30 of 90 |" in decided
    assert "| 0 of 30 |" in within
    assert "| a/out | b/out | 100.00% |" in across
    assert "| b/out | a/out |" in across
    assert mpfast("evaluate", "b/out", "--labels", "b/run.truth.h5", "--model", "model") == 0
    assert "| 0 of 15 | 0 of 45 |" in " ".join(capsys.readouterr().out.split())


def test_labels_find_their_frames(home, tmp_path):
    folders, hits = [home / "a/out", home / "b/out"], {"a": HIT, "b": HIT[::-1]}
    rows = [(f"D:\\moved\\{name}\\run.h5", *row) for name in "bac" for row in enumerate(hits.get(name, ~HIT))]
    runs, notes = load_examples(folders, [write_csv(tmp_path / "all.csv", rows)])
    assert [run.hit.tolist() for run in runs] == [HIT.tolist(), HIT[::-1].tolist()]
    assert notes == [f"60 of the 180 labels in {tmp_path / 'all.csv'} name frames that are not in the results"]

    bare = [write_csv(tmp_path / f"{name}.csv", enumerate(hits[name]), "event,label") for name in "ab"]
    assert [run.hit.tolist() for run in load_examples(folders, bare)[0]] == [HIT.tolist(), HIT[::-1].tolist()]

    saved = write_csv(tmp_path / "saved.csv", [("out/hits.cxi", "//0", 0), ("out/hits.cxi", "//1", 1)])
    (run,), _ = load_examples(folders[:1], [saved])
    assert (run.grounds.descriptor.sum(axis=1).tolist(), run.hit.tolist()) == ([14, 40], [False, True])


@pytest.mark.parametrize(
    ("folders", "header", "rows", "message"),
    [
        ("ab", "event,label", [(0, 1)], "no `file` column"),
        ("ab", "file,event,label", [("run.h5", 0, 1)], "could be .*a/run.h5 or .*b/run.h5"),
        ("ab", "file,event,label", [("a/run.h5", 0, 1)], "no label names a frame of .*b/out"),
        ("a", "file,event,label", [("x/run.h5", 0, 1), ("y/run.h5", 1, 1)], "could be the labels' x/run.h5 or y"),
        ("a", "file,event,label", [("other.h5", 0, 1)], "labels no frame"),
        ("a", "file,label", [("run.h5", 1)], "has no event"),
        ("a", "event,label", [(1, 1), (60, 0)], "events count from zero"),
        ("a", "event,label", [(1, 1), (1, 0)], "both a hit and a miss"),
    ],
)
def test_labels_that_do_not_fit_are_refused(home, tmp_path, folders, header, rows, message):
    with pytest.raises(InputError, match=message):
        load_examples([home / name / "out" for name in folders], [write_csv(tmp_path / "labels.csv", rows, header)])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train a/out --labels b/run.truth.h5 -o new", "labels no frame"),
        ("train a/out --labels a/run.h5 -o new", "not the NAME.truth.h5"),
        ("train a --labels a/run.truth.h5 -o new", "not a finished result folder"),
        ("train a/out --labels absent.csv -o new", "cannot be read"),
        ("train a/out --labels few.csv -o new", "needs 10 of each"),
        ("train a/out --labels few.csv -o few.csv --overwrite", "holds the labels"),
        ("train a/out --labels a/run.truth.h5 -o model", "pass --overwrite"),
        ("train a/out --labels a/run.truth.h5 -o new --recall 99.5", "such as 0.995"),
        ("find a/run.h5 -o new --model model --rule paper", "trained under --rule adaptive"),
        ("find a/run.h5 -o new --model few.csv", "not a model"),
    ],
)
def test_refusals(home, capsys, monkeypatch, line, message):
    monkeypatch.chdir(home)
    write_csv(home / "few.csv", [(0, 0), (2, 1)], "event,label")
    assert mpfast(*line.split()) == 2
    assert message in capsys.readouterr().err
    assert not (home / "new").exists()


def test_a_stream_names_the_frames_of_a_master_by_their_data_files(tmp_path):
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file.update({f"entry/data/data_00000{part}": frames_with([0, 20, 0, 0], part) for part in (1, 2)})
    assert mpfast("find", tmp_path / "master.h5", "-o", tmp_path / "out", "--quiet") == 0
    (tmp_path / "master.h5").unlink()
    chunk = "----- Begin chunk -----\nImage filename: master.h5\nEvent: {}\nhit = {}\n----- End chunk -----\n"
    chunks = [chunk.format(*each) for each in [("data_000002//1", 1), ("data_000001//3", 0), ("data_000003//1", 1)]]
    (tmp_path / "a.stream").write_text("CrystFEL stream format 2.3\n" + "".join(chunks))
    (run,), notes = load_examples([tmp_path / "out"], [tmp_path / "a.stream"])
    assert (run.hit.tolist(), run.kept.tolist()) == ([False, True], [False, True])
    assert notes[0].startswith("1 of the 3 labels")
