"""What `find` and `decide` share: the blocks of a run on files go to a journal, and from there to the results."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.readers import Run
from mpfast.readers.source import full_path
from mpfast.results.folder import claim_folder
from mpfast.results.frame_stack import PackedFrame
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
    writer: ResultWriter, run: Run, inputs: InputState, blocks: Iterable[BlockResult], journal: Journal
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
        for offset, frame in journal.take_frames(judged.block):
            if judged.frames[offset].readable:
                if not frame.pixels:
                    raise OSError(f"{run.origin(judged.block[offset]).file} could not be read again to be saved")
                yield offset, frame

    writer.write(map(checked, blocks), None if journal.save_from is None else saved)
    if journal.save_from is not None and (later := inputs.changes().keys() - changes.keys()):
        raise OSError(f"{min(later)} changed while its frames were being saved; run again once it is complete")
