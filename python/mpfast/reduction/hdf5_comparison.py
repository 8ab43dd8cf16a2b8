"""Compares the copy of an HDF5 file with its original, object by object."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s

from mpfast.readers.hdf5.copying import attributes_of, has_objects, has_references, link_names, read_attribute
from mpfast.readers.hdf5.files import is_virtual, open_file
from mpfast.reduction.chunks import BATCH_BYTES, CopyDiffers, with_chunk_cache, written_chunks
from mpfast.reduction.hdf5_copy import Hdf5Copy, map_references


def compare_hdf5(copy: Hdf5Copy, path: Path) -> None:
    """Raises `CopyDiffers` unless the file at `path` holds all of the original that is not dropped."""
    original = open_file(copy.plan.original)
    with h5py.File(path) as file:
        _Comparison(copy, original, file).compare(h5o.open(original.id, b"/"), h5o.open(file.id, b"/"), b"")
    with copy.plan.original.open("rb") as theirs, path.open("rb") as ours:
        _require(theirs.read(original.userblock_size) == ours.read(original.userblock_size), b"the user block")


def _require(is_equal: object, what: bytes) -> None:
    if not is_equal:
        raise CopyDiffers(f"{os.fsdecode(what)} differs")


class _Comparison:
    """Walks through two files side by side. `theirs` is an object of the original, and `ours` is its copy."""

    def __init__(self, copy: Hdf5Copy, original: Any, file: Any) -> None:
        self._copy, self._files, self._seen = copy, (original, file), dict[Any, Any]()

    def compare(self, theirs: Any, ours: Any, path: bytes) -> None:
        if (identity := self._copy.identity(theirs)) in self._seen:
            _require(self._seen[identity] == self._copy.identity(ours), path)
            return
        self._seen[identity] = self._copy.identity(ours)
        _require(type(theirs) is type(ours) and h5a.get_num_attrs(theirs) == h5a.get_num_attrs(ours), path)
        for attribute in attributes_of(theirs):
            pair = attribute, h5a.open(ours, attribute.name)
            is_alike = attribute.get_type() == pair[1].get_type() and attribute.shape == pair[1].shape
            _require(
                is_alike and self._are_equal([read_attribute(own)[0] for own in pair]), path + b"@" + attribute.name
            )
        if isinstance(theirs, h5g.GroupID):
            self._compare_members(theirs, ours, path)
        elif isinstance(theirs, h5d.DatasetID):
            _require(theirs.get_type() == ours.get_type() and theirs.shape == ours.shape, path)
            self._compare_values(theirs, ours, path)
        else:
            _require(theirs == ours, path)

    def _compare_members(self, theirs: Any, ours: Any, path: bytes) -> None:
        _require((names := link_names(theirs)) == link_names(ours), path or b"/")
        for name in names:
            kind, place = theirs.links.get_info(name).type, path + b"/" + name
            _require(kind == ours.links.get_info(name).type, place)
            if kind == h5l.TYPE_HARD:
                self.compare(with_chunk_cache(theirs, name), h5o.open(ours, name), place)
                continue
            value = theirs.links.get_val(name)
            if kind == h5l.TYPE_EXTERNAL:
                value = os.fsencode(self._copy.relink(os.fsdecode(value[0]))), value[1]
            _require(value == ours.links.get_val(name), place)

    def _compare_values(self, theirs: Any, ours: Any, path: bytes) -> None:
        if is_virtual(theirs):
            expected = [(self._copy.relink(file, True), *rest) for file, *rest in _mappings(theirs)]
            _require(is_virtual(ours) and expected == list(_mappings(ours)) and _fill(theirs) == _fill(ours), path)
        elif chunks := self._copy.chunk_copier(theirs):
            try:
                chunks.compare(ours, self._copy.advance)
            except CopyDiffers as error:
                raise CopyDiffers(f"in {os.fsdecode(path)}, {error}") from error
        else:
            _require(_fill(theirs) == _fill(ours) and all(map(self._are_equal, _parts(theirs, ours))), path)
            self._copy.advance(theirs.get_storage_size())

    def _are_equal(self, pair: Any) -> bool:
        """Tells whether a value of the original equals one of the copy.

        Numbers are compared by their bytes, so that NaN equals NaN. References are compared by where they lead.
        """

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
                return list(map(plain, value.ravel() if isinstance(value, np.ndarray) else value.item()))
            return value.tobytes() if isinstance(value, np.ndarray | np.generic) else value

        original, file = self._files
        theirs = map_references(
            pair[0], lambda own: self._copy.paths[self._copy.identity(original[own].id)] if own else None
        )
        ours = map_references(pair[1], lambda own: self._path_in_copy(file[own].id) if own else None)
        return bool(plain(theirs) == plain(ours))

    def _path_in_copy(self, item: Any) -> bytes | None:
        return next((own for own in self._copy.paths.values() if h5o.open(self._files[1].id, own) == item), None)


def _parts(theirs: Any, ours: Any) -> Iterator[list[Any]]:
    """Yields pairs of the same part of both datasets: stored chunks where it can, and else stretches of rows."""
    if theirs.shape is None:
        return
    properties, are_objects = theirs.get_create_plist(), has_objects(theirs) or has_references(theirs)
    if properties.get_layout() == h5d.CHUNKED and not are_objects:
        filters = (own.get_create_plist() for own in (theirs, ours))
        yield [[own.get_filter(number)[:3] for number in range(own.get_nfilters())] for own in filters]
        yield [written := written_chunks(theirs), written_chunks(ours)]
        for corner in np.argwhere(written) * properties.get_chunk():
            yield [own.read_direct_chunk(tuple(corner.tolist())) for own in (theirs, ours)]
        return
    rows, *others = theirs.shape or (1,)
    step = max(BATCH_BYTES // max(math.prod(others) * theirs.get_type().get_size(), 1), 1)
    for start in range(0, rows if math.prod(others) else 0, step):
        yield [_read_rows(own, start, min(step, rows - start), are_objects) for own in (theirs, ours)]


def _read_rows(dataset: Any, start: int, count: int, are_objects: bool) -> Any:
    space, shape = dataset.get_space(), (count, *dataset.shape[1:]) if dataset.shape else ()
    if shape:
        space.select_hyperslab((start, *[0] * (len(shape) - 1)), shape)
    values = np.zeros(shape, dataset.dtype if are_objects else f"V{dataset.get_type().get_size()}")
    memory = h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)
    dataset.read(memory, space, values, None if are_objects else dataset.get_type())
    return values


def _fill(dataset: Any) -> bytes:
    properties = dataset.get_create_plist()
    if properties.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED or has_objects(dataset):
        return b""
    properties.get_fill_value(value := np.zeros(1, dataset.dtype))
    return value.tobytes()


def _mappings(dataset: Any) -> Iterator[tuple[Any, ...]]:
    properties = dataset.get_create_plist()
    for number in range(properties.get_virtual_count()):
        spaces = properties.get_virtual_vspace(number), properties.get_virtual_srcspace(number)
        yield properties.get_virtual_filename(number), properties.get_virtual_dsetname(number), *map(_selection, spaces)


def _selection(space: Any) -> Any:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return space.get_select_type()
    return (
        space.get_regular_hyperslab() if space.is_regular_hyperslab() else space.get_select_hyper_blocklist().tolist()
    )
