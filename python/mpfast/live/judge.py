"""Unpacks arrivals, on several threads, and has them decided in order."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from mpfast.backends.interface import Backend
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame
from mpfast.live.arrivals import Arrival
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import Learned
from mpfast.pipeline.searcher import Searcher
from mpfast.pipeline.stream_judge import Incoming, Provisional, StreamJudges, kept_unjudged

SHARE_BYTES = 16 << 20


class LiveJudge:
    """Turns arrivals into frames and decides them. A frame that cannot be unpacked is kept unjudged."""

    def __init__(
        self,
        unpacker: Unpacker,
        criteria: HitCriteria,
        backend: Backend,
        on_learned: Callable[[Learned], object],
        threads: int = 1,
    ) -> None:
        self.unpacker, self.settings, self.backend, self.threads = unpacker, criteria.settings, backend, threads
        self._judge, self._pool = StreamJudges(criteria, backend, on_learned), ThreadPoolExecutor(threads)
        self._unpacking: dict[Arrival, Future[dict[Arrival, Frame | str]]] = {}

    def prepare(self, arrivals: Sequence[Arrival]) -> None:
        """Begins to unpack and search, on other threads, the arrivals that will be decided next."""
        new = [each for each in arrivals if self.threads > 1 and each.needs_unpacking and each not in self._unpacking]
        # Small frames go in shares, since waking a thread costs a tenth of unpacking one.
        size = max(SHARE_BYTES // max((arrival.unpacked_size for arrival in new), default=1), 1)
        size = max(min(size, len(new) // self.threads), 1)
        for start in range(0, len(new), size):
            share = new[start : start + size]
            searcher = self._judge.searcher_after(arrivals.index(share[-1]) + 1)
            self._unpacking |= dict.fromkeys(share, self._pool.submit(self._unpack, share, searcher))

    def _unpack(self, arrivals: Sequence[Arrival], searcher: Searcher | None = None) -> dict[Arrival, Frame | str]:
        """Returns each arrival's frame, or the reason why it has none."""
        frames: dict[Arrival, Frame | str] = {}
        for arrival in arrivals:
            try:
                frames[arrival] = self.unpacker.frame(arrival)
            except (UnreadableFrame, InputError) as error:
                frames[arrival] = str(error)
        if searcher:
            with suppress(Exception):  # it will come again in its turn, where it costs no frame
                searcher.find_ahead([frame for frame in frames.values() if isinstance(frame, Frame)])
        return frames

    def decide(self, arrivals: Sequence[Arrival]) -> list[Provisional]:
        """Returns a decision for each of the stream's next arrivals, in order."""
        results: dict[int, Provisional] = {}
        frames: dict[int, Incoming] = {}
        for place, arrival in enumerate(arrivals):
            begun = self._unpacking.pop(arrival, None)
            if isinstance(frame := (begun.result() if begun else self._unpack([arrival])).pop(arrival), str):
                results[place] = Provisional(kept_unjudged(arrival.pixels.shape, frame, self.settings.regions), 0)
            else:
                frames[place] = Incoming(frame, partial(self.unpacker.frame, arrival), arrival.series.count_time)
        results.update(zip(frames, self._judge.decide(list(frames.values())), strict=True))
        return [results[place] for place in range(len(arrivals))]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._judge.close()
        self.unpacker.close()
