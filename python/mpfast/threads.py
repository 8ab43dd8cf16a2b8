"""Shares work that releases the GIL among a process's threads. Results come in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from mpfast.look_ahead import look_ahead

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def map_now(work: Callable[[Item], Outcome], items: Sequence[Item], threads: int) -> list[Outcome]:
    """A single item stays on this thread, so work on the pool may itself ask for one."""
    return list(map(work, items) if threads == 1 or len(items) == 1 else _pool(threads).map(work, items))


def map_ahead(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """Only a few items are under way at once."""
    if threads == 1:
        return map(work, items)
    return map(Future.result, look_ahead((_pool(threads).submit(work, item) for item in items), 2 * threads))
