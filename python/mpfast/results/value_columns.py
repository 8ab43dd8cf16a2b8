"""Writes per-shot values as columns of a CXI file, though frames may differ in which they have, and of what type."""

from collections.abc import Sequence
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Values
from mpfast.results.cxi import append_rows

DISPLACED = "/entry_1/input_{}"  # above the path of a value whose own place is taken
EXACT_IN_FLOAT = 2**53

Column = tuple[str, tuple[int, ...] | None]  # a value's path, and its shape or None for text


class ValueColumns:
    """Writes a dataset for each per-shot value. A frame that lacks the value has NaN or empty text there.

    No dataset is put at or below the `reserved` paths.
    """

    def __init__(self, file: h5py.File, reserved: Sequence[str]) -> None:
        self._file, self._reserved = file, tuple(f"{path}/" for path in reserved)
        self._places: dict[Column, str] = {}
        self._rows = 0

    def append(self, rows: Sequence[Values]) -> None:
        """Appends the values of some frames."""
        columns: dict[Column, dict[int, Any]] = {column: {} for column in self._places}
        for row, values in enumerate(rows):
            for path, value in values.items():
                columns.setdefault((path, None if isinstance(value, bytes) else np.shape(value)), {})[row] = value
        for column, known in columns.items():
            self._extend(column, known, len(rows))
        self._rows += len(rows)

    def places(self) -> dict[str, str]:
        """Returns the path of each value, by the path at which it is stored."""
        return {place: path for (path, _), place in self._places.items()}

    def _extend(self, column: Column, values: dict[int, Any], rows: int) -> None:
        path, shape = column
        place = self._places[column] = self._places.get(column) or self._free_place(path)
        stored = self._file.get(place)
        if stored is not None and len(values) == rows:
            new = _filled(values, rows, shape)
            if shape is None or np.result_type(stored.dtype, new.dtype) == stored.dtype:
                append_rows(self._file, {place: new})
                return
        elif stored is not None and (shape is None or stored.dtype == np.float64):
            append_rows(self._file, {place: _filled(values, rows, shape)})
            return
        # The column is new, or may need a wider type, so it is written whole.
        earlier = {} if stored is None else dict(enumerate(stored[()]))
        whole = _filled(earlier | {self._rows + row: value for row, value in values.items()}, self._rows + rows, shape)
        if stored is not None and whole.dtype == stored.dtype:
            whole = whole[self._rows :]
        elif stored is not None:
            del self._file[place]
        append_rows(self._file, {place: whole})

    def _free_place(self, path: str) -> str:
        def is_free(place: str) -> bool:
            above = (self._file.get(str(parent)) for parent in PurePosixPath(place).parents)
            return not (
                f"{place}/".startswith(self._reserved)
                or any(own.startswith(f"{place}/") for own in self._reserved)
                or any(isinstance(item, h5py.Dataset) for item in above)
                or place in self._file
            )

        return next(filter(is_free, chain([path], (DISPLACED.format(number) + path for number in count(1)))))


def _filled(values: dict[int, Any], rows: int, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Returns so many rows, of which those in `values` are known. Ids too long for a float have 0 in the others."""
    if shape is None:
        return np.array([values.get(row, b"") for row in range(rows)], object)
    known = np.array(list(values.values())).reshape(len(values), *shape)
    if len(values) == rows:
        return known
    if known.dtype.kind in "biu" and abs(known.astype(np.float64)).max() < EXACT_IN_FLOAT:
        known = known.astype(np.float64)
    filled = np.full((rows, *shape), np.nan if known.dtype.kind == "f" else 0, known.dtype)
    filled[list(values)] = known
    return filled
