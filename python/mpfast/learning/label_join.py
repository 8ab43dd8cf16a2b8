"""Finds the frames that labels name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from mpfast.errors import InputError
from mpfast.frame import Origin
from mpfast.learning.labels import Label, read_labels

UNLABELLED = -1


class LabelledFrames:
    """A run's frames by file and event, with a label for each: 1, 0 or `UNLABELLED`.

    `classes` names the two labels, for refusing a frame that has both. If it is empty, such a frame gets 1.
    """

    def __init__(self, name: Path, origins: Iterable[Origin], classes: str = "a hit and a miss") -> None:
        self.name, self._classes, count = name, classes, 0
        self.rows: dict[str, dict[int, int]] = defaultdict(dict)
        self._events: dict[tuple[str, str], int] = {}  # of events that CrystFEL names by more than their number
        for count, origin in enumerate(origins, 1):
            self.rows[origin.file][origin.event] = count - 1
            if origin.crystfel_event not in (None, f"//{origin.event}"):
                self._events[origin.file, str(origin.crystfel_event)] = origin.event
        self.inputs, self.labels = list(self.rows), np.full(count, UNLABELLED)
        self.by_source: dict[Path, list[int]] = defaultdict(list)  # the rows that each labels file names
        self.positive_by_source: dict[Path, list[int]] = defaultdict(list)  # and those that it gives a 1

    def mark(self, file: str, labels: list[Label], source: Path) -> int:
        """Gives these labels, all of one `file`, to the run's frames. Returns how many of them name a frame."""
        rows, events = self.rows[file], {label.event for label in labels}
        if None in events and set(rows) != {0}:
            raise InputError(f"{source}: a label has no event, but {file} holds several frames")
        if max(rows) + 1 in events and not {0, max(rows) + 2} & events and max(rows) == len(rows) - 1:
            raise InputError(f"{source} names event {len(rows)}, past the end of {file}; events count from zero")
        numbers = (self._events.get((file, e), -1) if isinstance(e := own.event, str) else e or 0 for own in labels)
        found = [(rows[number], label) for number, label in zip(numbers, labels, strict=True) if number in rows]
        for row, label in found:
            if self._classes and self.labels[row] not in (UNLABELLED, label.hit):
                raise InputError(f"{source}: event {label.event or 0} of {file} is labelled both {self._classes}")
            self.labels[row] = max(self.labels[row], label.hit)
        self.by_source[source] += (row for row, _ in found)
        self.positive_by_source[source] += (row for row, label in found if label.hit)
        return len(found)


def join_labels(
    runs: Sequence[LabelledFrames], label_files: Sequence[Path], stream_label: str = "hit", wanted: str | None = None
) -> list[str]:
    """Marks the runs' frames, and returns notes on labels that name none. The options are those of `read_labels`."""
    sheets = [_by_file(read_labels(path, stream_label, wanted)) for path in label_files]
    files = match_files({name for sheet in sheets for name in sheet if name}, {f for each in runs for f in each.rows})
    notes = []
    for place, (source, sheet) in enumerate(zip(label_files, sheets, strict=True)):
        used, given = 0, sum(map(len, sheet.values()))
        for name, labels in sheet.items():
            if name is None:
                owner = _owner(runs, place, label_files)
                used += owner.mark(owner.inputs[0], labels, source)
            elif name in files:
                marked = [each.mark(files[name], labels, source) for each in runs if files[name] in each.rows]
                used += min(sum(marked), len(labels))
        if not used:
            example = next((f"; its first is of {name}" for name in sheet if name), "")
            raise InputError(f"{source} labels no frame of {runs[0].name}{example}")
        if unused := given - used:
            notes.append(f"{unused:,} of the {given:,} labels in {source} name frames that are not in the results")
    if unnamed := [run.name for run in runs if (run.labels == UNLABELLED).all()]:
        raise InputError(f"no label names a frame of {unnamed[0]}")
    return notes


def _by_file(labels: list[Label]) -> dict[str | None, list[Label]]:
    groups: dict[str | None, list[Label]] = defaultdict(list)
    for label in labels:
        groups[label.file].append(label)
    return groups


def _owner(runs: Sequence[LabelledFrames], place: int, label_files: Sequence[Path]) -> LabelledFrames:
    """Returns the run for labels that name no file: the one in the same place on the command line."""
    problem = f"{label_files[place]} has no `file` column"
    if len(runs) not in (1, len(label_files)):
        raise InputError(f"{problem}; add one, or give one labels file for each result folder, in the same order")
    run = runs[place % len(runs)]
    if len(run.inputs) != 1:
        raise InputError(f"{problem}, but {run.name} holds frames of {len(run.inputs)} files")
    return run


def match_files(names: Collection[str], files: Collection[str]) -> dict[str, str]:
    """Returns the file that each of the labels' `names` means. A name that fits none is left out.

    Data move between machines, so a name means the file with whose path it shares the longest ending. A name that could
    mean two files is refused.
    """
    named, held = _by_ending(names), _by_ending(files)
    matches = {}
    for name in sorted(names):
        ending = next((ending for ending in _endings(name) if ending in held), None)
        if ending is None:
            continue
        # A file that another name fits better is not this name's.
        free = [file for file in held[ending] if next(end for end in _endings(file) if end in named) == ending]
        if Path(name).is_absolute() and os.path.isfile(name):  # noqa: PTH113 (Path raises on a closed folder)
            free = [file for file in free if not Path(file).exists() or Path(file).samefile(name)]
        if len(free) > 1:
            raise InputError(f"the labels' {name} could be {free[0]} or {free[1]}; write more of its path")
        if free and len({_endings(other)[0] for other in named[ending]}) > 1 and not Path(name).exists():
            raise InputError(f"{free[0]} could be the labels' {' or '.join(named[ending][:2])}; write its path in full")
        if free:
            matches[name] = free[0]
    return matches


def _endings(path: str) -> list[tuple[str, ...]]:
    """Returns each ending of a path as a tuple of its parts, from the whole path down to the file's name."""
    parts = Path(unicodedata.normalize("NFC", path).replace("\\", "/")).parts
    return [parts[start:] for start in range(len(parts))]


def _by_ending(paths: Collection[str]) -> dict[tuple[str, ...], list[str]]:
    index: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path in sorted(paths):
        for ending in _endings(path):
            index[ending].append(path)
    return index
