"""An input that changes during a run has no misses, and none of its frames is saved."""

import json
import os

import h5py
import numpy as np
import pytest
from test_find_command import DATA, find, make_frames, table, write_run

from mpfast import job
from mpfast.commands.main import main
from mpfast.runs.journal import Journal
from mpfast.runs.writer import ResultWriter


def blank(path):
    """Keeps the size and the time of modification, as `cp -p` may."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(status.st_size // 4)
        file.write(bytes(status.st_size // 2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def after(monkeypatch, owner, name, change):
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (usual(*given), change())[0])


@pytest.mark.parametrize("through_master", [False, True])
@pytest.mark.parametrize("change", [blank, os.unlink])
def test_only_the_frames_of_the_changed_file_are_unjudged(tmp_path, monkeypatch, change, through_master):
    steady, changing = (write_run(tmp_path / name, make_frames(8, [2])[0]) for name in ("a.h5", "b.h5"))
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file[DATA] = h5py.ExternalLink("b.h5", DATA)
    after(monkeypatch, job, "judge_block", lambda: change(changing))
    second = tmp_path / "master.h5" if through_master else changing
    assert find(steady, second, "-o", tmp_path / "out", "--save-hits") == 1
    rows = table(tmp_path / "out")
    assert [row["decision"] for row in rows] == ["miss", "miss", "hit", *["miss"] * 5, *["unjudged"] * 8]
    assert all("b.h5 changed while it was being read" in row["reason"] for row in rows[8:])
    with h5py.File(tmp_path / "out/hits.cxi") as file:
        assert 2 in file["entry_1/origin_1/frame"][:] and max(file["entry_1/origin_1/frame"][:]) < 8


def test_saving_the_hits_later_notices_too(tmp_path, monkeypatch):
    np.save(run := tmp_path / "run.npy", make_frames(8, [2])[0])
    assert find(run, "-o", tmp_path / "found") == 0
    after(monkeypatch, Journal, "commit", lambda: blank(run))
    assert main(["decide", str(tmp_path / "found"), "-o", str(tmp_path / "out"), "--save-hits", "--quiet"]) == 1
    assert json.loads((tmp_path / "out/summary.json").read_text())["unreadable"] == 8


@pytest.mark.parametrize("workers", [1, 2])
def test_what_was_written_of_a_file_that_changes_later_is_taken_back(tmp_path, monkeypatch, workers):
    frames = make_frames(500, [2, 300])[0]
    changing, steady = (write_run(tmp_path / name, frames, compression=1) for name in ("a.h5", "b.h5"))
    rows_written, usual = [], ResultWriter.learn_from

    def learn_from(writer, judged):
        rows_written.append(writer.tally.summary()["frames"])
        if rows_written == [0, 500]:
            os.utime(changing, ns=(0, 0))
        usual(writer, judged)

    monkeypatch.setattr(ResultWriter, "learn_from", learn_from)
    options = "--save-hits", "--group-by", "file", "--workers", workers
    assert find(changing, steady, "-o", tmp_path / "out", *options) == 1
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert rows_written == [0, 500, 0, 500]
    assert [summary[key] for key in ("frames", "hits", "unreadable", "listed")] == [1000, 2, 500, 2]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == summary["files"]
    assert "a.h5" not in "".join(path.read_text() for path in (tmp_path / "out").glob("hits*.lst"))
    with h5py.File(tmp_path / "out/hits.cxi") as file:
        assert min(file["entry_1/origin_1/frame"][:]) >= 500
