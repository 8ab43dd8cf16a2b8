"""A live run loses no frame when it is stopped, killed or behind, or when a write fails."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from streams import (
    FRAMES,
    HITS,
    assert_kept_frames_saved,
    hit_numbers,
    image,
    rows,
    saved,
    sender,
    start,
)

from mpfast.commands.main import main
from mpfast.errors import InputError
from mpfast.live import publisher, session, stages
from mpfast.live.backlog import OVERHEAD_BYTES
from mpfast.live.finish import finish_live
from mpfast.live.journal import JournalWriter
from mpfast.live.judge import LiveJudge
from mpfast.live.session import run_live
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions


def test_frames_are_written_as_first_decided_if_judging_them_again_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("mpfast.live.second_look.judge_block", lambda *_: 1 / 0)
    summary = run_live(FRAMES, tmp_path, wait=True)
    assert (summary["unjudged"], hit_numbers(tmp_path)) == (LEARNING_FRAMES, HITS)
    assert any("judging them again failed" in note for note in summary["notes"])
    assert_kept_frames_saved(tmp_path, FRAMES)


@pytest.mark.parametrize("has_time", [True, False])
def test_behind_it_saves_frames_and_judges_them_later_if_it_has_time(tmp_path, monkeypatch, capsys, has_time):
    monkeypatch.setattr(publisher, "SECOND_LOOK_SECONDS", 1e6 * has_time)
    all_sent, decide, backlogs = threading.Event(), LiveJudge.decide, []
    monkeypatch.setattr(LiveJudge, "decide", lambda *given: all_sent.wait() and decide(*given))
    monkeypatch.setattr(
        session, "Backlog", lambda size, made=session.Backlog: backlogs.append(made(size)) or backlogs[0]
    )
    room, held = 5 * (FRAMES[0].nbytes + OVERHEAD_BYTES), []

    def source():
        for frame in FRAMES:
            yield frame
            held.append(backlogs[0].bytes)
        all_sent.set()

    summary = run_live(source(), tmp_path, queue_bytes=room)
    assert max(held) == room
    if has_time:
        assert (summary["unjudged"], summary["live"]["behind"], hit_numbers(tmp_path)) == (0, 0, [3, *HITS])
    else:
        assert summary["frames"] == len(saved(tmp_path)) == 60
        assert summary["live"]["behind"] >= 45  # two batches and the queue hold at most 5 each
    assert [int(row["event"]) for row in rows(tmp_path)] == list(range(60))
    assert_kept_frames_saved(tmp_path, FRAMES)
    assert "behind the stream" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_with_whole_files(tmp_path, number):
    released = threading.Event()

    def source():
        yield from FRAMES[:36]
        os.kill(os.getpid(), number)
        released.wait()  # a source that has fallen silent

    usual = signal.getsignal(number)
    assert run_live(source(), tmp_path)["frames"] == 36
    released.set()
    assert hit_numbers(tmp_path) == [3, 35]
    assert signal.getsignal(number) == usual


KILLED = """
import os, sys, time, numpy as np
from mpfast.live import session, stages
record = stages.Stages._record
def record_and_die(self, frame, result):
    record(self, frame, result)
    if frame.number == 49:
        while self.parts.received < 60:
            time.sleep(0.01)
        self.parts._saved_state = {}
        self._save_state()
        os.kill(os.getpid(), 9)
stages.Stages._record = record_and_die
session.run_live(np.load(sys.argv[1]), sys.argv[2], wait=True)
"""


def test_kill_9_loses_no_frame_that_was_decided(tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    out, torn = tmp_path / "out", tmp_path / "torn"
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "frames.npy", out]).returncode == -9
    assert not (out / "summary.json").exists()
    with pytest.raises(InputError, match="--finish"):
        run_live([], out)
    shutil.copytree(out, torn)
    os.truncate(torn / "live.journal", (torn / "live.journal").stat().st_size - 5)
    assert main(["live", "--finish", "-o", str(out)]) == 1
    assert main(["live", "--finish", "-o", str(torn)]) == 1
    assert len(rows(out)) == 60
    for folder in out, torn:
        assert hit_numbers(folder) == [3, *HITS[:3]]
        assert set(saved(folder)) >= {3, *HITS[:3]}
        assert all(np.array_equal(pixels, FRAMES[number]) for number, pixels in saved(folder).items())
        assert all("killed" in row["reason"] for row in rows(folder)[50:])
    assert [(folder / "live.journal").exists() for folder in (out, torn)] == [False, True]
    with pytest.raises(InputError, match="folder of its own"):
        run_live([], out)


KILLED_EARLY = """
import os, sys
from mpfast.live import session, stages
stages.TICK_SECONDS = 1e6
record = stages.Stages._record_decided
def record_and_die(self):
    record(self)
    if self.counts["unjudged"] == 10:
        os.kill(os.getpid(), 9)
stages.Stages._record_decided = record_and_die
session.run_live(sys.argv[1], sys.argv[2], backend="reference")
"""


def test_after_a_kill_finish_says_what_may_be_missing(tmp_path, capsys):
    with sender([start(7, 60), *(image(7, number, FRAMES[number]) for number in range(10))]) as address:
        assert subprocess.run([sys.executable, "-c", KILLED_EARLY, address, tmp_path]).returncode == -9
    assert main(["live", "--finish", "-o", str(tmp_path), "--quiet"]) == 1
    summary, said = json.loads((tmp_path / "summary.json").read_text()), capsys.readouterr().err
    assert (summary["frames"], summary["unreadable"]) == (10, 0)
    assert summary["live"]["killed"] == {"last_series": "series_1_id_7", "last_image": 9, "announced_after": 50}
    assert "after image 9 of series_1_id_7" in said and "50 more" in said


@pytest.mark.parametrize("room", [stages.UNRECORDED_BYTES, 0])
def test_the_judge_goes_on_while_the_disk_stalls_but_only_so_far(tmp_path, monkeypatch, room):
    decide, write, judged, moved_on, outcomes = LiveJudge.decide, JournalWriter.frame, [], threading.Event(), []

    def counted(judge, arrivals):
        judged.extend(each for each in arrivals if each.series.name != "rehearsal")
        if len(judged) == len(FRAMES):
            moved_on.set()
        return decide(judge, arrivals)

    def stalled(journal, number, *record):
        if number == 0:
            outcomes.append(moved_on.wait(120 if room else 1))
        write(journal, number, *record)

    monkeypatch.setattr(stages, "UNRECORDED_BYTES", room)
    monkeypatch.setattr("mpfast.live.backlog.BATCH_BYTES", FRAMES[0].nbytes)
    monkeypatch.setattr(LiveJudge, "decide", counted)
    monkeypatch.setattr(JournalWriter, "frame", stalled)
    run_live(FRAMES, tmp_path, wait=True, threads=1)
    assert outcomes == [bool(room)]
    assert hit_numbers(tmp_path) == [3, *HITS]


def test_frames_before_one_that_cannot_be_recorded_reach_the_disk(tmp_path, monkeypatch):
    write = JournalWriter.frame

    def failing(journal, number, *record):
        if number == 37:
            raise MemoryError
        write(journal, number, *record)

    monkeypatch.setattr(stages, "TICK_SECONDS", 1e6)
    monkeypatch.setattr(JournalWriter, "frame", failing)
    with pytest.raises(MemoryError):
        run_live(FRAMES, tmp_path, wait=True)
    finish_live(tmp_path)
    assert [row["event"] for row in rows(tmp_path)[:37]] == list(map(str, range(37)))
    assert hit_numbers(tmp_path) == [3, 35]
    assert set(saved(tmp_path)) >= {3, 35}


def test_a_failing_source_a_bad_item_or_a_mask_that_does_not_fit_loses_nothing(tmp_path):
    def source():
        yield from [FRAMES[0], "text", FRAMES[1]]
        raise ConnectionError("gone")

    np.save(tmp_path / "mask.npy", np.eye(20, dtype=bool))
    with pytest.raises(ConnectionError):
        run_live(source(), tmp_path / "out", InputOptions(mask=tmp_path / "mask.npy"))
    assert ["has shape" in row["reason"] for row in rows(tmp_path / "out")] == [True, True]
    assert_kept_frames_saved(tmp_path / "out", FRAMES)


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=["disk", "twice"])
def test_after_a_failed_write_or_a_second_interrupt_the_run_can_be_finished(tmp_path, monkeypatch, error):
    record, errors = stages.Stages._record, [error]

    def failing(self, frame, result):
        if frame.number == 40 and errors:
            raise errors.pop()
        record(self, frame, result)

    monkeypatch.setattr(stages.Stages, "_record", failing)
    with pytest.raises(type(error)):
        run_live(FRAMES, tmp_path)
    assert not (tmp_path / "summary.json").exists()
    summary = finish_live(tmp_path)
    assert summary["frames"] > 40 and not summary["unreadable"]
    assert_kept_frames_saved(tmp_path, FRAMES)
    assert main(["decide", str(tmp_path), "-o", str(tmp_path / "again")]) == 0
