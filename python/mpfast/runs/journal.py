"""The finished blocks of a run that is under way, from which it can be resumed.

Whoever judges a block commits it, by renaming a file that is already on the disk. A damaged one is made again.
"""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpfast.pipeline.result import BlockResult, Learned
from mpfast.results.columns import COUNTS, PER_PEAK, from_columns, to_columns
from mpfast.results.folder import STAGING_PREFIX
from mpfast.results.records import Codec, whole_records

JOURNAL_VERSION = 2
CODEC = Codec({"Learned": Learned})
UNFINISHED = ".mpfast-unfinished"
RECORD = "run.json"
DRAFT = ".draft"
DAMAGE = (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError)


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
        return any(path.suffix in (".block", ".npz") for path in self._root.glob("*/*"))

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

    def commit(self, judged: BlockResult) -> None:
        content = [to_columns(judged.frames), judged.learned, judged.notes, judged.counters, judged.failure]
        with committing(self._path(judged.block)) as file:
            file.write(CODEC.encode(JOURNAL_VERSION, content))

    def find(self, block: range) -> BlockResult | None:
        for read in (_read_block, _read_version_1):
            with suppress(*DAMAGE):
                columns, *rest = read(self._path(block))
                if len(columns[COUNTS]) == len(block):
                    return BlockResult(block, from_columns(columns), *rest)
        return None

    def result(self, block: range) -> BlockResult:
        if (judged := self.find(block)) is None:
            raise OSError(f"{self._path(block)} is missing or damaged; --resume makes it again")
        return judged

    def _path(self, block: range) -> Path:
        return self.blocks / f"{block.start}-{block.stop}.block"


def _read_block(path: Path) -> Any:
    with path.open("rb") as file:
        return CODEC.read(file, {kind: place for kind, place, _ in whole_records(file)}[JOURNAL_VERSION])


def _read_version_1(path: Path) -> Any:
    with path.with_suffix(".npz").open("rb") as file, np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    header = json.loads(arrays["header"].item())
    listed = ("decision", "score", "reason", "readable", "doubtful", "doubt", "shape")
    columns = dict(zip(listed, zip(*header["frames"], strict=True), strict=True))
    columns |= {name: arrays[name] for name in (COUNTS, *PER_PEAK, "descriptor", "statistics")}
    learned = [
        Learned(
            tuple(shape), gain, fixed, used, arrays[f"fixed_pixels_{number}"], arrays.get(f"background_sample_{number}")
        )
        for number, (shape, gain, fixed, used) in enumerate(header["learned"])
    ]
    return columns, learned, header["notes"], header["counters"], header["failure"]
