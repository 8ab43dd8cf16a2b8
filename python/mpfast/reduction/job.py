"""Does the job of `mpfast reduce`: plans each file, copies and compares it, and lists what the copy replaces."""

import hashlib
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import mpfast
from mpfast.errors import InputError, cause
from mpfast.readers import InputOptions, Run
from mpfast.readers.dropped import was_dropped
from mpfast.readers.source import Events
from mpfast.reduction.checking import MEGABYTE, check_copy, intact_record
from mpfast.reduction.file_copy import NOT_COPIED, UNFINISHED, CopiedFile, FileCopier, earlier_attempts
from mpfast.reduction.plan import (
    FileFrames,
    FilePlan,
    FrameLocator,
    RunFiles,
    frames_left_behind,
    is_image_file,
)
from mpfast.reduction.publishing import FramesLeft, copy_results, publish, write_frame_lists
from mpfast.reduction.selection import SearchedFile, searched_files
from mpfast.reduction.sharing import Workforce
from mpfast.results.folder import LOCK, SUMMARY, locked, sync
from mpfast.results.inputs import FileStatus
from mpfast.results.reduced_copy import (
    CHECKSUMS,
    COPY_VERSION,
    DROPPED_TABLE,
    KEPT_LIST,
    REPLACED,
    name_in_copy,
    point_to_copy,
    read_copy,
)
from mpfast.results.stored import StoredResults
from mpfast.results.table import check_listable
from mpfast.runs.pool import count_cores
from mpfast.runs.ranks import Ranks

STEPS_OF_OPENING, STEPS_OF_A_FRAME = 2, 0.02  # in megabytes that could be copied meanwhile
NEEDED_BY = "it is named by {}, whose copy could not be made to point into the copy"


def reduce_run(
    results: Path | str,
    output: Path | str,
    despite_warnings: bool = False,
    workers: int | None = None,
    progress: bool = False,
    ranks: Ranks | None = None,
) -> dict[str, Any]:
    """Writes the reduced copy of a run's inputs to `output`, or finishes one. Returns what `reduced.json` holds.

    It never changes an input. `workers` is the number of cores to use; `ranks` take their place.
    """
    started, stored, copy = time.perf_counter(), StoredResults(Path(results)), Path(output).absolute()
    _refuse_doubtful(stored, despite_warnings)
    identity = hashlib.sha256((stored.folder / SUMMARY).read_bytes()).hexdigest()
    force = Workforce(count_cores(ranks.size if ranks else workers), ranks)
    with _claimed(copy, identity):
        earlier = intact_record(copy)
        if earlier and not any(map(check_copy(copy, workers, progress, ranks).get, ("problems", "changed_originals"))):
            return earlier
        searched = searched_files(stored)
        files = RunFiles(searched, stored.input_state())
        _begin(copy, identity, files)
        reduction = _Reduction(copy, files, stored.input_options, force, progress)
        plans = reduction.plan(searched)
        copied = reduction.copy_all(plans, {own["original"]: CopiedFile(**own) for own in earlier.get("files", ())})
        left = reduction.open_as_run(searched, copied)
        names = {own.path: name_in_copy(own.path, files.common_folder) for own in searched}
        dropped = write_frame_lists(copy, stored, names, left)
        own_files = [DROPPED_TABLE, KEPT_LIST, *copy_results(copy, stored)]
        for done in copied.values():
            if not FileStatus(*done.status).holds_for(done.original):
                reduction.doubt_with_its_master(done.original, copied, "it changed while it was being copied")
        sizes = {
            "original_bytes": sum(FileStatus(*own.status).bytes for own in copied.values()),
            "replaced_bytes": sum(FileStatus(*own.status).bytes for own in copied.values() if not own.doubt),
            "copy_bytes": sum(
                (copy / name).stat().st_size
                for name in (*own_files, *(n for own in copied.values() for n in own.sha256))
            ),
        }
        record = {
            "format_version": COPY_VERSION,
            "version": mpfast.__version__,
            "results": str(stored.folder.resolve()),
            "results_digest": identity,
            "input_digest": files.state.summary()["digest"],
            "common_folder": str(files.common_folder),
            "why": _why_dropped(stored),
            "ignored_warnings": _warnings(stored),
            "frames": len(stored),
            "dropped_frames": dropped,
            **sizes,
            "seconds": round(time.perf_counter() - started, 3),
            "own_files": own_files,
            "files": [asdict(own) for own in copied.values()],
        }
        publish(copy, record)
    point_to_copy(stored.folder, copy, sizes)
    return record


def _warnings(stored: StoredResults) -> list[str]:
    return list(stored.summary.get("decision_warnings", stored.summary.get("warnings", ())))


def _why_dropped(stored: StoredResults) -> str:
    if stored.is_spi:
        return "mpfast spi called them blank, and they were not drawn for the sample of blanks"
    rule = "a trained model" if stored.summary["model"] else f"the {stored.summary['settings']['rule']} rule"
    return f"they were misses by {rule}, and were not drawn for the audit's sample"


def _refuse_doubtful(stored: StoredResults, despite_warnings: bool) -> None:
    """Refuses results that have no files to reduce, or that ended with a warning about their decisions."""
    if "live" in stored.summary:
        raise InputError(
            f"{stored.folder} is a live run, whose hits.cxi is its record; to reduce files, run `mpfast find`"
        )
    if stored.summary.get("decided_again", {}).get("frames_from"):
        raise InputError(f"{stored.folder} was decided when its raw data had gone, so there is nothing to reduce")
    if (warnings := _warnings(stored)) and not despite_warnings:
        raise InputError(
            f"{stored.folder} ended with a warning about its decisions: {warnings[0]}. "
            "If you have looked into it, pass --despite-warnings"
        )


@contextmanager
def _claimed(copy: Path, identity: str) -> Iterator[None]:
    """Locks the copy's folder. It must be empty, or hold a copy that was begun from the same results."""
    try:
        copy.mkdir(parents=True, exist_ok=True)
        began_by = {path.name for path in (copy / UNFINISHED).glob("*.results")}
        is_ours = f"{identity}.results" in began_by or read_copy(copy).get("results_digest") == identity
        if not is_ours and (began_by or {path.name for path in copy.iterdir()} - {LOCK, UNFINISHED}):
            raise InputError(f"{copy} holds other files, or the copy of other results; choose an empty folder")
    except OSError as error:
        raise InputError(f"{copy}: cannot write the copy there: {cause(error)}") from error
    try:
        with locked(copy):
            yield
    except OSError as error:
        raise OSError(
            f"{copy}: the copy is not finished: {cause(error)}. Give the same command again to go on"
        ) from error


def _begin(copy: Path, identity: str, files: RunFiles) -> None:
    """Marks the copy as unfinished, and removes its claim to replace any file until the work is done."""
    for path in files.data:
        check_listable(path)
        if Path(path).resolve().is_relative_to(copy.resolve()):
            raise InputError(f"{path} is an input, and lies in {copy}; choose another folder")
    (copy / UNFINISHED).mkdir(exist_ok=True)
    (copy / UNFINISHED / f"{identity}.results").touch()
    for stale in copy / REPLACED, copy / CHECKSUMS, *(copy / UNFINISHED).glob("*.draft"):
        stale.unlink(missing_ok=True)
    sync(copy)


@dataclass
class _Reduction:
    copy: Path
    files: RunFiles
    options: InputOptions
    force: Workforce
    progress: bool

    def plan(self, searched: list[SearchedFile]) -> list[FilePlan]:
        """Finds where each frame is stored, and returns a plan for each file of the run."""
        unchanged = [own for own in searched if own.path not in self.files.changed and os.path.exists(own.path)]  # noqa: PTH110
        frames: dict[Path, FileFrames] = defaultdict(FileFrames)
        locate = partial(_without_progress, FrameLocator(self.options, self.files.state.parts))
        for found in self.force.map(locate, unchanged, list(map(_steps_of, unchanged))):
            for path, own in found.items():
                frames[path].merge(own)
        plans = {str(plan.original): plan for plan in self.files.plans(frames)}
        for own in unchanged:
            if (master := plans.get(own.path)) and master.kind == "sls master":
                ports = [plans[part] for part in self.files.parts[own.path] if part in plans]
                master.frames_left = frames_left_behind(master, ports)
        return list(plans.values())

    def copy_all(self, plans: list[FilePlan], earlier: dict[str, CopiedFile]) -> dict[str, CopiedFile]:
        """Copies the files, then those that they link to, and so on. Returns them by their originals."""
        earlier, copied = earlier | earlier_attempts(self.copy), dict[str, CopiedFile]()
        interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
        with tqdm(total=0, unit=" MB", disable=not self.progress, mininterval=interval, smoothing=0.05) as bar:
            while plans:
                steps = [plan.status.bytes / MEGABYTE for plan in plans]
                bar.total += int(sum(steps))
                threads = self.force.threads(steps)
                work = partial(_copy_one, FileCopier(self.copy, self.files.name_of, threads))
                items = [(plan, earlier.get(str(plan.original))) for plan in plans]
                for plan, done in zip(plans, self.force.map(work, items, steps, bar.update, threads), strict=True):
                    copied[done.original] = replace(done, doubt=plan.frames.doubt or done.doubt)
                plans = list(self._linked_plans(copied))
            bar.update(max(bar.total - bar.n, 0))
        self._spread_doubts(copied, {own.original for own in copied.values() if own.doubt.startswith(NOT_COPIED)})
        return copied

    def _linked_plans(self, copied: dict[str, CopiedFile]) -> Iterator[FilePlan]:
        """Yields plans for the files that the copied ones link to, and that have not been copied yet."""
        known, referrers = {Path(path).resolve() for path in copied}, defaultdict(list)
        for done in copied.values():
            for target in set(map(Path, done.links)) - known:
                referrers[target].append(Path(done.original))
        for target, own in sorted(referrers.items()):
            yield from self.files.plan_for_linked(target, own)

    def _spread_doubts(self, copied: dict[str, CopiedFile], failed: set[str]) -> None:
        """Withdraws the files that name a `failed` file, or that it names, from `replaced.lst`.

        A file that could not be rewritten may still point at the originals, and a file that names it needs it.
        """
        for path in failed:
            for target in (self.files.parts.get(path, set()) | set(copied[path].links)) & copied.keys():
                copied[target].doubt = copied[target].doubt or NEEDED_BY.format(path)
        for done in copied.values():
            if needed := sorted(failed.intersection([*done.links, *self.files.parts.get(done.original, ())])):
                done.doubt = done.doubt or f"it names {needed[0]}, which could not be copied and checked"

    def open_as_run(self, searched: list[SearchedFile], copied: dict[str, CopiedFile]) -> dict[str, FramesLeft]:
        """Opens the copy as `find` would, and returns which frames each searched file has lost."""
        items = [(own, self.copy / name_in_copy(own.path, self.files.common_folder)) for own in searched]
        work, left = partial(_without_progress, partial(_frames_left, self.options, self.copy.resolve())), {}
        for own, found in zip(searched, self.force.map(work, items, list(map(_steps_of, searched))), strict=True):
            if isinstance(found, str):
                self.doubt_with_its_master(own.path, copied, found)
            else:
                left[own.path] = found
        return left

    def doubt_with_its_master(self, path: str, copied: dict[str, CopiedFile], why: str) -> None:
        """Withdraws a file from `replaced.lst`, with all that is read together with it."""
        together = ({whole, *parts} for whole, parts in self.files.parts.items() if path == whole or path in parts)
        for own in {path}.union(*together) & copied.keys():
            copied[own].doubt = copied[own].doubt or (why if own == path else f"it is read with {path}, and {why}")


def _steps_of(searched: SearchedFile) -> float:
    """Estimates the work of opening a file and locating its frames, in megabytes that could be copied meanwhile."""
    is_one_frame = len(searched.events) == 1 and not searched.path.lower().endswith((".h5", ".cxi", ".nxs", ".hdf5"))
    return 0 if is_one_frame else STEPS_OF_OPENING + STEPS_OF_A_FRAME * len(searched.events)


def _without_progress(work: Callable[[Any], Any], item: Any, _advance: Callable[[float], None]) -> Any:
    return work(item)


def _copy_one(
    copier: FileCopier, item: tuple[FilePlan, CopiedFile | None], advance: Callable[[float], None]
) -> CopiedFile:
    return copier(*item, lambda count: advance(count / 2 / MEGABYTE))


def _frames_left(options: InputOptions, copy: Path, item: tuple[SearchedFile, Path]) -> FramesLeft | str:
    """Opens the copy of a searched file, and returns its events and which of them were dropped.

    If a frame that was to be kept is missing, or lies outside the copy, it returns what is wrong instead.
    """
    searched, path = item
    if was_dropped(path):
        return Events(), np.ones(1, bool)
    if is_image_file(path):
        return Events.stack(int(searched.events.max()) + 1) if searched.events.any() else Events(), np.zeros(0, bool)
    with Run(options) as run:
        try:
            source = run.open_file(str(path))
            dropped = source.dropped_events()
            for event in searched.events[~searched.droppable & ~searched.unreadable].tolist():
                if dropped[event] or not all(own.file.is_relative_to(copy) for own in source.storage(event)):
                    return f"event {event} is not in the copy"
        except Exception as error:  # a damaged file can make a decoder raise anything
            return f"its copy cannot be opened: {cause(error)}"
        return None if path.is_dir() else source.events, dropped
