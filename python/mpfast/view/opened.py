"""One run as the viewer holds it: a few numbers for every frame, brought up to date while the run goes on."""

import time
from bisect import bisect_right
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError, cause
from mpfast.live.accounts import counts_of, notes_on
from mpfast.live.parts import journals_in
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.readers import InputOptions
from mpfast.report.digest import Digest
from mpfast.results.folder import COMMITTED, PEAKS, RESULT_NAME, TABLE, UNFINISHED, UNFINISHED_RECORD
from mpfast.results.stored import stored_options
from mpfast.runs.block_journal import JOURNAL_VERSION, BlockJournal
from mpfast.runs.journal import Journal
from mpfast.view.folders import FoundFolder, RunRecord, stamp_of
from mpfast.view.listing import damage_in, warnings_of
from mpfast.view.parts import BlockPart, FrameColumns, JournalPart, RunPart, StoredPart, columns_of

COMMIT_TRIES, COMMIT_SECONDS = 20, 0.1  # a running job's commit takes less than so many waits of this length
SAMPLED_BLOCKS = 24  # whose peaks are read, at most


class OpenedRun:
    """Reads a result folder in any state. It raises `InputError` if nothing of it can be read.

    `version` goes up whenever `refresh` finds a change. Only one thread may use it at a time.
    """

    def __init__(self, found: FoundFolder) -> None:
        self.found, self.folder, self.version = found, found.results, 0
        self._stamp: object = None
        self._parts: dict[Hashable, RunPart] = {}
        self._unpacker: Unpacker | None = None
        self._sampled: dict[Hashable, dict[int, Any]] = {}
        self.refresh()

    def __len__(self) -> int:
        """Counts the frames that have been judged."""
        return len(self.columns["frame"])

    def refresh(self) -> None:
        """Reads what has changed. If a running job commits meanwhile, it starts again."""
        if (stamp := self.found.stamp()) == self._stamp:
            return
        for tries_left in reversed(range(COMMIT_TRIES)):
            before = self._commit_stamp()
            try:
                self._read()
                failure = None
            except Exception as error:  # a damaged file can make a reader raise anything
                failure = error
            is_running = bool(self.found.stamp()[0])
            if not tries_left or (before == self._commit_stamp() and not (is_running and (before[0] or failure))):
                break
            time.sleep(COMMIT_SECONDS)
        if failure:
            raise InputError(f"the results cannot be read: {cause(failure)}") from failure
        self._stamp, self.version = stamp, self.version + 1

    def _commit_stamp(self) -> tuple[object, ...]:
        return tuple(stamp_of(self.folder / name) for name in (COMMITTED, TABLE, PEAKS))

    def _read(self) -> None:
        record, parts, problems = RunRecord.read(self.folder), dict[Hashable, RunPart](), list[str]()
        self.record = record

        def take(key: Hashable, make: Callable[[], RunPart]) -> Any:
            return parts.setdefault(key, self._parts.get(key) or make())

        if record.state == "finished" or (record.command == "live" and (self.folder / TABLE).exists()):
            problems += take(
                (record.state == "finished", self._commit_stamp()), lambda: StoredPart(self.folder, record)
            ).problems
        if record.state != "finished" and record.command == "live":
            for path in journals_in(self.folder):
                first = sum(len(part.frames) for part in parts.values())
                try:
                    take(path, lambda: JournalPart(path, self._journal_unpacker())).follow(first)  # noqa: B023
                except InputError as error:
                    parts.pop(path, None)
                    problems.append(f"some frames are left out, since {error}")
        elif record.state != "finished" and record.about.get("format_version") == JOURNAL_VERSION:
            journal, begun = self._block_journal(), stamp_of(self.folder / UNFINISHED / UNFINISHED_RECORD)
            for block in journal.finished_blocks():
                try:
                    take((begun, block), lambda: BlockPart(journal, block, record.is_spi))  # noqa: B023
                except OSError:
                    problems.append(f"the results of frames {block[0]:,} to {block[-1]:,} are damaged")
        elif record.state != "finished" and record.about:
            problems.append("another release of mpfast began this run, and its work so far cannot be read")
        self._parts, self.parts, self.problems = parts, list(parts.values()), problems
        tables = [part.columns for part in self.parts] or [columns_of([], [], record.is_spi)]
        self.columns: FrameColumns = tables[0]
        if len(tables) > 1:
            self.columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        self.digest = self._new_digest()

    def _block_journal(self) -> BlockJournal[Any]:
        if not self.record.is_spi:
            return Journal(self.folder)
        from mpfast.spi.journal import PatternJournal

        return PatternJournal(self.folder, None, 1)

    def _journal_unpacker(self) -> Unpacker:
        if not self._unpacker:
            try:
                self._unpacker = Unpacker(self.input_options)
            except InputError:  # its geometry or mask has gone
                self._unpacker = Unpacker(InputOptions())
        return self._unpacker

    def _new_digest(self) -> Digest:
        columns, record = self.columns, self.record
        frames, unknown = int(columns["frame"].max(initial=0)) + 1, np.broadcast_to(np.nan, len(self))
        if record.is_spi or not record.about:  # only the hit rate is taken from it
            digest, numbers = Digest(frames, 1, True), [unknown] * 3
        else:
            digest = Digest(frames, record.threshold, bool(record.about["model"]))
            numbers = [columns[name] for name in ("score", "resolution", "ice")]
        digest.count(columns["frame"], columns["verdict"], *numbers)
        return digest

    @property
    def input_options(self) -> InputOptions:
        about = self.record.about
        given = about.get("input_options") or about["options"]
        return stored_options(given["images"] if self.record.is_spi else given)

    def counts(self) -> dict[str, Any]:
        """Returns the counts so far, under the keys that a summary has for them."""
        hits, misses = (int(self.digest.along[verdict].sum()) for verdict in ("hit", "miss"))
        icy, known = self.digest.ice.sum(axis=1).tolist()
        unjudged, singles = (int((self.columns["decision"] == own).sum()) for own in (b"unjudged", b"single"))
        counts: dict[str, Any] = {"frames": len(self), "hits": hits, "unjudged": unjudged}
        counts["hit_rate"] = hits / (hits + misses) if hits + misses else None
        if self.record.is_spi:
            return counts | {"blanks": misses, "singles": singles}
        resolution = self.digest.median_resolution()
        return counts | {"misses": misses, "ice_frames": icy if known else None, "median_resolution": resolution}

    def warnings(self) -> list[str]:
        """Returns what is wrong with the folder, and what went wrong in its run."""
        if self.record.state == "finished":
            damage = self.problems or filter(None, [damage_in(self.folder, self.record)])
            return [*damage, *warnings_of(self.record)]
        warnings = self.problems.copy()
        if self.record.state == "stopped":
            how = "`mpfast live --finish`" if self.record.command == "live" else "--resume"
            warnings.append(f"the run stopped before its end; {how} completes it")
        if self.parts and isinstance(last := self.parts[-1], JournalPart):
            with suppress(KeyError):  # an earlier release's journal
                warnings += notes_on(counts_of(last.state) | {"packets": None})
        return warnings

    def part_of(self, index: int) -> RunPart:
        """Returns the part with this frame, or raises `InputError` if the frame has not been judged."""
        frames = self.columns["frame"]
        if not (len(self) and 0 <= index <= frames[-1] and frames[np.searchsorted(frames, index)] == index):
            raise InputError(f"there is no frame {index}" + " yet" * (self.record.state != "finished"))
        return self.parts[bisect_right(self.parts, index, key=lambda part: part.frames.start) - 1]

    def result(self, index: int) -> Any:
        """Returns a frame's `FrameResult`, or its `Outcome` under `spi`."""
        return self.part_of(index).results(range(index, index + 1))[index]

    def sampled_results(self) -> dict[int, Any]:
        """Returns the results of blocks from all over the run: of all of them, unless the run is long."""
        blocks = (self.parts[-1].frames.stop - 1) // BLOCK_FRAMES if self.parts else 0
        stride = BLOCK_FRAMES << (blocks // SAMPLED_BLOCKS).bit_length()  # it seldom changes as a run grows
        sampled: dict[Hashable, dict[int, Any]] = {}
        for part in self.parts:
            for start in range(part.frames.start // stride * stride, part.frames.stop, stride):
                if frames := range(max(start, part.frames.start), min(start + BLOCK_FRAMES, part.frames.stop)):
                    key = part, frames, len(part.columns["frame"])
                    sampled[key] = self._sampled.get(key) or part.results(frames)
        self._sampled = sampled
        return {index: result for results in sampled.values() for index, result in results.items()}

    def file(self, name: str) -> Path | None:
        """Returns the path of one of the folder's own files, if it is there. A summary cannot name any other."""
        return self.folder / name if RESULT_NAME.fullmatch(name) and (self.folder / name).is_file() else None
