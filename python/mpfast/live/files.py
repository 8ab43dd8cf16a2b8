"""Reads frames from files that nobody listed beforehand, and that may still grow."""

from contextlib import suppress
from dataclasses import dataclass
from threading import Lock

from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.frame import Frame, Origin, Values
from mpfast.readers import InputOptions, Run
from mpfast.readers.hdf5.checksums import checksum_of
from mpfast.readers.raw import raw_by_content, refuse_raw
from mpfast.readers.reading_lock import reading
from mpfast.readers.run import Entry
from mpfast.readers.source import Events, Stored, Wanted

ANY_LENGTH = Events.stack(1 << 32)


@dataclass(frozen=True)
class FileContents:
    """Says how many frames a file holds now, and which of its datasets they come from."""

    frames: int = 1
    may_grow: bool = False
    datasets: frozenset[Stored] = frozenset()  # that hold its frames; none if some are missing
    covered: frozenset[Stored] = frozenset()  # those, and their sources


class FileReader:
    """Reads frames by their file and event number. Any number of threads may use it."""

    def __init__(self, options: InputOptions) -> None:
        self.run, self._starts, self._lock = Run(options), dict[str, int](), Lock()
        self.held: dict[Origin, Frame] = {}  # that were read to see whether they are there, until they are judged

    def read_from_file(self, origin: Origin) -> Frame:
        return self.run.read(self._index(origin))

    def read_unchanged(self, origin: Origin, checksum: int | None) -> Frame:
        """Returns a frame, or raises `UnreadableFrame` if its pixels no longer have this checksum."""
        frame = self.held.pop(origin, None) or self.read_from_file(origin)
        if checksum not in (None, checksum_of(frame.raw_pixels)):
            raise UnreadableFrame(f"{origin.file} was written again, and no longer holds the frame that arrived")
        return frame

    def shot_values(self, origin: Origin, wanted: Wanted) -> Values:
        return self.run.shot_values(self._index(origin), wanted)

    def contents(self, file: str) -> FileContents:
        """Returns what a file holds now, or raises `UnreadableFrame` if it cannot be opened yet."""
        try:
            with reading():
                source = self.run.open_file(file)
                covered, datasets = source.covered(), set[Stored]()
                with suppress(UnreadableFrame):
                    datasets = source.datasets()
                return FileContents(
                    len(source.events), source.events != Events(), frozenset(datasets), frozenset(covered)
                )
        except Exception as error:  # a file that is half written can make a decoder raise anything
            raise UnreadableFrame(f"{file}: {cause(error)}") from error

    def refuse_raw(self, file: str) -> None:
        """Raises `InputError` if a readable file holds raw frames and no calibration was given."""
        if not self.run.takes_raw:
            with reading():
                detector = raw_by_content(self.run.open_file(file).part(0)[0])
            try:
                refuse_raw(detector)
            except InputError as error:
                raise InputError(f"{file}: {error}") from error

    def close(self) -> None:
        """Closes all files. The next read opens its file anew, and so sees what has been added."""
        with reading():
            self.run.close()

    def _index(self, origin: Origin) -> int:
        with self._lock:
            if origin.file not in self._starts:
                self._starts[origin.file] = len(self.run)
                self.run.extend(Entry(origin.file, ANY_LENGTH), 0, len(ANY_LENGTH))
            return self._starts[origin.file] + origin.event
