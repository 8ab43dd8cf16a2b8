"""Tells whoever wants to know that this process has to compile. It imports nothing, so a command can listen at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[], None]] = []


@contextmanager
def listening_for_compiling(listener: Callable[[], None]) -> Iterator[None]:
    """Calls `listener` meanwhile for each function that is not in the cache, before that function is compiled."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce_compiling() -> None:
    """Tells every listener that a function is about to be compiled."""
    for listener in list(_listeners):
        listener()
