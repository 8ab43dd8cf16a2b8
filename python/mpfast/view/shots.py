"""Each frame's group and its place in a scan, from the results if those have them, and else from the input."""

import time
from collections import Counter
from contextlib import suppress
from typing import Any, cast

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.frame import FrameSource
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.report.scan import DrawnScan, ScanMap, as_places, grid_places
from mpfast.results.folder import PEAKS
from mpfast.results.groups import MOST_GROUPS, OTHER, label_of, rates_by_group
from mpfast.results.options import OutputOptions
from mpfast.results.positions import read_positions
from mpfast.runs.shot_columns import ShotColumns
from mpfast.view.opened import OpenedRun
from mpfast.view.parts import RunPart, StoredPart
from mpfast.view.pixels import FrameFinder
from mpfast.view.table_file import text_of

READING_SECONDS = 1.0  # for one update; the frames that are left wait for the next


class RunShots:
    """Call `update` whenever the run has changed, and for as long as it `is_behind`."""

    def __init__(self, run: OpenedRun, finder: FrameFinder) -> None:
        self._run, self._finder, self.is_behind = run, finder, False
        self._first_part: RunPart | None = None

    def _start(self) -> None:
        self.options = OutputOptions.from_stored(self._run.record.about.get("output_options", {}))
        self.axes, self._labels = list[str](), dict[str, int]()
        self._columns: ShotColumns | None = None
        self._starts: dict[RunPart, int] = {}
        # These three have a row for each frame number.
        self._known, self._groups, self._places = np.zeros(0, bool), np.zeros(0, np.int64), np.zeros((0, 0))

    def update(self) -> None:
        run, self.is_behind = self._run, False
        first = run.parts[0] if run.parts else None
        if is_new := first is None or first is not self._first_part:
            self._first_part = first
            self._start()
        more = max((run.parts[-1].frames.stop if run.parts else 0) - len(self._known), 0)
        self._known, self._groups = np.pad(self._known, (0, more)), np.pad(self._groups, (0, more), constant_values=-1)
        self._places = np.concatenate([self._places, np.full((more, len(self.axes)), np.nan)])
        # When several ranks share a stream, the frames of one journal move on as those before it grow.
        for part in run.parts:
            if (before := self._starts.get(part, part.frames.start)) != part.frames.start:
                moved = slice(min(before, part.frames.start), None)
                self._known[moved], self._groups[moved] = False, -1
        self._starts = {part: part.frames.start for part in run.parts}
        if is_new and isinstance(first, StoredPart):
            self._take_stored(first)
        with suppress(InputError):  # the inputs have gone
            self._read_from_inputs(run.columns["frame"][~self._known[run.columns["frame"]]])

    def _take_stored(self, part: StoredPart) -> None:
        about, frames = self._run.record.about, len(part.frames)
        # Earlier releases stored no places. A live run's cannot be read again.
        self._known[:frames] = "median_resolution" in about or "live" in about or self._run.record.is_spi
        if part.has_peaks:
            with h5py.File(self._run.folder / PEAKS) as file:
                if stored := read_positions(file, len(self._known)):
                    self.axes, self._places = stored
        if self.options.group_by:
            cells = part.table.columns(texts=["group"])["group"][:frames].tolist()
            codes = {cell: self._code_of(text_of(cell)) for cell in dict.fromkeys(cells)}
            self._groups[: len(cells)] = np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells))

    def _read_from_inputs(self, frames: NDArray[np.int64]) -> None:
        if not len(frames) or self._run.record.is_spi:
            return
        if not self._columns or self._columns.problem:
            self._columns = ShotColumns(self.options, 0, self._finder.shot_values)
            self._columns.bind(cast(FrameSource, self._finder), frames[:: len(frames) // BLOCK_FRAMES + 1].tolist())
            if not self.axes:
                self.axes = self._columns.scan.names
                self._places = np.full((len(self._known), len(self.axes)), np.nan)
        deadline = time.monotonic() + READING_SECONDS
        for start in range(0, len(frames) * bool(self.axes or self.options.group_by), BLOCK_FRAMES):
            if time.monotonic() > deadline:
                self.is_behind = True
                return
            block = frames[start : start + BLOCK_FRAMES].tolist()
            values, axes = self._columns.read(block, list(map(self._finder.origin, block)))
            if values:
                read = [self._code_of(label_of(value)) for value in values]
                self._groups[block] = np.where(self._groups[block] < 0, read, self._groups[block])
            if self.axes and self._columns.scan.names == self.axes:
                self._places[block] = as_places(axes)
            self._known[block] = True

    def _code_of(self, label: str) -> int:
        label = label if label in self._labels or len(self._labels) < MOST_GROUPS else OTHER
        return self._labels.setdefault(label, len(self._labels))

    def groups(self) -> tuple[dict[str, dict[str, Any]], NDArray[np.int64]]:
        """Returns the groups as a summary has them, and for each judged frame the place of its group there, or -1."""
        codes, counts = self._groups[self._run.columns["frame"]], {label: Counter[str]() for label in self._labels}
        for verdict in self._run.digest.along:
            own = np.bincount(codes[self._run.columns["verdict"] == verdict.encode()] + 1, minlength=len(counts) + 1)
            for counter, count in zip(counts.values(), own[1:].tolist(), strict=True):
                counter[verdict] = count
        groups = rates_by_group(counts)
        places = {label: place for place, label in enumerate(groups)}
        return groups, np.array([*map(places.__getitem__, counts), -1])[codes]

    def scan(self) -> DrawnScan | None:
        """Draws the map of the scan, if the frames have places."""
        columns, digest = self._run.columns, self._run.digest
        if not (self.axes or self.options.grid):
            return None
        scan = ScanMap(self.options, len(self._run))
        scan.names, count_scores = self.axes, None if digest.by_model else columns["count_score"]
        scan.add_columns(columns["frame"], columns["score"], count_scores, self._places[columns["frame"]])
        return scan.draw(digest.threshold, digest.by_model)

    def of_frame(self, index: int) -> dict[str, str]:
        """Returns a frame's group and place as text, by their names."""
        if not self._first_part or index >= len(self._known):
            return {}
        facts = {name: f"{place:.6g}" for name, place in zip(self.axes, self._places[index], strict=True)}
        if self.options.grid:
            column, row = grid_places(self.options, np.array([index]))[0]
            facts = {"Place in the grid": f"row {row}, column {column}"}
        if self.options.group_by and self._groups[index] >= 0:
            facts[self.options.group_by] = list(self._labels)[self._groups[index]]
        return facts
