"""Writes an HDF5 file again with every object, attribute and link, but without the dropped frames."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5p, h5s

from mpfast.errors import UnreadableFrame
from mpfast.readers.hdf5.copying import (
    TreeCopier,
    attributes_of,
    byte_count,
    copy_stored,
    has_references,
    holds_numbers,
    is_filtered,
    read_attribute,
    write_attribute,
)
from mpfast.readers.hdf5.files import is_virtual, locate_source, open_file
from mpfast.readers.storage import DROPPED, CellGrid
from mpfast.reduction.chunks import ChunkCopier, with_chunk_cache
from mpfast.reduction.plan import FilePlan

LEAST_COMPRESSED = 1 << 15  # bytes; the index of a smaller dataset's chunks would take more than is saved


class Relinker:
    """Makes the names in one file's links and virtual datasets point into the copy."""

    def __init__(self, plan: FilePlan, name_of: Callable[[Path], Path]) -> None:
        self._plan, self._name_of, self._known = plan, name_of, dict[str, str]()
        self.targets: set[Path] = set()  # the real paths of the files that it names

    def __call__(self, name: str, is_virtual_source: bool = False) -> str:
        """Returns the name that the copy is to use for a linked file. A name that leads nowhere stays as it is."""
        if name not in self._known:
            self._known[name] = name
            with suppress(UnreadableFrame):
                self._known[name] = self._new_name(name, is_virtual_source and "%" in name)
        return self._known[name]

    def _new_name(self, name: str, is_pattern: bool) -> str:
        """Returns a linked file's name in the copy.

        In a virtual dataset's pattern, %b stands for the number of each of several files, and %% for a per cent sign.
        """

        def block(number: int) -> str:
            return "%".join(part.replace("%b", str(number)) for part in name.split("%%")) if is_pattern else name

        if name == ".":
            return name
        self.targets.add(target := locate_source(block(0), self._plan.original).resolve())
        with suppress(UnreadableFrame):
            number = 1
            while block(number) != block(0):
                self.targets.add(locate_source(block(number), self._plan.original).resolve())
                number += 1
        new = os.path.relpath(Path("/", self._name_of(target)), Path("/", self._plan.name).parent)
        if is_pattern:
            new = str(Path(str(Path(new).parent).replace("%", "%%"), Path(name).name))
        return name if os.path.normpath(name) == new else new


class _PatientFile(io.FileIO):
    """A file that hides failed writes from HDF5, which may crash if one fails while it closes a file.

    `error` holds the first failure, and `raise_error` raises it.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def raise_error(self) -> None:
        if self.error:
            raise DiskError(self.error.errno, self.error.strerror)


class DiskError(OSError):
    """The copy could not be written. Any other `OSError` is put down to the original."""


class Hdf5Copy(TreeCopier):
    """The copy of one HDF5 file. Call `write`, and then give this object to `compare_hdf5`."""

    def __init__(self, plan: FilePlan, relink: Relinker, threads: int, advance: Callable[[float], None]) -> None:
        super().__init__(None)
        self.plan, self.relink, self.advance, self._threads = plan, relink, advance, threads
        self.dropped: dict[str, CellGrid] = {}  # by the paths of the datasets that lost cells

    def write(self, path: Path) -> None:
        """Writes the copy to `path`. If that file cannot be written, it raises `DiskError`."""
        try:
            self._stream = _PatientFile(path, "w+")
        except OSError as error:
            raise DiskError(error.errno, error.strerror) from error
        with self._stream:
            try:
                self._write(open_file(self.plan.original))
            finally:
                self._stream.raise_error()

    def _write(self, original: Any) -> None:
        root, userblock = h5o.open(original.id, b"/"), original.userblock_size
        is_ordered = bool(root.get_create_plist().get_link_creation_order())
        options = {"libver": ("v108", "latest"), "userblock_size": userblock, "track_order": is_ordered}
        with h5py.File(self._stream, "w", **options) as file:
            self.target, self._original, self._with_references = h5o.open(file.id, b"/"), original, list[bytes]()
            self.copy_group(root, self.target, b"")
            for path in self._with_references:
                self._copy_references(h5o.open(root, path), h5o.open(self.target, path), file)
        if userblock:
            with self.plan.original.open("rb") as source:
                self._stream.seek(0)
                self._stream.write(source.read(userblock))

    def open_member(self, group: Any, name: bytes) -> Any:
        return with_chunk_cache(group, name)

    def copy_group(self, source: Any, target: Any, path: bytes) -> None:
        self._note_references(source, path or b"/")
        super().copy_group(source, target, path)

    def copy_link(self, source: Any, target: Any, name: bytes, path: bytes, is_external: bool) -> None:
        value = source.links.get_val(name)
        if is_external:
            target.links.create_external(name, os.fsencode(self.relink(os.fsdecode(value[0]))), value[1])
        else:
            target.links.create_soft(name, value)

    def copy_dataset(self, dataset: Any, group: Any, name: bytes) -> None:
        path = h5py.h5i.get_name(group).rstrip(b"/") + b"/" + name
        self._note_references(dataset, path)
        if is_virtual(dataset):
            self._copy_virtual(dataset, group, name)
        elif chunks := self.chunk_copier(dataset):
            chunks.write(group, name, self._step)
            if grid := self._grid_of(dataset):
                self.dropped[os.fsdecode(path)] = grid
        elif dataset.get_create_plist().get_external_count():
            raise ValueError(f"the values of {os.fsdecode(path)} lie in a file that is not HDF5")
        else:
            copy_stored(dataset, group, name)
            self._step(dataset.get_storage_size())

    def chunk_copier(self, dataset: Any) -> ChunkCopier | None:
        """Returns a copier for a dataset that loses frames or is to be compressed, or None to copy it as it is."""
        if not (holds_numbers(dataset) and byte_count(dataset)):
            return None
        grid, is_external = self._grid_of(dataset), dataset.get_create_plist().get_external_count()
        if not (grid or is_external) and (is_filtered(dataset) or byte_count(dataset) < LEAST_COMPRESSED):
            return None
        address = _address(dataset)
        flags_negatives = self.plan.frames.flags_negatives.get(address) if grid else None
        return ChunkCopier(dataset, self.plan.frames.grids.get(address), flags_negatives, self._threads)

    def _grid_of(self, dataset: Any) -> CellGrid | None:
        """Returns the grid that says which of a dataset's cells are dropped, or None if none is."""
        grid = self.plan.frames.grids.get(_address(dataset))
        if grid and grid.shape != dataset.shape:
            raise ValueError("a dataset's shape changed after the search")
        return grid if grid and (grid.fates == DROPPED).any() else None

    def _step(self, count: float) -> None:
        self._stream.raise_error()
        self.advance(count)

    def _copy_virtual(self, dataset: Any, group: Any, name: bytes) -> None:
        """Copies a virtual dataset, with its sources renamed to point into the copy."""
        old, new = dataset.get_create_plist(), h5p.create(h5p.DATASET_CREATE)
        names = [old.get_virtual_filename(number) for number in range(old.get_virtual_count())]
        if [self.relink(own, True) for own in names] == names:
            copy_stored(dataset, group, name)
            return
        new.set_obj_track_times(False)
        if old.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            old.get_fill_value(fill := np.zeros(1, dataset.dtype))
            new.set_fill_value(fill)
        for number, own in enumerate(names):
            source = os.fsencode(self.relink(own, True)), os.fsencode(old.get_virtual_dsetname(number))
            space, source_space = old.get_virtual_vspace(number), old.get_virtual_srcspace(number)
            if source_space.get_select_type() == h5s.SEL_ALL:  # the file does not store the source's shape
                source_space = h5s.create_simple((space.get_select_npoints(),))
            new.set_virtual(space, *source, source_space)
        h5d.create(group, name, dataset.get_type().copy(), dataset.get_space(), new)

    def _note_references(self, item: Any, path: bytes) -> None:
        is_dataset = isinstance(item, h5d.DatasetID)
        if any(map(has_references, attributes_of(item))) or (is_dataset and has_references(item)):
            self._with_references.append(path)

    def _copy_references(self, source: Any, target: Any, file: Any) -> None:
        """Copies HDF5 object references. They come last, when all that they can point at is there."""

        def moved(reference: Any) -> Any:
            if isinstance(reference, h5py.RegionReference):
                raise ValueError("it has references to regions")
            return file[self.paths[self.identity(self._original[reference].id)]].ref if reference else reference

        for attribute in filter(has_references, attributes_of(source)):
            values, kind = read_attribute(attribute)
            if not h5a.exists(target, attribute.name):
                write_attribute(target, attribute, map_references(values, moved), kind)
        if isinstance(source, h5d.DatasetID) and has_references(source):
            h5py.Dataset(target)[...] = map_references(np.asarray(h5py.Dataset(source)[()]), moved)


def map_references(values: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a copy of an array, in which `change` has replaced each reference at any depth."""
    if isinstance(values, h5py.Reference):
        return change(values)
    if not isinstance(values, np.ndarray) or not values.dtype.hasobject:
        return values
    changed = values.copy()
    for field in values.dtype.names or ():
        changed[field] = map_references(values[field], change)
    for place in np.ndindex(values.shape) if not values.dtype.names else ():
        changed[place] = map_references(values[place], change)
    return changed


def _address(dataset: Any) -> str:
    return str(h5g.get_objinfo(dataset).objno)
