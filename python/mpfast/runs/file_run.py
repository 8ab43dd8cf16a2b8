"""What `find` and `decide` share: the blocks of a run on files go to a journal, and from there to the results."""

import os
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.readers import Run
from mpfast.readers.source import full_path
from mpfast.results.folder import claim_folder
from mpfast.results.frame_stack import PackedFrame
from mpfast.results.holes import Hole
from mpfast.results.inputs import InputState
from mpfast.results.options import OutputOptions
from mpfast.results.table import check_listable
from mpfast.runs.journal import Journal
from mpfast.runs.pool import Task, map_blocks
from mpfast.runs.ranks import Ranks
from mpfast.runs.shot_columns import ShotColumns
from mpfast.runs.writer import ResultWriter, result_names


@contextmanager
def open_writer(run: Run, output: Path, decided_by: dict[str, Any], overwrite: bool) -> Iterator[ResultWriter]:
    for file in run.files:
        check_listable(full_path(file))
    shots = ShotColumns(OutputOptions.from_stored(decided_by["output_options"]), len(run), run.shot_values)
    shots.check(run)
    with claim_folder(output, result_names(decided_by["settings"]["save_hits"]), run.files, overwrite) as folder:
        yield ResultWriter(run, folder, decided_by, shots, with_ids=bool(run.xfel_runs))


def commit_blocks(
    judges: Sequence[Task[BlockResult]], blocks: list[range], journal: Journal, progress: bool, ranks: Ranks | None
) -> int:
    """Fills the journal, with a local worker or a rank for each judge. Returns how many frames had to be judged."""
    tasks = [partial(_commit_block, judge, journal) for judge in judges]
    interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
    with (
        tqdm(total=blocks[-1].stop, unit=" frames", disable=not progress, mininterval=interval, smoothing=0.05) as bar,
        closing((ranks.map_blocks if ranks else map_blocks)(tasks, blocks, bar.update)) as counts,
    ):
        return sum(counts)


def _commit_block(judge: Task[BlockResult], journal: Journal, block: range, on_frame: Callable[[], None]) -> int:
    if (earlier := journal.find(block)) is None:
        journal.commit(judge(block, on_frame))
        return len(block)
    if journal.lacks_frames(block):
        journal.commit(earlier)
    for _ in block:
        on_frame()
    return 0


def write_unchanged(
    writer: ResultWriter,
    run: Run,
    inputs: InputState,
    blocks: Iterable[BlockResult],
    journal: Journal,
    ranks: Ranks | None = None,
) -> None:
    """Call it once all frames have been read. Those of an input that has changed meanwhile count as unreadable."""
    changes = inputs.changes()

    def checked(judged: BlockResult) -> BlockResult:
        for offset, result in enumerate(judged.frames if changes else ()):
            if file := changes.get(run.origin(judged.block[offset]).file):
                reason = f"{file} changed while it was being read; run again once it is complete"
                judged.frames[offset] = FrameResult.unjudged(reason, len(result.descriptor), readable=False)
        return judged

    def saved(judged: BlockResult) -> Iterator[tuple[int, PackedFrame]]:
        fetch = partial(journal.chunk, judged.block)
        for offset, frame in journal.frames(judged.block):
            if judged.frames[offset].readable:
                yield offset, frame if ranks else replace(frame, pixels=fetch(frame.pixels), raw=fetch(frame.raw))
        if not ranks:
            journal.release_frames(judged.block)

    holes: list[Hole] = []
    writer.write(map(checked, blocks), None if journal.save_from is None else saved, holes if ranks else None)
    if ranks and holes:
        _fill_holes(holes, cut_blocks(len(run)), journal, ranks)
    if journal.save_from is not None and (later := inputs.changes().keys() - changes.keys()):
        raise OSError(f"{min(later)} changed while its frames were being saved; run again once it is complete")


def _fill_holes(holes: list[Hole], blocks: list[range], journal: Journal, ranks: Ranks) -> None:
    """Each rank copies the saved frames of its own blocks into their places."""
    count, starts = min(ranks.size, len(blocks)), [block.start for block in blocks]
    shares: list[dict[range, list[Hole]]] = [defaultdict(list) for _ in range(count)]
    for hole in holes:
        number = bisect_right(starts, hole.chunk.frame) - 1
        shares[number % count][blocks[number]].append(hole._replace(path=hole.path.absolute()))
    list(ranks.map_blocks([partial(_fill_block, journal, share) for share in shares], blocks, lambda _: None))


def _fill_block(journal: Journal, holes: dict[range, list[Hole]], block: range, _on_frame: Callable[[], None]) -> None:
    for path, own in groupby(sorted(holes.get(block, ()), key=lambda hole: hole[:2]), lambda hole: hole.path):
        with path.open("r+b") as file:
            for hole in own:
                file.seek(hole.offset)
                file.write(journal.chunk(block, hole.chunk))
            file.flush()
            os.fsync(file.fileno())
    journal.release_frames(block)
