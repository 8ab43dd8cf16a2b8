"""Cuts a live run into parts of a bounded age and size. Each has its own journal until its results are written."""

import math
import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from mpfast.live.arrivals import Arrival
from mpfast.live.journal import JOURNAL, LEARNED, STATE, JournalWriter
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.results.folder import sync

PART_SECONDS = 30.0  # from its first frame, which leaves as long again to write the part within a minute
SERIES_SECONDS = 10.0  # a part that is this old ends with its series; shorter series share one
PART_FRAMES = 10_000  # so many rows take a few seconds to write, which bounds the time that stopping takes
PART_BYTES = 2 << 30
JOURNAL_NAME = re.compile(r"live(?:_(\d+))?(?:_rank_(\d+))?\.journal")


def journals_in(folder: Path) -> list[Path]:
    """Returns the journals that a run has left, the earliest first. Rank 0's latest, with its account, is last."""
    named = filter(None, (JOURNAL_NAME.fullmatch(path.name) for path in folder.glob("live*.journal")))
    order = sorted((int(name[1] or 1), int(name[2] or 0), name[0]) for name in named)
    last = max((own for own in order if not own[1]), default=None)
    return [folder / name for *_, name in sorted(order, key=lambda own: own == last)]


def rank_of(journal: Path) -> int:
    """Returns the rank that wrote a journal, which its name shows."""
    name = JOURNAL_NAME.fullmatch(journal.name)
    return int(name[2] or 0) if name else 0


@dataclass(eq=False)
class _Part:
    path: Path
    journal: JournalWriter
    first: int = 0  # the number of its first frame in the run
    frames: int = 0  # that have arrived
    recorded: int = 0
    begun: float = math.inf


class Parts:
    """Sends each frame's record to the journal of the part in which the frame arrived.

    Any thread may record frames, but only one at a time may save the state or cut. `on_complete` is given each
    journal that has all its frames, except for the last.
    """

    def __init__(self, folder: Path, state: dict[str, Any], on_complete: Callable[[Path], None], rank: int) -> None:
        self.suffix = f"_rank_{rank}" if rank else ""  # of the names of this process's files
        self._folder, self._on_complete, self._count = folder, on_complete, 0
        self._lock = Lock()
        self._open = deque([self._new_part(state)])
        self._saved_state: dict[str, Any] = {}

    @property
    def received(self) -> int:
        with self._lock:
            return self._open[-1].first + self._open[-1].frames

    def admit(self) -> int:
        """Returns the number in the run of a frame that has just arrived."""
        with self._lock:
            part = self._open[-1]
            part.frames, part.begun = part.frames + 1, min(part.begun, time.monotonic())
            return part.first + part.frames - 1

    def record(self, number: int, arrival: Arrival, result: FrameResult, weight: float, held: int | None) -> None:
        """Adds a frame to its part's journal. The arguments are those of `JournalWriter.frame`."""
        with self._lock:
            part = next(own for own in reversed(self._open) if own.first <= number)
        part.journal.frame(number - part.first, arrival, result, weight, held)
        with self._lock:
            part.recorded += 1

    def learn(self, learned: Learned) -> None:
        """Writes what a calibration has learned into the newest part's journal."""
        with self._lock:
            self._open[-1].journal.add(LEARNED, learned)

    def flush(self) -> None:
        with self._lock:
            parts = list(self._open)
        for part in parts:
            part.journal.flush()

    def is_due(self, between_series: bool) -> bool:
        """Tells whether the latest part should end."""
        part = self._open[-1]
        is_old = time.monotonic() - part.begun >= (SERIES_SECONDS if between_series else PART_SECONDS)
        return part.frames > 0 and (is_old or part.frames >= PART_FRAMES or part.journal.size >= PART_BYTES)

    def cut(self, state: dict[str, Any]) -> None:
        """Begins a new part for the frames that arrive from now on."""
        new = self._new_part(state)
        with self._lock:
            old = self._open[-1]
            new.first = old.first + old.frames
            self._open.append(new)
            old.journal.add(STATE, state | {"received": old.frames})  # before any later frame can have a record

    def save_state(self, state: dict[str, Any]) -> None:
        """Makes all that was recorded safe on the disk, and hands on the parts that are complete."""
        while len(self._open) > 1 and (part := self._open[0]).recorded == part.frames:
            part.journal.add(STATE, state | {"received": part.frames})
            part.journal.sync()
            with self._lock:
                self._open.popleft()
            part.journal.close()
            self._on_complete(part.path)
        state = state | {"received": self._open[-1].frames}
        if (timeless := state | {"seconds": 0}) != self._saved_state:
            self._saved_state = timeless
            self._open[-1].journal.add(STATE, state)
            for part in self._open:
                part.journal.sync()

    def close(self) -> None:
        for part in self._open:
            part.journal.close()

    def _new_part(self, state: dict[str, Any]) -> _Part:
        """Creates the next part's journal. It gets its name only once it has a state, which a reader needs."""
        self._count += 1
        path = self._folder / JOURNAL
        path = path.with_stem(path.stem + f"_{self._count}" * (self._count > 1) + self.suffix)
        fresh = path.with_name(f".live{self.suffix}.journal")
        fresh.unlink(missing_ok=True)
        journal = JournalWriter(fresh)
        journal.add(STATE, state | {"received": 0})
        journal.sync()
        fresh.rename(path)
        sync(self._folder)
        return _Part(path, journal)
