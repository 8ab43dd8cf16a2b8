"""Turns the inputs into a `Run`: follows lists and counts frames, opening as few files as it safely can."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import AllDropped, InputError, cause
from mpfast.readers.dropped import SUFFIX, is_reduced, was_dropped
from mpfast.readers.hdf5.conventions.xfel_index import is_xfel_run
from mpfast.readers.hdf5.tree import listing
from mpfast.readers.jungfrau.sls_receiver import master_of
from mpfast.readers.lists import is_list, read_list
from mpfast.readers.options import InputOptions, files_of
from mpfast.readers.raw import raw_by_content, refuse_raw
from mpfast.readers.run import Entry, Run
from mpfast.readers.source import Events, FrameFile, Stored, locate_file

_PROBES = 4  # files of a kind that must hold one frame each before the rest are assumed to
_MAX_NOTES = 30


def open_run(inputs: Sequence[Path], options: InputOptions, as_stored: bool = False) -> Run:
    """Returns the run that these files, lists and run folders make up.

    With `as_stored`, raw JUNGFRAU frames need no calibration, and are not converted.
    """
    run, named = Run(options, as_stored), set(map(Path, inputs))
    with run:
        survey = _Survey(run)
        for path in map(Path, inputs):
            if path.suffix == SUFFIX and (path := path.with_suffix("")) in named:  # it is read with that file
                continue
            if not (path.is_file() or is_xfel_run(path) or was_dropped(path)):
                problem = "is a folder; name the files in it, or a list of them" if path.is_dir() else "no such file"
                raise InputError(f"{path}: {problem}")
            if is_list(path):
                survey.add_list(path)
            elif master_of(path) not in named:  # or else it is read through that
                survey.add(survey.entry(path), None)
        survey.drop_repeats()
        survey.add_damaged_modules()
        run.dropped = survey.count_dropped()
    if run.dropped:
        dropped = f"this is a reduced copy: `mpfast reduce` dropped {run.dropped:,} frames as misses"
        if not len(run):
            raise AllDropped(f"{inputs[0]}: {dropped}, and none is left")
        run.note(f"{dropped}, and they are left out here")
    if not survey.opened or not len(run):
        failed = [entry for entry in survey.entries.values() if entry.problem]
        if not failed:
            raise InputError(f"{', '.join(map(str, inputs)) or 'the input'}: there are no frames")
        others = f" (nor can {len(failed) - 1} more files be read)" if len(failed) > 1 else ""
        raise InputError(f"{failed[0].file}: {failed[0].problem}{others}")
    masks = (spec.file for panel in run.geometry.panels for spec in panel.masks) if run.geometry else ()
    modules = (file for index in run.xfel_runs.values() for file in index.files)
    calibration = *files_of(options.pedestal), *files_of(options.gain_map)
    used = (*inputs, *survey.entries, *modules, options.geometry, options.mask, *masks, *calibration)
    # A run folder counts by its files: its own time changes with whatever else is put there.
    run.files = list(dict.fromkeys(Path(path) for path in used if path and str(Path(path)) not in run.xfel_runs))
    return run


@dataclass
class _Kind:
    """What has been seen of the files whose names have the same ending."""

    singles: int = 0
    largest: int = 0
    events: Events | None = None


class _Survey:
    """Counts the frames of each input, and adds them to a run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.entries: dict[Path, Entry] = {}
        self.opened = False
        self._kinds: dict[str, _Kind] = {}
        self._dropped: dict[str, NDArray[np.bool_]] = {}  # of each reduced file, whether each frame is gone
        self._left_out: Counter[str] = Counter()  # how many of those were asked for
        self._whole: set[str] = set()  # the files of which every frame was asked for

    def add_list(self, path: Path) -> None:
        named: dict[str, Entry] = {}
        for name, event in read_list(path):
            if name not in named:
                named[name] = self.entry(locate_file(name, path))
            self.add(named[name], event)

    def add(self, entry: Entry, event: str | None) -> None:
        """Adds one event of a file to the run, or all of its frames if `event` is None. Dropped frames are left out."""
        dropped = self._dropped.get(entry.file)
        if event is None:
            self._whole.add(entry.file)
        if event is None and dropped is None:
            self.run.extend(entry, 0, len(entry.events))
        elif event is None and dropped is not None:
            self._left_out[entry.file] += int(dropped.sum())
            for kept in np.flatnonzero(~dropped).tolist():
                self.run.extend(entry, kept, 1)
        elif not entry.problem and (number := entry.events.number(event or "")) is not None:
            if dropped is not None and dropped[number]:
                self._left_out[entry.file] += 1
            else:
                self.run.extend(entry, number, 1)
        else:
            problem = entry.problem or f"there is no event {event} among its {len(entry.events)} frames"
            digits = re.search(r"//(\d{1,18})$", event or "")
            self.run.extend(Entry(entry.file, entry.events, problem, event), int(digits[1]) if digits else 0, 1)

    def add_damaged_modules(self) -> None:
        """Adds one unreadable frame for each file of a run folder that does not open, since its frames are unknown."""
        for index in self.run.xfel_runs.values():
            for path, problem in index.damaged.items():
                reason = f"{problem}; its module is ignored in the frames that it held"
                self.run.extend(Entry(str(path), Events(), reason), 0, 1)

    def drop_repeats(self) -> None:
        """Leaves out each file whose frames all come through a master too, as with `run_*.h5`."""
        masters = [file for file in self.run.masters if file in self._whole]
        if not masters or len(self.entries) == 1:
            return
        covered = {file: self._ask(file, lambda source: source.covered()) for file in masters}
        suppliers: dict[Path, list[str]] = defaultdict(list)
        for master, datasets in covered.items():
            for path in {path for path, _ in datasets}:
                suppliers[path].append(master)
        repeats: dict[str, str] = {}
        for path, entry in self.entries.items():
            others = [file for file in suppliers.get(path.resolve(), ()) if file != entry.file and file not in repeats]
            if others and (own := self._ask(entry.file, lambda source: source.datasets())):
                repeats.update((entry.file, master) for master in others if own <= covered[master])
        self.run.remove(set(repeats))
        for file in repeats:
            del self._left_out[file]
        if repeats:
            file, master = next(iter(repeats.items()))
            more = f"; likewise {len(repeats) - 1} more of the files" if len(repeats) > 1 else ""
            self.run.note(f"the frames of {file} are read once, through {master}{more}")

    def count_dropped(self) -> int:
        return self._left_out.total()

    def _ask(self, file: str, question: Callable[[FrameFile], set[Stored]]) -> set[Stored]:
        try:
            return question(self.run.open_file(file))
        except Exception:  # a damaged file stays in the run, where its frames say what is wrong
            return set()

    def entry(self, path: Path) -> Entry:
        if path not in self.entries:
            try:
                if was_dropped(path):
                    self.entries[path], self._dropped[str(path)] = Entry(str(path), Events()), np.ones(1, bool)
                    return self.entries[path]
                self.entries[path] = Entry(str(path), self._events(path))
                if is_reduced(path) or (str(path) in self.run.xfel_runs and any(path.glob(f"*{SUFFIX}"))):
                    self._dropped[str(path)] = self.run.open_file(str(path)).dropped_events()
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            except Exception as error:  # a damaged file can make a decoder raise anything
                self.entries[path] = Entry(str(path), Events(), cause(error))
        return self.entries[path]

    def _events(self, path: Path) -> Events:
        """Returns a file's events. The file is not opened if others of its kind show that it holds one frame."""
        size = path.stat().st_size
        ending = re.sub(r"\d{3,}", "", "".join(path.suffixes[-2:] if path.suffix in (".gz", ".bz2") else path.suffix))
        kind = self._kinds.setdefault(ending, _Kind())
        if path.is_dir():
            if not is_xfel_run(path):
                raise IsADirectoryError("it is a folder")
        elif kind.events is not None:
            always_single = ending.startswith(".cbf")
            if always_single or (kind.singles >= _PROBES and size < 1.5 * kind.largest):
                return kind.events
        source, is_master, readable = self.run.open_file(str(path)), False, False
        notes = {re.sub(r"_\d+/", "", note): note for note in source.notes}  # one of those that entries repeat
        for part in source.parts():
            if part.shapes and not (part.raw_detector or self.run.takes_raw):
                refuse_raw(raw_by_content(part))
            self.run.join(part)
            is_master, readable = is_master or part.is_master, readable or bool(part.shapes)
            for note in part.notes:
                notes.setdefault(re.sub(r"_\d+/", "", note), note)
        self.opened = True
        if is_master:
            self.run.masters.append(str(path))
        if left_out := source.left_out():
            notes[""] = f"not read, nor saved: {listing(left_out)}; --dataset or --mask-dataset would choose one"
        for note in notes.values():
            full = len(self.run.notes) >= _MAX_NOTES and note not in self.run.notes
            self.run.note("there are more notes on the files; `mpfast inspect` shows each one's" if full else note)
        if not len(source.events):
            self.run.note(f"{path} holds no frames")
        # A file with a frame axis could be followed by one with more frames, however small it is.
        if source.events == Events() and readable:
            kind.singles, kind.largest, kind.events = kind.singles + 1, max(kind.largest, size), source.events
        return source.events
