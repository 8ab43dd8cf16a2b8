"""Has several processes work on a run's blocks, and hands their outcomes over in order.

Each worker has a pipe of its own, so its death is an end of file whenever it comes. The standard pools share
one queue, and hang when a worker is killed halfway through a message.
"""

import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar, cast

from tqdm import tqdm

from mpfast.errors import InputError
from mpfast.support.garbage import collect_garbage_seldom

Done = TypeVar("Done")
Task = Callable[[range, Callable[[], None]], Done]  # takes a block, and what to call after each frame

BLOCKS_AHEAD = 4  # for each process; bounds the results that wait for a slow block
MOST_THREADS = 16  # more would only wait for the GIL
REPORT_SECONDS = 0.1
SERVE_SECONDS = 0.02


def available_cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_cores(wanted: int | None) -> int:
    """Returns the number of cores that the user asked for, or else all that are available."""
    if wanted is not None and wanted < 1:
        raise InputError(f"workers must be at least 1, not {wanted}")
    return wanted or available_cores()


def count_threads(cores: int, processes: int) -> int:
    """Returns how many threads each process gets, when there are too few blocks for a process on each core."""
    return min(math.ceil(cores / processes), MOST_THREADS)


def map_blocks(
    tasks: Sequence[Task[Done]], blocks: Sequence[range], advance: Callable[[int], None]
) -> Generator[Done, None, None]:
    """Yields each block's outcome, telling `advance` of frames done.

    The first task runs here, whenever no outcome is due. Each other one has a worker, until this is closed.
    """
    own, *others = tasks
    with started_workers(len(others)) as processes:
        dealer = _Dealer[Done](processes, blocks, advance)
        for pipe, task in zip(processes, others, strict=True):
            dealer.exchange(pipe, pipe.send, task)
        while dealer.due < len(blocks):
            if dealer.due in dealer.finished:
                dealer.serve(0)
                yield dealer.finished.pop(dealer.due)
                dealer.due += 1
            elif (number := dealer.take()) is not None:
                dealer.serve(0)
                dealer.finished[number] = own(blocks[number], dealer.on_frame)
            else:
                dealer.serve(None)


class _Dealer(Generic[Done]):
    """Deals out the blocks by their numbers, and gathers their outcomes."""

    def __init__(
        self, processes: dict[Connection, BaseProcess], blocks: Sequence[range], advance: Callable[[int], None]
    ) -> None:
        self._processes, self._blocks, self._advance = processes, blocks, advance
        self._hands = {pipe: deque[int]() for pipe in processes}
        self._dealt, self._served = 0, 0.0
        self.due, self.finished = 0, dict[int, Done]()

    def take(self) -> int | None:
        if self._dealt >= min(len(self._blocks), self.due + BLOCKS_AHEAD * (len(self._hands) + 1)):
            return None
        self._dealt += 1
        return self._dealt - 1

    def on_frame(self) -> None:
        self._advance(1)
        if self._hands and time.monotonic() - self._served > SERVE_SECONDS:
            self.serve(0)

    def serve(self, timeout: float | None) -> None:
        """Takes the workers' reports, and deals them more blocks.

        Except near the end, each gets a spare block, so that it has work while this process is busy.
        """
        busy = [pipe for pipe, hand in self._hands.items() if hand]
        while ready := cast(list[Connection], wait(busy, timeout)):
            frames, outcomes = self.exchange(pipe := ready[0], pipe.recv)
            timeout = 0
            self._advance(frames)
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                self.finished[self._hands[pipe].popleft()] = outcome
        for held in range(1 + (len(self._blocks) - self._dealt > 2 * len(self._hands) + 1)):
            for pipe, hand in self._hands.items():
                if len(hand) == held and (number := self.take()) is not None:
                    hand.append(number)
                    self.exchange(pipe, pipe.send, self._blocks[number])
        self._served = time.monotonic()

    def exchange(self, pipe: Connection, action: Callable[..., Any], *message: object) -> Any:
        try:
            return action(*message)
        except (EOFError, OSError):
            raise _death(self._processes[pipe]) from None


@contextmanager
def started_workers(workers: int) -> Iterator[dict[Connection, BaseProcess]]:
    """Starts so many worker processes, and gives each by the pipe that leads to it."""
    context = multiprocessing.get_context("spawn")  # HDF5 and Numba's threads do not survive a fork
    processes: dict[Connection, BaseProcess] = {}
    if workers:
        resource_tracker.ensure_running()  # started any later, it would undo the signal mask
    try:
        # Workers inherit the mask, and so leave Ctrl-C to this process from their first instruction.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            for _ in range(workers):
                ours, theirs = context.Pipe()
                with theirs:
                    worker = context.Process(target=_work, args=(theirs,), daemon=True)
                    worker.start()
                    processes[ours] = worker
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield processes
    finally:
        for process in processes.values():
            process.kill()
        for pipe, process in processes.items():
            process.join()
            pipe.close()


def _death(process: BaseProcess) -> ChildProcessError:
    process.join()
    status = process.exitcode or 0
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    hint = "; if memory ran out, use fewer --workers" if status == -signal.SIGKILL else ""
    return ChildProcessError(f"a worker process died ({cause}) and no results were written{hint}")


def _work(pipe: Connection) -> None:
    collect_garbage_seldom()
    tqdm.set_lock(threading.RLock())  # its own lock is a named semaphore, which a killed worker would leave behind
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        work_on(pipe.recv(), iter(pipe.recv, None), pipe.send, REPORT_SECONDS)
    except Exception as error:
        vars(error).setdefault("__notes__", []).append(f"In a worker:\n{traceback.format_exc()}")
        with suppress(ConnectionError):  # the parent is gone
            pipe.send((0, [error]))


def work_on(task: Task[Done], blocks: Iterable[range], send: Callable[[Any], None], seconds: float) -> None:
    """Works through the blocks. Every so many `seconds` and after each block, it sends a report.

    A report is a pair: the number of frames done since the last one, and the outcomes of any finished blocks.
    """
    frames, reported = 0, time.monotonic()

    def report(*outcomes: Done) -> None:
        nonlocal frames, reported
        send((frames, outcomes))
        frames, reported = 0, time.monotonic()

    def on_frame() -> None:
        nonlocal frames
        frames += 1
        if time.monotonic() - reported > seconds:
            report()

    for block in blocks:
        report(task(block, on_frame))


def _exit_with_parent() -> None:
    cast(BaseProcess, multiprocessing.parent_process()).join()
    os._exit(1)
