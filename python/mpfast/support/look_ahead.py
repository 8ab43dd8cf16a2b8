"""Keeps later work under way while earlier work is collected."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def look_ahead(started: Iterable[Item], count: int) -> Iterator[Item]:
    """Yields the items in order, each as soon as `count` later ones have been started too, or all have."""
    waiting = deque[Item]()
    for item in started:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
