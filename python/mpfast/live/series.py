"""Follows the series of a stream, and counts what is missing from them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from threading import Event

from mpfast.live.arrivals import Arrival, Rejected, SeriesSetup
from mpfast.live.messages import ImageMessage, SeriesId, Start, parse
from mpfast.live.receiver import receive
from mpfast.live.source import Arrivals, LiveSource, Numbering

REMEMBERED_SERIES = 4


class DectrisStream(LiveSource):
    def __init__(self, address: str, series: int | None) -> None:
        super().__init__(address)
        self._series = series

    def arrivals(self, stop: Event) -> Arrivals:
        with closing(receive(self.name, stop, self.counts)) as messages:
            yield from SeriesFollower(self.counts).arrivals(messages, self._series)


@dataclass
class _Series:
    setup: SeriesSetup
    numbering: Numbering
    started: bool  # its start message was seen
    open: bool = True


class SeriesFollower:
    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._known: dict[SeriesId, _Series] = {}

    def arrivals(self, messages: Iterable[bytes | Rejected], series: int | None = None) -> Iterator[Arrival | Rejected]:
        """Ends with the messages, or at the end of that many series whose start was seen."""
        ended = 0
        for data in messages:
            if isinstance(data, Rejected):
                yield data
                continue
            try:
                message = parse(data)
            except ValueError as error:
                yield Rejected(str(error), data)
                continue
            if isinstance(message, ImageMessage):
                yield self._image(message)
            elif isinstance(message, Start):
                self._start(message)
                if message.fault:
                    yield Rejected(message.fault, data)
            elif (own := self._known.get(message.series)) and own.open and own.started:
                self._close(own, ended=True)
                if (ended := ended + 1) == series:
                    return

    def _start(self, start: Start) -> None:
        for earlier in self._known.values():
            if earlier.open and earlier.started:
                self._close(earlier, ended=False)
        setup = SeriesSetup(self._name(start.series), start.setup, start.mask, start.count_time, True, start.images)
        self._remember(start.series, _Series(setup, Numbering(0, self._counts), started=True))

    def _close(self, series: _Series, ended: bool) -> None:
        absent = max(series.setup.images - series.numbering.next, 0)
        self._counts["aborted_series"] += bool(absent) or not ended
        self._counts["images_cut_off"] += absent
        series.open = False

    def _image(self, image: ImageMessage) -> Arrival:
        number, counts = image.image_id, self._counts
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
        """A restarted sender uses its numbers again."""
        self._counts["series"] += 1
        return f"series_{self._counts['series']}_id_{series[0]}"

    def _remember(self, key: SeriesId, series: _Series) -> None:
        self._known.pop(key, None)
        self._known[key] = series
        if len(self._known) > REMEMBERED_SERIES:
            del self._known[next(old for old, own in self._known.items() if not (own.open and own.started))]
