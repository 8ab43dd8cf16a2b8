"""Defines `LiveSource`, the base class of everything from which a live run takes its frames."""

import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Generator, Iterable, Mapping
from threading import Event
from typing import Any

import numpy as np

from mpfast.live.arrivals import Arrival, Rejected, SeriesSetup, shot_values
from mpfast.live.packed import Packed
from mpfast.live.unpacker import Unpacker

Arrivals = Generator[Arrival | Rejected, None, None]

REMEMBERED_GAPS = 1000


class LiveSource(ABC):
    """A stream, or a set of growing files, that hands frames to a live run.

    A subclass implements `arrivals`, and counts what it sees in `counts`. The class attributes tell the run how to
    treat it.
    """

    heeds_stop = True  # once it is told to stop, it hands over what is on its way, and ends
    can_wait = False  # nothing is lost while a full queue holds it up
    most_waiting: int | None = None  # the most frames that may wait, if later ones overwrite them
    between_series = False  # the last series has ended, and no other has begun

    def __init__(self, name: str) -> None:
        self.name, self.counts = name, Counter[str]()

    def prepare(self, unpacker: Unpacker) -> None:  # noqa: B027 (optional)
        """Gets ready before the run begins, while the run can still be refused."""

    @abstractmethod
    def arrivals(self, stop: Event) -> Arrivals:
        """Yields each frame as it comes, and a `Rejected` for each unusable message, until the end or `stop`.

        It raises `InputError` to give up a stream that is of no use.
        """

    def idle_seconds(self, last_arrival: float) -> float:
        """Returns for how long the source is known to have had nothing to give. Any thread may ask."""
        return time.monotonic() - last_arrival

    def accounts(self) -> dict[str, Any]:
        """Returns what the source adds to `live` in the summary, beside the usual counts. Any thread may ask."""
        return {}

    def warnings(self) -> dict[str, str]:
        """Returns what the user should be told at once, by topic. Each topic is shown once. Any thread may ask."""
        return {}

    def close(self) -> None:  # noqa: B027 (optional)
        """Frees what the source holds. It is called when none of its frames is needed any more."""


class IterableSource(LiveSource):
    """Takes frames from any iterable. An item is an array, or a pair of an array and its per-shot values.

    The values are a mapping. A masked array brings its own mask.
    """

    heeds_stop = False

    def __init__(self, frames: Iterable[Any]) -> None:
        super().__init__("iterator")
        self._frames = frames

    def arrivals(self, stop: Event) -> Arrivals:
        series = SeriesSetup(self.name)
        for number, item in enumerate(self._frames):
            has_values = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping)
            frame, values = item if has_values else (item, {})
            try:
                mask = Packed.of(np.ma.getmaskarray(frame).view(np.uint8)) if np.ma.isMaskedArray(frame) else None
                yield Arrival(series, number, {"": Packed.of(np.asarray(frame))}, mask, shot_values(values))
            except (ValueError, TypeError) as error:
                yield Rejected(f"item {number}: {error}")
            if stop.is_set():
                return


class Numbering:
    """Counts the images that are missing from a rising series of numbers, and those that repeat one."""

    def __init__(self, first: int, counts: Counter[str]) -> None:
        self.first, self.next, self._counts = first, first, counts
        self._gaps = deque[range](maxlen=REMEMBERED_GAPS)

    def gap_at(self, number: int) -> range | None:
        """Returns the remembered stretch of missing numbers that holds this number, if there is one."""
        return next((gap for gap in self._gaps if number in gap), None)

    def add(self, number: int) -> None:
        """Counts the image with this number. One that comes late is taken off the missing ones again."""
        if number >= self.next:
            if number > self.next:
                self._counts["missing_images"] += number - self.next
                self._gaps.append(range(self.next, number))
            self.next = number + 1
        elif gap := self.gap_at(number):
            self._counts["missing_images"] -= 1
            self._gaps.remove(gap)
            self._gaps.extend(filter(None, (range(gap.start, number), range(number + 1, gap.stop))))
        else:
            self._counts["repeated_images"] += 1
