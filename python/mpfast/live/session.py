"""Sets up a live run, with its source, backend and result folder, and sees it through to its summary."""

import os
import platform
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numba.core.event import install_listener

from mpfast.backends.choice import choose_backend
from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError
from mpfast.live.accounts import counts_of
from mpfast.live.backlog import Backlog
from mpfast.live.display import PAGE, Display
from mpfast.live.finish import RESULTS
from mpfast.live.journal import JOURNAL
from mpfast.live.judge import LiveJudge
from mpfast.live.parts import journals_in
from mpfast.live.publisher import BackgroundPublisher, Publisher
from mpfast.live.rehearsal import Compilations
from mpfast.live.sources.addresses import SourceOptions, open_source
from mpfast.live.sources.interface import IterableSource, LiveSource
from mpfast.live.stages import Stages
from mpfast.live.team import Team
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.decide.model import Model, model_for
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions
from mpfast.readers.source import full_path
from mpfast.results.folder import SUMMARY, claim_folder
from mpfast.results.options import OutputOptions
from mpfast.results.shot_value import ShotValue
from mpfast.results.stored import options_to_store
from mpfast.results.table import check_listable
from mpfast.runs.blank_run import BlankInputs, read_blank_run
from mpfast.runs.pool import available_cores, count_threads
from mpfast.runs.ranks import Ranks
from mpfast.runs.writer import describe_backend, describe_decisions

QUEUE_BYTES = 256 << 20


def run_live(
    source: str | Path | LiveSource | Iterable[Any],
    output: Path | str,
    options: InputOptions = InputOptions(),  # noqa: B008 (frozen)
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    *,
    backend: str = "cpu",
    threads: int | None = None,
    device: DeviceOptions = DeviceOptions(),  # noqa: B008 (frozen)
    model: Model | Path | str | None = None,
    queue_bytes: int = QUEUE_BYTES,
    wait: bool = False,
    series: int | None = None,
    idle: float | None = None,
    modules: int | None = None,
    interfaces: int | None = None,
    senders: Sequence[str] = (),
    pulse_axis: int | None = None,
    stop: threading.Event | None = None,
    progress: bool = False,
    finish: bool = True,
    output_options: OutputOptions = OutputOptions(),  # noqa: B008 (frozen)
    blank_run: BlankInputs = None,
    ranks: Ranks | None = None,
) -> dict[str, Any]:
    """Do what `mpfast live` does: judge frames as they arrive, write the folder `output`, and return the summary.

    - `source` is an address, a path or pattern of growing files, or any iterable of frames.
    - The run ends with the iterable, after that many `series`, `idle` seconds after the last frame, when the event
      `stop` is set, or at Ctrl-C or SIGTERM.
    - With `wait`, a full queue holds the source up, so that no frame is left unjudged for want of time.
    - Without `finish`, the files are left for `mpfast live --finish` to write, and the summary has only `live`.
    - With MPI `ranks`, every rank calls this with an address. Only the summary of rank 0 has more than `live`.
    - The other arguments are those of `find_hits`, or the options of `mpfast live`.
    """
    output, stop = Path(output), stop or threading.Event()
    team = Team(ranks, stop, series, idle) if ranks else None
    sharing = _ranks_on_these_cores(ranks) if ranks else 1
    threads = count_threads(available_cores(), sharing) if threads is None else threads
    if not all(number is None or number > 0 for number in (queue_bytes, threads, series, idle)):
        raise InputError("the queue's size, the idle time and the numbers of threads and series must be positive")
    for name in filter(None, (output_options.group_by, *(output_options.positions or ()))):
        ShotValue(name)  # refused now if it is no name
    model, unpacker = model_for(settings, model), Unpacker(options)
    blank_maps, blank = read_blank_run(blank_run, options, settings)
    packets = isinstance(source, str) and source.startswith("udp://")
    chosen, why = choose_backend(backend, threads, device, settings.rule, settings.background_depth, packets)
    about = describe_decisions(settings, model, True, output_options) | describe_backend(chosen, why, device)
    about |= {"workers": ranks.size if ranks else 1, "input_options": options_to_store(options), "blank_run": blank}
    check_listable(full_path(output / JOURNAL))
    if journals_in(output) and not (output / SUMMARY).exists():
        raise InputError(
            f"{output} holds the frames of a live run that has not ended. Choose another folder now. "
            f"If that run was killed, write its results with `mpfast live --finish -o {output}`"
        )
    if present := [name for name in RESULTS if (output / name).exists()]:
        raise InputError(f"{output} already holds {present[0]}; a live run needs a folder of its own")
    if isinstance(source, str | Path):
        given = SourceOptions(series, modules, interfaces, options.dataset, pulse_axis, threads, senders, output)
        source = open_source(str(source), given, chosen, team)
    elif not isinstance(source, LiveSource):
        source = IterableSource(source)
    with ExitStack() as held:
        held.enter_context(closing(source)).prepare(unpacker)
        criteria, writing = HitCriteria(settings, model, blank_maps), None
        about["inputs"] = list(dict.fromkeys(ranks.gather(source.name))) if ranks else [source.name]
        if not team or team.leader:
            folder = held.enter_context(claim_folder(output, RESULTS, (), False))
            if finish:
                writing = BackgroundPublisher(folder, partial(Publisher, folder, about, criteria, threads))
                held.callback(writing.abandon)
        if team:
            team.begin(writing.add if writing else None)
        display = Display(output, source.name, progress, unpacker)
        stages = Stages(
            output, source, writing, team, Backlog(queue_bytes), display, stop, about, None if team else idle
        )
        with (
            closing(stages.parts),
            _stopping_on_signals(stop),
            install_listener(Compilations.EVENT, stages.compilations),
        ):
            judge = LiveJudge(unpacker, criteria, chosen, stages.parts.learn, threads)
            if progress:
                display.warn("start", f"watch {output / PAGE}; Ctrl-C ends the run")
            state = stages.run(judge, wait or source.can_wait)
        source.close()
        summary = writing.finish(progress) if writing else {"live": counts_of(state)}
    if stages.failure:
        raise stages.failure
    return summary


def _ranks_on_these_cores(ranks: Ranks) -> int:
    """Returns how many ranks, this one included, the launcher has put on the same cores."""
    cores = platform.node(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return ranks.gather(cores).count(cores)


@contextmanager
def _stopping_on_signals(stop: threading.Event) -> Iterator[None]:
    """Sets `stop` at Ctrl-C, SIGTERM or SIGHUP. A second Ctrl-C interrupts as usual."""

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
