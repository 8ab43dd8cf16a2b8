"""What a stream's decisions depend on, and which of its frames are sampled."""

import threading

import h5py
import numpy as np
import pytest
from streams import (
    FRAMES,
    HITS,
    SHAPE,
    assert_kept_frames_saved,
    hit_numbers,
    make_frames,
    rows,
    sender,
    whole_series,
)

from mpfast import HitFinder
from mpfast.backends import open_backend
from mpfast.live import publisher
from mpfast.live.judge import LiveJudge
from mpfast.live.session import run_live
from mpfast.live.sources.interface import IterableSource
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_a_decision_depends_on_no_later_frame_nor_on_batches_or_backend(rule):
    def decided(frames, batch, backend):
        judge = LiveJudge(Unpacker(InputOptions()), HitCriteria(Settings(rule)), open_backend(backend), lambda _: None)
        arrivals = list(IterableSource(frames).arrivals(threading.Event()))
        results = [each for at in range(0, len(frames), batch) for each in judge.decide(arrivals[at : at + batch])]
        return [(result.decision, result.statistics.tolist(), result.peaks.tolist()) for result, _ in results]

    pattern = np.random.default_rng(1).integers(0, 200, SHAPE, np.uint16)  # so that a background is learned
    whole = decided(FRAMES + pattern, 60, "cpu")
    assert [number for number, row in enumerate(whole) if row[0] == "hit"] == HITS
    assert decided(FRAMES[:52] + pattern, 1, "reference") == whole[:52]


def test_threads_and_batches_change_nothing_across_a_new_calibration(tmp_path):
    hits = list(range(33, 580, 13))
    pattern = np.random.default_rng(1).integers(0, 200, SHAPE, np.uint16)  # so that earlier frames are held
    frames = make_frames(580, hits) * np.linspace(10, 14, 580).astype(np.uint16)[:, None, None] + 10 * pattern
    messages = whole_series(1, frames)
    for threads in 1, 3:
        with sender(messages) as address:
            run_live(address, tmp_path / str(threads), threads=threads, series=1, wait=True)
        assert_kept_frames_saved(tmp_path / str(threads), frames)
    assert hit_numbers(tmp_path / "3") == hits
    assert rows(tmp_path / "1") == rows(tmp_path / "3")
    with h5py.File(tmp_path / "3/peaks.h5") as file:
        snr = file["entry_1/result_1/peakSNR"][:]
    final = [*HitFinder().process(frames[:500]), *list(HitFinder().stream(frames))[500:]]
    for result, stored in zip(final, snr, strict=True):
        np.testing.assert_array_equal(result.snr, stored[: len(result.snr)])


def test_few_frames_are_sampled_until_a_background_is_needed(monkeypatch):
    hits, pattern = list(range(33, 1532, 13)), np.random.default_rng(1).integers(0, 200, SHAPE, np.uint16)
    frames, sampled = make_frames(1532, hits) * np.uint16(10), []
    frames[532:] += 10 * pattern
    monkeypatch.setattr("mpfast.pipeline.stream_judge.is_informative", lambda frame: not sampled.append(frame))
    decisions = [result.decision for result in HitFinder().stream(frames)]
    assert len(sampled) == 32 + 2 * 6 + 30
    assert [number for number in range(1032, 1532) if decisions[number] != "miss"] == [n for n in hits if n >= 1032]


def test_samples_do_not_keep_step_with_darks(monkeypatch):
    frames, lit = make_frames(532, []), []
    frames[:, 0, 0] = np.arange(532) % 2
    monkeypatch.setattr("mpfast.pipeline.stream_judge.is_informative", lambda frame: not lit.append(frame.pixels[0, 0]))
    assert len(list(HitFinder().stream(frames))) == 532
    assert sorted(lit[32:]) == [0] * 3 + [1] * 3


def test_what_was_learned_serves_the_next_series(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "SECOND_LOOK_SECONDS", 0)
    with sender([*whole_series(1, FRAMES), *whole_series(2, FRAMES)]) as address:
        summary = run_live(address, tmp_path, series=2, wait=True)
    assert summary["live"]["learning"] == LEARNING_FRAMES
    assert hit_numbers(tmp_path) == [*HITS, *(60 + hit for hit in [3, *HITS])]


def test_the_hit_finder_yields_each_result_as_live_decides_it_at_first(tmp_path, monkeypatch):
    monkeypatch.setattr(publisher, "SECOND_LOOK_SECONDS", 0)
    given, buffer, results = [], np.empty(SHAPE, np.uint16), []
    for result in HitFinder().stream(given.append(frame) or np.add(frame, 0, out=buffer) for frame in FRAMES):
        results.append(result)
        assert len(given) == len(results)
    run_live(FRAMES, tmp_path, wait=True)
    assert hit_numbers(tmp_path) == HITS
    assert [(result.decision, len(result.peaks), result.reason) for result in results] == [
        (row["decision"], int(row["n_peaks"]), row["reason"]) for row in rows(tmp_path)
    ]
