"""The places in which a run's results lie: its result files, the blocks of an unfinished run, and live journals."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import UnreadableFrame, cause
from mpfast.frame import Frame, Origin, Values
from mpfast.live.arrivals import Arrival
from mpfast.live.journal import JournalReader
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.result import FrameResult
from mpfast.readers.source import Wanted
from mpfast.results.folder import PEAKS, TABLE
from mpfast.results.peaks import PEAK_GROUP
from mpfast.results.stored import read_results, score_decimals
from mpfast.runs.block_journal import BlockJournal
from mpfast.spi.outcome import Outcome
from mpfast.view.folders import RunRecord
from mpfast.view.table_file import TableFile, text_of

# Arrays with a row for each frame. `verdict` is hit, miss or unjudged, whatever `spi` calls its `decision`.
FrameColumns = dict[str, NDArray[Any]]
FIND_NUMBERS = "score", "count_score", "resolution", "ice"
SPI_NUMBERS = "score", "size_nm", "photons", "ellipticity"


def columns_of(frames: Sequence[int], results: Sequence[Any], is_spi: bool) -> FrameColumns:
    """Turns a `FrameResult` or an `Outcome` for each frame into columns."""
    columns: FrameColumns = {"frame": np.array(frames, np.int64)}
    columns["decision"] = columns["verdict"] = np.array([own.decision for own in results], "S8")
    for name in SPI_NUMBERS if is_spi else FIND_NUMBERS:
        columns[name] = np.array([getattr(own, name) for own in results], np.float64)
    if is_spi:
        columns["verdict"] = np.array(list(map(_verdict_on, results)), "S8")
    return columns


def _verdict_on(outcome: Outcome) -> str:
    return "hit" if outcome.is_hit else "miss" if outcome.decision == "blank" else "unjudged"


class RunPart(ABC):
    """Some of a run's frames. It keeps their `columns`, and reads all else again when it is asked for."""

    columns: FrameColumns
    frames: range  # its columns may lack some of these, which have not been judged yet

    @abstractmethod
    def results(self, frames: range) -> dict[int, Any]:
        """Returns the `FrameResult` or `Outcome` of each of these frames that it has."""

    def origin(self, index: int) -> Origin | None:
        """Returns where a frame came from, or None if only the inputs can tell."""
        return None


class StoredPart(RunPart):
    """The frames in `peaks.h5` and `frames.csv`. If one of the two is damaged, the other serves as far as it can."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
        self._folder, self._record, self.problems, self.has_peaks = folder, record, list[str](), False
        try:
            if not record.is_spi:
                self.columns, self.has_peaks = self._read_peak_list(), True
        except Exception as error:  # HDF5 raises many kinds
            self.problems.append(f"{PEAKS} cannot be read, so there are no peaks to show: {cause(error)}")
        if not self.has_peaks:
            self.columns = self._read_table()
        self.frames = range(len(self.columns["decision"]))
        self.columns["frame"] = np.arange(len(self.frames))
        if len(self.frames) != (stated := record.about.get("frames", len(self.frames))):
            self.problems.append(f"the results have {len(self.frames):,} frames, but the summary counts {stated:,}")

    @cached_property
    def table(self) -> TableFile:
        return TableFile(self._folder / TABLE)

    def _read_peak_list(self) -> FrameColumns:
        with h5py.File(self._folder / PEAKS) as file:
            group = file[PEAK_GROUP]
            decisions = group["decision"][:]
            columns = {"score": group["score"][:].astype(np.float64).round(score_decimals(self._record.about))}
            columns["count_score"] = group["statistics"][:][:, 0].astype(np.float64)
            for name in "resolution", "ice":  # release 0.1.0 has neither
                columns[name] = group[name][:].astype(np.float64) if name in group else np.full(len(decisions), np.nan)
        if any(len(column) != len(decisions) for column in columns.values()):
            raise ValueError("its columns differ in length")
        return columns | {"decision": decisions, "verdict": decisions}

    def _read_table(self) -> FrameColumns:
        if not self._record.is_spi:
            columns = self.table.columns(FIND_NUMBERS)
            return columns | {"count_score": columns["score"], "verdict": columns["decision"]}
        columns = self.table.columns(SPI_NUMBERS, ["reason"])
        decisions, reasons = columns["decision"], columns.pop("reason")
        verdicts = np.empty(len(decisions), "S8")
        for decision in "single", "other", "blank":
            verdicts[decisions == decision.encode()] = _verdict_on(Outcome(0, decision))
        rest = verdicts == b""
        verdicts[rest] = [_verdict_on(Outcome(0, "unjudged", reason=text_of(own))) for own in reasons[rest]]
        return columns | {"verdict": verdicts}

    def results(self, frames: range) -> dict[int, Any]:
        if self.has_peaks:
            with h5py.File(self._folder / PEAKS) as file:
                return dict(zip(frames, read_results(file, frames, score_decimals(self._record.about)), strict=True))
        return {index: self._from_table(index) for index in frames}

    def _from_table(self, index: int) -> FrameResult | Outcome:
        row, own = self.table.row(index), {name: column[index].item() for name, column in self.columns.items()}
        if self._record.is_spi:
            return Outcome(index, row["decision"], reason=row["reason"], **{name: own[name] for name in SPI_NUMBERS})
        bare, decision = FrameResult.unjudged(row["reason"], 0, readable=False), own["decision"].decode()
        return replace(bare, decision=decision, score=own["score"], resolution=own["resolution"], doubtful=False)

    def origin(self, index: int) -> Origin:
        row = self.table.row(index)
        return Origin(row["file"], int(row["event"]))


class BlockPart(RunPart):
    """A block that an unfinished `find` or `spi` has committed."""

    def __init__(self, journal: BlockJournal[Any], block: range, is_spi: bool) -> None:
        self._journal, self.frames = journal, block
        self.columns = columns_of(block, journal.result(block).frames, is_spi)

    def results(self, frames: range) -> dict[int, Any]:
        results = self._journal.result(self.frames).frames
        return {index: results[index - self.frames.start] for index in frames}


class JournalPart(RunPart):
    """The frames of a live run that are not yet in its result files. Call `follow` before all else.

    The journal is open only while it is read, so that its space is freed when the run removes it.
    """

    def __init__(self, path: Path, unpacker: Unpacker) -> None:
        self._reader, self._unpacker = JournalReader(path), unpacker
        self._reader.close()
        self._rows: dict[int, tuple[Arrival, FrameResult]] = {}  # by their numbers in the journal, without pixels
        self._own = columns_of([], [], False)

    @property
    def state(self) -> dict[str, Any]:
        return self._reader.state

    def follow(self, first: int) -> None:
        """Reads the records that are new. The journal's first frame is the run's frame `first`."""
        with closing(self._reader) as reader:
            reader.read_on()
            new = [number for number, place in enumerate(reader.places) if place and number not in self._rows]
            for number in new:
                if row := reader.frame(number):
                    self._rows[number] = replace(row[0], channels={}, mask=None, conversion=None), row[1]
        added = columns_of(new, [self._rows[number][1] for number in new], False)
        order = np.argsort(np.concatenate([self._own["frame"], added["frame"]]), kind="stable")
        self._own = {name: np.concatenate([own, added[name]])[order] for name, own in self._own.items()}
        self.frames = range(first, first + len(reader.places))
        self.columns = self._own | {"frame": self._own["frame"] + first}

    def results(self, frames: range) -> dict[int, Any]:
        return {index: row[1] for index in frames if (row := self._rows.get(index - self.frames.start))}

    def origin(self, index: int) -> Origin:
        return self._arrival(index).origin

    def shot_values(self, index: int, wanted: Wanted) -> Values:
        arrival = self._arrival(index)
        return self._unpacker.files.shot_values(arrival.origin, wanted) if arrival.series.is_file else arrival.values

    def read(self, index: int) -> Frame | None:
        """Returns a frame, or None if the journal lacks its pixels."""
        with closing(self._reader) as reader:
            reader.read_on()
            row = reader.frame(index - self.frames.start)
        return self._unpacker.frame(row[0]) if row and row[0].channels else None

    def _arrival(self, index: int) -> Arrival:
        if not (row := self._rows.get(index - self.frames.start)):
            raise UnreadableFrame("it has not been judged yet")
        return row[0]
