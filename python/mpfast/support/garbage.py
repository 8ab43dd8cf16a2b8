"""Tunes Python's garbage collector for the processes that mpfast starts itself."""

import gc

OBJECTS_BETWEEN_SEARCHES = 50_000


def collect_garbage_seldom() -> None:
    """Makes Python search for garbage less often, since imports and frames make many objects and few cycles."""
    gc.set_threshold(OBJECTS_BETWEEN_SEARCHES)
