"""The finished blocks of a run that is under way, from which it can be resumed.

Whoever judges a block commits it, by renaming a file that is already on the disk. The files hold JSON and plain
arrays under a checksum, so loading one runs no code, and a damaged one is simply made again.
"""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpfast.pipeline.result import BlockResult, FrameResult, Learned
from mpfast.results.folder import STAGING_PREFIX

JOURNAL_VERSION = 1
UNFINISHED = ".mpfast-unfinished"
RECORD = "run.json"
DRAFT = ".draft"
DAMAGE = (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError)

PEAK_ARRAYS = ("peaks", "intensities", "snr")
FRAME_ARRAYS = ("descriptor", "statistics")
# New values go last: a row from an earlier release is shorter.
FRAME_VALUES = ("decision", "score", "reason", "readable", "doubtful", "doubt", "shape", "strong_spots", "coverage")
LEARNED_VALUES = ("shape", "gain", "fixed_peaks", "background", "beamline_spots", "floor", "resting")
LEARNED_ARRAYS = ("fixed_pixels", "background_sample")


@dataclass(frozen=True)
class Outcome:
    block: range
    judged: BlockResult
    notes: list[str] = field(default_factory=list)  # some arise only when a worker opens a file
    counters: Counter[str] = field(default_factory=Counter)
    failure: str = ""  # of the device, if it failed in this block


@contextmanager
def committing(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    draft = path.with_name(secrets.token_hex(8) + DRAFT)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Journal:
    """It can be pickled. Only the holder of the output folder's lock may `begin`, `take_up` or `discard` it."""

    def __init__(self, output: Path) -> None:
        self._root = output.absolute() / UNFINISHED
        self.blocks = self._root

    def record(self) -> dict[str, Any]:
        """What `begin` was given; nothing if there is no such run, or its record is damaged."""
        try:
            return dict(json.loads((self._root / RECORD).read_bytes()))
        except DAMAGE:
            return {}

    def has_work(self) -> bool:
        return any(self._root.glob("*/*.npz"))

    def begin(self, record: dict[str, Any]) -> None:
        self.discard()
        # A name of its own, so that a rank which outlived an earlier run cannot add to this one.
        self.blocks = self._root / f"blocks-{secrets.token_hex(8)}"
        self.blocks.mkdir(parents=True)
        with committing(self._root / RECORD) as file:
            file.write(json.dumps(record, indent=2).encode())

    def take_up(self) -> None:
        self.blocks = next(self._root.glob("blocks-*"), self._root / "blocks-0")
        self.blocks.mkdir(exist_ok=True)
        for draft in self.blocks.glob("*" + DRAFT):
            draft.unlink(missing_ok=True)

    def discard(self) -> None:
        if self._root.exists():  # under this name, the next run clears up what a kill leaves of it
            rubbish = self._root.rename(self._root.with_name(STAGING_PREFIX + secrets.token_hex(8)))
            shutil.rmtree(rubbish, ignore_errors=True)

    def commit(self, outcome: Outcome) -> None:
        frames, lessons = outcome.judged.frames, outcome.judged.learned
        header = {
            "format_version": JOURNAL_VERSION,
            "frames": [[getattr(frame, name) for name in FRAME_VALUES] for frame in frames],
            "learned": [[getattr(lesson, name) for name in LEARNED_VALUES] for lesson in lessons],
            "notes": outcome.notes,
            "counters": outcome.counters,
            "failure": outcome.failure,
        }
        text = json.dumps(header, default=lambda number: number.item())
        arrays: dict[str, Any] = {"header": np.bytes_(text), "counts": [len(frame.peaks) for frame in frames]}
        arrays |= {name: np.concatenate([getattr(frame, name) for frame in frames]) for name in PEAK_ARRAYS}
        arrays |= {name: np.array([getattr(frame, name) for frame in frames]) for name in FRAME_ARRAYS}
        for number, lesson in enumerate(lessons):
            maps = {f"{name}_{number}": getattr(lesson, name) for name in LEARNED_ARRAYS}
            arrays |= {name: values for name, values in maps.items() if values is not None}
        with committing(self._path(outcome.block)) as file:
            np.savez(file, **arrays)

    def find(self, block: range) -> Outcome | None:
        try:
            with self._path(block).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return _outcome_of(block, dict(arrays))
        except DAMAGE:
            return None

    def outcome(self, block: range) -> Outcome:
        if (outcome := self.find(block)) is None:
            raise OSError(f"{self._path(block)} is missing or damaged; --resume makes it again")
        return outcome

    def _path(self, block: range) -> Path:
        return self.blocks / f"{block.start}-{block.stop}.npz"


def _outcome_of(block: range, arrays: dict[str, Any]) -> Outcome:
    header = json.loads(arrays["header"].item())
    if header["format_version"] != JOURNAL_VERSION or len(header["frames"]) != len(block):
        raise ValueError("it is not this block")
    ends = np.cumsum(arrays["counts"])[:-1]
    columns = [*(np.split(arrays[name], ends) for name in PEAK_ARRAYS), *(arrays[name] for name in FRAME_ARRAYS)]
    frames = [
        FrameResult(**_named((*PEAK_ARRAYS, *FRAME_ARRAYS, *FRAME_VALUES), [*own, *values]))
        for values, *own in zip(header["frames"], *columns, strict=True)
    ]
    lessons = []
    for number, values in enumerate(header["learned"]):
        maps = [arrays.get(f"{name}_{number}") for name in LEARNED_ARRAYS]
        lessons.append(Learned(**_named((*LEARNED_ARRAYS, *LEARNED_VALUES), [*maps, *values])))
    return Outcome(block, BlockResult(frames, lessons), header["notes"], Counter(header["counters"]), header["failure"])


def _named(names: tuple[str, ...], values: list[Any]) -> dict[str, Any]:
    named = dict(zip(names, values, strict=False))
    return named | {"shape": tuple(named["shape"])}
