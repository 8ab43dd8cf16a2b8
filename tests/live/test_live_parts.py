"""A live run writes its result folder part by part."""

import errno
import json
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from streams import hit_numbers, listed_frames, make_frames, rows, sender, whole_series
from waiting import wait_until

from mpfast.commands.main import main
from mpfast.live import parts, publisher, stages
from mpfast.live.journal import JournalReader
from mpfast.live.session import run_live
from mpfast.pipeline.result import FrameResult
from mpfast.report import scan
from mpfast.report.digest import STRETCHES, Digest
from mpfast.results import surviving
from mpfast.results.cxi import append_rows, create_cxi, open_hdf5
from mpfast.results.options import OutputOptions
from mpfast.results.patches import PatchedFile, apply_patch, write_patch
from mpfast.runs.writer import ResultWriter

HITS = list(range(3, 900, 11))
FRAMES = make_frames(900, HITS)
CUTS = (510, 555, 800)  # after the frames that are judged twice, so that cutting changes no decision
OPTIONS = OutputOptions(group_by="laser", grid=(30, 30), max_peaks=20)


def written(folder):
    """Returns the number of rows, once no commit is under way."""
    has_rows = (folder / "frames.csv").exists() and not (folder / ".mpfast-committed").exists()
    return len(rows(folder)) if has_rows else 0


def run_in_parts(folder, monkeypatch, cuts=CUTS, after_cut=None):
    """Ends a part after each of so many frames, and by default waits until it is written."""

    def source():
        for number, frame in enumerate(FRAMES):
            if number in cuts:
                due.set()
                wait_until(lambda: not due.is_set())
                (after_cut or (lambda count: wait_until(lambda: written(folder) == count)))(number)
            yield frame, {"laser": number % 2}

    due = threading.Event()
    monkeypatch.setattr(parts.Parts, "is_due", lambda *_: due.is_set())
    monkeypatch.setattr(parts.Parts, "cut", lambda *given, cut=parts.Parts.cut: (cut(*given), due.clear()))
    monkeypatch.setattr(stages, "TICK_SECONDS", 0.02)
    return run_live(source(), folder, threads=1, output_options=OPTIONS)


def datasets(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(lambda name, own: found.update({name: own[()]}) if isinstance(own, h5py.Dataset) else None)
    return found


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as patch:
        run_in_parts(folder, patch, cuts=())
    return folder


def assert_same_results(folder, whole):
    assert rows(folder) == rows(whole) and hit_numbers(folder) == HITS
    for name in "peaks.h5", "mask.h5":
        np.testing.assert_equal(datasets(folder / name), datasets(whole / name))
    for name, values in datasets(whole / "powder.h5").items():
        np.testing.assert_allclose(datasets(folder / "powder.h5")[name], values)
    np.testing.assert_equal(listed_frames(folder), listed_frames(whole))
    ours, theirs = (json.loads((own / "summary.json").read_text()) for own in (folder, whole))
    for key in "frames", "hits", "listed", "groups", "learned", "live", "warnings", "masks":
        assert ours[key] == theirs[key]
    assert {path.name for path in folder.iterdir()} == {*ours["files"], "live.html"}
    for name, wanted in ("hits.lst", HITS), ("hits_group_1.lst", HITS[::2]):
        lines = (line.split(" //") for line in (folder / name).read_text().splitlines())
        origins = {own["file"]: datasets(folder / own["file"])["entry_1/origin_1/frame"] for own in ours["saved"]}
        assert [origins[Path(file).name][int(row)] for file, row in lines] == wanted


def test_results_can_be_used_while_it_runs_and_end_as_those_of_one_part(tmp_path, monkeypatch, whole, capsys):
    def look(count):
        wait_until(lambda: written(tmp_path) == count)
        assert rows(tmp_path) == rows(whole)[:count]
        assert set(listed_frames(tmp_path)) >= {hit for hit in HITS if hit < count}
        assert f"kept, of {count} frames" in (tmp_path / "report.html").read_text()
        assert len(parts.journals_in(tmp_path)) == 1 and not (tmp_path / "summary.json").exists()

    summary = run_in_parts(tmp_path, monkeypatch, after_cut=look)
    assert [own["file"] for own in summary["saved"]] == ["hits.cxi", "hits_2.cxi", "hits_3.cxi", "hits_4.cxi"]
    assert {own["list"] for own in summary["saved"]} == {"saved.lst"}
    assert_same_results(tmp_path, whole)

    monkeypatch.setattr(surviving, "MOST_OPEN_STORES", 1)
    assert main(["show", str(tmp_path), str(HITS[-1]), "-o", str(tmp_path / "hit.png")]) == 0
    assert main(["decide", str(tmp_path), "-o", str(tmp_path / "again"), "--save-hits", "--workers=1"]) == 0
    np.testing.assert_equal(listed_frames(tmp_path / "again"), listed_frames(whole))
    chunk = "----- Begin chunk -----\nImage filename: {}\nEvent: //{}\nindexed_by = {}\n----- End chunk -----\n"
    chunks = (
        chunk.format(tmp_path / own["file"], row, "xgandalf" if number in HITS else "none")
        for own in summary["saved"]
        for row, number in enumerate(datasets(tmp_path / own["file"])["entry_1/origin_1/frame"])
    )
    (tmp_path / "run.stream").write_text("CrystFEL stream format 2.3\n" + "".join(chunks))
    capsys.readouterr()
    assert main(["audit", str(tmp_path), str(tmp_path / "run.stream"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["kept_indexed"] == len(HITS)


def test_a_part_that_cannot_be_written_stops_nothing_and_is_written_at_the_end(tmp_path, monkeypatch, whole, capsys):
    report, calls = ResultWriter.report, []

    def full_once(writer, about):
        calls.append(about)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        report(writer, about)

    def after_cut(count):
        wait_until(lambda: len(calls) == min(CUTS.index(count) + 1, 2) and written(tmp_path) == CUTS[0])
        if count == CUTS[-1]:
            with h5py.File(tmp_path / "peaks.h5") as file:
                assert len(file["entry_1/result_1/nPeaks"]) == CUTS[0]

    monkeypatch.setattr(ResultWriter, "report", full_once)
    run_in_parts(tmp_path, monkeypatch, after_cut=after_cut)
    assert_same_results(tmp_path, whole)
    assert "results wait in the journals until the run ends: [Errno 28]" in capsys.readouterr().err


@pytest.mark.parametrize("limit", ["PART_SECONDS", "SERIES_SECONDS", "PART_BYTES"])
def test_a_part_is_written_though_no_further_frame_comes(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(stages, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(parts, limit, 20_000 if limit == "PART_BYTES" else 0.2)
    stop, messages = threading.Event(), whole_series(1, FRAMES[:40])
    with sender(messages if limit == "SERIES_SECONDS" else messages[:-1]) as address:
        thread = threading.Thread(target=run_live, args=(address, tmp_path), kwargs={"stop": stop})
        thread.start()
        try:
            wait_until(lambda: written(tmp_path) >= (1 if limit == "PART_BYTES" else 40))
            assert set(listed_frames(tmp_path)) >= {hit for hit in HITS if hit < written(tmp_path)}
        finally:
            stop.set()
            thread.join()


def test_a_followed_folder_may_take_the_results_too(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(parts, "PART_FRAMES", 40)
    np.save(tmp_path / "run.npy", FRAMES[:40])
    stop = threading.Event()
    thread = threading.Thread(target=run_live, args=(tmp_path, tmp_path), kwargs={"stop": stop})
    thread.start()
    try:
        wait_until(lambda: written(tmp_path) == 40)
        np.save(tmp_path / "second.npy", FRAMES[40:80])  # which is taken after hits.cxi would have been
        wait_until(lambda: written(tmp_path) >= 80)
    finally:
        stop.set()
        thread.join()
    assert {Path(row["file"]).name for row in rows(tmp_path)} == {"run.npy", "second.npy"}
    assert main(["find", str(tmp_path / "saved.lst"), "-o", str(tmp_path / "again"), "--workers=1"]) == 0
    assert len(rows(tmp_path / "again")) == len(listed_frames(tmp_path))


def test_the_format_of_the_progress_changes_only_with_its_version(tmp_path, monkeypatch):
    """If this fails, a run that an earlier release left can no longer be finished as it is."""
    names = {}

    def gather(value):
        if isinstance(value, list) and value[0] != "array":
            if value[0][0].isupper() and value[0] not in ("Counter", "Example", "FrameResult", "OutputOptions"):
                names[value[0]] = " ".join(sorted(value[1::2]))
            list(map(gather, value[1:]))

    def look(count):
        wait_until(lambda: written(tmp_path) == count)
        progress = JournalReader(tmp_path / publisher.PROGRESS)
        gather(progress.state["writer"])
        progress.close()

    monkeypatch.setattr(sys.modules[__name__], "FRAMES", FRAMES[:41])
    run_in_parts(tmp_path, monkeypatch, [40], look)
    assert names == {
        "Archived": "files gains lists",
        "Digest": "_bin_width _bins_below _stretch along by_model first_frames ice powders resolutions scores "
        "stretch_edges strongest_misses threshold weakest_hits",
        "FrameSum": "_counts _totals binning frames",
        "LearnedMaps": "_blocks _counts backgrounds fixed_pixels gains",
        "Powder": "_sums frames peaks",
        "Reasons": "_counts _examples",
        "RunSums": "_sums",
        "ScanMap": "_frames _options _points _stride names",
        "ShotValue": "_index _modulus _name _of_origin _width as_path path text",
        "Tally": "_counters _decisions _doubtful _dropped _failures _ice _learned _notes _reasons _unreadable",
    }


@pytest.mark.parametrize("seeds", [(0, 4), pytest.param((100, 235), marks=pytest.mark.slow)], ids=["few", "sweep"])
def test_after_a_kill_every_listed_file_opens_and_every_frame_is_accounted_for(tmp_path, seeds):
    command = [sys.executable, Path(__file__).with_name("killed_runs.py"), tmp_path, *map(str, seeds)]
    outcomes = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=1500).stdout
    print(outcomes)
    assert len(outcomes.splitlines()) == seeds[1] - seeds[0] and "killed" in outcomes


def test_a_patched_file_stays_as_it_was_until_its_patch_is_applied(tmp_path):
    path, values = tmp_path / "file.h5", np.random.default_rng(0).random((9000, 3))
    with create_cxi(path) as file:
        append_rows(file, {"values": values[:100]})
    before = path.read_bytes()
    with PatchedFile(path) as patched:
        with open_hdf5(patched, "r+") as file:
            for rest in values[100:5000], values[5000:]:
                append_rows(file, {"values": rest})
        write_patch(tmp_path / "patch", patched.changes())
    assert path.read_bytes()[: len(before)] == before
    np.testing.assert_array_equal(datasets(path)["values"], values[:100])
    for _ in range(2):
        apply_patch(tmp_path / "patch", path)
        np.testing.assert_array_equal(datasets(path)["values"], values)


def test_the_reports_charts_stay_small_and_exact_as_a_run_grows(monkeypatch):
    monkeypatch.setattr(scan, "MOST_POINTS", 100)
    none, scores = np.empty((0, 2), np.float32), np.random.default_rng(0).permutation(9000) / 400
    results = [
        FrameResult("hit" if score >= 10 else "miss", none, none, none, none, score, "", False) for score in scores
    ]
    digest, places = Digest(37, 10, False), scan.ScanMap(OutputOptions(grid=(90, 100)), 0)
    for block in (range(37), range(37, 38), range(38, 4000), *(range(at, at + 500) for at in range(4000, 9000, 500))):
        digest.grow(block.stop)
        places.grow(block.stop)
        digest.add(block, results[block.start : block.stop])
        places.add(block, results[block.start : block.stop], [], False)
    assert STRETCHES // 2 <= len(digest.along["hit"]) <= STRETCHES
    np.testing.assert_array_equal(digest.along["hit"], np.add.reduceat(1 * (scores >= 10), digest.stretch_edges[:-1]))
    assert sum(map(len, places._points)) <= 110
    assert places.draw(10, False).best[0]["frame"] == scores.argmax()
