"""A DECTRIS stream that several ranks read. Each message reaches only one of them, so they share starts and ends."""

from collections.abc import Iterable, Iterator

from mpfast.live.arrivals import Arrival, Rejected
from mpfast.live.sources.dectris import all_messages, name_of, series_setup
from mpfast.live.sources.messages import ImageMessage, Start
from mpfast.live.sources.receiver import Parts, ZeroMqSource
from mpfast.live.team import SharedSeries, Team


class SharedDectrisStream(ZeroMqSource):
    """One rank's share of a DECTRIS stream.

    It does not count series or missing images, and ends only when it is stopped. Rank 0 does those things for all.
    """

    def __init__(self, address: str, team: Team) -> None:
        super().__init__(address, address)
        self._team = team
        self._last: tuple[SharedSeries | None, int] = None, -1  # the series and number of this rank's latest image

    @property
    def between_series(self) -> bool:  # type: ignore[override]
        return bool(self._team.latest and self._team.latest.has_ended)

    def decode(self, messages: Iterable[Parts | Rejected]) -> Iterator[Arrival | Rejected]:
        for message in all_messages(messages):
            if isinstance(message, Rejected):
                yield message
                continue
            self.counts["series"] = 1  # which says that the stream is understood
            if isinstance(message, ImageMessage):
                yield Arrival(self._series_of(message).setup, message.image_id, message.channels, None, message.values)
            elif isinstance(message, Start):
                self._team.tell("on_start", message.series, series_setup(name_of(message.series), message))
            else:
                self._team.tell("on_end", message.series)

    def _series_of(self, image: ImageMessage) -> SharedSeries:
        series = self._team.series(image.series, name_of(image.series))
        # A restarted sender uses its numbers again, and the new start may not have been shared yet.
        if series is self._last[0] and series.has_ended and image.image_id <= self._last[1]:
            series = self._team.series(image.series, name_of(image.series), unless=series)
        self._last = series, image.image_id
        return series
