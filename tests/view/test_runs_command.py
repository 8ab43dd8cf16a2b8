"""`mpfast runs`."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
from beamtime.beamtime_runs import command, summary_of, write_run
from beamtime_folders import MARKUP, frames_with, live_run, snapshot_of, stop_after_a_block
from released.archives import unpack
from waiting import wait_until

from mpfast.commands.main import main
from mpfast.view.samples import name_before_number


def listed(capsys, *words, status=0):
    capsys.readouterr()
    assert main(["runs", *map(str, words)]) == status
    return capsys.readouterr().out


def table_of(capsys, *folders, status=0):
    content = json.loads(listed(capsys, *folders, "--json", status=status))
    return {row["run"]: row for row in content["runs"]}, {row["sample"]: row for row in content["samples"]}


def test_each_run_has_the_numbers_of_its_summary_and_report(beamtime, capsys):
    before = snapshot_of(beamtime)
    runs, samples = table_of(capsys, beamtime / "results")
    assert list(runs) == ["lyso_chip_1", "lyso_chip_10", "run_2", "virus"]
    assert [row["sample"] for row in runs.values()] == ["lyso_chip", "lyso_chip", "rhodopsin", "virus"]
    for name, row in runs.items():
        summary = summary_of(beamtime / "results" / name)
        assert all(row[key] == summary.get(key) for key in ("frames", "hits", "hit_rate", "unjudged", "singles"))
        assert row["bytes_before"] == summary["input_state"]["bytes"] and row["state"] == "finished"
    report = (beamtime / "results/run_2/report.html").read_text()
    assert f"median {runs['run_2']['resolution']:.2f} Å" in report and runs["run_2"]["ice"] == 0
    assert [samples["lyso_chip"][key] for key in ("runs", "frames", "hits", "hit_rate")] == [2, 156, 27, 27 / 156]

    text = listed(capsys, beamtime / "results").splitlines()
    assert text[3].split()[:4] == ["run_2", "rhodopsin", "find", "finished"] and "33.3%" in text[3]
    rows = list(csv.DictReader(io.StringIO(listed(capsys, beamtime / "results", "--csv"))))
    assert [list(rows[2]), rows[2]["hits"], rows[2]["singles"]] == [list(runs["run_2"]), "40", ""]
    assert listed(capsys, beamtime / "results", "--csv", "--totals").splitlines()[1].startswith("lyso_chip,2,156,27,")
    assert snapshot_of(beamtime) == before


def test_listing_finished_runs_imports_neither_numba_nor_bokeh(beamtime):
    script = "import sys; from mpfast.commands.main import main; main(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", script, "runs", beamtime / "results"]
    modules = subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()
    assert "h5py" in modules and not {"numba", "bokeh"} & set(modules)


def test_frames_that_were_decided_again_or_copied_count_once(tmp_path, capsys):
    run = write_run(tmp_path / "thau_07.h5", frames_with(range(0, 60, 6), 60), chunks=(1, 256, 256))
    assert command("find", run, "-o", tmp_path / "r/first") == 0
    assert command("reduce", tmp_path / "r/first", "-o", tmp_path / "r/copy") == 0
    assert command("decide", tmp_path / "r/first", "-o", tmp_path / "r/first/again", "--min-peaks", 25) == 0
    runs, samples = table_of(capsys, tmp_path / "r", tmp_path / "r/first")
    copy, first, again = runs.values()
    assert [row["in_totals"] for row in (copy, first, again)] == [False, False, True]
    assert [row["command"] for row in (copy, first, again)] == ["find (reduced copy)", "find", "decide"]
    assert copy["bytes_before"] == run.stat().st_size > 2 * copy["bytes_after"] == 2 * first["bytes_after"]
    assert 0 < samples["thau"]["hits"] == again["hits"] < first["hits"]
    assert (samples["thau"]["frames"], samples["thau"]["bytes_after"]) == (60, copy["bytes_after"])

    (tmp_path / "r/sample.txt").write_text("Thaumatin, batch 2\nfrom Tuesday")
    (tmp_path / "secret").write_text("not to be shown")
    (tmp_path / "r/first/sample.txt").symlink_to(tmp_path / "secret")
    assert list(table_of(capsys, tmp_path / "r")[1]) == ["Thaumatin, batch 2"]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_folders_of_earlier_releases(release, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    expected = unpack(release, ["run.h5"])
    runs, _ = table_of(capsys, ".")
    assert runs["found"]["hits"] == summary_of(tmp_path / "found")["hits"]
    assert (runs["killed"]["state"], runs["killed"]["frames"]) == ("stopped", len(expected["live"]))
    assert "mpfast live --finish" in runs["killed"]["warnings"][0]
    if release == "0.1.0":
        assert runs["found"]["resolution"] is None and "could not be read: 1" in runs["found"]["warnings"][0]
        assert "another release" in runs["stopped"]["warnings"][0]
    else:
        assert 2 < runs["found"]["resolution"] < 20 and runs["singles"]["singles"] == 36


def test_unfinished_runs_have_their_counts_so_far(beamtime, tmp_path, monkeypatch, capsys):
    stop_after_a_block("find", beamtime / "raw/run_2.h5", "-o", tmp_path / "find", "--workers", 1)
    model = beamtime / "raw/fit.model"
    stop_after_a_block("spi", "classify", beamtime / "raw/patterns.cxi", "--model", model, "-o", tmp_path / "spi")
    with live_run(tmp_path / "live", monkeypatch) as send:
        send(frames_with([70, 80], 90), cut=True)
        send(frames_with([5], 10), 90)
        wait_until(lambda: table_of(capsys, tmp_path)[0]["live"]["frames"] == 100)
        runs, _ = table_of(capsys, tmp_path)
    assert [(row["command"], row["state"], row["frames"], row["hits"]) for row in runs.values()] == [
        ("find", "stopped", 120, 40),
        ("live", "running", 100, 3),
        ("spi", "stopped", 60, 60),
    ]
    assert runs["find"]["sample"] == "rhodopsin" and "--resume" in runs["find"]["warnings"][0]
    ended = table_of(capsys, tmp_path)[0]["live"]
    assert ended["state"] == "finished" and 0 < ended["bytes_after"] < ended["bytes_before"]


DAMAGE = {
    "summary.json is not as": lambda folder: (folder / "summary.json").write_text('{"format_version": 1, "fra'),
    "counts are not numbers": lambda folder: (folder / "summary.json").write_text(
        json.dumps(summary_of(folder) | {"hits": "many"})
    ),
    "result format 7": lambda folder: (folder / "summary.json").write_text('{"format_version": 7}'),
    "it has no summary.json": lambda folder: (folder / "summary.json").unlink(),
    "frames.csv is missing": lambda folder: (folder / "frames.csv").unlink(),
    "frames.csv is cut short": lambda folder: (folder / "frames.csv").write_text("file,event,de"),
    "peaks.h5 cannot be read": lambda folder: (folder / "peaks.h5").write_bytes(b"\x89HDF\r\n"),
}


def test_a_damaged_folder_gets_a_message_and_the_others_their_rows(beamtime, tmp_path, capsys):
    for number, damage in enumerate([*DAMAGE.values(), lambda _: None]):
        damage(shutil.copytree(beamtime / "results/run_2", tmp_path / str(number)))
    (tmp_path / "other program").mkdir()
    (tmp_path / "other program/summary.json").write_text("[1]")
    (tmp_path / "loop").symlink_to(tmp_path)
    *damaged, sound = table_of(capsys, tmp_path, status=1)[0].values()
    for row, message in zip(damaged, DAMAGE, strict=True):
        assert row["state"] == "damaged" and message in row["warnings"][0]
    assert sound["state"] == "finished" and sound["in_totals"]
    assert "0: summary.json is not as" in listed(capsys, tmp_path, status=1)


def test_names_stay_text_in_the_terminal_and_in_spreadsheets(beamtime, tmp_path, capsys):
    names = [MARKUP, "-2+3", "\t@sum", "red\x1b[31m\nline\udcff"]
    for name in names:
        (shutil.copytree(beamtime / "results/run_2", tmp_path / name) / "sample.txt").write_text(name[:5])
    assert set(table_of(capsys, tmp_path)[0]) == set(names)
    text = listed(capsys, tmp_path)
    assert r"red\x1b[31m\nline\xff" in text and all(line.isprintable() for line in text.split("\n"))
    for totals in [], ["--totals"]:
        rows = list(csv.reader(io.StringIO(listed(capsys, tmp_path, "--csv", *totals))))
        assert not [cell for row in rows for cell in row if cell[:1] in tuple("=+-@\t\r") or not cell.isprintable()]
    assert f"'{MARKUP}" in listed(capsys, tmp_path, "--csv")


def test_a_missing_or_empty_folder_is_refused(tmp_path, capsys):
    assert main(["runs", str(tmp_path / "absent")]) == main(["runs", str(tmp_path)]) == 2
    assert "no such folder" in (errors := capsys.readouterr().err) and "no result folders" in errors


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("lyso_dark_012_master", "lyso_dark"),
        ("lyso001", "lyso"),
        ("PS2-run4", "PS2"),
        ("5HT2B_r0042_min6", "5HT2B"),
        *((name, "") for name in ("r0042", "run_12", "out", "results2", "series_3_data_000001")),
    ],
)
def test_a_sample_is_named_by_what_comes_before_the_number(name, sample):
    assert name_before_number(name) == sample
