"""Finds and reads the datasets that have a value for each shot."""

import math
import re
from collections.abc import Container
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from mpfast.frame import Values
from mpfast.readers.hdf5.files import Array, Files, is_virtual
from mpfast.readers.hdf5.tree import walk
from mpfast.readers.source import Shape, Wanted

_MOST_ELEMENTS = 1 << 14  # for one shot: a spectrum or a peak list, and no image
_SMALLEST_IMAGE = 32
_SLAB_BYTES, _SLAB_ROWS = 1 << 16, 1024
# Lists whose length may equal the number of frames by chance.
_STATIC = re.compile(
    r"/(cxi_version|corner_position|module_identifier|module_map|channel|unit_cell|data_(origin|size|stride))$"
)


def is_shot_value(path: str, item: Any, shots: Shape, frame: Shape) -> bool:
    """Says whether a dataset holds a small value for each shot, and not an image, a mask or a fixed list.

    `shots` has the lengths of the frame axes. If there are none, the group belongs to one shot, and everything small in
    it counts.
    """
    shape, own = item.shape, item.shape[len(shots) :]
    if shape[: len(shots)] != shots or not 0 < math.prod(own) <= _MOST_ELEMENTS:
        return False
    if shape[-2:] == frame[-2:] or (len(own) > 1 and min(own[-2:]) >= _SMALLEST_IMAGE):
        return False
    if (len(shape) == 1 and _STATIC.search(path)) or (len(shape) > 1 and re.search("mask[^/]*$", path)):
        return False
    if not shots and shape not in ((), (1,)) and "peak" in path.lower():
        return False  # its length differs from shot to shot, so it would not stack
    return not item.dtype.hasobject or h5py.check_string_dtype(item.dtype) is not None


class _Column:
    """One dataset, read a slab of shots at a time."""

    def __init__(self, item: Any, files: Files) -> None:
        self._dataset, self._files = h5py.Dataset(item, readonly=True), files
        self._rows = min(max(_SLAB_BYTES // (math.prod(item.shape[1:]) * item.dtype.itemsize), 1), _SLAB_ROWS)
        self._held, self._slab = range(0), np.empty(0)
        self._checked = Array(self._dataset, files) if item.dtype.kind in "biuf" and is_virtual(item) else None

    def _read(self, rows: range) -> Any:
        if self._checked:
            return self._checked.read((rows, *map(range, self._checked.shape[1:])), sparse=True).values
        return self._dataset[rows.start : rows.stop]

    def at(self, index: Shape) -> Any:
        if not index:
            value = self._dataset[()]
            return value[0] if np.shape(value) == (1,) else value
        if (row := index[0]) not in self._held:
            rows = range(start := row - row % self._rows, min(start + self._rows, len(self._dataset)))
            try:
                self._held, self._slab = rows, self._read(rows)
            except Exception:  # the damage may be to other shots
                self._held, self._slab = range(row, row + 1), self._read(range(row, row + 1))
        return self._slab[(row - self._held.start, *index[1:])]


class ShotTable:
    """The per-shot values below the group `root`, which is called `name` in their paths."""

    def __init__(
        self, file: Any, root: str, shots: Shape, frame: Shape, files: Files, name: str = "", skip: Container[str] = ()
    ) -> None:
        self._columns: dict[str, _Column] = {}
        for path, item in walk(file, root, skip):
            with suppress(Exception):  # a damaged value must not cost the frame
                if is_shot_value(path, item, shots, frame):
                    self._columns[(name or root) + path.removeprefix(root)] = _Column(item, files)

    def row(self, index: Shape, wanted: Wanted = None) -> Values:
        """Returns one shot's values by path, or only those that are `wanted`. Any that cannot be read are left out."""
        values = {}
        for path in self._columns if wanted is None else filter(self._columns.__contains__, wanted):
            with suppress(Exception):
                value = self._columns[path].at(index)
                if isinstance(value, np.ndarray) and value.dtype.hasobject:
                    value = b"\n".join(value.ravel())
                values[path] = bytes(value).partition(b"\0")[0] if isinstance(value, bytes) else value
        return values
