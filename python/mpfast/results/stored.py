"""Reads a finished result folder back."""

import csv
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.frame import FrameSource, Origin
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
from mpfast.results.folder import INPUTS, PEAKS, SUMMARY, TABLE
from mpfast.results.frame_stack import ORIGIN
from mpfast.results.inputs import InputState
from mpfast.results.learned import LearnedMaps
from mpfast.results.options import OutputOptions
from mpfast.results.peaks import MEASURES, PEAK_GROUP, UNFILTERED_GROUP, read_columns, read_peaks
from mpfast.results.reduced_copy import RESULTS, is_copy
from mpfast.results.sample import MISS_SAMPLE_RATE, weights_of
from mpfast.results.table import ID_COLUMNS

EVENT_NAMES = f"{ORIGIN}/crystfel_event"
ALWAYS_STORED = ("nPeaks", "decision", "score", "descriptor", "statistics", "doubtful", "doubt")  # since release 0.1.0


class StoredResults:
    """Reads what the results of `find`, `live` and `spi` have in common. A reduced copy stands for the results in it.

    It can be pickled. It raises `InputError` for whatever is missing or damaged.
    """

    def __init__(self, folder: Path) -> None:
        folder = self.folder = folder / RESULTS if is_copy(folder) else folder
        if not (folder / SUMMARY).is_file():
            raise InputError(f"{folder} is not a finished result folder: it has no {SUMMARY}")
        with self.reading(SUMMARY) as path:
            summary = self.summary = json.loads(path.read_bytes())
            if (version := summary["format_version"]) != FORMAT_VERSION:
                raise InputError(f"{folder} has result format {version}, but this mpfast reads {FORMAT_VERSION}")
            self.is_spi = "input" in summary
            self._inputs = list(map(Path, [summary["input"]] if self.is_spi else summary["inputs"]))
            self.input_options = stored_options(
                summary["options"]["images"] if self.is_spi else summary["input_options"]
            )
            self._state = summary.get("input_state") if self.is_spi else summary["input_state"]

    def __len__(self) -> int:
        return int(self.summary["frames"])

    def open_run(self) -> Run:
        """Opens the inputs, or raises `InputError` unless they are all as they were."""
        if "live" in self.summary:
            raise InputError(f"{self.folder} is a live run, and the frames that it saved are gone")
        changed = f"the inputs have changed since {self.folder} was made; run `mpfast find` again"
        try:
            run = open_run(self._inputs, self.input_options)
        except InputError as error:
            raise InputError(f"{changed} ({error})") from error
        with run:  # it opens its files again when they are read
            now = InputState(run.files, run.parts())
            if not self._state:
                raise InputError(f"{self.folder} does not record the state of its input; search it again")
            if (files := now.summary()["files"]) != self._state["files"]:
                raise InputError(f"{changed} (files found: {files:,}, but {self._state['files']:,} then)")
            if now.summary() != self._state or len(run) != len(self):
                raise InputError(f"{changed} (the last to change was {now.last_changed()})")
        return run

    def input_state(self) -> InputState:
        """Returns the inputs as they were searched. Releases before 0.3.0 can tell only that all are unchanged."""
        if INPUTS not in self.summary.get("files", ()):
            with self.open_run() as run:
                return InputState(run.files, run.parts())
        with self.reading(INPUTS) as path:
            if (state := InputState.read(path)).summary() != self._state:
                raise ValueError(f"it does not agree with {SUMMARY}")
            return state

    def rows(self) -> Iterator[dict[str, str]]:
        """Yields the rows of `frames.csv`."""
        with (
            self.reading(TABLE) as path,
            path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
        ):
            for _, row in zip(range(len(self)), csv.DictReader(file), strict=True):
                if not row["file"] or int(row["event"]) < -1 or not row["decision"]:
                    raise ValueError("a row is incomplete")
                yield row

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Yields the path of one of its files. An error within is put down to that file."""
        try:
            yield self.folder / name
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{self.folder / name} is not as mpfast wrote it: {error}") from error


class StoredRun(StoredResults):
    """Reads the results of `find`, `live` or `decide`."""

    def __init__(self, folder: Path, frames_from: Sequence[Path] = ()) -> None:
        """`frames_from` are the files or folders to which its saved frames or its reduced copy have moved."""
        super().__init__(folder)
        self.frames_from = frames_from
        summary = self.summary
        with self.reading(SUMMARY):
            self.settings = Settings.from_stored(summary["settings"])
            self.output_options = OutputOptions.from_stored(summary.get("output_options", {}))
            self._score_decimals = score_decimals(summary)
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            if any(len(file[PEAK_GROUP][name]) != summary["frames"] for name in ALWAYS_STORED):
                raise ValueError("it has another number of frames")
            self.maps, self.has_sizes = LearnedMaps.read(file), MEASURES["sizes"] in file[PEAK_GROUP]

    def results(self, frames: range) -> list[FrameResult]:
        """Returns the results of some frames. An unreadable frame's reason is left empty, as only `table` has it."""
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            return read_results(file, frames, self._score_decimals)

    def grounds(self) -> Grounds:
        """Returns what each frame was decided on, without reading any peaks."""
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            group = file[PEAK_GROUP]
            columns = {
                name: group[name][:] if name in group else np.full(len(self), getattr(FrameResult, name))
                for name in Grounds._fields
            }
        return Grounds(**columns | {"doubtful": columns["doubtful"].astype(bool)})

    def verdicts(self) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        """Returns whether each frame is kept, and its score."""
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            group = file[PEAK_GROUP]
            return group["decision"][:] != b"miss", group["score"][:].astype(np.float64).round(self._score_decimals)

    def readable(self) -> NDArray[np.bool_]:
        """Returns whether each frame could be read."""
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            return np.asarray(file[PEAK_GROUP]["frame_height"][:] > 0)

    def sample_weights(self) -> NDArray[np.float64]:
        """Returns how many frames each one of the audit's sample stands for: 1 if it is kept, and 0 if it is not in it.

        The saved frames are the sample if they are there. Otherwise it is drawn as saving would draw it.
        """
        saved, weights = dict(self.saved_frames()), np.zeros(len(self))
        for name, numbers in saved.items():
            with self.reading(name) as path, h5py.File(path) as file:
                weights[numbers] = saved_weights(file)
        if len(saved) == len(self.summary.get("saved", ())) > 0:
            return weights
        if "live" in self.summary or self.summary.get("decided_again", {}).get("frames_from"):
            raise InputError(f"the saved frames of {self.folder} are gone, and with them the record of the sample")
        kept, scores = self.verdicts()
        for block in cut_blocks(len(self)):
            rows = slice(block.start, block.stop)
            weights[rows] = weights_of(block, kept[rows], scores[rows], self.summary).astype(np.float32)  # as saved
        return weights

    def table(self, run: FrameSource | None = None) -> Iterator[tuple[Origin, str, str]]:
        """Yields each frame's origin, decision and reason. If a `run` is given, the rows must still be its frames."""
        names = chain.from_iterable(map(self._event_names, cut_blocks(len(self))))
        with self.reading(TABLE):
            for index, (row, name) in enumerate(zip(self.rows(), names, strict=True)):
                ids: Any = tuple(int(row[own]) for own in ID_COLUMNS) if row.get(ID_COLUMNS[0]) else None
                origin = Origin(row["file"], int(row["event"]), os.fsdecode(name) or None, ids)
                if run and origin[:2] != run.origin(index)[:2]:
                    raise ValueError("its rows are not the run's frames in order")
                yield origin, row["decision"], row["reason"]

    def _event_names(self, frames: range) -> list[bytes]:
        with self.reading(PEAKS) as path, h5py.File(path) as file:
            return list(file[EVENT_NAMES][frames.start : frames.stop]) if EVENT_NAMES in file else [b""] * len(frames)

    def saved_frames(self) -> Iterator[tuple[str, list[int]]]:
        """Yields each file of saved frames that is still there, with the number of each of its frames in the run."""
        for name in (saved["file"] for saved in self.summary.get("saved", ())):
            moved = (place / name if place.is_dir() else place for place in self.frames_from)
            with self.reading(name) as own:
                for path in filter(h5py.is_hdf5, (own, *moved)):
                    with h5py.File(path) as file:
                        if path is own or self._is_saved_as(name, file):
                            yield str(path.resolve()), file[f"{ORIGIN}/frame"][:].tolist()
                            break

    def _is_saved_as(self, name: str, file: h5py.File) -> bool:
        """Tells whether a file that has moved is this one of the run's, by its frames' number and decisions."""
        counts, rows = next(own for own in self.summary["saved"] if own["file"] == name), file[f"{ORIGIN}/frame"][:]
        if len(rows) != counts["kept"] + counts["sampled_misses"] or rows.max(initial=0) >= len(self):
            return False
        scores = file[f"{PEAK_GROUP}/score"][:].astype(np.float64).round(self._score_decimals)
        return bool(np.array_equal(scores, self.verdicts()[1][rows], equal_nan=True))


def score_decimals(summary: dict[str, Any]) -> int:
    """Returns the digits to which a run's scores were rounded before they were stored as 32-bit floats."""
    return SCORE_DECIMALS if summary["model"] else 2


def read_results(file: h5py.File, frames: range, decimals: int) -> list[FrameResult]:
    """Returns the results of some frames from `peaks.h5`, with all their peaks."""
    columns = read_columns(file[PEAK_GROUP], slice(frames.start, frames.stop))
    columns["score"] = [round(score, decimals) for score in columns["score"]]
    columns["readable"] = [height > 0 for height, _ in columns["shape"]]
    peaks = read_peaks(file[UNFILTERED_GROUP if UNFILTERED_GROUP in file else PEAK_GROUP], frames)
    return list(map(with_reason, from_columns(columns | peaks)))


def saved_weights(file: h5py.File) -> NDArray[Any]:
    """Returns how many frames each one in `hits.cxi` stands for. Release 0.1.0 sampled the misses evenly."""
    if SAMPLE_WEIGHT in file:
        return np.asarray(file[SAMPLE_WEIGHT][:])
    return np.where(file[SAMPLED_MISS][:], 1 / MISS_SAMPLE_RATE, 1)


def options_to_store(options: Any) -> dict[str, Any]:
    """Returns a dataclass of options as JSON values. JSON has no infinity, so an infinite limit becomes text."""
    return dict(json.loads(json.dumps(asdict(options), default=full_path), parse_constant=str))


def stored_options(stored: dict[str, Any]) -> InputOptions:
    """Makes the input options again from what `options_to_store` returned."""
    pairs = {
        name: tuple(map(float, value)) for name in ("beam_centre", "resolution", "radius") if (value := stored[name])
    }
    paths = {name: Path(stored[name]) for name in ("geometry", "mask") if stored[name]}
    options: dict[str, Any] = stored | pairs | paths
    return InputOptions(**options)
