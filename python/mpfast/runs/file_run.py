"""Takes a run's blocks to a journal, and from there to the results. `find`, `decide` and `spi` share it."""

import os
import sys
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from tqdm import tqdm

from mpfast.frame import FrameSource
from mpfast.pipeline.blocks import cut_blocks
from mpfast.readers import Run
from mpfast.readers.source import full_path
from mpfast.results.folder import INPUTS, claim_folder
from mpfast.results.frame_stack import PackedFrame
from mpfast.results.holes import Hole
from mpfast.results.inputs import InputState
from mpfast.results.options import OutputOptions
from mpfast.results.surviving import SurvivingFrames
from mpfast.results.table import check_listable
from mpfast.runs.block_journal import BlockJournal, Judged
from mpfast.runs.pool import Task, map_blocks
from mpfast.runs.ranks import Ranks
from mpfast.runs.shot_columns import ShotColumns
from mpfast.runs.writer import ResultWriter, result_names
from mpfast.support.compile_notice import listening_for_compiling


@contextmanager
def open_writer(
    run: Run | SurvivingFrames, output: Path, decided_by: dict[str, Any], overwrite: bool
) -> Iterator[ResultWriter]:
    """Checks the run's paths and per-shot values, claims the output folder, and yields a writer for it."""
    for file in run.files:
        check_listable(full_path(file))
    shots = ShotColumns(OutputOptions.from_stored(decided_by["output_options"]), len(run), run.shot_values)
    shots.check(run)
    with claim_folder(
        output, [*result_names(decided_by["settings"]["save_hits"]), INPUTS], run.files, overwrite
    ) as folder:
        yield ResultWriter(run, folder, decided_by, shots, with_ids=run.has_ids)


Written = TypeVar("Written")


class BlockWriter(Protocol[Written]):
    """Turns a run's blocks into its result files."""

    def write(
        self,
        blocks: Iterable[Written],
        saved_frames: Callable[[Written], Iterator[tuple[int, PackedFrame]]] | None,
        holes: list[Hole] | None = None,
    ) -> None:
        """Writes the blocks. Given `holes`, it lists there the pixels that it leaves for the ranks to fill in."""

    def start_again(self) -> None:
        """Drops all that it has written."""


@dataclass
class FileRun(Generic[Judged]):
    """Has the blocks of a run of files judged, and passes them through the journal to a writer."""

    run: FrameSource
    inputs: InputState
    journal: BlockJournal[Judged]
    progress: bool
    ranks: Ranks | None = None
    leaves_holes: bool = True  # whether the writer lets the ranks copy their own frames into its files
    judged: int = 0  # frames that the journal lacked

    def write(
        self,
        writer: BlockWriter[Judged],
        judges: Sequence[Task[Judged]],
        amended: Callable[[Iterator[Judged]], Iterator[Judged]] = iter,
    ) -> None:
        """Judges and writes all blocks, with a process or a rank for each of the `judges`.

        If an input changes meanwhile, its frames are written as unreadable.
        """
        blocks = cut_blocks(len(self.run))
        if not self.ranks:  # blocks are written as they come, while their hits are still in the page cache
            try:
                with closing(self._committed(judges, blocks)) as committed:
                    self._write(writer, amended(map(self.journal.result, committed)), {})
            except OSError:
                if not self.inputs.changes():
                    raise
            if not self.inputs.changes():
                return
            writer.start_again()
        deque(self._committed(judges, blocks), maxlen=0)
        changes = self.inputs.changes()
        self._write(writer, amended(map(self.journal.result, blocks)), changes)
        if self.journal.saves and (later := self.inputs.changes().keys() - changes.keys()):
            raise OSError(f"{min(later)} changed while its frames were being saved; run again once it is complete")

    def _committed(self, judges: Sequence[Task[Judged]], blocks: list[range]) -> Generator[range, None, None]:
        tasks = [partial(_commit_block, judge, self.journal) for judge in judges]
        interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
        bar = tqdm(total=len(self.run), unit=" frames", disable=not self.progress, mininterval=interval, smoothing=0.05)
        compiled: list[bool] = []

        def advance(frames: int) -> None:
            if frames and compiled:  # that time says nothing of how long the run will take
                bar.unpause()
                compiled.clear()
            bar.update(frames)

        outcomes = (self.ranks.map_blocks if self.ranks else map_blocks)(tasks, blocks, advance)
        with bar, listening_for_compiling(partial(compiled.append, True)), closing(outcomes):
            for block, is_new in outcomes:
                self.judged += len(block) * is_new
                yield block

    def _write(self, writer: BlockWriter[Judged], blocks: Iterable[Judged], changes: dict[str, str]) -> None:
        journal, ranks = self.journal, self.ranks if self.leaves_holes else None

        def checked(judged: Judged) -> Judged:
            for offset, index in enumerate(judged.block if changes else ()):
                if file := changes.get(self.run.origin(index).file):
                    reason = f"{file} changed while it was being read; run again once it is complete"
                    journal.mark_unreadable(judged, offset, reason)
            return judged

        def saved(judged: Judged) -> Iterator[tuple[int, PackedFrame]]:
            fetch = partial(journal.chunk, judged.block)
            for offset, frame in journal.frames(judged.block):
                if judged.frames[offset].readable:
                    yield offset, frame if ranks else replace(frame, pixels=fetch(frame.pixels), raw=fetch(frame.raw))
            if not ranks:
                journal.release_pixels(judged.block)

        holes: list[Hole] = []
        writer.write(map(checked, blocks), saved if journal.saves else None, holes if ranks else None)
        if ranks and holes:
            _fill_holes(holes, cut_blocks(len(self.run)), journal, ranks)


def _commit_block(
    judge: Task[Judged], journal: BlockJournal[Judged], block: range, on_frame: Callable[[], None]
) -> tuple[range, bool]:
    """Judges and commits a block unless the journal has it. Returns the block, and whether it had to be judged."""
    if (earlier := journal.find(block)) is None:
        journal.commit(judge(block, on_frame))
        return block, True
    if journal.lacks_frames(block):
        journal.commit(earlier)
    for _ in block:
        on_frame()
    return block, False


def _fill_holes(holes: list[Hole], blocks: list[range], journal: BlockJournal[Any], ranks: Ranks) -> None:
    """Has each rank copy the saved frames of its own blocks into their places."""
    count, starts = min(ranks.size, len(blocks)), [block.start for block in blocks]
    shares: list[dict[range, list[Hole]]] = [defaultdict(list) for _ in range(count)]
    for hole in holes:
        number = bisect_right(starts, hole.chunk.frame) - 1
        shares[number % count][blocks[number]].append(hole._replace(path=hole.path.absolute()))
    list(ranks.map_blocks([partial(_fill_block, journal, share) for share in shares], blocks, lambda _: None))


def _fill_block(
    journal: BlockJournal[Any], holes: dict[range, list[Hole]], block: range, _on_frame: Callable[[], None]
) -> None:
    for path, own in groupby(sorted(holes.get(block, ()), key=lambda hole: hole[:2]), lambda hole: hole.path):
        with path.open("r+b") as file:
            for hole in own:
                file.seek(hole.offset)
                file.write(journal.chunk(block, hole.chunk))
            file.flush()
            os.fsync(file.fileno())
    journal.release_pixels(block)
