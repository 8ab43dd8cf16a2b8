"""The readers serve one thread at a time, except while they decode, which is most of their work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock, _own = threading.Lock(), threading.local()


@contextmanager
def reading() -> Iterator[None]:
    """Holds the readers' lock."""
    with _lock:
        _own.holds = True
        try:
            yield
        finally:
            _own.holds = False


@contextmanager
def decoding() -> Iterator[None]:
    """Lets go of the readers' lock meanwhile, if this thread holds it. Nothing that they share may be touched."""
    if not getattr(_own, "holds", False):
        yield
        return
    _own.holds = False
    _lock.release()
    try:
        yield
    finally:
        _lock.acquire()
        _own.holds = True
