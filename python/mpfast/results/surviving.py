"""Reads what is left of a finished run's frames when its inputs are gone: a reduced copy, or `hits.cxi`."""

import os
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from mpfast.backends.interface import Conversion
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Chunk, Frame, Origin, Values
from mpfast.readers import InputOptions, Run, open_run
from mpfast.readers.hdf5.checksums import CHECKSUM, checksum_of
from mpfast.readers.hdf5.tree import SAVED_METADATA
from mpfast.readers.options import files_of
from mpfast.readers.source import Wanted
from mpfast.results.folder import SUMMARY, read_record
from mpfast.results.frame_stack import ORIGIN, OWN_PATHS
from mpfast.results.raw_stack import MAPS, RAW
from mpfast.results.reduced_copy import copies_of, name_in_copy, read_copy
from mpfast.results.stored import StoredRun, saved_weights

GONE = "its pixels are gone"
MOST_OPEN_STORES = 32  # a shift of `live` leaves more files than a process may hold open


class _Store(NamedTuple):
    """A copy or a file of saved frames."""

    path: Path
    run: Run
    rows: NDArray[np.int64]  # for each frame of the results from the `first` on, its number in `run`, or -1
    is_cxi: bool
    first: int = 0  # a live run has many files, each with a short stretch of its frames


def open_frames(stored: StoredRun) -> "Run | SurvivingFrames":
    """Returns the inputs if they are unchanged. Otherwise it looks for what is left of their frames."""
    try:
        return stored.open_run()
    except InputError as error:
        if (frames := SurvivingFrames(stored)).stores:
            return frames
        raise InputError(f"{error}; or name a reduced copy or a hits.cxi with --frames-from") from error


class SurvivingFrames:
    """Has every frame of the results, in their order. Reading one whose pixels are gone raises `UnreadableFrame`."""

    def __init__(self, stored: StoredRun) -> None:
        self._stored, self._names, self._file_numbers, self._events = stored, list[str](), array("q"), array("q")
        self._ids, self._event_names = np.full((len(stored), 3), -1), dict[int, str]()
        self._read_table()
        self._recent: list[_Store] = []  # the files of saved frames that may be open
        self.has_ids, self.stores = bool((self._ids >= 0).any()), list[_Store]()
        for place in stored.frames_from:
            if not (found := list(self._stores_in(place))):
                raise InputError(f"{place} is neither a reduced copy nor a hits.cxi of the frames of {stored.folder}")
            self.stores += found
        earlier = map(Path, stored.summary.get("decided_again", {}).get("frames_from", ()))
        for place in dict.fromkeys(path.resolve() for path in (*copies_of(stored.folder), stored.folder, *earlier)):
            with suppress(InputError, OSError, KeyError):
                self.stores += self._stores_in(place)
        # A copy has the original files, and so all that they hold.
        self.stores = sorted({own.path: own for own in self.stores}.values(), key=lambda store: store.is_cxi)
        self.files = [file for store in self.stores for file in store.run.files]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for store in self.stores:
            store.run.close()

    def __len__(self) -> int:
        return len(self._events)

    def parts(self) -> dict[str, set[Path]]:
        """Returns the further files that hold each input's frames, as `Run.parts` does."""
        return {whole: parts for store in self.stores for whole, parts in store.run.parts().items()}

    def origin(self, index: int) -> Origin:
        ids: Any = tuple(self._ids[index].tolist()) if self._ids[index, 0] >= 0 else None
        return Origin(self._names[self._file_numbers[index]], self._events[index], self._event_names.get(index), ids)

    def place_of(self, index: int) -> Origin | None:
        """Returns where the frame is now."""
        return next((store.run.origin(row) for store, row in self._places(index)), None)

    def sample_weights(self) -> NDArray[np.float64]:
        """Returns how many frames each one that is left stands for. No other sample can be drawn any more."""
        store, weights = self.stores[0], np.zeros(len(self))
        if not store.is_cxi:
            return StoredRun(store.path).sample_weights()
        for store in self.stores:
            with h5py.File(store.path) as file:
                weights[file[f"{ORIGIN}/frame"][:]] = saved_weights(file)
        return weights

    def read(self, index: int) -> Frame:
        problem = None
        for store, row in self._places(index):
            try:
                frame = replace(store.run.read(row), origin=self.origin(index))
                return _as_it_was(frame, store.path, row) if store.is_cxi else frame
            except UnreadableFrame as error:
                problem = error
        raise problem or UnreadableFrame(self.absence_of(index))

    def absence_of(self, index: int) -> str:
        """Returns the reason to give for a frame whose pixels are gone."""
        origin = self.origin(index)
        return f"{GONE}: event {origin.event} of {origin.file} was not kept when the raw data went"

    def shot_values(self, index: int, wanted: Wanted = None) -> Values:
        """Returns a frame's per-shot values, or none if the frame is gone."""
        for store, row in self._places(index):
            return _of_input(store.run.shot_values(row, wanted)) if store.is_cxi else store.run.shot_values(row, wanted)
        return {}

    def stored_chunk(self, index: int) -> Chunk | None:
        """Returns a frame as its file has compressed it, if it is left and is one chunk."""
        return next((store.run.stored_chunk(row) for store, row in self._places(index)), None)

    def _places(self, index: int) -> Iterator[tuple[_Store, int]]:
        for store in self.stores:
            if 0 <= index - store.first < len(store.rows) and (row := int(store.rows[index - store.first])) >= 0:
                if store.is_cxi and not any(store is own for own in self._recent):
                    self._recent.append(store)
                    if len(self._recent) > MOST_OPEN_STORES:
                        self._recent.pop(0).run.close()
                yield store, row

    def _read_table(self) -> None:
        numbers: dict[str, int] = {}
        for index, (origin, _, _) in enumerate(self._stored.table()):
            self._file_numbers.append(numbers.setdefault(origin.file, len(numbers)))
            self._events.append(origin.event)
            self._ids[index] = origin.ids or -1
            if origin.crystfel_event:
                self._event_names[index] = origin.crystfel_event
        self._names = list(numbers)

    def _stores_in(self, place: Path) -> Iterator[_Store]:
        if record := read_copy(place):
            if record["input_digest"] == self._stored.summary["input_state"].get("digest"):
                yield self._open_copy(place.resolve(), Path(record["common_folder"]))
        elif place.is_dir():
            for own in read_record(place / SUMMARY).get("saved", ()):
                yield from self._stores_in(place / own["file"])
        elif h5py.is_hdf5(place):
            yield from self._open_saved(place.resolve())

    def _open_copy(self, copy: Path, common_folder: Path) -> _Store:
        def moved(path: Path | str) -> Path:
            return copy / name_in_copy(path, common_folder)

        there = {str(path): number for number, path in enumerate(map(moved, self._names)) if path.exists()}
        run = open_run(list(map(Path, there)), with_moved_files(self._stored.input_options, moved))
        found = {(there.get(own.file), own.event): row for row, own in enumerate(map(run.origin, range(len(run))))}
        rows = [found.get(key, -1) for key in zip(self._file_numbers, self._events, strict=True)]
        return _Store(copy, run, np.array(rows, np.int64), is_cxi=False)

    def _open_saved(self, path: Path) -> Iterator[_Store]:
        with h5py.File(path) as file:
            if f"{ORIGIN}/frame" not in file:
                return
            frames, names, events = (file[f"{ORIGIN}/{name}"][:] for name in ("frame", "file", "event"))
        saved = zip(frames.tolist(), map(os.fsdecode, names), events.tolist(), strict=True)
        if len(frames) and all(
            index < len(self) and self.origin(index)[:2] == (name, event) for index, name, event in saved
        ):
            rows = np.full(np.ptp(frames) + 1, -1)
            rows[frames - frames.min()] = np.arange(len(frames))
            geometry = path.with_suffix(".geom")
            with open_run([path], InputOptions(geometry if geometry.is_file() else None)) as run:
                store = _Store(path, run, rows, is_cxi=True, first=int(frames.min()))  # it opens again when it is read
            yield store


def with_moved_files(options: InputOptions, moved: Callable[[Path], Path]) -> InputOptions:
    """Returns the options with the geometry, mask and calibration at the places to which they have `moved`."""
    files: dict[str, Any] = {name: moved(path) for name in ("geometry", "mask") if (path := getattr(options, name))}
    files |= {name: list(map(moved, files_of(getattr(options, name)))) for name in ("pedestal", "gain_map")}
    return replace(options, **files)


def _of_input(values: Values) -> Values:
    """Leaves out what mpfast itself stored with a saved frame."""
    own = tuple(f"{path}/" for path in OWN_PATHS)
    return {path: value for path, value in values.items() if not f"{path}/".startswith(own)}


def _as_it_was(frame: Frame, path: Path, row: int) -> Frame:
    """Returns a frame of `hits.cxi` with its input's values and metadata, and with its raw pixels if it had any."""
    values = frame.values
    frame = replace(frame, values=lambda: _of_input(values()), metadata=None)
    with h5py.File(path) as file:
        if f"{ORIGIN}/input" in file and (number := int(file[f"{ORIGIN}/input"][row])) >= 0:
            frame = replace(frame, metadata=partial(_copy_metadata, path, number))
        if RAW not in file:
            return frame
        raw, calibration = file[f"{RAW}/data"][row], int(file[f"{RAW}/calibration"][row])
        if CHECKSUM in file[RAW] and checksum_of(raw) != file[RAW][CHECKSUM][row]:
            raise UnreadableFrame(f"{path}: its raw pixels do not match the checksum that was saved with them")
    return replace(frame, stored=raw, conversion=_conversion(path, path.stat().st_mtime_ns, calibration))


@lru_cache(2)
def _conversion(path: Path, _modified: int, number: int) -> Conversion:
    with h5py.File(path) as file:
        return Conversion.of(*(file[f"{RAW}/{name}"][number] for name in MAPS))


def _copy_metadata(path: Path, number: int, group: Any) -> None:
    with h5py.File(path) as file:
        saved = file[f"{SAVED_METADATA}/{number}"]
        group.attrs.update(saved.attrs)
        for name in saved:
            saved.copy(name, group)
