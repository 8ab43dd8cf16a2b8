"""The result folder of a run on files, which may change while it goes on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.readers import Run
from mpfast.readers.source import full_path
from mpfast.results.archive import PackedFrame
from mpfast.results.folder import claim_folder
from mpfast.results.inputs import InputState
from mpfast.results.table import check_listable
from mpfast.runs.staged_frames import StagedFrames
from mpfast.runs.writer import ResultWriter, result_names


@contextmanager
def open_writer(run: Run, output: Path, decided_by: dict[str, Any], overwrite: bool) -> Iterator[ResultWriter]:
    for file in run.files:
        check_listable(full_path(file))
    with claim_folder(output, result_names(decided_by["settings"]["save_hits"]), run.files, overwrite) as folder:
        yield ResultWriter(run, folder, decided_by, with_ids=bool(run.xfel_runs))


def write_unchanged(
    writer: ResultWriter, run: Run, inputs: InputState, blocks: Iterable[BlockResult], staged: StagedFrames | None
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
        frames = staged.take(judged.block) if staged else ()
        return ((offset, frame) for offset, frame in frames if judged.frames[offset].readable)

    writer.write(map(checked, blocks), saved if staged else None)
