"""Reads a finished result folder back."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.pipeline.model import SCORE_DECIMALS
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.verdict import with_reason
from mpfast.readers import InputOptions, Run, open_run
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import PEAKS, SUMMARY, TABLE
from mpfast.results.inputs import input_state, last_changed
from mpfast.results.learned import LearnedMaps
from mpfast.results.lists import full_path, sources_of
from mpfast.results.peaks import CHUNK_FRAMES, PEAK_FIELDS, PEAK_GROUP, evidence_in

# What `peaks.h5` needs beside its peak list, to give back a whole `FrameResult`.
FRAME_COLUMNS = (("frame_height", "i4"), ("frame_width", "i4"), ("doubt", "S80"))


def frame_values(result: FrameResult) -> tuple[object, ...]:
    return *result.shape, result.doubt.encode()


class StoredRun:
    """It can be pickled. Whatever is missing or damaged is an `InputError`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / SUMMARY).is_file():
            raise InputError(f"{folder} is not a finished result folder: it has no {SUMMARY}")
        with self._reading(SUMMARY) as path:
            summary = self.summary = json.loads(path.read_bytes())
            if (version := summary["format_version"]) != FORMAT_VERSION:
                raise InputError(f"{folder} has result format {version}, but this mpfast reads {FORMAT_VERSION}")
            self.settings = Settings.from_stored(summary["settings"])
            self._inputs, self._state = list(map(Path, summary["inputs"])), summary["input_state"]
            self._options = stored_options(summary["input_options"])
            self._score_decimals = SCORE_DECIMALS if summary["model"] else 2
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            if len(file[PEAK_GROUP]["nPeaks"]) != summary["frames"]:
                raise ValueError("it has another number of frames")
            self.maps = LearnedMaps.read(file)

    def open_run(self) -> Run:
        if "live" in self.summary:
            raise InputError(f"{self.folder} is a live run, whose misses are gone; run `mpfast find` on its hits.cxi")
        changed = f"the inputs have changed since {self.folder} was made; run `mpfast find` again"
        try:
            run = open_run(self._inputs, self._options)
        except InputError as error:
            raise InputError(f"{changed} ({error})") from error
        with run:  # it opens its files again when they are read
            state = input_state(run)
            if state["files"] != self._state["files"]:
                raise InputError(f"{changed} (files found: {state['files']:,}, but {self._state['files']:,} then)")
            if state != self._state or len(run) != self.summary["frames"]:
                raise InputError(f"{changed} (the last to change was {last_changed(run)})")
        return run

    def results(self, frames: range) -> list[FrameResult]:
        """The reason of an unreadable frame is left empty: `reasons` has it."""
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            group, rows = file[PEAK_GROUP], slice(frames.start, frames.stop)
            evidence, lists = evidence_in(group, rows), list(_peak_lists(group, frames))
            columns = (group[name][rows] for name in ("decision", "score", *dict(FRAME_COLUMNS)))
            results = [
                FrameResult(
                    decision.decode(),
                    lists[row][:2].T,
                    lists[row][2],
                    lists[row][3],
                    evidence.descriptor[row],
                    round(float(score), self._score_decimals),
                    readable=bool(height),
                    statistics=evidence.statistics[row],
                    doubtful=bool(evidence.doubtful[row]),
                    doubt=doubt.decode(),
                    shape=(int(height), int(width)),
                    strong_spots=int(evidence.strong_spots[row]),
                    coverage=float(evidence.coverage[row]),
                )
                for row, (decision, score, height, width, doubt) in enumerate(zip(*columns, strict=True))
            ]
        return list(map(with_reason, results))

    def reasons(self, run: Run) -> Iterator[str]:
        """That column of `frames.csv`, whose rows must still be the run's frames."""
        with (
            self._reading(TABLE) as path,
            path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
        ):
            for row, source in zip(csv.DictReader(file), sources_of(run, range(len(run))), strict=True):
                if (row["file"], int(row["event"])) != (source.file, source.event):
                    raise ValueError("its rows are not the run's frames in order")
                yield row["reason"]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{self.folder / name} is not as `mpfast find` wrote it: {error}") from error


def _peak_lists(group: h5py.Group, frames: range) -> Iterator[NDArray[np.float32]]:
    """For each frame, a row for each of `PEAK_FIELDS`."""
    for start in frames[::CHUNK_FRAMES]:
        band = slice(start, min(start + CHUNK_FRAMES, frames.stop))
        counts = group["nPeaks"][band]
        padded = np.stack([group[name][band, : max(counts.max(), 1)] for name in PEAK_FIELDS], axis=1)
        yield from (peaks[:, :count].copy() for peaks, count in zip(padded, counts, strict=True))


def options_to_store(options: InputOptions) -> dict[str, Any]:
    """JSON has no infinity, which a limit may be: it is written as text."""
    return dict(json.loads(json.dumps(asdict(options), default=full_path), parse_constant=str))


def stored_options(stored: dict[str, Any]) -> InputOptions:
    pairs = {name: tuple(map(float, value)) for name, value in stored.items() if isinstance(value, list)}
    paths = {name: Path(stored[name]) for name in ("geometry", "mask") if stored[name]}
    options: dict[str, Any] = stored | pairs | paths
    return InputOptions(**options)
