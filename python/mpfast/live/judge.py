"""Unpacks arrivals, on several threads, and has them decided in order."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from mpfast.backends.interface import Backend
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame
from mpfast.live.arrivals import Arrival
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.causal import CausalJudge, Incoming, kept_unjudged
from mpfast.pipeline.model import Model
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.settings import Settings


class LiveJudge:
    def __init__(
        self,
        unpacker: Unpacker,
        settings: Settings,
        backend: Backend,
        model: Model | None,
        on_learned: Callable[[Learned], object],
        threads: int = 1,
    ) -> None:
        self.unpacker, self.settings, self.backend, self.threads = unpacker, settings, backend, threads
        self._judge, self._pool = CausalJudge(settings, backend, model, on_learned), ThreadPoolExecutor(threads)
        self._unpacking: dict[Arrival, Future[Frame]] = {}

    def prepare(self, arrivals: Iterable[Arrival]) -> None:
        """Begins to unpack those that will be decided next."""
        for arrival in arrivals if self.threads > 1 else ():
            if arrival.needs_unpacking and arrival not in self._unpacking:
                self._unpacking[arrival] = self._pool.submit(self.unpacker.frame, arrival)

    def decide(self, arrivals: Sequence[Arrival]) -> list[FrameResult]:
        results: dict[int, FrameResult] = {}
        frames: dict[int, Incoming] = {}
        for place, arrival in enumerate(arrivals):
            unpack, begun = partial(self.unpacker.frame, arrival), self._unpacking.pop(arrival, None)
            try:
                frames[place] = Incoming(begun.result() if begun else unpack(), unpack, arrival.series.count_time)
            except (UnreadableFrame, InputError) as error:
                results[place] = kept_unjudged(arrival.pixels.shape, str(error), self.settings.regions)
        results.update(zip(frames, self._judge.decide(list(frames.values())), strict=True))
        return [results[place] for place in range(len(arrivals))]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._judge.close()
        self.unpacker.close()
