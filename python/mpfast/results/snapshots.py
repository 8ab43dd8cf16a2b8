"""Turns what a writer has counted so far into values that a journal's record can hold, and back.

Only containers, arrays and the classes that the caller names are made again, and none of their code runs.
The names of those classes and of their attributes are part of the format in which a live run stores its progress.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

CONTAINERS: tuple[type[Any], ...] = (list, tuple, dict, Counter)


def attributes_of(owner: object, but: Collection[str] = ()) -> dict[str, Any]:
    """Returns an object's attributes by name, except for those named in `but`."""
    return {name: value for name, value in vars(owner).items() if name not in but}


def take_snapshot(value: Any, classes: Sequence[type[Any]]) -> Any:
    """Returns a value as nested lists. Raises `TypeError` for an object that is not of one of the `classes`."""
    if isinstance(value, np.ndarray):  # the large ones are mostly zeros, which run lengths pack quickly
        deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
        return ["array", value.dtype.str, value.shape, deflate.compress(value.tobytes()) + deflate.flush()]
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if type(value) not in (*CONTAINERS, *classes):
        raise TypeError(f"a snapshot cannot hold a {type(value).__name__}")
    named = None if isinstance(value, list | tuple) else value if isinstance(value, dict) else vars(value)
    parts = value if named is None else (part for pair in named.items() for part in pair)
    return [type(value).__name__, *(take_snapshot(part, classes) for part in parts)]


def from_snapshot(stored: Any, classes: Sequence[type[Any]]) -> Any:
    """Makes the value again that `take_snapshot` was given."""
    if not isinstance(stored, list):
        return stored
    if stored[0] == "array":
        return np.frombuffer(zlib.decompress(stored[3]), stored[1]).reshape(stored[2]).copy()
    (kind,) = (own for own in (*CONTAINERS, *classes) if own.__name__ == stored[0])
    parts = [from_snapshot(part, classes) for part in stored[1:]]
    if issubclass(kind, list | tuple):
        return kind(parts) if kind in CONTAINERS else kind(*parts)
    named = dict(zip(parts[::2], parts[1::2], strict=True))
    if issubclass(kind, dict):
        return kind(named)
    made = object.__new__(kind)
    vars(made).update(named)
    return made
