"""A run: the frames of many files under one index, with few of the files open at a time."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from typing_extensions import Self

from mpfast.errors import UnreadableFrame, cause
from mpfast.frame import Chunk, Frame, Origin, Values
from mpfast.readers.geometry.detectors import Detectors, FrameReader
from mpfast.readers.hdf5.conventions.xfel_folder import XfelFolder
from mpfast.readers.hdf5.conventions.xfel_index import RunIndex, index_run
from mpfast.readers.hdf5.file import open_hdf5
from mpfast.readers.hdf5.files import Files, is_hdf5
from mpfast.readers.images import ArrayFile, ImageFile
from mpfast.readers.jungfrau.sls_receiver import SlsFile, is_sls_file
from mpfast.readers.options import InputOptions
from mpfast.readers.reading_lock import reading
from mpfast.readers.source import Events, FrameFile, Wanted, full_path

_OPEN_FILES = 3


@dataclass(frozen=True, slots=True)
class Entry:
    """An input file, or a line of a list that cannot be followed."""

    file: str
    events: Events
    problem: str | None = None
    listed_event: str | None = None


class Run:
    """The frames of a run, by their index. `open_run` makes one.

    It can be pickled, and each process then opens the files that it reads. Any number of threads may read from it.
    """

    def __init__(self, options: InputOptions, as_stored: bool = False) -> None:
        self._detectors = Detectors(options, frames_follow=True, as_stored=as_stored)
        self.takes_raw = self._detectors.takes_raw
        self.geometry = self._detectors.geometry
        self.files: list[Path] = []
        self.masters: list[str] = []
        self.dropped = 0  # frames that `mpfast reduce` left out of these files, and that are not in the run
        self.xfel_runs: dict[str, RunIndex] = {}  # by folder
        # Stretches of consecutive events of one entry: where each starts in the run, and in its file.
        self._starts, self._first_events = array("q", [0]), array("q")
        self._entries: list[Entry] = []
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        caches = "_files", "open_file", "join", "_full_path"
        return {name: value for name, value in self.__dict__.items() if name not in caches}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._files = Files()
        self._full_path = lru_cache(512)(full_path)
        self.open_file = lru_cache(_OPEN_FILES)(self._open_file)
        self.join = lru_cache(_OPEN_FILES)(self._join)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.open_file.cache_clear()
        self.join.cache_clear()
        self._files.close()

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def has_ids(self) -> bool:
        """Whether frames are known by their train, pulse and cell."""
        return bool(self.xfel_runs)

    @property
    def notes(self) -> list[str]:
        """The choices that the readers made, which the user should see."""
        return list(self._detectors.notes)

    def note(self, text: str) -> None:
        """Adds a note for the user, unless it is there already."""
        self._detectors.notes[text] = None

    def extend(self, entry: Entry, first_event: int, count: int) -> None:
        """Appends `count` consecutive events of an entry to the run."""
        continues = self._entries and self._entries[-1] is entry
        if continues and self._first_events[-1] + self._starts[-1] - self._starts[-2] == first_event:
            self._starts[-1] += count
        else:
            self._entries.append(entry)
            self._first_events.append(first_event)
            self._starts.append(len(self) + count)

    def remove(self, files: set[str]) -> None:
        """Takes the frames of these files out of the run. Their entries that report a problem stay."""
        stretches = zip(self._entries, self._first_events, pairwise(self._starts), strict=True)
        self._starts, self._first_events, self._entries = array("q", [0]), array("q"), []
        for entry, first_event, (start, stop) in stretches:
            if entry.problem or entry.file not in files:
                self.extend(entry, first_event, stop - start)

    def parts(self) -> dict[str, set[Path]]:
        """Returns the other files that hold the frames of each master and run folder, by its full path."""
        found = {full_path(folder): set(index.files) for folder, index in self.xfel_runs.items()}
        for master in self.masters:
            with suppress(Exception):  # a damaged file, whose frames say what is wrong
                found[full_path(master)] = self.open_file(master).linked_files()
        return found

    def origin(self, index: int) -> Origin:
        return self._origin(*self._locate(index))

    def _origin(self, entry: Entry, event: int) -> Origin:
        file = self._full_path(entry.file)
        if entry.file in self.xfel_runs and not entry.problem:
            return Origin(file, event, None, self.xfel_runs[entry.file].ids(event))
        return Origin(file, event, entry.listed_event if entry.problem else entry.events.name(event))

    def read(self, index: int) -> Frame:
        return self.read_with_reader(index)[0]

    def read_with_reader(self, index: int) -> tuple[Frame, FrameReader]:
        """Returns a frame, and the reader of its file."""
        entry, in_file = self._locate(index)
        with self._reading(index) as (source, reader, event):
            pixels, invalid = source.read(event)
            if reader is None:
                raise UnreadableFrame("no frame of the file could be read when it was opened")
            # These hold the run, and not the file, which a frame that waits must not keep open.
            values, geometry = partial(self.shot_values, index), partial(self._crystfel_geometry, index)
            chunk, origin = partial(self.stored_chunk, index), self._origin(entry, in_file)
            metadata = partial(self._write_metadata, index) if self.open_file(entry.file).has_metadata else None
            return reader.frame(pixels, invalid, event, origin, values, geometry, chunk, metadata), reader

    def reader(self, index: int) -> FrameReader:
        """Returns the reader of a frame's file."""
        with self._reading(index) as (_, reader, _):
            if reader is None:
                raise UnreadableFrame("the shape of the frames is unknown")
            return reader

    def beam_values(self, index: int) -> dict[str, float]:
        with self._reading(index) as (source, _, event):
            return source.beam_values(event)

    def daq_info(self, index: int) -> int | None:
        with self._reading(index) as (source, _, event):
            return source.daq_info(event)

    def shot_values(self, index: int, wanted: Wanted = None) -> Values:
        with self._reading(index) as (source, _, event):
            return source.shot_values(event, wanted)

    def stored_chunk(self, index: int) -> Chunk | None:
        with self._reading(index) as (source, _, event):
            return source.stored_chunk(event)

    def _write_metadata(self, index: int, group: Any) -> None:
        """Copies the metadata of a frame's file. It avoids `_reading`, which would blame the input for a full disk."""
        entry, event = self._locate(index)
        with reading():
            self.open_file(entry.file).write_metadata(event, group)

    def _crystfel_geometry(self, index: int) -> str:
        reader = self.reader(index)
        with self._reading(index):
            return self._detectors.slab_geometry(reader)

    def _locate(self, index: int) -> tuple[Entry, int]:
        if not 0 <= index < self._starts[-1]:
            raise IndexError(f"frame {index} of a run of {len(self)}")
        stretch = bisect_right(self._starts, index) - 1
        return self._entries[stretch], self._first_events[stretch] + int(index) - self._starts[stretch]

    @contextmanager
    def _reading(self, index: int) -> Iterator[tuple[FrameFile, FrameReader | None, int]]:
        """Holds the readers' lock, and gives the frame's part of its file, that part's reader, and its number there.

        Any error meanwhile becomes an `UnreadableFrame`.
        """
        entry, event = self._locate(index)
        try:
            if entry.problem:
                raise UnreadableFrame(entry.problem)
            with reading():
                source = self.open_file(entry.file)
                if len(entry.events) == 1 < (count := len(source.events)):
                    raise UnreadableFrame(f"it has {count} frames, unlike the files before it; name it first")
                part, event = source.part(event)
                yield part, self.join(part), event
        except Exception as error:  # a damaged file can make a decoder raise anything
            raise UnreadableFrame(f"{entry.file}: {cause(error)}") from error

    def _open_file(self, file: str) -> FrameFile:
        path = Path(file)
        source: FrameFile
        if path.is_dir():
            if file not in self.xfel_runs:
                self.xfel_runs[file] = index_run(path, self._detectors.options.dataset)
            source = XfelFolder(path, self.xfel_runs[file], self._files)
        elif not path.stat().st_size:
            raise UnreadableFrame("the file is empty")
        elif path.suffix == ".npy":
            source = ArrayFile(path)
        elif is_sls_file(path):
            source = SlsFile(path, self._files.buffers)
        elif is_hdf5(path):
            source = open_hdf5(path, self._detectors.options.dataset, self.geometry, self._files)
        else:
            source = ImageFile(path, self._files.buffers)
        return source

    def _join(self, source: FrameFile) -> FrameReader | None:
        return self._detectors.join(source) if source.shapes and len(source.events) else None
