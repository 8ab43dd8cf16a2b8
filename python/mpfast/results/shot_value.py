"""Reads a per-shot value that a user names, such as `laser`, `/LCLS/evr[41]`, `pulse%4` or `delay@0.5`."""

import math
import re
from typing import Any

import numpy as np

from mpfast.errors import InputError
from mpfast.frame import Origin, Values
from mpfast.results.table import ID_COLUMNS

SYNTAX = re.compile(r"(.+?)(?:\[(\d{1,9})\])?(?:%(\d{1,18})|@(\d*\.?\d+(?:[eE][+-]?\d{1,2})?))?", re.DOTALL)
OF_ORIGIN = ("frame", "event", "file", *ID_COLUMNS)
PATHS_SHOWN = 12


class ShotValue:
    """A per-shot value as the user wrote it. Call `bind` to find its path before you `read` it."""

    def __init__(self, text: str) -> None:
        if not (match := SYNTAX.fullmatch(text)) or float(match[3] or match[4] or 1) == 0:
            raise InputError(f"{text!r} does not name a per-shot value: write PATH, PATH[INDEX], PATH%N or PATH@WIDTH")
        self.text, self._name, self.path = text, match[1], ""
        self._index, self._modulus = (int(number) if number else None for number in (match[2], match[3]))
        self._width = float(match[4] or 0)
        self._of_origin, self.as_path = False, "/" + self._name.strip("/")

    def bind(self, values: Values, origin: Origin) -> None:
        """Finds the value among a frame's, or raises `InputError`. Any ending of a path will do, if only one has it."""
        found = [self.as_path] if self.as_path in values else [path for path in values if path.endswith(self.as_path)]
        if self._name in OF_ORIGIN[: None if origin.ids else 3] and (not found or self._name == "frame"):
            self._of_origin = True
            return
        if len(found) != 1:
            paths = ", ".join(sorted(found or values)[:PATHS_SHOWN]) + ", ..." * (len(found or values) > PATHS_SHOWN)
            problem = "could be any of" if found else "is not a per-shot value of the input, which has"
            raise InputError(f"{self._name} {problem} {paths or 'none'}")
        value = values[found[0]]
        if (size := np.size(value)) <= (self._index or 0) or (size > 1 and self._index is None):
            raise InputError(f"{found[0]} has {size} values for each shot; choose one, from {found[0]}[0] on")
        if isinstance(value, bytes) and (self._modulus or self._width):
            raise InputError(f"{found[0]} is text, so it has no remainder and no bins")
        if not isinstance(value, bytes | str) and np.asarray(value).dtype.kind not in "biufS":
            raise InputError(f"{found[0]} holds neither plain numbers nor text")
        self.path = found[0]

    @property
    def is_bound(self) -> bool:
        """Whether `bind` has found the value."""
        return bool(self.path or self._of_origin)

    def read(self, index: int, origin: Origin, values: Values) -> Any:
        """Returns a frame's value as a number or text, or None if the frame lacks it."""
        value: Any
        if self._of_origin:
            known = index, origin.event, origin.file, *(origin.ids or (None,) * len(ID_COLUMNS))
            value = known[OF_ORIGIN.index(self._name)]
        elif isinstance(value := values.get(self.path), np.ndarray):
            value = value.flat[self._index or 0] if value.size > (self._index or 0) else None
        if isinstance(value, bytes):
            return value.decode(errors="backslashreplace")
        if value is None or isinstance(value, str):
            return value
        if np.asarray(value).dtype.kind not in "biuf" or not math.isfinite(value):
            return None
        if self._modulus:
            return int(value) % self._modulus
        return float(f"{round(float(value) / self._width) * self._width:.12g}") + 0.0 if self._width else value
