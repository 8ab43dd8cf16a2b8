"""The table of runs, and the totals of each sample.

A finished run of this release is described by its summary alone. The modules that read frames take half a second to
import, so they are imported only for the other runs.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import h5py

from mpfast.errors import InputError, cause
from mpfast.results.folder import INPUTS, LOCK, PEAKS, SUMMARY, TABLE, read_record
from mpfast.results.reduced_copy import POINTER, read_copy
from mpfast.results.table import open_text
from mpfast.view.folders import FoundFolder, RunRecord, find_folders
from mpfast.view.samples import UNKNOWN, sample_of

if TYPE_CHECKING:
    from mpfast.view.opened import OpenedRun

INPUT_ROWS = 1000  # of `inputs.csv`, among which the first input is looked for


@dataclass
class RunRow:
    """A row of the table. Its fields are the columns of the CSV and the keys of the JSON; None means unknown."""

    run: str
    sample: str = UNKNOWN
    command: str = ""
    state: str = "damaged"
    time: str | None = None  # at which the frames were recorded
    frames: int | None = None
    hits: int | None = None
    hit_rate: float | None = None  # among the frames that were judged
    unjudged: int | None = None
    singles: int | None = None
    resolution: float | None = None  # the median of the hits, in angstrom
    ice: float | None = None  # the share of the frames that show it
    bytes_before: int | None = None
    bytes_after: int | None = None
    in_totals: bool = True  # False if another row stands for the same frames
    warnings: list[str] = field(default_factory=list)
    folder: str = ""


@dataclass
class SampleTotals:
    """The runs of one sample, added up. A run that has not been reduced counts with its whole size."""

    sample: str
    runs: int
    frames: int
    hits: int
    hit_rate: float | None
    singles: int | None
    resolution: float | None  # the median over the hits of their runs' resolutions
    ice: float | None
    bytes_before: int | None
    bytes_after: int | None  # None if none of its runs has been reduced


@dataclass
class ListedRun:
    """A row, with what the totals and the viewer need beside it."""

    found: FoundFolder
    row: RunRow
    judged: int = 0
    frames_key: Hashable = None  # the same for all results of the same frames
    written: float = 0


class Listing:
    """Lists the runs below some folders, again and again. It reads a folder again only if it has changed."""

    def __init__(self, roots: Sequence[Path]) -> None:
        for root in roots:
            if not root.is_dir():
                raise InputError(f"{root}: no such folder")
        self.roots = roots
        self._known: dict[Path, tuple[object, ListedRun, RunRecord]] = {}
        self._unfinished: dict[Path, OpenedRun] = {}  # of which only what is new needs reading

    def read(self) -> list[ListedRun]:
        """Returns the runs in the order of their names, with the numbers in those taken as numbers."""
        runs = sorted(map(self._listed, find_folders(self.roots)), key=lambda own: _natural(own.row.run))
        alike = defaultdict(list)
        for run in runs:
            alike[run.frames_key or run.found.path].append(run)
        for others in alike.values():
            latest = max(others, key=lambda own: (own.row.state == "finished", not own.found.is_copy, own.written))
            for run in others:
                run.row.in_totals = run is latest and run.row.frames is not None
        return runs

    def _listed(self, found: FoundFolder) -> ListedRun:
        try:
            stamp, known = found.stamp(), self._known.get(found.path)
            if not known or known[0] != stamp:
                record = RunRecord.read(found.results)
                known = self._known[found.path] = stamp, self._describe(found, record), record
            _, run, record = known
            return replace(run, row=replace(run.row, sample=sample_of(found, record)))
        except Exception as error:  # a damaged file can make a reader raise anything
            return ListedRun(found, RunRow(found.name, warnings=[cause(error)], folder=str(found.path)))

    def _describe(self, found: FoundFolder, record: RunRecord) -> ListedRun:
        about, folder = record.about, found.results
        row = RunRow(
            found.name, UNKNOWN, record.command, record.state, _time_of(folder, record), folder=str(found.path)
        )
        if record.state == "finished":
            self._unfinished.pop(found.path, None)
            counts, row.warnings = about, warnings_of(record)
            if damage := damage_in(folder, record):
                row.state, row.warnings = "damaged", [damage, *row.warnings]
            elif "median_resolution" not in about and "ice_frames" in about:  # release 0.2.0
                counts = about | {"median_resolution": _open(found).counts()["median_resolution"]}
        else:
            run = self._unfinished[found.path] = self._unfinished.get(found.path) or _open(found)
            run.refresh()
            counts, row.warnings = run.counts(), run.warnings()
            if run.problems and not len(run):  # none of its work can be read
                return ListedRun(found, row)
        row.frames, row.hits, row.unjudged = (int(counts[name]) for name in ("frames", "hits", "unjudged"))
        judged = row.hits + int(counts["blanks" if record.is_spi else "misses"])
        row.hit_rate, row.singles = (
            row.hits / judged if judged else None,
            counts.get("singles") and int(counts["singles"]),
        )
        row.resolution = counts.get("median_resolution") and float(counts["median_resolution"])
        row.ice = counts["ice_frames"] / row.frames if counts.get("ice_frames") is not None else None
        row.bytes_before, row.bytes_after = _sizes(found, record)
        if found.is_copy:
            row.command += " (reduced copy)"
        state = about.get("input_state") or {}
        same = state.get("digest") or (row.frames and (tuple(record.inputs), row.frames, state.get("bytes")))
        written = (folder / SUMMARY if record.state == "finished" else folder).stat().st_mtime
        return ListedRun(found, row, judged, (record.is_spi, same) if state and same else None, written)


def totals_of(runs: Sequence[ListedRun]) -> list[SampleTotals]:
    """Adds up the runs of each sample. Frames that were decided again or copied count once."""
    reduced = {run.frames_key: run.row.bytes_after for run in runs if run.frames_key and run.row.bytes_after}
    samples = defaultdict(list)
    for run in runs:
        if run.row.in_totals:
            samples[run.row.sample].append(run)
    totals = []
    for sample, own in sorted(samples.items(), key=lambda item: _natural(item[0])):
        rows, judged = [run.row for run in own], sum(run.judged for run in own)
        hits, singles = sum(row.hits or 0 for row in rows), [row.singles for row in rows if row.singles is not None]
        icy = [(row.ice * row.frames, row.frames) for row in rows if row.ice is not None and row.frames]
        after = [run.row.bytes_after or reduced.get(run.frames_key) for run in own]
        totals.append(
            SampleTotals(
                sample,
                len(rows),
                sum(row.frames or 0 for row in rows),
                hits,
                hits / judged if judged else None,
                sum(singles) if singles else None,
                _median_resolution(rows),
                sum(count for count, _ in icy) / sum(frames for _, frames in icy) if icy else None,
                sum(row.bytes_before or 0 for row in rows) or None,
                sum(size or row.bytes_before or 0 for size, row in zip(after, rows, strict=True))
                if any(after)
                else None,
            )
        )
    return totals


def warnings_of(record: RunRecord) -> list[str]:
    """Returns what went wrong in a finished run, as its summary tells it."""
    about = record.about
    warnings = [*about.get("warnings", ()), *about.get("device", {}).get("failures", ())]
    if unreadable := about.get("unreadable"):
        warnings.append(f"frames that could not be read: {unreadable:,}")
    if gone := about.get("decided_again", {}).get("gone"):
        warnings.append(f"kept frames whose pixels are gone: {gone:,}")
    if live := about.get("live"):
        from mpfast.live.accounts import notes_on

        warnings += notes_on(live | {"packets": None})
    return list(map(str, warnings))


def _open(found: FoundFolder) -> "OpenedRun":
    from mpfast.view.opened import OpenedRun

    return OpenedRun(found)


def damage_in(folder: Path, record: RunRecord) -> str:
    """Looks for the damage that shows at once: a table or peak list that is missing or cut short."""
    name = TABLE
    try:
        with (folder / name).open("rb") as table:
            if not table.seek(0, 2) or (table.seek(-1, 2), table.read())[1] != b"\n":
                return f"{name} is cut short"
        if not record.is_spi:
            h5py.File(folder / (name := PEAKS)).close()
    except OSError as error:
        return (
            f"{name} is missing" if isinstance(error, FileNotFoundError) else f"{name} cannot be read: {cause(error)}"
        )
    return ""


def _time_of(folder: Path, record: RunRecord) -> str:
    """Returns when the first input was written, if that is known, or else when the run began."""
    first, seconds = next(iter(record.inputs), ""), None
    with suppress(OSError, ValueError, KeyError, TypeError, csv.Error), open_text(folder / INPUTS, "r") as file:
        rows = (row for row in islice(csv.DictReader(file), INPUT_ROWS) if first in (row["file"], row["part_of"]))
        seconds = next((int(row["modified_ns"]) / 1e9 for row in rows), None)
    with suppress(OSError):
        seconds = seconds or (
            Path(first).stat().st_mtime if first.startswith("/") and "live" not in record.about else 0
        )
    if not seconds and record.state == "finished":
        seconds = (folder / SUMMARY).stat().st_mtime - record.about.get("seconds", 0)
    with suppress(OSError):  # a run makes its lock as it begins
        seconds = seconds or (folder / LOCK).stat().st_mtime
    return datetime.fromtimestamp(seconds or folder.stat().st_mtime).astimezone().isoformat(timespec="seconds")


def _sizes(found: FoundFolder, record: RunRecord) -> tuple[int | None, int | None]:
    """Returns the size of the input, and that of its reduced copy. A stream's saved frames are its reduced copy."""
    reduced = read_copy(found.path) if found.is_copy else read_record(found.results / POINTER)
    before = reduced.get("original_bytes", (record.about.get("input_state") or {}).get("bytes"))
    after = reduced.get("copy_bytes")
    if record.command == "live" and record.state == "finished":
        after = sum(path.stat().st_size for path in found.results.glob("hits*.cxi"))
    return before and int(before), after and int(after)


def _median_resolution(rows: Sequence[RunRow]) -> float | None:
    known = sorted((row.resolution, row.hits or 0) for row in rows if row.resolution)
    left = sum(hits for _, hits in known) / 2
    for resolution, hits in known:
        if (left := left - hits) <= 0:
            return resolution
    return None


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]
