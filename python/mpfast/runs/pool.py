"""The results of blocks, worked out by several processes and handed over in order.

Each worker has a pipe of its own, so its death is an end of file whenever it comes. The standard pools share
one queue, and hang when a worker is killed halfway through a message.
"""

import gc
import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast

from mpfast.errors import InputError

Done = TypeVar("Done")
Task = Callable[[range, Callable[[], None]], Done]  # takes a block, and what to call after each frame

BLOCKS_AHEAD = 2  # for each worker; bounds the results that wait for a slow block
MOST_THREADS = 16  # more would only wait for the GIL
REPORT_SECONDS = 0.1


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_cores(wanted: int | None) -> int:
    if wanted is not None and wanted < 1:
        raise InputError(f"workers must be at least 1, not {wanted}")
    return wanted or available_cores()


def count_threads(cores: int, processes: int) -> int:
    """Of each process, when there are too few blocks for a process on each core."""
    return min(math.ceil(cores / processes), MOST_THREADS)


def map_blocks(
    tasks: Sequence[Task[Done]], blocks: Sequence[range], advance: Callable[[int], None]
) -> Generator[Done, None, None]:
    """Yields each block's outcome, telling `advance` of frames done. Each task has a worker, until this is closed."""
    workers = len(tasks)
    if workers == 1:
        yield from (tasks[0](block, lambda: advance(1)) for block in blocks)
        return
    with _started(workers) as processes:

        def exchange(pipe: Connection, action: Callable[..., Any], *message: object) -> Any:
            try:
                return action(*message)
            except (EOFError, OSError):
                raise _death(processes[pipe]) from None

        for pipe, task in zip(processes, tasks, strict=True):
            exchange(pipe, pipe.send, task)
        idle = list(processes)
        busy: dict[Connection, int] = {}
        finished: dict[int, Done] = {}
        started = 0
        for due in range(len(blocks)):
            while True:
                while idle and started < min(len(blocks), due + BLOCKS_AHEAD * workers):
                    pipe = idle.pop()
                    exchange(pipe, pipe.send, blocks[started])
                    busy[pipe] = started
                    started += 1
                if due in finished:
                    break
                for pipe in cast(list[Connection], wait(busy)):
                    frames, outcomes = exchange(pipe, pipe.recv)
                    advance(frames)
                    for outcome in outcomes:
                        if isinstance(outcome, Exception):
                            raise outcome
                        finished[busy.pop(pipe)] = outcome
                        idle.append(pipe)
            yield finished.pop(due)


@contextmanager
def _started(workers: int) -> Iterator[dict[Connection, BaseProcess]]:
    context = multiprocessing.get_context("spawn")  # HDF5 and Numba's threads do not survive a fork
    processes: dict[Connection, BaseProcess] = {}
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
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        work_on(pipe.recv(), iter(pipe.recv, None), pipe.send, REPORT_SECONDS)
    except Exception as error:
        vars(error).setdefault("__notes__", []).append(f"In a worker:\n{traceback.format_exc()}")
        with suppress(ConnectionError):  # the parent is gone
            pipe.send((0, [error]))


def work_on(task: Task[Done], blocks: Iterable[range], send: Callable[[Any], None], seconds: float) -> None:
    """Sends pairs of the frames newly done and the outcomes: every so many `seconds`, and after each block."""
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
