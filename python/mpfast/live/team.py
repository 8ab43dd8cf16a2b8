"""Lets MPI ranks share one live run.

Every rank receives, judges and journals its own frames. Rank 0 also names the series, keeps the account of missing
images, decides when the run ends, and writes the result folder from the journals of all. No pixels pass through MPI.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeVar

from mpfast.errors import InputError
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.ledger import Ledger
from mpfast.runs.ranks import POLL_SECONDS, Ranks

START_SECONDS = 3.0  # for which a series' images wait for its start, which another rank may still be reading
LAST_IMAGES_SECONDS = 5.0  # of silence, after which the images that the last series lacks are given up
REMEMBERED_SERIES = 16
SUMMED = "received_bytes", "counts", "accounts", "counters", "notes", "rejections"  # parts of a rank's state

Message = tuple[Any, ...]  # the name of the method that handles it, and its arguments
Series = TypeVar("Series")


@dataclass(eq=False)
class SharedSeries:
    """A series as rank 0 has named it, which every rank knows."""

    setup: SeriesSetup
    has_ended: bool = False


class Team:
    """One rank's part in the run. A thread of its own passes all messages, so any thread may call it.

    The methods whose names begin with `on_` handle the messages that rank 0 sends.
    """

    def __init__(self, ranks: Ranks, stop: threading.Event, series: int | None, idle: float | None) -> None:
        self.rank, self._ranks, self._stop = ranks.rank, ranks, stop
        self.leader = None if ranks.rank else Leader(ranks.size, self._tell_all, series, idle)
        self.latest: SharedSeries | None = None
        self._series: dict[Hashable, SharedSeries] = {}
        self._outbox, self._images = deque[tuple[int, Message]](), deque[tuple[str, int]]()
        self._changed, self._closing = threading.Condition(), False
        self._thread = threading.Thread(target=self._pass_messages, daemon=True)
        self._failure: BaseException | None = None

    def begin(self, publish: Callable[[str], None] | None) -> None:
        """Waits until every rank is ready. On rank 0, `publish` is given the name of each journal that is complete."""
        if self.leader and publish:
            self.leader.publish = publish
        self._ranks.gather(None)
        self._thread.start()

    def note(self, arrival: Arrival) -> None:
        """Reports an image to rank 0's account."""
        self._images.append((arrival.series.name, arrival.image_id))

    def tell(self, *message: Any) -> None:
        """Has rank 0 call the `Leader`'s method of this name."""
        self._outbox.append((0, message))

    def series(self, key: Hashable, name: str, unless: SharedSeries | None = None) -> SharedSeries:
        """Returns the series with this key. It waits for rank 0 if there is none yet, or only the one `unless`.

        `name` is the series' name with a `{}` for its number in the run.
        """
        with self._changed:
            if self._series.get(key) is unless:
                self.tell("on_question", key, name, unless and unless.setup.name)
                self._changed.wait_for(lambda: self._series.get(key) is not unless or self._failure)
            if self._failure:
                raise self._failure
            return self._series[key]

    def leave(self, state: dict[str, Any], failure: BaseException | None) -> BaseException | None:
        """Ends this rank's part. Rank 0 waits for the others, and gets the first failure of any."""
        self._stop.set()
        if failure and not isinstance(failure, InputError):  # which may not be fit to be sent
            failure = RuntimeError(f"rank {self.rank} failed: {failure!r}")
        with self._changed:
            self._send_images()
            self.tell("on_leaving", self.rank, state, failure)
        self._thread.join()
        if self._failure:
            raise self._failure
        return self.leader.failure if self.leader else None

    def on_series(self, key: Hashable, setup: SeriesSetup) -> None:
        self.latest = SharedSeries(setup)
        _remember(self._series, key, self.latest)

    def on_series_end(self, key: Hashable) -> None:
        if series := self._series.get(key):
            series.has_ended = True

    def on_stop(self) -> None:
        self._stop.set()

    def on_close(self) -> None:
        self._closing = True

    def _tell_all(self, *message: Any) -> None:
        self._outbox.extend((rank, message) for rank in range(self._ranks.size))

    def _send_images(self) -> None:
        if self._images:
            self.tell("on_images", [self._images.popleft() for _ in range(len(self._images))])

    def _pass_messages(self) -> None:
        has_told_stop = False
        try:
            while not self._closing:
                time.sleep(POLL_SECONDS)
                if self._stop.is_set() and not has_told_stop:
                    has_told_stop = True
                    self.tell("on_stopping")
                with self._changed:
                    self._send_images()
                    for name, *arguments in self._ranks.receive():
                        getattr(self if hasattr(self, name) else self.leader, name)(*arguments)
                    self._changed.notify_all()
                if self.leader:
                    self.leader.look_at_the_time()
                while self._outbox:
                    self._ranks.post(*self._outbox.popleft())
            self._ranks.finish_posting()
        except BaseException as error:
            with self._changed:
                self._failure = error
                self._changed.notify_all()
            self._stop.set()


class Leader:
    """Does on rank 0 what must be done once for all ranks. Its `on_` methods handle their messages.

    Only the team's thread calls it, except that any thread may ask for the `merged` state.
    """

    def __init__(self, size: int, tell_all: Callable[..., None], series: int | None, idle: float | None) -> None:
        self._size, self._tell_all, self._last_series, self._idle = size, tell_all, series, idle
        self.publish: Callable[[str], None] = lambda _: None
        self.failure: BaseException | None = None
        self.ledger, self._lock = Ledger(), threading.Lock()
        self._series: dict[Hashable, SeriesSetup] = {}
        self._questions: dict[Hashable, tuple[float, str]] = {}  # since when each has waited, and its name
        self._early_ends: set[Hashable] = set()  # that overtook their starts
        self._states: dict[int, dict[str, Any]] = {}
        self._last_image = self._last_awaited = math.inf  # the times at which those came
        self._awaited, self._left, self._has_stopped = -1, 0, False

    def merged(self, own: dict[str, Any]) -> dict[str, Any]:
        """Returns rank 0's state with the counts of all ranks."""
        with self._lock:
            states = [own, *(state for rank, state in self._states.items() if rank)]
            sums = {key: reduce(_added, (state[key] for state in states)) for key in SUMMED}
            sums["counts"] = sums["counts"] | self.ledger.counts()
        return own | sums | {"failure": next(filter(None, (state["failure"] for state in states)), "")}

    def on_start(self, key: Hashable, setup: SeriesSetup) -> None:
        """Names a series whose start a rank has seen, and tells all ranks.

        The setup's name has a `{}` for its number.
        """
        self._announce(key, setup, setup.images)
        if key in self._early_ends:
            self.on_end(key)

    def on_end(self, key: Hashable) -> None:
        self._early_ends.discard(key)
        if key not in self._series or self._series[key].name in self.ledger.ended[-REMEMBERED_SERIES:]:
            self._early_ends.add(key)
            return
        with self._lock:
            self.ledger.end(self._series[key].name)
        self._tell_all("on_series_end", key)

    def on_question(self, key: Hashable, name: str, unless: str | None) -> None:
        """Notes that a rank waits for a series. If that is known by now, the answer is on its way already."""
        if key not in self._series or self._series[key].name == unless:
            self._questions.setdefault(key, (time.monotonic(), name))

    def on_images(self, images: list[tuple[str, int]]) -> None:
        with self._lock:
            self.ledger.add(images)
        self._last_image = time.monotonic()

    def on_state(self, rank: int, state: dict[str, Any]) -> None:
        with self._lock:
            self._states[rank] = state

    def on_part(self, journal: str) -> None:
        self.publish(journal)

    def on_stopping(self) -> None:
        if not self._has_stopped:
            self._has_stopped = True
            self._tell_all("on_stop")

    def on_leaving(self, rank: int, state: dict[str, Any], failure: BaseException | None) -> None:
        self.on_state(rank, state)
        self.failure, self._left = self.failure or failure, self._left + 1
        if self._left == self._size:
            with self._lock:
                self.ledger.close()
            self._tell_all("on_close")

    def look_at_the_time(self) -> None:
        """Names the series whose starts are overdue, and stops the run when it is idle or its last series is whole."""
        now = time.monotonic()
        for key, (since, name) in list(self._questions.items()):
            if now - since > START_SECONDS:
                self._announce(key, SeriesSetup(name, flags_top_value=True), None)
                self._last_image = now  # the images that waited are about to come
        if self._idle and now - self._last_image > self._idle and not self._questions:
            self.on_stopping()
        if self._last_series and len(self.ledger.ended) >= self._last_series:
            if (awaited := self.ledger.awaited(self.ledger.ended[: self._last_series])) != self._awaited:
                self._awaited, self._last_awaited = awaited, now
            # Other ranks may still be reading images, even if the series announced none.
            is_whole = not awaited and now - self._last_image > 10 * POLL_SECONDS
            if is_whole or now - self._last_awaited > LAST_IMAGES_SECONDS:
                self.on_stopping()

    def _announce(self, key: Hashable, setup: SeriesSetup, announced: int | None) -> None:
        with self._lock:
            setup = replace(setup, name=setup.name.format(len(self.ledger) + 1))
            self.ledger.begin(setup.name, announced)
        self._questions.pop(key, None)
        _remember(self._series, key, setup)
        self._tell_all("on_series", key, setup)


def _remember(known: dict[Hashable, Series], key: Hashable, series: Series) -> None:
    """Stores a series as the latest, and forgets the oldest if there are too many."""
    known.pop(key, None)
    known[key] = series
    if len(known) > REMEMBERED_SERIES:
        del known[next(iter(known))]


def _added(one: Any, other: Any) -> Any:
    """Adds numbers, also within dictionaries, and joins lists without repeats."""
    if isinstance(one, dict):
        return one | {key: _added(one[key], value) if key in one else value for key, value in other.items()}
    return list(dict.fromkeys([*one, *other])) if isinstance(one, list) else one + other
