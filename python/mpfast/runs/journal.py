"""The finished blocks of a run that is under way, from which it can be resumed.

Whoever judges a block commits it, by renaming a file that is already on the disk. A damaged one is made again.
Its frames for `hits.cxi` wait in a second file, as a block of them outgrows memory; pixels that can be
copied from the input as they are wait there.
"""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from mpfast.errors import UnreadableFrame
from mpfast.pipeline.result import BlockResult, FrameResult, Learned
from mpfast.readers import Run
from mpfast.results.columns import COUNTS, from_columns, to_columns
from mpfast.results.folder import STAGING_PREFIX, read_record
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.results.records import Codec, whole_records
from mpfast.results.sample import weights

JOURNAL_VERSION = 2
CODEC = Codec({"Learned": Learned, "PackedFrame": PackedFrame})
END = -1  # the kind of the last record in a file of frames; that of the others is the frame's offset in its block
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

    def __init__(self, output: Path, save_from: Run | None = None, decided_by: dict[str, Any] | None = None) -> None:
        """Saving needs `decided_by`, which is from `describe_decisions`."""
        self.save_from, self._decided_by = save_from, decided_by or {}
        self._root = output.absolute() / UNFINISHED
        self._blocks = self._root

    def record(self) -> dict[str, Any]:
        """What `begin` was given; nothing if there is no such run, or its record is damaged."""
        return read_record(self._root / RECORD)

    def has_work(self) -> bool:
        return any(path.suffix in (".block", ".npz") for path in self._root.glob("*/*"))

    def begin(self, record: dict[str, Any]) -> None:
        self.discard()
        # A name of its own, so that a rank which outlived an earlier run cannot add to this one.
        self._blocks = self._root / f"blocks-{secrets.token_hex(8)}"
        self._blocks.mkdir(parents=True)
        with committing(self._root / RECORD) as file:
            file.write(json.dumps(record, indent=2).encode())

    def take_up(self) -> None:
        self._blocks = next(self._root.glob("blocks-*"), self._root / "blocks-0")
        self._blocks.mkdir(exist_ok=True)
        for draft in self._blocks.glob("*" + DRAFT):
            draft.unlink(missing_ok=True)

    def discard(self) -> None:
        if self._root.exists():  # under this name, the next run clears up what a kill leaves of it
            rubbish = self._root.rename(self._root.with_name(STAGING_PREFIX + secrets.token_hex(8)))
            shutil.rmtree(rubbish, ignore_errors=True)

    def commit(self, judged: BlockResult) -> None:
        """With `save_from`, it stores the frames to save too. One that cannot be read again becomes unjudged."""
        if self.save_from is not None:
            self._commit_frames(judged, self.save_from)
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

    def learned(self, block: range) -> list[Learned]:
        with suppress(*DAMAGE):  # which spares making the results
            return list(_read_block(self._path(block))[1])
        return self.result(block).learned

    def lacks_frames(self, block: range) -> bool:
        if self.save_from is None:
            return False
        with suppress(FileNotFoundError), self._path(block, "frames").open("rb") as file:
            return all(kind != END for kind, _, _ in whole_records(file))
        return True

    def take_frames(self, block: range) -> Iterator[tuple[int, PackedFrame]]:
        """Removes the frames once they are taken, so that the disk never holds the saved hits twice."""
        with (path := self._path(block, "frames")).open("rb") as file:
            for offset, place, _ in whole_records(file):
                if offset == END:
                    return path.unlink()
                frame: PackedFrame = CODEC.read(file, place)
                yield offset, replace(frame, pixels=self._chunk(block[offset])) if frame.copied else frame
        raise OSError(f"{path} is damaged")

    def _chunk(self, index: int) -> bytes:
        """Empty if the input has changed, and so the frame is not saved."""
        with suppress(UnreadableFrame):
            if self.save_from and (chunk := self.save_from.stored_chunk(index)):
                return chunk.data
        return b""

    def _commit_frames(self, judged: BlockResult, source: Run) -> None:
        deflate = self._decided_by["output_options"]["deflate"]
        chosen = weights(judged.block, judged.frames, self._decided_by).tolist()
        with committing(self._path(judged.block, "frames")) as file:
            for offset, (result, weight) in enumerate(zip(judged.frames, chosen, strict=True)):
                try:
                    if result.readable and weight:
                        frame = pack(source.read(judged.block[offset]), deflate, weight)
                        file.write(CODEC.encode(offset, replace(frame, pixels=b"") if frame.copied else frame))
                except UnreadableFrame as error:
                    reason = f"{error} (when read again to be saved)"
                    judged.frames[offset] = FrameResult.unjudged(reason, len(result.descriptor), readable=False)
            file.write(CODEC.encode(END, None))

    def _path(self, block: range, suffix: str = "block") -> Path:
        return self._blocks / f"{block.start}-{block.stop}.{suffix}"


def _read_block(path: Path) -> Any:
    with path.open("rb") as file:
        return CODEC.read(file, {kind: place for kind, place, _ in whole_records(file)}[JOURNAL_VERSION])


def _read_version_1(path: Path) -> Any:
    with path.with_suffix(".npz").open("rb") as file, np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    header = json.loads(arrays["header"].item())
    listed = ("decision", "score", "reason", "readable", "doubtful", "doubt", "shape")
    columns = dict(zip(listed, zip(*header["frames"], strict=True), strict=True))
    columns |= {name: arrays[name] for name in (COUNTS, "peaks", "intensities", "snr", "descriptor", "statistics")}
    learned = [
        Learned(
            tuple(shape), gain, fixed, used, arrays[f"fixed_pixels_{number}"], arrays.get(f"background_sample_{number}")
        )
        for number, (shape, gain, fixed, used) in enumerate(header["learned"])
    ]
    return columns, learned, header["notes"], header["counters"], header["failure"]
