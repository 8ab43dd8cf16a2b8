"""Runs the threads of a live run: one takes frames in, the caller's judges them, and others record and show them."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mpfast.errors import InputError, UnreadableFrame
from mpfast.live.accounts import BEHIND
from mpfast.live.arrivals import Arrival, InRing, Rejected
from mpfast.live.backlog import OVERHEAD_BYTES, Backlog, Numbered
from mpfast.live.display import Display, Reading
from mpfast.live.judge import LiveJudge
from mpfast.live.parts import Parts
from mpfast.live.publisher import BackgroundPublisher
from mpfast.live.recording import REJECTED
from mpfast.live.rehearsal import Compilations, rehearse
from mpfast.live.sources.interface import LiveSource
from mpfast.live.team import Team
from mpfast.pipeline.blocks import BLOCK_FRAMES, LONG_BLOCK
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.stream_judge import LEARNING, Provisional, kept_unjudged
from mpfast.results.sample import StreamSample

HELD_UP_FRAMES = 1000  # in the queue of a source that can wait; more would only make stopping slow
UNRECORDED_BYTES = 64 << 20
INTERRUPTED = "the run was stopped before its turn"
TICK_SECONDS = 1.0
PATIENCE_SECONDS = 2.0  # with a source that stays silent after a stop
MOST_REJECTED_BYTES, MOST_REJECTED_FILES = 1 << 30, 10_000
MOST_REASONS = 20
LEAST_BATCH = 16  # if so many wait: deciding a batch costs as much as searching a small frame


def _lost(result: FrameResult, cause: str, regions: int) -> FrameResult:
    """Returns the result of a frame whose pixels are gone. A miss stands, since its search still had them."""
    if not result.kept:
        return result
    return FrameResult.unjudged(
        f"it was a hit, but {cause}" if result.decision == "hit" else cause, regions, readable=False
    )


@dataclass(eq=False)
class Stages:
    """Carries frames from a source to the journals. Make it, and then call `run`."""

    output: Path
    source: LiveSource
    writing: BackgroundPublisher | None
    team: Team | None
    backlog: Backlog
    display: Display
    stop: threading.Event
    about: dict[str, Any]
    idle: float | None
    failure: BaseException | None = None  # of another thread

    def __post_init__(self) -> None:
        self._started, self._received_bytes, self._rejected_bytes = time.monotonic(), 0, 0
        self.counts, self._last_arrival = self.source.counts, math.inf
        self._latest_hit: tuple[Arrival, FrameResult] | None = None
        self._decided, self._recorder = deque[tuple[Numbered, Provisional]](), ThreadPoolExecutor(1)
        self._recordings = deque[tuple[Future[None], int]]()  # each with the bytes that its frames hold
        self._reasons: dict[str, str] = {}
        self._sample = StreamSample(self.about)
        self._counting, self._taking, self._ended = threading.Lock(), threading.Lock(), threading.Event()
        self._backend_state: dict[str, Any] = {"counters": {}, "failure": "", "notes": []}
        self.compilations, self._is_ready = Compilations(), False
        self._company = 0  # how many more frames are held, so that those left behind are judged among enough others
        self.parts = Parts(self.output, self._state(), self._hand_on, self.team.rank if self.team else 0)

    def run(self, judge: LiveJudge, wait: bool) -> dict[str, Any]:
        """Judges and records frames until the source ends or the run is stopped, and returns the last state.

        With `wait`, a full backlog holds the source up.
        """
        self.judge = judge
        self.backlog.most_frames = self.source.most_waiting or (HELD_UP_FRAMES if wait else math.inf)
        intake = self._thread(partial(self._take_in, wait))
        tickers = [self._thread(partial(self._tick, action)) for action in (self._save_state, self._show)]
        taken, rehearsal = list[Numbered](), rehearse(self.judge.settings)
        try:
            while not self.backlog.closed or self.backlog or taken:
                self._judge_some(taken)
                self._look_at_backend()
                if wait and self.writing:
                    self.writing.catch_up()
                if not (self.parts.received or self.backlog.closed or self.stop.is_set()):
                    self._is_ready = next(rehearsal, True) is True
                if not (self.backlog or taken):
                    if self.idle and self.source.idle_seconds(self._last_arrival) > self.idle:
                        self.stop.set()
                    if self.stop.is_set() and not self.source.heeds_stop:
                        intake.join(PATIENCE_SECONDS)
                        self.backlog.close()
            self._await_recorder(0)
        finally:
            self._ended.set()
            if intake.is_alive() and not self.backlog.closed:
                self.stop.set()
                intake.join(PATIENCE_SECONDS)
            self.backlog.close()
            self._recorder.shutdown()
            with self._taking:
                self._record_decided()
                while taken or (taken := self.backlog.take(1, 0)):
                    self._keep(taken.pop(), INTERRUPTED)
            for ticker in tickers:
                ticker.join()
            self.judge.close()
            self.parts.save_state(state := self._state(running=False))
        if self.team:
            self.failure = self.team.leave(self._own_state(running=False), self.failure)
            if self.team.leader:  # the account is complete only now
                self.parts.save_state(state := self._state(running=False))
        self._show(last=True)
        return state

    def _judge_some(self, taken: list[Numbered]) -> None:
        """Decides one batch, while the next is unpacked and the last is recorded.

        `taken` holds the frames that have left the backlog and are not decided yet, so that an interrupt loses none.
        """
        threads, most = self.judge.threads, max(self.judge.backend.batch_for(1), LEAST_BATCH)
        taken += [] if taken else self.backlog.take(most, 0.2, threads)
        batch = taken.copy()
        taken += self.backlog.take(most, 0, threads) if threads > 1 else []
        self.judge.prepare([frame.arrival for frame in taken])
        results = self.judge.decide([frame.arrival for frame in batch])
        self._await_recorder(0 if self.source.most_waiting else UNRECORDED_BYTES)
        self._decided += zip(batch, results, strict=True)
        del taken[: len(batch)]
        size = OVERHEAD_BYTES + sum(frame.size for frame in batch)
        self._recordings.append((self._recorder.submit(self._record_decided), size))

    def _await_recorder(self, most_bytes: int) -> None:
        """Waits until the unrecorded frames hold at most so many bytes.

        That slack lets the judge outlast a disk's pause.
        """
        waiting = self._recordings
        while waiting and (waiting[0][0].done() or sum(size for _, size in waiting) > most_bytes):
            waiting.popleft()[0].result()

    def _record_decided(self) -> None:
        try:
            while self._decided:
                self._record(*self._decided[0])
                self._decided.popleft()
        finally:
            self.parts.flush()

    def _thread(self, work: Callable[[], None]) -> threading.Thread:
        """Starts a thread whose failure stops the run and is kept in `failure`."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.stop.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _take_in(self, wait: bool) -> None:
        arrivals = self.source.arrivals(self.stop)
        try:
            for arrival in arrivals:
                with self._taking:
                    if self.backlog.closed:
                        return
                    if isinstance(arrival, Rejected):
                        self._reject(arrival)
                    else:
                        self._last_arrival = math.inf  # while it is held up
                        self._received_bytes += arrival.size
                        if self.team:
                            self.team.note(arrival)
                        for frame in self.backlog.put(Numbered(self.parts.admit(), arrival), wait):
                            self._keep(frame, INTERRUPTED if self.backlog.closed else BEHIND)
                        self._last_arrival = time.monotonic()
        except BaseException as error:
            self.failure = error  # before the judge can see the end
        finally:
            arrivals.close()
            self.backlog.close()

    def _keep(self, frame: Numbered, reason: str) -> None:
        """Records a frame as unjudged, for this reason."""
        result = kept_unjudged(frame.arrival.pixels.shape, reason, self.judge.settings.regions)
        self._record(frame, Provisional(result, 0))
        self.parts.flush()

    def _record(self, frame: Numbered, decided: Provisional) -> None:
        """Counts a decided frame and journals it, with its pixels if it is to be saved or judged again."""
        arrival, result = frame.arrival, decided.result
        with self._counting:
            weight = self._sample.weight(frame.number, result)
            self._company = LONG_BLOCK if result.reason == BEHIND else self._company - 1
            # A card's frames stay in its ring, since fetching every one is what the card is there to avoid.
            is_on_card = isinstance(arrival.pixels, InRing)
            is_held = (decided.experience < BLOCK_FRAMES or self._company > 0) and not is_on_card
        try:
            arrival = self._for_saving(arrival) if weight or is_held else arrival
        except UnreadableFrame as error:
            weight, is_held, result = 0, False, _lost(result, str(error), self.judge.settings.regions)
        self.parts.record(frame.number, arrival, result, weight, decided.experience if is_held else None)
        if result.decision == "hit":
            self._latest_hit = arrival, result
        with self._counting:
            self.counts[result.decision] += 1
            self.counts["behind"] += result.reason == BEHIND
            self.counts["overwritten"] += is_on_card and not result.readable
            self.counts["learning"] += result.reason == LEARNING
        if result.doubtful and result.reason not in ("", BEHIND, LEARNING):
            self._reasons.setdefault("frame", f"frames are saved unjudged: {result.reason}")

    def _for_saving(self, arrival: Arrival) -> Arrival:
        """Adds the frame's pixels, and the conversion that judged them, since calibration files may be replaced."""
        arrival = arrival.fetched()
        with suppress(InputError):
            return replace(arrival, conversion=self.judge.unpacker.conversion(arrival))
        return arrival

    def _reject(self, message: Rejected) -> None:
        self.counts["rejected_messages"] += 1
        self._rejected_bytes += len(message.data)
        number = self.counts["rejected_messages"]
        if number <= MOST_REASONS:
            self._reasons[f"message {number}"] = f"message {number} was rejected: {message.reason}"
        if message.data and number <= MOST_REJECTED_FILES and self._rejected_bytes <= MOST_REJECTED_BYTES:
            (self.output / REJECTED).mkdir(exist_ok=True)
            ending = "bin" if message.data.startswith(b"{") else "cbor"
            (self.output / REJECTED / f"message_{number}{self.parts.suffix}.{ending}").write_bytes(message.data)

    def _look_at_backend(self) -> None:
        """Copies the backend's counters for the other threads, since only the judge's thread may read them."""
        backend, notes = self.judge.backend, self.judge.unpacker.notes[:MOST_REASONS]
        self._backend_state = {"counters": dict(backend.counters()), "failure": backend.failure, "notes": notes}

    def _tick(self, action: Callable[[], None]) -> None:
        action()
        while not self._ended.wait(TICK_SECONDS):
            action()

    def _save_state(self) -> None:
        if self.parts.is_due(self.source.between_series):
            self.parts.cut(self._state())
        self.parts.save_state(self._state())
        if self.team:
            self.team.tell("on_state", self.team.rank, self._own_state())

    def _hand_on(self, journal: Path) -> None:
        if self.team:
            self.team.tell("on_part", journal.name)
        elif self.writing:
            self.writing.add(journal.name)

    def _state(self, running: bool = True) -> dict[str, Any]:
        """Returns the state for the journal, which on rank 0 counts the frames of all ranks."""
        state = self._own_state(running)
        return self.team.leader.merged(state) if self.team and self.team.leader else state

    def _own_state(self, running: bool = True) -> dict[str, Any]:
        return self._backend_state | {
            "seconds": time.monotonic() - self._started,
            "about": self.about,
            "running": running,
            "received_bytes": self._received_bytes,
            "counts": dict(self.counts),
            "accounts": self.source.accounts(),
            "rejections": [text for topic, text in dict(self._reasons).items() if topic != "frame"],
        }

    def _show(self, last: bool = False) -> None:
        counts, backlog = Counter(self._state()["counts"]), self.backlog
        for topic, text in (dict(self._reasons) | self.source.warnings()).items():
            self.display.warn(topic, text)
        if counts["behind"]:
            self.display.warn("behind", "behind the stream: frames are saved, and judged later if there is time")
        if self.writing and self.writing.failure:
            self.display.warn("writing", f"results wait in the journals until the run ends: {self.writing.failure}")
        if failure := self._backend_state["failure"]:
            self.display.warn("device", f"the CPU took over: {failure}")
        if self.team and not self.team.leader:
            return
        received = self.team.leader.ledger.frames if self.team and self.team.leader else self.parts.received
        reading = Reading(time.monotonic() - self._started, received, counts, len(backlog), backlog.bytes)
        reading = replace(
            reading,
            written=self.writing.publisher.written if self.writing else 0,
            is_ready=self._is_ready,
            is_compiling=self.compilations.under_way > 0,
            is_queue_filling=backlog.bytes > backlog.limit / 2,
        )
        self.display.update(reading, self._latest_hit, last)
