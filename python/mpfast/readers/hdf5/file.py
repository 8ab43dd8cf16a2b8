"""An HDF5 file: its entries under one numbering, and what they leave out."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry.crystfel import GeometryFile
from mpfast.readers.hdf5.conventions import recognise
from mpfast.readers.hdf5.conventions.base import Convention
from mpfast.readers.hdf5.dropped import find_dropped
from mpfast.readers.hdf5.entry import Hdf5Entry, OpenFile
from mpfast.readers.hdf5.files import Array, Files, find_dataset, open_file, stored
from mpfast.readers.hdf5.layout import fill_in, find_layouts
from mpfast.readers.hdf5.metadata import write_metadata
from mpfast.readers.hdf5.shot_values import is_shot_value
from mpfast.readers.hdf5.tree import is_image, listing, walk
from mpfast.readers.source import Events, FrameFile, Shape, Stored
from mpfast.readers.storage import StoredBox


def open_hdf5(path: Path, dataset: str | None, geometry: GeometryFile | None, files: Files) -> FrameFile:
    """Opens an HDF5 file, with its convention's own reader if there is one and no `dataset` is chosen."""
    conventions = recognise(open_file(path))
    own = None if dataset else conventions[0].own_reader(path, files)
    return Hdf5File(path, conventions, dataset, geometry, files) if own is None else own


class Hdf5File(FrameFile):
    """An HDF5 file of one or more entries. Each entry is a part, which reads its own frames."""

    has_metadata = True

    def __init__(
        self,
        path: Path,
        conventions: list[Convention],
        dataset: str | None,
        geometry: GeometryFile | None,
        files: Files,
    ) -> None:
        super().__init__(path)
        convention, layouts = find_layouts(conventions, dataset, geometry)
        self._layouts, self._starts = layouts, [0, *accumulate(len(layout.events) for layout in layouts)]
        entries = {layout.entry for layout in layouts} if len(layouts) > 1 else set()
        self._opened = OpenFile(
            path, convention.file, convention, conventions, geometry, files, entries, self._starts[-1]
        )
        self.events = layouts[0].events
        if entries:  # named as CrystFEL would, with a % for the entry
            groups = ((layout.entry, *group) for layout in layouts for group in layout.events.groups)
            self.events = Events(tuple((f"{entry}/{name}".strip("/"), shape) for entry, name, shape in groups))
        self._latest: tuple[int, Hdf5Entry] | None = None
        self.notes.append(f"frames are read from {listing(s.location for layout in layouts for s in layout.stacks)}")
        self.notes += (note for each in conventions for note in each.notes)

    def _entry(self, number: int) -> Hdf5Entry:
        if self._latest is None or self._latest[0] != number:
            self._latest = number, Hdf5Entry(self._opened, self._layouts[number], self._starts[number])
        return self._latest[1]

    def part(self, event: int) -> tuple[FrameFile, int]:
        number = bisect_right(self._starts, event) - 1
        return self._entry(number), event - self._starts[number]

    def parts(self) -> Iterator[FrameFile]:
        for number in range(len(self._layouts)):
            try:
                yield self._entry(number)
            except Exception as error:  # one damaged entry of several is reported with its frames
                if isinstance(error, InputError) or len(self._layouts) == 1:
                    raise

    def storage(self, event: int) -> Iterator[StoredBox]:
        part, number = self.part(event)
        return part.storage(number)

    def dropped_events(self) -> NDArray[np.bool_]:
        return find_dropped(len(self.events), self.storage)

    def left_out(self) -> list[str]:
        opened, first = self._opened, self._layouts[0]
        frames: set[str] = set()
        shots: set[Shape] = {(len(self.events),), *((len(layout.events),) for layout in self._layouts)}
        for layout in self._layouts:
            for group, lengths in layout.events.groups:
                frames |= {fill_in(stack.location, group) for stack in layout.stacks}
                if group != layout.sample:  # the groups of shots are alike, and there may be thousands
                    frames.add(fill_in(layout.shot_group, group))
                shots.add(lengths)
        shape = next((array.shape for array in self._arrays()), ()) if first.sample is not None else ()
        found: dict[Stored, str] = {}
        for path, item in walk(opened.file, skip=frames):
            like_image = is_image(item, 1 if "mask" in path.lower() else min((8, *shape[-2:])))
            if like_image and not any(is_shot_value(path, item, lengths, shape) for lengths in shots):
                found.setdefault(stored(item), path)
        unused = found.keys() - set(map(stored, opened.masks))
        for mask in opened.masks if unused else ():
            unused -= Array(h5py.Dataset(mask), opened.files).covered()
        unused = unused and unused - self.covered()
        return [path for dataset, path in found.items() if dataset in unused]

    def write_metadata(self, event: int, group: Any) -> None:
        """Copies all that the file holds beside its frames into an HDF5 group.

        Where each shot has a group of its own, only the first is copied. The others' values are saved with the frames.
        """
        file, frames, skipped = self._opened.file, set(), set()
        for layout in self._layouts:
            for name, lengths in layout.events.groups:
                if name != layout.sample and not lengths and layout.shot_group:
                    skipped.add(fill_in(layout.shot_group, name))
                else:
                    frames |= {find_dataset(file, fill_in(stack.location, name)) for stack in layout.stacks}
        shots = {
            len(self.events),
            *(n for own in self._layouts for _, lengths in own.events.groups for n in lengths[:1]),
        }
        write_metadata(file, group, {own.id for own in frames if own is not None}, shots - {1}, skipped)

    def _arrays(self) -> Iterator[Array]:
        for layout in self._layouts:
            for name in (fill_in(s.location, group) for s in layout.stacks for group, _ in layout.events.groups):
                with suppress(UnreadableFrame):  # a broken link, reported when its frames are read
                    yield self._opened.files.array(self._opened.file, name)

    def datasets(self) -> set[Stored]:
        found = [array.stored for array in self._arrays()]
        if len(found) < sum(len(layout.stacks) * len(layout.events.groups) for layout in self._layouts):
            raise UnreadableFrame("some of its frames are lost")
        return set(found)

    def covered(self) -> set[Stored]:
        return {dataset for array in self._arrays() for dataset in array.covered()}

    def linked_files(self) -> set[Path]:
        return {path for array in self._arrays() for path in array.files()} - {self.path.resolve()}
