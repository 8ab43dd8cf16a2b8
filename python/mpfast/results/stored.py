"""Reads a finished result folder back."""

import csv
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.frame import Origin
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.decide.model import SCORE_DECIMALS
from mpfast.pipeline.decide.verdict import Grounds, with_reason
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions, Run, open_run
from mpfast.readers.source import full_path
from mpfast.results import FORMAT_VERSION
from mpfast.results.archive import SAMPLE_WEIGHT, SAMPLED_MISS
from mpfast.results.columns import from_columns
from mpfast.results.folder import PEAKS, SUMMARY, TABLE
from mpfast.results.frame_stack import ORIGIN
from mpfast.results.inputs import InputState
from mpfast.results.learned import LearnedMaps
from mpfast.results.options import OutputOptions
from mpfast.results.peaks import MEASURES, PEAK_GROUP, UNFILTERED_GROUP, read_columns, read_peaks

EVENT_NAMES = f"{ORIGIN}/crystfel_event"
ALWAYS_STORED = ("nPeaks", "decision", "score", "descriptor", "statistics", "doubtful", "doubt")  # since release 0.1.0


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
            self.output_options = OutputOptions.from_stored(summary.get("output_options", {}))
            self._score_decimals = SCORE_DECIMALS if summary["model"] else 2
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            if any(len(file[PEAK_GROUP][name]) != summary["frames"] for name in ALWAYS_STORED):
                raise ValueError("it has another number of frames")
            self.maps, self.has_sizes = LearnedMaps.read(file), MEASURES["sizes"] in file[PEAK_GROUP]

    def open_run(self) -> Run:
        if "live" in self.summary:
            raise InputError(f"{self.folder} is a live run, whose misses are gone; run `mpfast find` on its hits.cxi")
        changed = f"the inputs have changed since {self.folder} was made; run `mpfast find` again"
        try:
            run = open_run(self._inputs, self._options)
        except InputError as error:
            raise InputError(f"{changed} ({error})") from error
        with run:  # it opens its files again when they are read
            now = InputState(run.files, run.parts())
            if (files := now.summary()["files"]) != self._state["files"]:
                raise InputError(f"{changed} (files found: {files:,}, but {self._state['files']:,} then)")
            if now.summary() != self._state or len(run) != len(self):
                raise InputError(f"{changed} (the last to change was {now.last_changed()})")
        return run

    def __len__(self) -> int:
        return int(self.summary["frames"])

    def results(self, frames: range) -> list[FrameResult]:
        """The reason of an unreadable frame is left empty: `table` has it."""
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            columns = read_columns(file[PEAK_GROUP], slice(frames.start, frames.stop))
            columns["score"] = [round(score, self._score_decimals) for score in columns["score"]]
            columns["readable"] = [height > 0 for height, _ in columns["shape"]]
            peaks = read_peaks(file[UNFILTERED_GROUP if UNFILTERED_GROUP in file else PEAK_GROUP], frames)
            return list(map(with_reason, from_columns(columns | peaks)))

    def grounds(self) -> Grounds:
        """Of all frames, without reading their peaks."""
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            group = file[PEAK_GROUP]
            columns = {
                name: group[name][:] if name in group else np.full(len(self), getattr(FrameResult, name))
                for name in Grounds._fields
            }
        return Grounds(**columns | {"doubtful": columns["doubtful"].astype(bool)})

    def verdicts(self) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Whether each frame is kept, and its score."""
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            group = file[PEAK_GROUP]
            return group["decision"][:] != b"miss", group["score"][:].astype(np.float64).round(self._score_decimals)

    def sample_weights(self) -> NDArray[np.float64]:
        """How many frames each saved one stands for; 0 for the others. Release 0.1.0 sampled misses evenly."""
        weights = np.zeros(len(self))
        for name, rows in self.saved_frames():
            with self._reading(name) as path, h5py.File(path) as file:
                even = np.where(file[SAMPLED_MISS][:], 1 / self.summary["miss_sample"]["rate"], 1)
                weights[rows] = file[SAMPLE_WEIGHT][:] if SAMPLE_WEIGHT in file else even
        return weights

    def table(self, run: Run | None = None) -> Iterator[tuple[Origin, str, str]]:
        """Each frame's origin, decision and reason. The rows must still be the frames of `run`, if that is given."""
        names = chain.from_iterable(map(self._event_names, cut_blocks(len(self))))
        with (
            self._reading(TABLE) as path,
            path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
        ):
            for index, (row, name) in enumerate(zip(csv.DictReader(file), names, strict=True)):
                origin = Origin(row["file"], int(row["event"]), os.fsdecode(name) or None)
                if run and origin[:2] != run.origin(index)[:2]:
                    raise ValueError("its rows are not the run's frames in order")
                yield origin, row["decision"], row["reason"]

    def _event_names(self, frames: range) -> list[bytes]:
        with self._reading(PEAKS) as path, h5py.File(path) as file:
            return list(file[EVENT_NAMES][frames.start : frames.stop]) if EVENT_NAMES in file else [b""] * len(frames)

    def saved_frames(self) -> Iterator[tuple[str, list[int]]]:
        """Each file of saved frames that is still there, with the number of each of its frames in the run."""
        for name in (saved["file"] for saved in self.summary.get("saved", ())):
            with self._reading(name) as path:
                if path.exists():
                    with h5py.File(path) as file:
                        yield str(path.resolve()), file[f"{ORIGIN}/frame"][:].tolist()

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.folder / name
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{self.folder / name} is not as `mpfast find` wrote it: {error}") from error


def options_to_store(options: Any) -> dict[str, Any]:
    """JSON has no infinity, which a limit may be: it is written as text."""
    return dict(json.loads(json.dumps(asdict(options), default=full_path), parse_constant=str))


def stored_options(stored: dict[str, Any]) -> InputOptions:
    pairs = {
        name: tuple(map(float, value)) for name in ("beam_centre", "resolution", "radius") if (value := stored[name])
    }
    paths = {name: Path(stored[name]) for name in ("geometry", "mask") if stored[name]}
    options: dict[str, Any] = stored | pairs | paths
    return InputOptions(**options)
