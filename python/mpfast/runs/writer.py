"""Writes the results of a run's blocks to its result folder, however the frames came and were decided."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpfast
from mpfast.backends.interface import Backend
from mpfast.backends.options import DeviceOptions
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, FrameSource, Origin
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.decide.verdict import decision_threshold, keeps_margin
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.readers.source import ID_PATHS, full_path
from mpfast.report.digest import Digest, Example
from mpfast.report.examples import ExampleFrames
from mpfast.report.findings import prepare_report, write_report
from mpfast.report.scan import ScanMap, as_places
from mpfast.results import FORMAT_VERSION
from mpfast.results.archive import Archive, Archived
from mpfast.results.cxi import append_rows, create_cxi, create_small, open_hdf5
from mpfast.results.folder import HIT_LIST, PEAKS, REPORT, SUMMARY, TABLE, ResultFolder
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.results.groups import LISTS, Groups
from mpfast.results.holes import Hole
from mpfast.results.learned import LearnedMaps
from mpfast.results.options import OutputOptions
from mpfast.results.peaks import UNFILTERED_GROUP, PeakList
from mpfast.results.positions import append_positions
from mpfast.results.powder import Powder
from mpfast.results.sample import MISS_SAMPLE_RATE, MISS_SAMPLE_SEED
from mpfast.results.sample_name import stated_sample
from mpfast.results.shot_value import ShotValue
from mpfast.results.snapshots import attributes_of, from_snapshot, take_snapshot
from mpfast.results.stored import EVENT_NAMES, options_to_store
from mpfast.results.sums import FrameSum, RunSums
from mpfast.results.table import FrameTable, open_text
from mpfast.results.tally import Reasons, Tally, unmatched_by_blank_run
from mpfast.runs.shot_columns import ShotColumns
from mpfast.support.threads import map_now

FIRST_COLUMNS: dict[str, Callable[[FrameResult], Any]] = {
    "decision": attrgetter("decision"),
    "n_peaks": lambda result: len(result.peaks),
    "score": attrgetter("score"),
    "reason": attrgetter("reason"),
}
LATER_COLUMNS: dict[str, Callable[[FrameResult], Any]] = {  # after a European XFEL run's ids
    "resolution": lambda result: round(result.resolution, 3),
    "ice": lambda result: "" if result.ice is None else int(result.ice),
}

# What a snapshot of the writer holds: these of its attributes, which are made of these classes.
COUNTED = "maps", "tally", "with_ids", "_digest", "_listed", "_archived", "_sums"
COUNTERS = (
    LearnedMaps,
    Tally,
    Reasons,
    Digest,
    Example,
    FrameResult,
    Powder,
    RunSums,
    FrameSum,
    Archived,
    ScanMap,
    ShotValue,
    OutputOptions,
)

SavedFrames = Callable[[BlockResult], Iterator[tuple[int, PackedFrame]]]  # by offset; it may change the block's results


def result_names(save_hits: bool) -> list[str]:
    """Returns the names of the files that every such run writes."""
    return [SUMMARY, TABLE, PEAKS, HIT_LIST, REPORT, *(["hits.cxi", "hits.geom"] if save_hits else [])]


def describe_backend(backend: Backend, why: str, options: DeviceOptions) -> dict[str, Any]:
    """Returns the summary's entries for the backend, and for why it was chosen."""
    device = {"description": backend.description, "why": why, "cross_check": options.cross_check}
    return {"backend": backend.name, "device": device}


def describe_decisions(
    settings: Settings, model: Model | None, save_hits: bool, output: OutputOptions | None = None
) -> dict[str, Any]:
    """Returns the summary's entries for how frames are decided and written."""
    return {
        "settings": asdict(replace(settings, keep_margin=keeps_margin(settings, model)))
        | {"block_frames": BLOCK_FRAMES, "save_hits": save_hits},
        "decision_threshold": decision_threshold(settings, model),
        "model": model.describe() | {"digest": _digest_of(model)} if model else None,
        "output_options": options_to_store(output or OutputOptions()),
    }


def _digest_of(model: Model) -> str:
    digest = hashlib.sha256(f"{model.classifier} {float(model.threshold)}".encode())
    for name, array in sorted(model.arrays.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()


class ResultWriter:
    """Writes a result folder. Call `write` and then `publish`.

    Before that, set `maps` if they are known, and `threads` if the source can serve several. A source that grows is
    written in parts: call `write` and `report` for each, and then the folder's `publish_part`.

    `decided_by` comes from `describe_decisions`. With `lists_saved`, the event list names the saved frames, since a
    stream's frames exist nowhere else.
    """

    def __init__(
        self,
        source: FrameSource,
        folder: ResultFolder,
        decided_by: dict[str, Any],
        shots: ShotColumns,
        with_ids: bool = False,
        lists_saved: bool = False,
    ) -> None:
        self._source, self.folder, self._decided_by, self.shots = source, folder, decided_by, shots
        self.with_ids, self._lists_saved = with_ids, lists_saved
        self._lists_twice = decided_by["settings"]["save_hits"] and not lists_saved
        self.maps, self.threads = LearnedMaps(), 1
        self.place_of: Callable[[int], Origin | None] = source.origin  # where a frame is now, for the event list
        self.start_again()

    def start_again(self) -> None:
        """Drops all that was written and learned."""
        for part in self.folder, self.maps, self.shots.scan:
            part.clear()
        self._digest, self.tally, self._listed = self._new_digest(), Tally(), 0
        lists = list(LISTS)[: 1 + self._lists_twice]
        self._groups = Groups(self.folder, lists) if self.shots.options.group_by else None
        self._archived: Archived | None = None
        self._sums = RunSums()

    def snapshot(self) -> Any:
        """Returns all that it has counted, from which another writer can go on after the next commit."""
        own = {name: getattr(self, name) for name in COUNTED}
        shots = attributes_of(self.shots, but=["_values"])
        groups = self._groups and attributes_of(self._groups, but=["_folder", "_lines"])
        return take_snapshot([own, shots, groups, self.folder.names], COUNTERS)

    def restore(self, snapshot: Any) -> None:
        """Goes on from another writer's `snapshot`."""
        *attributes, self.folder.names = from_snapshot(snapshot, COUNTERS)
        self.folder.published = set(self.folder.names)
        for owner, stored in zip((self, self.shots, self._groups), attributes, strict=True):
            if owner is not None:
                vars(owner).update(stored)

    def examples(self) -> tuple[list[int], list[int]]:
        """Returns the frames that may be read again: those that stand for each shape, and those that are pictured."""
        digest = self._digest
        first = [index for indices in digest.first_frames.values() for index in indices[:2]]
        return first, [example.frame for example in (*digest.weakest_hits, *digest.strongest_misses)]

    def write(
        self,
        blocks: Iterable[BlockResult],
        saved_frames: SavedFrames | None,
        holes: list[Hole] | None = None,
        last: bool = True,
    ) -> None:
        """Adds the blocks to the result files. Unless they are the `last`, more may follow after a commit."""
        folder, options, regions = self.folder, self.shots.options, self._decided_by["settings"]["regions"]
        last_readable, is_first = None, TABLE not in folder.published
        if is_first:
            self._digest = self._new_digest()
        for part in self._digest, self.shots.scan:
            part.grow(len(self._source))
        self._archived = self._archived or (Archived() if saved_frames else None)
        with ExitStack() as files:
            rows, self._hit_list = (
                files.enter_context(open_text(folder.stage_more(name))) for name in (TABLE, HIT_LIST)
            )
            later = *LATER_COLUMNS, *["group"] * bool(self._groups)
            table = FrameTable(rows, tuple(FIRST_COLUMNS), self.with_ids, later, heading=is_first)
            peak_file = files.enter_context(
                create_cxi(folder.stage(PEAKS))
                if is_first
                else open_hdf5(files.enter_context(folder.patching(PEAKS)), "r+")
            )
            peaks = PeakList(peak_file, regions, threads=self.threads)
            archive = Archive(folder, regions, self.maps, files, holes, self._archived)
            unfiltered = PeakList(peak_file, regions, UNFILTERED_GROUP) if options.limits_peaks else None
            columns = (FIRST_COLUMNS | LATER_COLUMNS).values()
            for judged in blocks:
                self.learn_from(judged)
                origins = list(map(self._source.origin, judged.block))
                values, axes = self.shots.read(judged.block, origins)
                groups = list(map(self._groups.group_of, values)) if self._groups else [""] * len(origins)
                saved = self._save(judged, saved_frames, archive, groups) if saved_frames else set()
                self._sums.add(judged, self._source, saved if self._lists_saved else None)
                listed = list(map(options.listed, judged.frames)) if unfiltered else judged.frames
                for index, origin, result, group in zip(judged.block, origins, listed, groups, strict=True):
                    table.add(origin, *[column(result) for column in columns], *[group] * bool(self._groups))
                    peaks.add(result)
                    self.tally.add(result)
                    last_readable = index if result.readable else last_readable
                    # CrystFEL cannot read a run folder.
                    if result.kept and result.readable and not self._lists_saved:
                        place = self.place_of(index)
                        if place and not place.ids:
                            self._list(place.file, place.crystfel_event, group)
                if unfiltered:
                    unfiltered.extend(judged.frames)
                if self._groups:
                    self._groups.count(groups, listed)
                append_rows(peak_file, self._identifiers(origins))
                self._digest.add(judged.block, listed)
                self.shots.scan.add(judged.block, listed, axes, bool(self._decided_by["model"]))
                if axes:
                    append_positions(peak_file, judged.block, as_places(axes), self.shots.scan.names)
            for own in filter(None, (peaks, unfiltered)):
                own.flush()
            if last:
                self.maps.write(peak_file)
            for example in (last_readable, *self.examples()[0]) if last and saved_frames else ():
                if not archive.files and example is not None:
                    with suppress(UnreadableFrame):  # a stack of no frames, for scripts that expect the file
                        archive.file_for(pack(self._source.read(example), options.deflate))
            archive.finish()

    def learn_from(self, judged: BlockResult) -> None:
        """Takes in what a block learned, its notes and its device's counters, but not its frames."""
        self.tally.add_device(judged.counters, judged.failure)
        for learned in judged.learned:
            self.tally.learn(learned)
            self.maps.learn(learned)
        for note in judged.notes:
            self.tally.note(note)

    def publish(self, about: dict[str, Any]) -> dict[str, Any]:
        """Adds the mask, the powder pattern, the report and the summary, with `about`; and moves all the files in."""
        frames = ExampleFrames(self._source, self._digest, self.threads)
        summary = self._summary({"sample": stated_sample(about["inputs"][0])} | about, self._write_maps(frames))
        self._write_report(summary, frames)
        return self.folder.publish_with(summary)

    def report(self, about: dict[str, Any]) -> None:
        """Stages the report on the frames that have been written so far."""
        self._write_report(self._summary(about, []), ExampleFrames(self._source, self._digest, self.threads))

    def _new_digest(self) -> Digest:
        return Digest(len(self._source), self._decided_by["decision_threshold"], bool(self._decided_by["model"]))

    def _summary(self, about: dict[str, Any], masks: list[dict[str, Any]]) -> dict[str, Any]:
        counts = self.tally.summary()
        summary = {"format_version": FORMAT_VERSION, "version": mpfast.__version__, **counts, "listed": self._listed}
        summary["median_resolution"] = self._digest.median_resolution()
        summary |= {"masks": masks} | ({"groups": self._groups.summary()} if self._groups else {})
        if self._archived:
            summary["saved"] = self._archived.files
            summary["miss_sample"] = {"rate": MISS_SAMPLE_RATE, "seed": MISS_SAMPLE_SEED}
        summary |= self._decided_by | about | {"device": counts["device"] | about["device"]}
        summary["decision_warnings"] = [*summary["warnings"], *unmatched_by_blank_run(summary)]
        summary["warnings"] = summary["decision_warnings"].copy()
        summary["warnings"] += filter(
            None, [self.shots.problem or self.shots.scan.warning(), self._groups and self._groups.warning()]
        )
        return summary

    def _write_report(self, summary: dict[str, Any], frames: ExampleFrames) -> None:
        if len(self._source):
            saved_bytes = sum(self.folder.size_of(file["file"]) for file in summary.get("saved", ()))
            path = self.folder.stage(REPORT)
            write_report(path, summary, self._digest, self.maps, frames, self.shots.scan, saved_bytes)

    def _write_maps(self, frames: ExampleFrames) -> list[dict[str, Any]]:
        """Writes a mask and a powder file for each shape of frame, the commonest first, and returns their names."""
        written = []
        for shape, powder in self._digest.commonest():
            if examples := frames.like(shape):
                mask, pattern = self.folder.free_name("mask", ".h5"), self.folder.free_name("powder", ".h5")
                jobs: list[Callable[[], None]] = [
                    partial(self._write_powder, self.folder.stage(pattern), powder, examples[0]),
                    prepare_report,
                    partial(self.maps.write_mask, self.folder.stage(mask), examples),
                ]
                map_now(lambda job: job(), jobs, self.threads)
                written.append({"shape": list(map(int, shape)), "file": mask, "powder": pattern})
        return written

    def _write_powder(self, path: Path, powder: Powder, example: Frame) -> None:
        with create_small(path) as file:
            powder.write(file, example)
            self._sums.write(file, example.detector.shape)

    def _save(self, judged: BlockResult, frames: SavedFrames, archive: Archive, groups: list[str]) -> set[int]:
        """Saves a block's frames, and returns their offsets in it."""
        saved = set[int]()  # a stream's further channels follow the one that was judged
        for offset, frame in frames(judged):
            file, index, result = archive.file_for(frame), judged.block[offset], judged.frames[offset]
            if result.kept and offset not in saved and (self._lists_saved or self._groups):
                saved_as = full_path(self.folder.path / file.counts["file"]), f"//{len(file.frames)}"
                self._list(*saved_as, groups[offset], second=self._lists_twice)
            file.add(self._source, index, self.shots.options.listed(result), frame)
            saved.add(offset)
        return saved

    def _list(self, file: str, event: str | None, group: str, second: bool = False) -> None:
        line = f"{file} {event}\n" if event else f"{file}\n"
        if not second:
            self._listed += 1
            self._hit_list.write(line)
        if self._groups:
            self._groups.add_line(group, list(LISTS)[second], line)

    def _identifiers(self, origins: list[Origin]) -> dict[str, NDArray[Any]]:
        ids = np.array([origin.ids or (-1,) * len(ID_PATHS) for origin in origins], np.int64).T
        unusual = (origin.crystfel_event if origin.crystfel_event != f"//{origin.event}" else "" for origin in origins)
        names = np.array([os.fsencode(name or "") for name in unusual], object)
        return {EVENT_NAMES: names} | dict(zip(ID_PATHS if self.with_ids else (), ids, strict=False))
