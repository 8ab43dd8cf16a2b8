"""From the results of a run's blocks to its result folder, however the frames came and were decided."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from operator import attrgetter
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

import mpfast
from mpfast.backends.interface import Backend
from mpfast.backends.options import DeviceOptions
from mpfast.errors import UnreadableFrame
from mpfast.frame import FrameSource, Origin
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.model import Model
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.verdict import decision_threshold, keeps_margin
from mpfast.readers.source import ID_PATHS, full_path
from mpfast.report.digest import Digest
from mpfast.report.findings import write_report
from mpfast.results import FORMAT_VERSION
from mpfast.results.archive import MISS_SAMPLE_RATE, MISS_SAMPLE_SEED, Archive, PackedFrame, pack
from mpfast.results.cxi import append_rows, create_cxi
from mpfast.results.folder import HIT_LIST, PEAKS, REPORT, SUMMARY, TABLE, ResultFolder
from mpfast.results.learned import LearnedMaps
from mpfast.results.peaks import PeakList
from mpfast.results.stored import EVENT_NAMES
from mpfast.results.table import FrameTable, open_text
from mpfast.results.tally import Tally

TABLE_COLUMNS: dict[str, Callable[[FrameResult], Any]] = {
    "decision": attrgetter("decision"),
    "n_peaks": lambda result: len(result.peaks),
    "score": attrgetter("score"),
    "reason": attrgetter("reason"),
}

SavedFrames = Callable[[BlockResult], Iterator[tuple[int, PackedFrame]]]  # by offset; it may change the block's results


def result_names(save_hits: bool) -> list[str]:
    return [SUMMARY, TABLE, PEAKS, HIT_LIST, REPORT, *(["hits.cxi", "hits.geom"] if save_hits else [])]


def describe_backend(backend: Backend, why: str, options: DeviceOptions) -> dict[str, Any]:
    device = {"description": backend.description, "why": why, "cross_check": options.cross_check}
    return {"backend": backend.name, "device": device}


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


class ResultWriter:
    """Call `write`, then `publish`. `decided_by` is `describe_decisions`.

    With `lists_saved`, the event list names the saved frames, since a stream's exist nowhere else.
    """

    def __init__(
        self,
        source: FrameSource,
        folder: ResultFolder,
        decided_by: dict[str, Any],
        with_ids: bool = False,
        lists_saved: bool = False,
    ) -> None:
        self._source, self.folder, self._decided_by = source, folder, decided_by
        self._with_ids, self._lists_saved, self._listed = with_ids, lists_saved, 0
        self._digest = Digest(len(source), decided_by["decision_threshold"], by_model=bool(decided_by["model"]))
        self.tally, self.maps = Tally(), LearnedMaps()
        self._saved: dict[str, Any] = {}

    def write(self, blocks: Iterable[BlockResult], saved_frames: SavedFrames | None) -> None:
        folder, regions, last_readable = self.folder, self._decided_by["settings"]["regions"], None
        with ExitStack() as files:
            rows, hit_list = (files.enter_context(open_text(folder.stage(name))) for name in (TABLE, HIT_LIST))
            table = FrameTable(rows, tuple(TABLE_COLUMNS), self._with_ids)
            peak_file = files.enter_context(create_cxi(folder.stage(PEAKS)))
            peaks, archive = PeakList(peak_file, regions), Archive(folder, regions, files)
            for judged in blocks:
                origins = list(map(self._source.origin, judged.block))
                if saved_frames:
                    self._save(judged, saved_frames, archive, hit_list)
                for index, origin, result in zip(judged.block, origins, judged.frames, strict=True):
                    table.add(origin, *(column(result) for column in TABLE_COLUMNS.values()))
                    peaks.add(result)
                    self.tally.add(result)
                    last_readable = index if result.readable else last_readable
                    # CrystFEL cannot read a run folder.
                    if result.kept and result.readable and not (origin.ids or self._lists_saved):
                        self._list(hit_list, origin.file, origin.crystfel_event)
                append_rows(peak_file, self._identifiers(origins))
                self._digest.add(judged.block, judged.frames)
                self.learn_from(judged)
            peaks.flush()
            self.maps.write(peak_file)
            if saved_frames and not archive.files and last_readable is not None:
                with suppress(UnreadableFrame):  # a stack of no frames, for scripts that expect the file
                    archive.file_for(pack(self._source.read(last_readable)))
            archive.finish()
        if saved_frames:
            self._saved = {"saved": archive.files, "miss_sample": {"rate": MISS_SAMPLE_RATE, "seed": MISS_SAMPLE_SEED}}

    def learn_from(self, judged: BlockResult) -> None:
        self.tally.add_device(judged.counters, judged.failure)
        for learned in judged.learned:
            self.tally.learn(learned)
            self.maps.add(learned)
        for note in judged.notes:
            self.tally.note(note)

    def publish(self, about: dict[str, Any]) -> dict[str, Any]:
        """Adds the summary, with `about`, and the report; and moves all the files in."""
        counts, folder = self.tally.summary(), self.folder
        summary = {"format_version": FORMAT_VERSION, "version": mpfast.__version__, **counts, "listed": self._listed}
        summary |= self._saved | self._decided_by | about | {"device": counts["device"] | about["device"]}
        if len(self._source):
            saved_bytes = sum(folder.size(file["file"]) for file in self._saved.get("saved", ()))
            write_report(folder.stage(REPORT), summary, self._digest, self.maps, self._source, saved_bytes)
        return folder.publish_with(summary)

    def _save(self, judged: BlockResult, frames: SavedFrames, archive: Archive, hit_list: TextIO) -> None:
        before = None  # a stream's further channels follow the one that was judged
        for offset, frame in frames(judged):
            file, index, result = archive.file_for(frame), judged.block[offset], judged.frames[offset]
            if self._lists_saved and result.kept and offset != before:
                self._list(hit_list, full_path(self.folder.path / file.counts["file"]), f"//{len(file.frames)}")
            file.add(index, self._source.origin(index), result, frame)
            before = offset

    def _list(self, hit_list: TextIO, file: str, event: str | None) -> None:
        self._listed += 1
        print(*filter(None, (file, event)), file=hit_list)

    def _identifiers(self, origins: list[Origin]) -> dict[str, NDArray[Any]]:
        ids = np.array([origin.ids or (-1,) * len(ID_PATHS) for origin in origins], np.int64).T
        unusual = (origin.crystfel_event if origin.crystfel_event != f"//{origin.event}" else "" for origin in origins)
        names = np.array([os.fsencode(name or "") for name in unusual], object)
        return {EVENT_NAMES: names} | dict(zip(ID_PATHS if self._with_ids else (), ids, strict=False))
