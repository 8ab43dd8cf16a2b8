"""Writes and reads a live run's journal, which holds the decisions and kept frames of one part of the run.

They reach the disk as soon as they are known. A journal is only appended to, so a kill can tear no more than its last
record, whereas an open HDF5 file may be lost whole.
"""

import os
from array import array
from collections import deque
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from mpfast.backends.interface import Conversion
from mpfast.errors import InputError
from mpfast.live.arrivals import Arrival, InFile, SeriesSetup
from mpfast.live.packed import Packed
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.readers.source import Setup
from mpfast.results.folder import write_behind
from mpfast.results.records import Codec, whole_records
from mpfast.results.sample import MISS_SAMPLE_RATE

JOURNAL = "live.journal"
MAGIC = b"mpfast journal 4\n"
READABLE = (b"mpfast journal 1\n", b"mpfast journal 3\n", MAGIC)
MOST_PARTS = 1024  # of one `pwritev`, on Linux
KEPT_SHARED = 40  # a few series, and each storage cell's conversion in both gains
SHARED, STATE, LEARNED, HELD = -1, -2, -3, -4  # kinds of record; that of a frame is its number
CODEC = Codec(
    {"Scene": SeriesSetup} | {kind.__name__: kind for kind in (Setup, Packed, InFile, Conversion, FrameResult, Learned)}
)


class Held(NamedTuple):
    """Marks a frame whose pixels are in the journal so that it can be judged again."""

    experience: int  # how many frames its first decision rests on
    kind: str  # frames of one kind are judged together


class JournalWriter:
    """Appends records to a new journal. Any number of threads may use it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        # Each part has its place, so that one may be written twice after a Ctrl-C. The last is empty, at the end.
        self._lock, self._unwritten = RLock(), deque([(self._file.write(MAGIC), b"")])
        self._places = WeakKeyDictionary[SeriesSetup | Conversion, int]()

    @property
    def size(self) -> int:
        with self._lock:
            return self._unwritten[-1][0]

    def frame(self, number: int, arrival: Arrival, result: FrameResult, weight: float, held: int | None = None) -> None:
        """Adds a frame's record, which `flush` writes.

        `weight` is how many frames it stands for, and 0 if it is not to be saved. If it is `held` for a second look,
        that is the experience of its first decision, and its pixels are in the journal whatever its weight.
        """
        pixels = (list(arrival.channels.items()), arrival.mask) if weight or held is not None else ([], None)
        series, conversion = self._shared(arrival.series), self._shared(arrival.conversion) if arrival.conversion else 0
        self._append(number, [series, arrival.image_id, result, *pixels, arrival.values, weight, conversion])
        if held is not None:
            kind = arrival.pixels.shape, getattr(arrival.pixels, "dtype", ""), arrival.series.count_time
            self._append(HELD, [number, held, repr(kind)])

    def _shared(self, content: SeriesSetup | Conversion) -> int:
        """Returns the place of a record that many frames refer to, and appends it if it is new."""
        with self._lock:
            if content not in self._places:
                self._places[content] = self._append(SHARED, content)
            return self._places[content]

    def add(self, kind: int, content: object) -> None:
        """Writes a record that is not a frame's, together with all that waits before it."""
        self._append(kind, content)
        self.flush()

    def _append(self, kind: int, content: object) -> int:
        """Queues a record for the next `flush`, and returns its place in the file."""
        parts = [*CODEC.encode(kind, content), b""]
        with self._lock:
            place = self._unwritten[-1][0]
            self._unwritten += list(zip(accumulate(map(len, parts), initial=place), parts, strict=False))
        return place

    def flush(self) -> None:
        """Writes all the queued records. After a failure, the next call goes on where this one stopped.

        Many records go into one system call, since every call gives up the GIL to the other threads.
        """
        with self._lock:
            waiting = self._unwritten
            while (place := waiting[0][0]) < waiting[-1][0]:
                end = place + os.pwritev(self._file.fileno(), [part for _, part in islice(waiting, MOST_PARTS)], place)
                while len(waiting) > 1 and waiting[1][0] <= end:
                    waiting.popleft()
                place, part = waiting[0]
                waiting[0] = end, part[end - place :]

    def sync(self) -> None:
        """Waits until all that was flushed is safe on the disk."""
        os.fsync(self._file.fileno())
        write_behind(self._file.fileno())

    def close(self) -> None:
        with self._lock:
            self._file.close()


def first_state(path: Path) -> dict[str, Any]:
    """Returns the state with which a journal begins, without reading the rest of it."""
    with path.open("rb") as file:
        for kind, place, _ in whole_records(file) if file.read(len(MAGIC)) in READABLE else ():
            if kind == STATE:
                return dict(CODEC.read(file, place))
    raise InputError(f"{path} is not a journal of this version of mpfast")


class JournalReader:
    """Reads a journal up to its first record that is not whole. Any number of threads may use it."""

    def __init__(self, path: Path) -> None:
        self._path, self._end, self._state_place = path, len(MAGIC), 0
        self.places = array("q")  # of each frame's record; 0 for none
        self.learned = array("q")
        self.held: dict[int, Held] = {}
        self._shared = lru_cache(KEPT_SHARED)(self.read)
        self.read_on()

    def read_on(self) -> None:
        """Opens the file, and takes in the records that are new. Call it again after `close` to follow a run."""
        path, state, end = self._path, self._state_place, self._end
        self._file = path.open("rb")
        is_readable = self._file.read(len(MAGIC)) in READABLE
        self._file.seek(end)
        for kind, place, end in whole_records(self._file) if is_readable else ():  # noqa: B007
            if kind >= 0:
                self.places.extend([0] * (kind + 1 - len(self.places)))
                self.places[kind] = place
            elif kind == LEARNED:
                self.learned.append(place)
            elif kind == HELD:
                number, *held = self.read(place)
                self.held[number] = Held(*held)
            elif kind == STATE:
                state = place
        if not state:
            self.close()
            raise InputError(f"{path} is not a journal of this version of mpfast")
        self._state_place, self._end = state, end
        self.unread_bytes = os.fstat(self._file.fileno()).st_size - end
        self.state: dict[str, Any] = self.read(state)
        self.places.extend([0] * (self.state["received"] - len(self.places)))

    def frame(self, number: int) -> tuple[Arrival, FrameResult, float] | None:
        """Returns a frame's arrival, result and weight, or None if it has no record.

        The arrival has pixels only if the frame is to be saved or was held.
        """
        if not self.places[number]:
            return None
        series, image_id, result, channels, mask, *later = self.read(self.places[number])
        version_1: list[Any] = [{}, 1.0 if result.kept else 1 / MISS_SAMPLE_RATE, 0]
        values, weight, conversion = later or version_1
        conversion = self._shared(conversion) if conversion else None
        return Arrival(self._shared(series), image_id, dict(channels), mask, values, None, conversion), result, weight

    def read(self, place: int) -> Any:
        return CODEC.read(self._file, place)

    def close(self) -> None:
        self._file.close()
