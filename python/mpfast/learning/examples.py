"""Joins result folders with their labels. No frame is read."""

import csv
import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.learning.labels import Label, read_labels
from mpfast.pipeline.model import as_options, differences
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.verdict import Evidence
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import PEAKS, SUMMARY, TABLE
from mpfast.results.peaks import read_evidence

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Examples:
    """The labelled frames of one result folder."""

    name: str
    settings: Settings
    evidence: Evidence
    hit: NDArray[np.bool_]
    kept: NDArray[np.bool_]  # as the folder has it


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, dict[int, int]] = defaultdict(dict)  # by file and event
        try:
            self._read()
        except InputError:
            raise
        except (OSError, csv.Error, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a whole result folder of `mpfast find`: {error}") from error
        self.labels = np.full(len(self.kept), UNLABELLED)

    def _read(self) -> None:
        summary = json.loads((self.path / SUMMARY).read_text())
        if summary["format_version"] != FORMAT_VERSION:
            raise InputError(f"{self.path} has result format {summary['format_version']}, not {FORMAT_VERSION}")
        self.settings = Settings.from_stored(summary["settings"])
        self.evidence = read_evidence(self.path / PEAKS)
        self.kept: list[bool] = []
        with (self.path / TABLE).open(encoding="utf-8", errors="surrogateescape", newline="") as table:
            for row, cells in enumerate(csv.DictReader(table)):
                self.rows[cells["file"]][int(cells["event"])] = row
                self.kept.append(cells["decision"] != "miss")
        if len(self.kept) != len(self.evidence.doubtful):
            raise ValueError("frames.csv and peaks.h5 differ in length")
        self.inputs = list(self.rows)
        # A stream may come from indexing the saved hits.
        for saved in filter(Path.exists, (self.path.resolve() / each["file"] for each in summary.get("saved", ()))):
            with h5py.File(saved) as file:
                self.rows[str(saved)] = dict(enumerate(file["entry_1/origin_1/frame"][:].tolist()))

    def mark(self, file: str, labels: list[Label], source: Path) -> int:
        """Returns how many of these labels, all of one file, name a frame in this folder."""
        rows, events = self.rows[file], {label.event for label in labels}
        if None in events and set(rows) != {0}:
            raise InputError(f"{source}: a label has no event, but {file} holds several frames")
        if len(rows) in events and 0 not in events and max(rows) == len(rows) - 1:
            raise InputError(f"{source} names event {len(rows)}, past the end of {file}; events count from zero")
        found = [(row, label) for label in labels if (row := rows.get(label.event or 0)) is not None]
        for row, label in found:
            if self.labels[row] not in (UNLABELLED, label.hit):
                raise InputError(f"{source}: event {label.event or 0} of {file} is labelled both a hit and a miss")
            self.labels[row] = label.hit
        return len(found)

    def examples(self) -> Examples:
        chosen = self.labels != UNLABELLED
        if not chosen.any():
            raise InputError(f"no label names a frame of {self.path}")
        evidence = Evidence(*(column[chosen] for column in self.evidence))
        return Examples(str(self.path), self.settings, evidence, self.labels[chosen] == 1, np.array(self.kept)[chosen])


def load_examples(
    results: Sequence[Path], label_files: Sequence[Path], stream_label: str = "hit"
) -> tuple[list[Examples], list[str]]:
    """Returns the examples of each folder, and notes on labels that were not used."""
    folders = [_Folder(path) for path in results]
    for folder in folders:
        if names := differences(folders[0].settings, folder.settings):
            raise InputError(
                f"{results[0]} was searched under {as_options(folders[0].settings, names)}, but {folder.path} under "
                f"{as_options(folder.settings, names)}; a model takes one set of settings"
            )
    sheets = [_by_file(read_labels(path, stream_label)) for path in label_files]
    files = match_files(
        {name for sheet in sheets for name in sheet if name}, {f for each in folders for f in each.rows}
    )
    notes = []
    for place, (source, sheet) in enumerate(zip(label_files, sheets, strict=True)):
        used, given = 0, sum(map(len, sheet.values()))
        for name, labels in sheet.items():
            if name is None:
                owner = _owner(folders, place, label_files)
                used += owner.mark(owner.inputs[0], labels, source)
            elif name in files:
                marked = [each.mark(files[name], labels, source) for each in folders if files[name] in each.rows]
                used += min(sum(marked), len(labels))
        if not used:
            example = next((f"; its first is of {name}" for name in sheet if name), "")
            raise InputError(f"{source} labels no frame of these results{example}")
        if used < given:
            notes.append(
                f"{given - used:,} of the {given:,} labels in {source} name frames that are not in the results"
            )
    return [folder.examples() for folder in folders], notes


def _by_file(labels: list[Label]) -> dict[str | None, list[Label]]:
    groups: dict[str | None, list[Label]] = defaultdict(list)
    for label in labels:
        groups[label.file].append(label)
    return groups


def _owner(folders: list[_Folder], place: int, label_files: Sequence[Path]) -> _Folder:
    """Labels that name no file belong to the folder in the same place on the command line."""
    problem = f"{label_files[place]} has no `file` column"
    if len(folders) not in (1, len(label_files)):
        raise InputError(f"{problem}; add one, or give one labels file for each result folder, in the same order")
    folder = folders[place % len(folders)]
    if len(folder.inputs) != 1:
        raise InputError(f"{problem}, but {folder.path} holds frames of {len(folder.inputs)} files")
    return folder


def match_files(names: Collection[str], files: Collection[str]) -> dict[str, str]:
    """Data move between machines, so a name means the file with whose path it shares the longest ending."""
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
    """Longest first."""
    parts = Path(unicodedata.normalize("NFC", path).replace("\\", "/")).parts
    return [parts[start:] for start in range(len(parts))]


def _by_ending(paths: Collection[str]) -> dict[tuple[str, ...], list[str]]:
    index: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path in sorted(paths):
        for ending in _endings(path):
            index[ending].append(path)
    return index
