import errno
import os
from contextlib import closing

import numpy as np
import pytest

from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.journal import MOST_PARTS, STATE, JournalReader, JournalWriter
from mpfast.live.packed import Packed
from mpfast.pipeline.causal import kept_unjudged

SERIES, RESULT = SeriesSetup("series"), kept_unjudged((4, 5), "a test", 4)


def pixels(number):
    return np.arange(number, number + 20, dtype=np.uint16).reshape(4, 5)


def add_frames(journal, count):
    for number in range(count):
        journal.frame(number, Arrival(SERIES, number, {"one": Packed.of(pixels(number))}), RESULT, 1)


def check(path, count):
    with closing(JournalReader(path)) as reader:
        assert (len(reader.places), reader.unread_bytes) == (count, 0)
        for number in range(count):
            np.testing.assert_array_equal(reader.frame(number)[0].pixels.unpack(), pixels(number))


def test_more_frames_than_one_write_takes(tmp_path):
    with closing(JournalWriter(tmp_path / "journal")) as journal:
        add_frames(journal, MOST_PARTS)
        journal.add(STATE, {"received": MOST_PARTS})
    check(tmp_path / "journal", MOST_PARTS)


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
