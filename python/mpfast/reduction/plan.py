"""Works out what becomes of each file: which parts of it are dropped, and whether its copy can replace it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from mpfast.errors import InputError, cause
from mpfast.readers import InputOptions, Run
from mpfast.readers.dropped import is_reduced
from mpfast.readers.hdf5.files import is_hdf5
from mpfast.readers.jungfrau.sls_receiver import is_sls_file, is_sls_master
from mpfast.readers.lists import is_list
from mpfast.readers.source import FrameFile, full_path
from mpfast.readers.storage import DROPPED, KEPT, CellGrid, StoredBox
from mpfast.reduction.selection import SearchedFile
from mpfast.results.inputs import FileStatus, InputState
from mpfast.results.reduced_copy import OWN_NAMES, name_in_copy

Kind = Literal["hdf5", "image", "sls", "sls master", "whole"]

CHANGED = "it changed after the search"
UNREADABLE = "some of its frames could not be read"
NOT_DATA = "it holds no frames of the run, and other runs may need it"


@dataclass
class FileFrames:
    """What the search says of the frames that one file stores."""

    grids: dict[str, CellGrid] = field(default_factory=dict)  # by the address of their dataset
    flags_negatives: dict[str, bool] = field(default_factory=dict)  # for each dataset of pixels, and none of masks
    doubt: str = ""  # why the file cannot be replaced

    def add(self, place: StoredBox, fate: int, flags_negatives: bool) -> None:
        """Marks a part of a frame as kept or dropped. A part that is not the frame's alone is always kept."""
        if place.dataset not in self.grids:
            self.grids[place.dataset] = CellGrid(place.shape, tuple(map(len, place.box)))
        if place.is_pixels:
            self.flags_negatives[place.dataset] = flags_negatives
        self.grids[place.dataset].mark(place.box, fate if place.is_own else KEPT)

    def merge(self, other: "FileFrames") -> None:
        """Adds what another searched file says of the same stored file."""
        for address, grid in other.grids.items():
            if self.grids.setdefault(address, grid) is not grid:
                self.grids[address].merge(grid)
        self.flags_negatives |= other.flags_negatives
        self.doubt = self.doubt or other.doubt

    def dropped_cells(self) -> int:
        return sum(int(np.sum(grid.fates == DROPPED)) for grid in self.grids.values())


@dataclass
class FilePlan:
    """What is to be done with one original: its name in the copy, how it is copied, and what is dropped."""

    original: Path
    name: Path  # in the copy
    status: FileStatus
    kind: Kind
    frames: FileFrames
    is_searched: bool = False  # it was itself an input of the search, and so may be a master
    frames_left: int = 0  # the number of frames that the copy of an slsReceiver master is to state

    def digest(self) -> str:
        """Returns a hash of the plan, which tells whether an earlier attempt's copy was made by the same one."""
        runs = {address: (grid.cell, grid.dropped_runs()) for address, grid in self.frames.grids.items()}
        return hashlib.sha256(repr((self.status, self.kind, runs, self.frames_left)).encode()).hexdigest()


def is_image_file(path: Path) -> bool:
    """Tells whether this is a file of neither HDF5 nor slsReceiver, and so can only be kept or dropped whole."""
    return path.is_file() and not (is_sls_file(path) or is_hdf5(path))


@dataclass
class FrameLocator:
    """Finds where the frames of searched files are stored. It can be sent to other processes."""

    options: InputOptions
    parts: dict[str, set[str]]  # as they were at the search

    def __call__(self, searched: SearchedFile) -> dict[Path, FileFrames]:
        """Returns what is known of each file that the frames lie in, by its real path."""
        path = Path(searched.path)
        found = {path.resolve(): FileFrames(doubt=UNREADABLE * bool(searched.unreadable.any()))}
        if is_image_file(path):  # it is opened only to be copied, since that decodes it
            fate = DROPPED if searched.droppable.all() and not searched.events.any() else KEPT
            found[path.resolve()].add(StoredBox(path, "", (1,), (range(1),)), fate, False)
            return found
        with Run(self.options) as run:
            try:
                source = run.open_file(searched.path)
                is_other = not set(map(full_path, source.linked_files())) <= self.parts.get(searched.path, set())
            except Exception as error:  # a damaged file can make a decoder raise anything
                return {path.resolve(): FileFrames(doubt=f"it cannot be read: {cause(error)}")}
            if is_other and searched.path in self.parts:  # a file that was missing has come, and may move the events
                return dict.fromkeys(found.keys() | source.linked_files(), FileFrames(doubt=CHANGED))
            for event, droppable, unreadable in zip(*(own.tolist() for own in searched[1:]), strict=True):
                places, flags_negatives = _storage(source, event)
                is_apart = all(place.is_own for place in places if place.is_pixels)
                for place in places:
                    frames = found.get(place.file) or found.setdefault(place.file, FileFrames())
                    frames.add(place, DROPPED if droppable and is_apart else KEPT, flags_negatives)
                    frames.doubt = frames.doubt or UNREADABLE * unreadable
        return found


def _storage(source: FrameFile, event: int) -> tuple[list[StoredBox], bool]:
    """Returns a frame's places, and whether its detector flags pixels with -1."""
    try:
        if not 0 <= event < len(source.events):
            return [], False
        part, number = source.part(event)
        return list(part.storage(number)), part.setup.valid_range[0] >= 0
    except Exception:  # a damaged file can make a decoder raise anything
        return [], False


class RunFiles:
    """The files of a run, and their names in the copy."""

    def __init__(self, searched: list[SearchedFile], state: InputState) -> None:
        self.state, self._searched = state, {own.path for own in searched}
        self.parts = {own.path: state.parts.get(own.path, set()) for own in searched}
        folders = {Path(path) for path, parts in self.parts.items() if parts and Path(path).is_dir()}
        for folder in folders:  # its motors and the rest go with the frames
            self.parts[str(folder)] = self.parts[str(folder)] | {
                full_path(own) for own in folder.iterdir() if own.is_file()
            }
        self.data = (self._searched - set(map(str, folders))).union(*self.parts.values())
        if gone := [path for path in self.data if path in state.statuses and not os.path.exists(path)]:  # noqa: PTH110
            raise InputError(f"{min(gone)} has gone since the search, so the run cannot be copied")
        self.data = set(filter(os.path.isfile, self.data))
        if reduced := next(filter(is_reduced, self.data), None):
            raise InputError(f"{reduced} is part of a reduced copy already")
        self.common_folder = Path(os.path.commonpath([Path(path).parent for path in self.data]))
        self.changed = self._changed()
        named = (*state.statuses, *self.data)
        self._names = {Path(path).resolve(): Path(path) for path in named if os.path.islink(path)}  # noqa: PTH114
        self._names |= {Path(path): Path(path) for path in named if Path(path) in self._names}

    def _changed(self) -> set[str]:
        """Returns the files that have changed since the search, with all that are read together with them.

        A master's events depend on all of its files. If a geometry, mask or calibration has changed, it refuses the
        run.
        """
        changed = {path for path, status in self.state.statuses.items() if not status.holds_for(path)}
        if settings := sorted(path for path in changed - self.data if not is_list(Path(path))):
            raise InputError(f"{settings[0]} has changed or gone since the search; search the run again")
        for whole, parts in self.parts.items():
            if whole in changed or changed & parts:
                changed |= {whole, *parts}
        return changed

    def name_of(self, real_path: Path) -> Path:
        """Returns a file's name in the copy. An input that is a symbolic link keeps the link's name."""
        return name_in_copy(self._names.get(real_path, real_path), self.common_folder)

    def plans(self, frames: dict[Path, FileFrames]) -> Iterator[FilePlan]:
        """Yields a plan for each file of the search. A geometry, a mask or a calibration is copied as it is."""
        for path in sorted(self.data | self.state.statuses.keys()):
            own = frames.get(Path(path).resolve(), FileFrames())
            if path in self.changed or own.doubt == CHANGED:
                yield from self._plan(Path(path), "whole", FileFrames(doubt=self._why_changed(path)))
            elif path not in self.data:
                yield from self._plan(Path(path), "whole", FileFrames(doubt=NOT_DATA))
            else:
                for plan in self._plan(Path(path), _kind(Path(path), own), own):
                    plan.is_searched = path in self._searched
                    yield plan

    def _why_changed(self, path: str) -> str:
        is_same = path in self.state.statuses and self.state.statuses[path].holds_for(path)
        return "a file that is read together with it changed after the search" if is_same else CHANGED

    def plan_for_linked(self, path: Path, referrers: Iterable[Path]) -> Iterator[FilePlan]:
        """Yields the plan of a file that only a link names. It is the run's own if it is named like its master."""
        stems = (own.stem.removesuffix("_master") + "_" for own in referrers if own.parent == path.parent)
        return self._plan(path, "hdf5", FileFrames(doubt="" if path.name.startswith(tuple(stems)) else NOT_DATA))

    def _plan(self, path: Path, kind: Kind, frames: FileFrames) -> Iterator[FilePlan]:
        name = name_in_copy(path, self.common_folder)
        if path.is_relative_to(self.common_folder) and name.parts[0] in OWN_NAMES:
            raise InputError(f"{path} cannot be copied, since the copy needs the name {name.parts[0]} for itself")
        if status := FileStatus.of(path):
            is_known = (
                frames.doubt or str(path) not in self.state.statuses or self.state.statuses[str(path)].holds_for(path)
            )
            yield FilePlan(path, name, status, *((kind, frames) if is_known else ("whole", FileFrames(doubt=CHANGED))))


def _kind(path: Path, frames: FileFrames) -> Kind:
    if is_sls_file(path):
        return "sls master" if is_sls_master(path) else "sls" if frames.dropped_cells() else "whole"
    return "hdf5" if is_hdf5(path) else "image" if frames.dropped_cells() else "whole"


def frames_left_behind(master: FilePlan, data_files: Iterable[FilePlan]) -> int:
    """Returns how many frames the files of an slsReceiver master's first port will hold."""
    first_port = master.name.name.rpartition("_master_")[0] + "_d0_"
    grids = (grid for own in data_files if own.name.name.startswith(first_port) for grid in own.frames.grids.values())
    return sum(int(np.sum(grid.fates != DROPPED)) for grid in grids)
