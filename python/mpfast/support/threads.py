"""Shares work that releases the GIL among a process's threads. Results come in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import TypeVar

from mpfast.support.look_ahead import look_ahead

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def begin(work: Callable[[], Outcome], threads: int) -> Callable[[], Outcome]:
    """Starts the work on the pool, or does it now if there is one thread. Returns a function that waits for it."""
    if threads > 1:
        return _pool(threads).submit(work).result
    outcome = work()
    return lambda: outcome


def map_now(work: Callable[[Item], Outcome], items: Sequence[Item], threads: int) -> list[Outcome]:
    """Does the work for every item, and returns the outcomes in order. Each thread takes the next item when free.

    The calling thread works too, so work that is already on the pool may call this without a deadlock.
    """
    if threads == 1 or len(items) == 1:
        return list(map(work, items))
    waiting, outcomes = deque(enumerate(items)), dict[int, Outcome]()

    def drain() -> None:
        try:
            while (task := _next(waiting)) is not None:
                outcomes[task[0]] = work(task[1])
        finally:
            waiting.clear()  # after an error

    helpers = [_pool(threads).submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
    finally:
        begun = wait([helper for helper in helpers if not helper.cancel()]).done
    for helper in begun:
        helper.result()
    return [outcomes[place] for place in range(len(items))]


def _next(waiting: deque[Item]) -> Item | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def map_ahead(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """Yields the outcomes in order, with only a few items under way at once."""
    if threads == 1:
        return map(work, items)
    return map(Future.result, look_ahead((_pool(threads).submit(work, item) for item in items), 2 * threads))
