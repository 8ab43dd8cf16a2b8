"""Finds a frame's pixels wherever they are now: in its input, a reduced copy, the saved frames or a live journal."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector, Panel
from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.frame import Frame, Origin, Values
from mpfast.live.files import FileReader
from mpfast.readers import InputOptions, open_run
from mpfast.readers.dropped import SUFFIX, is_reduced, was_dropped
from mpfast.readers.source import Wanted
from mpfast.results.folder import INPUTS, TABLE
from mpfast.results.frame_stack import ORIGIN
from mpfast.results.inputs import InputState
from mpfast.results.reduced_copy import copies_of, name_in_copy, read_copy
from mpfast.results.surviving import with_moved_files
from mpfast.spi.input.dragonfly import EmcFile, is_emc, read_detector
from mpfast.spi.input.pixel_map import on_screen
from mpfast.view.folders import stamp_of
from mpfast.view.opened import OpenedRun
from mpfast.view.parts import JournalPart

OPEN_READERS = 4
NOT_SAVED = "a live run saves the pixels of only a sample of its misses, and this frame is not in it"
LEFT_OUT = "`mpfast reduce` left this frame out of the copy"
MOST_GRID_SIDE = 4096  # of the image that is made of a photon file's pixels


class FoundFrame(NamedTuple):
    frame: Frame
    note: str = ""  # where it is from, if not from its input as that was searched


class FrameFinder:
    """Reads each frame on its own, so that one missing file costs only its own frames."""

    def __init__(self, run: OpenedRun) -> None:
        self._run, self._resources = run, ExitStack()
        self._saved: dict[tuple[Path, object], NDArray[np.int64]] = {}  # the frames in each file of saved ones
        self._readers: dict[InputOptions, FileReader] = {}  # the least recently used first
        self._photon_file = lru_cache(OPEN_READERS)(partial(EmcFile, resources=self._resources))
        self._dropped = lru_cache(OPEN_READERS)(lambda reader, file: reader.run.open_file(file).dropped_events())

    def close(self) -> None:
        """Lets go of the files, which someone may wish to change or delete. It can still be used."""
        for cache in self._photon_file, self._dropped:
            cache.cache_clear()
        for name in "_inputs", "_state":
            vars(self).pop(name, None)
        while self._readers:
            self._readers.popitem()[1].close()
        self._resources.close()

    def origin(self, index: int) -> Origin:
        """Returns where a frame came from. The inputs tell that if there is no table yet, or it is damaged."""
        part, origin = self._run.part_of(index), None
        try:
            origin = part.origin(index)
        except (OSError, ValueError) as error:
            if "live" in self._run.record.about or len(self._inputs) != len(self._run):
                raise InputError(f"{TABLE} cannot be read: {cause(error)}") from error
        return origin or self._inputs.origin(index)

    def shot_values(self, index: int, wanted: Wanted) -> Values:
        part = self._run.part_of(index)
        return (
            part.shot_values(index, wanted)
            if isinstance(part, JournalPart)
            else self._inputs.shot_values(index, wanted)
        )

    def find(self, index: int) -> FoundFrame:
        """Raises `UnreadableFrame`, with what is wrong with its first place, if the frame is nowhere."""
        problems, changed_input = [], partial(self._in_input, even_changed=True)
        for place in self._in_journal, self._in_input, self._in_copy, self._in_saved, changed_input:
            try:
                if found := place(index):
                    return found
            except Exception as error:  # a damaged file can make a reader raise anything
                problems.append(cause(error))
        is_miss = self._run.result(index).decision == "miss"
        raise UnreadableFrame(
            "; ".join(dict.fromkeys(problems)) or (NOT_SAVED if is_miss else "they are not in the folder")
        )

    @cached_property
    def _inputs(self) -> Any:
        """All the inputs as one run, for a run that has no table yet or stored no places."""
        paths = list(map(Path, self._run.record.inputs))
        if is_emc(paths[0]):
            return self._photon_file(paths[0])
        return self._resources.enter_context(open_run(paths, self._run.input_options))

    @cached_property
    def _state(self) -> InputState | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return InputState.read(self._run.folder / INPUTS)
        return None

    def _in_journal(self, index: int) -> FoundFrame | None:
        part = self._run.part_of(index)
        return FoundFrame(frame) if isinstance(part, JournalPart) and (frame := part.read(index)) else None

    def _in_input(self, index: int, even_changed: bool = False) -> FoundFrame | None:
        record = self._run.record
        if "live" in record.about and ("://" in record.inputs[0] or not self.origin(index).file.startswith("/")):
            return None  # whatever its series are called, a stream has no files
        origin, state = self.origin(index), self._state
        if not (origin.file.startswith("/") and (Path(origin.file).exists() or was_dropped(origin.file))):
            raise UnreadableFrame(f"{origin.file} is missing")
        files = [origin.file, *state.parts.get(origin.file, ())] if state and state.statuses else []
        statuses = {file: state.statuses[file] for file in files if state and file in state.statuses}
        if files and not statuses:
            raise UnreadableFrame(f"{origin.file} is not one of the run's inputs")
        changed = next((file for file, status in statuses.items() if not status.holds_for(file)), None)
        if bool(changed) != even_changed:
            return None
        note = f"{changed} has changed or gone since the search, so the peaks may not fit" if changed else ""
        try:
            return FoundFrame(self._read(origin, self._run.input_options), note)
        except (InputError, UnreadableFrame) as error:
            options = self._run.input_options
            if all(path is None or path.exists() for path in (options.geometry, options.mask)):
                raise
            notes = filter(None, (note, f"it is drawn without its geometry and mask: {error}"))
            return FoundFrame(self._read(origin, InputOptions(dataset=options.dataset)), "; ".join(notes))

    def _in_copy(self, index: int) -> FoundFrame | None:
        digest = (self._run.record.about.get("input_state") or {}).get("digest")
        for copy in (*copies_of(self._run.folder), *self._earlier_places()):
            if digest and (record := self._copy_record(copy, stamp_of(copy))).get("input_digest") == digest:

                def moved(path: Path | str) -> Path:
                    return copy / name_in_copy(path, Path(record["common_folder"]))  # noqa: B023

                origin, options = self.origin(index), with_moved_files(self._run.input_options, moved)
                frame = self._read(origin._replace(file=str(moved(origin.file))), options, moved)
                return FoundFrame(frame, f"read from the reduced copy {copy.resolve()}")
        return None

    @staticmethod
    @lru_cache(OPEN_READERS)
    def _copy_record(copy: Path, _stamp: object) -> dict[str, Any]:
        return read_copy(copy)

    def _in_saved(self, index: int) -> FoundFrame | None:
        problem = ""
        for path in self._saved_files():
            try:
                if (key := (path, stamp_of(path))) not in self._saved:
                    with h5py.File(path) as file:
                        self._saved[key] = file[f"{ORIGIN}/frame"][:]
            except (OSError, KeyError) as error:
                problem = f"{path.name} cannot be read: {cause(error)}"
                continue
            frames = self._saved[key]
            if (row := int(np.searchsorted(frames, index))) < len(frames) and frames[row] == index:
                geometry = path.with_name(path.name.replace("unjudged", "singles")).with_suffix(".geom")
                frame = self._read(Origin(str(path), row), InputOptions(geometry if geometry.is_file() else None))
                return FoundFrame(frame, "" if "live" in self._run.record.about else f"read from {path.name}")
        if problem:
            raise UnreadableFrame(problem)
        return None

    def _saved_files(self) -> Iterator[Path]:
        """Yields them in the order in which they were begun, so a stream's first channel comes before its others."""
        names = self._run.record.about.get("files") or [path.name for path in self._run.folder.glob("hits*.cxi")]
        saved = sorted((name for name in names if name.endswith(".cxi")), key=lambda name: (len(name), name))
        yield from filter(None, map(self._run.file, saved))
        yield from (path for path in self._earlier_places() if path.is_file())

    def _earlier_places(self) -> list[Path]:
        """Returns where `decide` found the frames, if the inputs had gone by then."""
        return list(map(Path, self._run.record.about.get("decided_again", {}).get("frames_from", ())))

    def _reader(self, options: InputOptions) -> FileReader:
        reader = self._readers[options] = (
            self._readers.pop(options) if options in self._readers else FileReader(options)
        )
        if len(self._readers) > OPEN_READERS:
            self._readers.pop(next(iter(self._readers))).close()
        return reader

    def _read(self, origin: Origin, options: InputOptions, moved: Callable[[str], Path] = Path) -> Frame:
        path, about = Path(origin.file), self._run.record.about
        detector = (about.get("input_options") or about["options"]).get("detector")
        if was_dropped(path):
            raise UnreadableFrame(LEFT_OUT)
        if detector and is_emc(path):
            return _on_grid(self._photon_file(path).read(origin.event), moved(detector))
        reader = self._reader(options)
        may_lack_it = is_reduced(path) or (path.is_dir() and any(path.glob(f"*{SUFFIX}")))
        if may_lack_it and self._dropped(reader, origin.file)[origin.event]:
            raise UnreadableFrame(LEFT_OUT)
        frame = reader.read_from_file(origin)
        return _on_grid(frame, moved(detector)) if detector else frame


def _on_grid(frame: Frame, dragonfly_detector: Path) -> Frame:
    """Returns an image of a pattern whose pixels are placed one by one, each on the nearest point of a square grid."""
    rows, columns, bad, detector = _grid_of(dragonfly_detector)
    image = np.full(detector.shape, np.nan, np.float32)
    image[rows, columns] = np.where(bad, np.nan, frame.pixels.ravel())
    return replace(frame, stored=image, detector=detector, invalid=None, conversion=None)


@lru_cache(1)
def _grid_of(path: Path) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_], Detector]:
    pixel_map = read_detector(path, None)
    places = on_screen(pixel_map.directions)
    places /= max(pixel_map.pitch, float(np.ptp(places, axis=0).max()) / MOST_GRID_SIDE)
    left, top = places.min(axis=0).tolist()
    columns, rows = np.rint(places - (left, top)).astype(np.intp).T
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    panel = Panel(range(shape[0]), range(shape[1]), (left - 0.5, top - 0.5))
    return rows, columns, pixel_map.bad, Detector(shape, (panel,))
