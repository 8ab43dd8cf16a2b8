"""The readers serve one thread at a time, except while they decode, which is most of their work."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock, _own = threading.Lock(), threading.local()


@contextmanager
def reading() -> Iterator[None]:
    with _lock:
        _own.holds = True
        try:
            yield
        finally:
            _own.holds = False


@contextmanager
def decoding() -> Iterator[None]:
    """Within it, nothing that the readers share may be touched."""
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
