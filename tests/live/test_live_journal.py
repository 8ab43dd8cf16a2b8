import errno
import os
import sys
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.journal import MOST_PARTS, STATE, JournalReader, JournalWriter
from mpfast.live.packed import Packed
from mpfast.pipeline.stream_judge import kept_unjudged

SERIES, RESULT = SeriesSetup("series"), kept_unjudged((4, 5), "a test", 4)


def pixels(number):
    return np.arange(number, number + 20, dtype=np.uint16).reshape(4, 5)


def add_frames(journal, frames):
    for number in range(frames):
        journal.frame(number, Arrival(SERIES, number, {"one": Packed.of(pixels(number))}), RESULT, 1)


def check(path, frames):
    with closing(JournalReader(path)) as reader:
        assert (len(reader.places), reader.unread_bytes) == (frames, 0)
        for number in range(frames):
            np.testing.assert_array_equal(reader.frame(number)[0].pixels.unpack(), pixels(number))


def test_more_frames_than_one_write_takes(tmp_path):
    with closing(JournalWriter(tmp_path / "journal")) as journal:
        add_frames(journal, MOST_PARTS)
        journal.add(STATE, {"received": MOST_PARTS})
    check(tmp_path / "journal", MOST_PARTS)


@pytest.mark.parametrize("step", range(1, 60, 3))
def test_a_ctrl_c_at_any_line_of_a_flush_loses_nothing(tmp_path, step):
    lines = count(1)

    def interrupt(frame, event, _):
        if event == "line" and frame.f_code is JournalWriter.flush.__code__ and next(lines) == step:
            raise KeyboardInterrupt
        return interrupt

    with closing(JournalWriter(tmp_path / "journal")) as journal:
        add_frames(journal, 10)
        usual = sys.gettrace()
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt)
            journal.flush()
        sys.settrace(usual)
        journal.add(STATE, {"received": 10})
    check(tmp_path / "journal", 10)


@pytest.mark.parametrize("most", [1, 28, 333])
def test_short_writes_and_a_disk_that_was_full_lose_nothing(tmp_path, monkeypatch, most):
    calls = []

    def pwritev(file, parts, place):
        calls.append(place)
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return os.pwrite(file, b"".join(parts)[:most], place)

    monkeypatch.setattr(os, "pwritev", pwritev)
    with closing(JournalWriter(tmp_path / "journal")) as journal:
        add_frames(journal, 5)
        with pytest.raises(OSError, match="No space"):
            journal.flush()
        journal.add(STATE, {"received": 5})
    check(tmp_path / "journal", 5)
