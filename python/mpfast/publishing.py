"""From the outcomes of a run's blocks to its result folder, however the frames were decided."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

import mpfast
from mpfast.errors import UnreadableFrame
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.model import Model
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.verdict import decision_threshold, keeps_margin
from mpfast.readers import Run
from mpfast.readers.source import ID_PATHS
from mpfast.report.digest import Digest
from mpfast.report.findings import write_report
from mpfast.results import FORMAT_VERSION, archive
from mpfast.results.folder import HIT_LIST, PEAKS, REPORT, SUMMARY, TABLE, ResultFolder, claim_folder
from mpfast.results.journal import Outcome as Outcome
from mpfast.results.learned import LearnedMaps
from mpfast.results.lists import FrameLists, check_listable, full_path, open_text, sources_of
from mpfast.results.peaks import PeakList, create_cxi
from mpfast.results.pool import Task, map_blocks
from mpfast.results.ranks import Ranks
from mpfast.results.spool import Spool
from mpfast.results.stored import FRAME_COLUMNS, frame_values
from mpfast.results.tally import Tally

Done = TypeVar("Done")


@contextmanager
def work_through(
    tasks: Sequence[Task[Done]], blocks: list[range], progress: bool, ranks: Ranks | None = None
) -> Iterator[Iterator[Done]]:
    """What each block gives: in order from a local worker for each task, or in any order from `ranks`."""
    interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
    with (
        tqdm(total=blocks[-1].stop, unit=" frames", disable=not progress, mininterval=interval, smoothing=0.05) as bar,
        closing((ranks.map_blocks if ranks else map_blocks)(tasks, blocks, bar.update)) as outcomes,
    ):
        yield outcomes


def describe_decisions(settings: Settings, model: Model | None, save_hits: bool) -> dict[str, Any]:
    return {
        "settings": asdict(replace(settings, keep_margin=keeps_margin(settings, model)))
        | {"block_frames": BLOCK_FRAMES, "save_hits": save_hits},
        "decision_threshold": decision_threshold(settings, model),
        "model": model.describe() | {"digest": _digest_of(model)} if model else None,
    }


def _digest_of(model: Model) -> str:
    digest = hashlib.sha256(f"{model.classifier} {float(model.threshold)}".encode())
    for name, array in sorted(model.arrays.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()


@contextmanager
def open_publisher(run: Run, output: Path, save_hits: bool, overwrite: bool) -> Iterator["Publisher"]:
    for file in run.files:
        check_listable(full_path(file))
    names = [SUMMARY, TABLE, PEAKS, HIT_LIST, REPORT, *(["hits.cxi", "hits.geom"] if save_hits else [])]
    with claim_folder(output, names, run.files, overwrite) as folder:
        yield Publisher(run, folder, Spool(run, folder.staging) if save_hits else None)


class Publisher:
    """Call `write`, then `publish`. Whoever works on a block fills the `spool`, if there is one."""

    def __init__(self, run: Run, folder: ResultFolder, spool: Spool | None) -> None:
        self._run, self.folder, self.spool = run, folder, spool
        self._digest: Digest
        self.maps = LearnedMaps()

    def write(self, outcomes: Iterable[Outcome], decided_by: dict[str, Any]) -> dict[str, Any]:
        """Writes the frames' files, and returns the start of the summary. `decided_by` is `describe_decisions`."""
        tally, folder, regions = Tally(), self.folder, decided_by["settings"]["regions"]
        self._digest = Digest(len(self._run), decided_by["decision_threshold"], by_model=bool(decided_by["model"]))
        with ExitStack() as files:
            id_columns = [(path, "i8") for path in ID_PATHS if self._run.xfel_runs]
            table, hit_list = (files.enter_context(open_text(folder.stage(name))) for name in (TABLE, HIT_LIST))
            lists = FrameLists(table, hit_list, with_ids=bool(id_columns))
            peak_file = files.enter_context(create_cxi(folder.stage(PEAKS)))
            peaks = PeakList(peak_file, regions, [*FRAME_COLUMNS, *id_columns])
            saved = archive.Archive(folder, regions, files)
            last_readable = None
            for outcome in outcomes:
                block, results = outcome.block, outcome.judged.frames
                sources = list(sources_of(self._run, block))
                for index, source, result in zip(block, sources, results, strict=True):
                    lists.add(source, result)
                    peaks.add(result, *frame_values(result), *(source.ids or [-1] * len(id_columns)))
                    tally.add(result)
                    last_readable = index if result.readable else last_readable
                self._digest.add(block, results)
                self._take_lessons(outcome, tally)
                for offset, frame in self.spool.take(block) if self.spool else ():
                    saved.stack_for(frame.layout).add(block[offset], sources[offset], results[offset], frame)
            peaks.flush()
            self.maps.write(peak_file)
            # A stack of no frames, for scripts that expect the file.
            if self.spool and not saved.files and last_readable is not None:
                with suppress(UnreadableFrame):
                    saved.stack_for(self.spool.pack(last_readable).layout)
            saved.finish()
        sample = {"rate": archive.MISS_SAMPLE_RATE, "seed": archive.MISS_SAMPLE_SEED}
        counts = tally.summary() | {"listed": lists.listed}
        counts |= {"saved": saved.files, "miss_sample": sample} if self.spool else {}
        return {"format_version": FORMAT_VERSION, "version": mpfast.__version__, **counts, **decided_by}

    def publish(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Adds the report, and moves all the files in."""
        folder = self.folder
        saved_bytes = sum(folder.size(file["file"]) for file in summary.get("saved", ()))
        write_report(folder.stage(REPORT), summary, self._digest, self.maps, self._run, saved_bytes)
        return folder.publish_with(summary)

    def _take_lessons(self, outcome: Outcome, tally: Tally) -> None:
        tally.add_device(outcome.counters, outcome.failure)
        for learned in outcome.judged.learned:
            tally.learn(learned)
            self.maps.add(learned)
        for note in outcome.notes:
            tally.note(note)
