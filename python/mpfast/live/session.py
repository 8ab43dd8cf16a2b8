"""A live run: one thread takes frames in, the caller's judges them, and others show and save its state."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mpfast.backends.choice import choose_backend
from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError
from mpfast.live import require_extra
from mpfast.live.arrivals import Arrival, Rejected, Unpacker, arrivals_of
from mpfast.live.backlog import Backlog, Numbered
from mpfast.live.display import PAGE, Display, Reading
from mpfast.live.finish import COUNTS, REJECTED, RESULTS, publish_journal
from mpfast.live.journal import JOURNAL, LEARNED, STATE, JournalWriter
from mpfast.live.judge import LEARNING, LiveJudge, kept_unjudged
from mpfast.pipeline.model import Model, model_for
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions
from mpfast.readers.source import full_path
from mpfast.results.folder import claim_folder
from mpfast.results.options import OutputOptions
from mpfast.results.sample import StreamSample
from mpfast.results.shot_value import ShotValue
from mpfast.results.stored import options_to_store
from mpfast.results.table import check_listable
from mpfast.runs.writer import describe_backend, describe_decisions

QUEUE_BYTES = 256 << 20
BEHIND = "the judge was behind"
INTERRUPTED = "the run was stopped before its turn"
TICK_SECONDS = 1.0
PATIENCE_SECONDS = 2.0  # with a source that stays silent after a stop
MOST_REJECTED_BYTES, MOST_REJECTED_FILES = 1 << 30, 10_000
MOST_REASONS = 20


def run_live(
    source: str | Iterable[Any],
    output: Path | str,
    options: InputOptions = InputOptions(),  # noqa: B008 (frozen)
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    *,
    backend: str = "cpu",
    threads: int = 1,
    device: DeviceOptions = DeviceOptions(),  # noqa: B008 (frozen)
    model: Model | Path | str | None = None,
    queue_bytes: int = QUEUE_BYTES,
    wait: bool = False,
    series: int | None = None,
    stop: threading.Event | None = None,
    progress: bool = False,
    finish: bool = True,
    output_options: OutputOptions = OutputOptions(),  # noqa: B008 (frozen)
) -> dict[str, Any]:
    """Judges the frames of a `tcp://HOST:PORT` or an iterable, writes the result files, and returns the summary.

    It ends with the iterable, after that many `series`, when `stop` is set, or at Ctrl-C or SIGTERM.
    With `wait`, a full queue holds the source up, and no frame is saved unjudged for want of time.
    Without `finish`, the files are left to `finish_live`, and the summary has only `live`.
    """
    output, stop, counts = Path(output), stop or threading.Event(), Counter[str]()
    if min(queue_bytes, threads, 1 if series is None else series) < 1:
        raise InputError("the queue's size and the numbers of threads and series must be positive")
    for name in filter(None, (output_options.group_by, *(output_options.positions or ()))):
        ShotValue(name)  # refused now if it is no name
    arrivals = _from_stream(source, stop, counts, series) if isinstance(source, str) else arrivals_of(source)
    name = source if isinstance(source, str) else "iterator"
    model, unpacker = model_for(settings, model), Unpacker(options)
    chosen, why = choose_backend(backend, threads, device, settings.rule, settings.background_depth)
    about = describe_decisions(settings, model, True, output_options) | describe_backend(chosen, why, device)
    about |= {"workers": 1, "inputs": [name], "input_options": options_to_store(options)}
    check_listable(full_path(output / JOURNAL))
    if present := [name for name in RESULTS if (output / name).exists()]:
        raise InputError(f"{output} already holds {present[0]}; a live run needs a folder of its own")
    with claim_folder(output, RESULTS, (), False) as folder:
        if (output / JOURNAL).exists():
            raise InputError(
                f"{output} holds the frames of a live run that did not end. Choose another folder now, "
                f"and write its results with `mpfast live --finish -o {output}`"
            )
        with closing(JournalWriter(output / JOURNAL)) as journal, _stopping_on_signals(stop):
            judge = LiveJudge(unpacker, settings, chosen, model, lambda learned: journal.add(LEARNED, learned))
            display = Display(output, name, progress)
            session = _Session(output, journal, judge, Backlog(queue_bytes), display, counts, stop, about)
            if progress:
                display.warn("start", f"watch {output / PAGE}; Ctrl-C ends the run")
            session.run(arrivals, wait, stops_itself=isinstance(source, str))
        summary = publish_journal(folder, progress) if finish else {"live": {name: counts[name] for name in COUNTS}}
    if session.failure:
        raise session.failure
    return summary


def _from_stream(
    address: str, stop: threading.Event, counts: Counter[str], series: int | None
) -> Iterator[Arrival | Rejected]:
    require_extra()
    from mpfast.live.receiver import check_address, receive
    from mpfast.live.series import SeriesFollower

    def arrivals() -> Iterator[Arrival | Rejected]:
        with closing(receive(address, stop, counts)) as messages:
            yield from SeriesFollower(counts).arrivals(messages, series)

    check_address(address)
    return arrivals()


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """A second Ctrl-C interrupts."""

    def handle(number: int, _frame: object) -> None:
        stop.set()
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)

    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]
    is_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@dataclass(eq=False)
class _Session:
    output: Path
    journal: JournalWriter
    judge: LiveJudge
    backlog: Backlog
    display: Display
    counts: Counter[str]
    stop: threading.Event
    about: dict[str, Any]
    failure: BaseException | None = None  # of another thread

    def __post_init__(self) -> None:
        self._started, self._received, self._received_bytes, self._rejected_bytes = time.monotonic(), 0, 0, 0
        self._reasons: dict[str, str] = {}
        self._sample = StreamSample(self.about)
        self._counting, self._taking, self._ended = threading.Lock(), threading.Lock(), threading.Event()
        self._backend_state: dict[str, Any] = {"counters": {}, "failure": "", "notes": []}
        self._saved_state: dict[str, Any] = {}

    def run(self, arrivals: Iterator[Arrival | Rejected], wait: bool, stops_itself: bool) -> None:
        self._save_state()
        intake = self._thread(lambda: self._take_in(arrivals, wait, stops_itself))
        tickers = [self._thread(partial(self._tick, action)) for action in (self._save_state, self._show)]
        batch: list[Numbered] = []
        try:
            while not self.backlog.closed or self.backlog:
                batch = self.backlog.take(self.judge.backend.batch_size, 0.2)
                for result in self.judge.decide([frame.arrival for frame in batch]):
                    self._record(batch[0], result)
                    del batch[0]
                self._look_at_backend()
                if self.stop.is_set() and not self.backlog and not stops_itself:
                    intake.join(PATIENCE_SECONDS)
                    self.backlog.close()
        finally:
            self._ended.set()
            if intake.is_alive() and not self.backlog.closed:
                self.stop.set()
                intake.join(PATIENCE_SECONDS)
            self.backlog.close()
            with self._taking:
                while batch or (batch := self.backlog.take(1, 0)):
                    self._keep(batch.pop(), INTERRUPTED)
            for ticker in tickers:
                ticker.join()
            self.judge.close()
            self._save_state()
        self._show(last=True)

    def _thread(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.failure = self.failure or error
                self.stop.set()

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _take_in(self, arrivals: Iterator[Arrival | Rejected], wait: bool, stops_itself: bool) -> None:
        try:
            for arrival in arrivals:
                with self._taking:
                    if self.backlog.closed:
                        return
                    if isinstance(arrival, Rejected):
                        self._reject(arrival)
                    else:
                        self._received += 1
                        self._received_bytes += arrival.size
                        for frame in self.backlog.put(Numbered(self._received - 1, arrival), wait):
                            self._keep(frame, INTERRUPTED if self.backlog.closed else BEHIND)
                if self.stop.is_set() and not stops_itself:
                    return
        except BaseException as error:
            self.failure = error  # before the judge can see the end
        finally:
            self.backlog.close()

    def _keep(self, frame: Numbered, reason: str) -> None:
        self._record(frame, kept_unjudged(frame.arrival, reason, self.judge.settings.regions))

    def _record(self, frame: Numbered, result: FrameResult) -> None:
        with self._counting:
            weight = self._sample.weight(frame.number, result)
        self.journal.frame(*frame, result, weight)
        with self._counting:
            self.counts[result.decision] += 1
            self.counts["behind"] += result.reason == BEHIND
            self.counts["learning"] += result.reason == LEARNING
        if result.doubtful and result.reason not in ("", BEHIND, LEARNING):
            self._reasons.setdefault("frame", f"frames are saved unjudged: {result.reason}")

    def _reject(self, message: Rejected) -> None:
        self.counts["rejected_messages"] += 1
        self._rejected_bytes += len(message.data)
        number = self.counts["rejected_messages"]
        if number <= MOST_REASONS:
            self._reasons[f"message {number}"] = f"message {number} was rejected: {message.reason}"
        if message.data and number <= MOST_REJECTED_FILES and self._rejected_bytes <= MOST_REJECTED_BYTES:
            (self.output / REJECTED).mkdir(exist_ok=True)
            (self.output / REJECTED / f"message_{number}.cbor").write_bytes(message.data)

    def _look_at_backend(self) -> None:
        """Only the judge's thread may."""
        backend, notes = self.judge.backend, list(islice(self.judge.unpacker.detectors.notes, MOST_REASONS))
        self._backend_state = {"counters": dict(backend.counters()), "failure": backend.failure, "notes": notes}

    def _tick(self, action: Callable[[], None]) -> None:
        action()
        while not self._ended.wait(TICK_SECONDS):
            action()

    def _save_state(self) -> None:
        state = self._backend_state | {
            "about": self.about,
            "received": self._received,
            "received_bytes": self._received_bytes,
            "counts": dict(self.counts),
            "rejections": [text for topic, text in dict(self._reasons).items() if topic != "frame"],
        }
        if state != self._saved_state:
            self._saved_state = state
            self.journal.add(STATE, state | {"seconds": time.monotonic() - self._started})
            self.journal.sync()

    def _show(self, last: bool = False) -> None:
        counts, backlog = Counter(dict(self.counts)), self.backlog
        for topic, text in dict(self._reasons).items():
            self.display.warn(topic, text)
        if counts["behind"]:
            self.display.warn("behind", "behind the stream: frames are saved unjudged")
        if failure := self._backend_state["failure"]:
            self.display.warn("device", f"the CPU took over: {failure}")
        reading = Reading(time.monotonic() - self._started, self._received, counts, len(backlog), backlog.bytes)
        self.display.update(reading, self.judge.latest_hit, last)
