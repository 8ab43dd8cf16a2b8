"""Follows the series of a DECTRIS stream of either kind, and counts what is missing from them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from mpfast.live.arrivals import Arrival, Rejected, SeriesSetup
from mpfast.live.sources import stream1
from mpfast.live.sources.interface import Numbering
from mpfast.live.sources.messages import End, ImageMessage, SeriesId, Start, parse
from mpfast.live.sources.receiver import Parts, ZeroMqSource

REMEMBERED_SERIES = 4


@dataclass
class _Series:
    setup: SeriesSetup
    numbering: Numbering
    started: bool  # its start message was seen
    open: bool = True


def messages_in(parts: Parts) -> Iterator[Start | ImageMessage | End | Rejected]:
    """Yields the DECTRIS messages, of stream 1 or 2, that are in one ZeroMQ message.

    A detector sends one at a time, but a simulator may send several. A bad one ends the rest with a `Rejected`.
    """
    left = deque(parts)
    try:
        while left:
            first = len(parts) - len(left)
            message = stream1.take_message(left) if stream1.is_json(left[0]) else parse(left.popleft())
            if isinstance(message, Start):
                message = message._replace(parts=tuple(map(bytes, parts[first : len(parts) - len(left)])))
            yield message
            if isinstance(message, Start) and message.fault:
                yield Rejected(message.fault, b"".join(parts))
    except ValueError as error:
        yield Rejected(str(error), b"".join(parts))


def all_messages(received: Iterable[Parts | Rejected]) -> Iterator[Start | ImageMessage | End | Rejected]:
    """Yields the DECTRIS messages in all that was `received`, and passes on what was rejected."""
    return chain.from_iterable([parts] if isinstance(parts, Rejected) else messages_in(parts) for parts in received)


def name_of(series: SeriesId) -> str:
    """Returns a series' name, with `{}` for its number in the run: a restarted sender uses its own numbers again."""
    return f"series_{{}}_id_{series[0]}"


def series_setup(name: str, start: Start) -> SeriesSetup:
    """Returns the set-up that the frames of a series share, from its start message."""
    setup = SeriesSetup(name, start.setup, start.mask, start.count_time, True, start.images)
    return replace(setup, start_message=start.parts, start_values=start.values)


class DectrisStream(ZeroMqSource):
    """A DECTRIS detector's stream 1 or stream 2, read by one process.

    If `series` is given, it ends when that many series have been seen both to start and to end.
    """

    def __init__(self, address: str, series: int | None = None) -> None:
        super().__init__(address, address)
        self._last_series, self._known = series, dict[SeriesId, _Series]()

    def decode(self, messages: Iterable[Parts | Rejected]) -> Iterator[Arrival | Rejected]:
        try:
            yield from self._follow(messages)
        finally:
            self._abandon_open_series()

    def _follow(self, messages: Iterable[Parts | Rejected]) -> Iterator[Arrival | Rejected]:
        ended = 0
        for message in all_messages(messages):
            if isinstance(message, Rejected):
                yield message
            elif isinstance(message, ImageMessage):
                yield self._image(message)
            elif isinstance(message, Start):
                self._start(message)
            elif (own := self._known.get(message.series)) and own.open and own.started:
                self._close(own, ended=True)
                if (ended := ended + 1) == self._last_series:
                    return

    def _abandon_open_series(self) -> None:
        for series in self._known.values():
            if series.open and series.started:
                self._close(series, ended=False)

    def _start(self, start: Start) -> None:
        self._abandon_open_series()
        setup = series_setup(self._name(start.series), start)
        self._remember(start.series, _Series(setup, Numbering(0, self.counts), started=True))

    def _close(self, series: _Series, ended: bool) -> None:
        absent = max(series.setup.images - series.numbering.next, 0)
        self.counts["aborted_series"] += bool(absent) or not ended
        self.counts["images_cut_off"] += absent
        series.open, self.between_series = False, True

    def _image(self, image: ImageMessage) -> Arrival:
        number, counts, self.between_series = image.image_id, self.counts, False
        if not (series := self._known.get(image.series)):  # left over in the sender, or joined half-way
            setup = SeriesSetup(self._name(image.series), flags_top_value=True)
            series = _Series(setup, Numbering(number, counts), started=False)
            self._remember(image.series, series)
        counts["images_without_start"] += not series.started
        if not series.open:
            counts["images_cut_off"] -= max(min(number + 1, series.setup.images) - series.numbering.next, 0)
        series.numbering.add(number)
        return Arrival(series.setup, number, image.channels, None, image.values)

    def _name(self, series: SeriesId) -> str:
        self.counts["series"] += 1
        return name_of(series).format(self.counts["series"])

    def _remember(self, key: SeriesId, series: _Series) -> None:
        self._known.pop(key, None)
        self._known[key] = series
        if len(self._known) > REMEMBERED_SERIES:
            del self._known[next(old for old, own in self._known.items() if not (own.open and own.started))]
