"""What a live run does and shows while it waits for frames or compiles."""

import threading
from itertools import chain

import numba
import pytest
from numba.core.event import trigger_event
from streams import FRAMES, rows
from waiting import wait_until

from mpfast.detector import Detector
from mpfast.live import rehearsal, stages
from mpfast.live.judge import LiveJudge
from mpfast.live.rehearsal import rehearse
from mpfast.live.session import run_live
from mpfast.pipeline.explain.ridges import beam_of
from mpfast.pipeline.settings import Settings


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_it_rehearses_while_it_waits_and_that_leaves_no_trace(tmp_path, monkeypatch, rule):
    rehearsed, decide, decisions = threading.Event(), LiveJudge.decide, []
    monkeypatch.setattr(LiveJudge, "decide", lambda *given: decisions.append(decide(*given)) or decisions[-1])
    monkeypatch.setattr(stages, "rehearse", lambda settings: chain(rehearse(settings), iter(rehearsed.set, None)))

    def late():
        rehearsed.wait()
        yield from FRAMES

    run_live(late(), tmp_path / "late", settings=Settings(rule), wait=True)
    assert [batch[-1].result.decision != "unjudged" for batch in decisions if batch][:2] == [True, True]
    run_live(FRAMES, tmp_path / "prompt", settings=Settings(rule), wait=True)
    assert rows(tmp_path / "late") == rows(tmp_path / "prompt")


def test_the_rehearsal_gives_the_beam_the_types_that_a_large_frame_does():
    small, large = (numba.typeof(beam_of(Detector.plain(shape))) for shape in (rehearsal.SHAPE, (2527, 2463)))
    assert small == large


def test_the_page_says_when_it_is_ready_compiling_or_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stages, "TICK_SECONDS", 0.02)
    monkeypatch.setattr("mpfast.live.display.PAGE_SHARE", 1e6)
    may_judge, decide = threading.Event(), LiveJudge.decide

    def page_says(text):
        wait_until(lambda: (tmp_path / "live.html").exists() and text in (tmp_path / "live.html").read_text())

    def held_up(judge, arrivals):
        if arrivals and arrivals[0].series.name != "rehearsal":
            may_judge.wait(60)
        return decide(judge, arrivals)

    def source():
        try:
            page_says("ready: waiting for frames")
            yield FRAMES[0]
            page_says("Keeping up")
            with trigger_event(rehearsal.Compilations.EVENT, {"dispatcher": None}):
                page_says("COMPILING")
            yield from FRAMES[1:]
            page_says("<h2>BEHIND")
        finally:
            may_judge.set()

    monkeypatch.setattr(LiveJudge, "decide", held_up)
    run_live(source(), tmp_path, queue_bytes=5 * FRAMES[0].nbytes, progress=True)
    said = capsys.readouterr().err
    assert "ready for frames" in said and "compiling for this machine" in said
