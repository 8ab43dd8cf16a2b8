"""Keeps the finished blocks of a run that is under way, so that the run can be resumed.

Whoever judges a block commits it, by renaming a file that is already on the disk. A damaged one is made again.
Its frames that are to be saved are described in a second file. Their pixels wait in a third, or in the input if
they are cheap to take from there again.
"""

import json
import os
import re
import secrets
import shutil
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Generic, Protocol, TypeVar

from xxhash import xxh3_64_intdigest

from mpfast.errors import UnreadableFrame
from mpfast.frame import Chunk
from mpfast.pipeline.result import Learned
from mpfast.results.chunks import Waiting
from mpfast.results.folder import STAGING_PREFIX, UNFINISHED, UNFINISHED_RECORD, read_record
from mpfast.results.frame_stack import PackedFrame
from mpfast.results.records import Codec, whole_records
from mpfast.support.threads import map_ahead

JOURNAL_VERSION = 5
CODEC = Codec({"Learned": Learned, "PackedFrame": PackedFrame, "Waiting": Waiting})
END = -1  # the kind of the last record in a file of frames; that of the others is the frame's offset in its block
DRAFT = ".draft"
DAMAGE = (FileNotFoundError, zlib.error, EOFError, LookupError, RuntimeError, TypeError, ValueError)


class JudgedBlock(Protocol):
    """The results of a block. Each of its `frames` says whether it is `readable`."""

    @property
    def block(self) -> range: ...

    @property
    def frames(self) -> list[Any]: ...


Judged = TypeVar("Judged", bound=JudgedBlock)


@contextmanager
def committing(path: Path, sync: bool = True) -> Iterator[IO[bytes]]:
    """Opens a file for writing, so that it appears whole or not at all. Without `sync`, a power cut may damage it."""
    draft = path.with_name(secrets.token_hex(8) + DRAFT)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class BlockJournal(ABC, Generic[Judged]):
    """Keeps a run's finished blocks. A subclass says how its command's results are stored, and which frames are saved.

    It can be pickled. Only the holder of the output folder's lock may call `begin`, `take_up` or `discard`.
    """

    def __init__(self, output: Path, saves: bool, threads: int) -> None:
        self.saves, self._threads = saves, threads
        self._root = self._blocks = output.absolute() / UNFINISHED

    @abstractmethod
    def encode(self, judged: Judged) -> Any:
        """Returns a block's results in a form that `CODEC` can store."""

    @abstractmethod
    def decode(self, block: range, content: Any) -> Judged:
        """Makes a block's results again from what `encode` returned."""

    @abstractmethod
    def frames_to_save(self, judged: Judged) -> tuple[list[int], Callable[[int], PackedFrame]]:
        """Returns their offsets in the block, and what packs the frame at an offset or raises `UnreadableFrame`."""

    @abstractmethod
    def mark_unreadable(self, judged: Judged, offset: int, reason: str) -> None:
        """Replaces the result of the frame at this offset with that of an unreadable one."""

    def stored_chunk(self, index: int) -> Chunk | None:
        """Takes a frame's chunk from the input again, if it was packed as `copied`."""
        return None

    def record(self) -> dict[str, Any]:
        """Returns what `begin` was given, or nothing if there is no such run or its record is damaged."""
        return read_record(self._root / UNFINISHED_RECORD)

    def has_work(self) -> bool:
        """Tells whether it holds finished blocks. Those of an older format do not count: such a run starts again."""
        is_older = self.record().get("format_version") in range(JOURNAL_VERSION)
        return not is_older and any(self._root.glob("*/*.block"))

    def finished_blocks(self) -> list[range]:
        """Lists the blocks that `find` can be asked for. It changes nothing, so a run may be adding to them."""
        self._blocks = next(self._root.glob("blocks-*"), self._blocks)
        names = (re.fullmatch(r"(\d+)-(\d+)", path.stem) for path in self._blocks.glob("*.block"))
        return sorted((range(int(name[1]), int(name[2])) for name in names if name), key=lambda block: block.start)

    def begin(self, record: dict[str, Any]) -> None:
        """Discards any earlier work, and starts a run that the `record` describes."""
        self.discard()
        # A name of its own, so that a rank which outlived an earlier run cannot add to this one.
        self._blocks = self._root / f"blocks-{secrets.token_hex(8)}"
        self._blocks.mkdir(parents=True)
        with committing(self._root / UNFINISHED_RECORD) as file:
            file.write(json.dumps(record, indent=2).encode())

    def take_up(self) -> None:
        """Goes on with the work that is there, and removes any half-written files."""
        self._blocks = next(self._root.glob("blocks-*"), self._root / "blocks-0")
        self._blocks.mkdir(exist_ok=True)
        for draft in self._blocks.glob("*" + DRAFT):
            draft.unlink(missing_ok=True)

    def discard(self) -> None:
        """Removes the journal."""
        if self._root.exists():  # under this name, the next run clears up what a kill leaves of it
            rubbish = self._root.rename(self._root.with_name(STAGING_PREFIX + secrets.token_hex(8)))
            shutil.rmtree(rubbish, ignore_errors=True)

    def commit(self, judged: Judged) -> None:
        """Stores a block's results, and its frames to save. A frame that cannot be read again becomes unjudged."""
        if self.saves:
            self._commit_frames(judged)
        with committing(self._path(judged.block)) as file:
            file.writelines(CODEC.encode(JOURNAL_VERSION, self.encode(judged)))

    def find(self, block: range) -> Judged | None:
        """Returns a block's results, or None if they are missing or damaged."""
        with suppress(*DAMAGE):
            if len((judged := self.decode(block, _read_block(self._path(block)))).frames) == len(block):
                return judged
        return None

    def result(self, block: range) -> Judged:
        """Returns a block's results, or raises `OSError` if they are missing or damaged."""
        if (judged := self.find(block)) is None:
            raise OSError(f"{self._path(block)} is missing or damaged; --resume makes it again")
        return judged

    def lacks_frames(self, block: range) -> bool:
        """Tells whether any of a block's frames to save is missing or damaged."""
        if not self.saves:
            return False
        try:
            for _, frame in self.frames(block):
                for chunk in (frame.pixels, frame.raw):
                    if isinstance(chunk, Waiting) and chunk.place is not None:
                        self.chunk(block, chunk)
        except OSError:
            return True
        return False

    def frames(self, block: range) -> Iterator[tuple[int, PackedFrame]]:
        """Yields each frame to save with its offset in the block. Its pixels are still `Waiting` to be copied."""
        with (path := self._path(block, "frames")).open("rb") as file:
            for offset, place, _ in whole_records(file):
                if offset == END:
                    return
                yield offset, CODEC.read(file, place)
        raise OSError(f"{path} is damaged")

    def chunk(self, block: range, waiting: bytes | Waiting) -> bytes:
        """Returns the bytes of a chunk, from the input or the journal if it is still waiting there."""
        if isinstance(waiting, bytes):
            return waiting
        if waiting.place is None:
            with suppress(UnreadableFrame):
                if (own := self.stored_chunk(waiting.frame)) and len(own.data) == waiting.size:
                    return own.data
            raise OSError(f"frame {waiting.frame} could not be read again to be saved")
        with (path := self._path(block, "pixels")).open("rb") as file:
            if xxh3_64_intdigest(data := os.pread(file.fileno(), waiting.size, waiting.place)) != waiting.checksum:
                raise OSError(f"{path} is damaged")
        return data

    def release_pixels(self, block: range) -> None:
        """Deletes a block's waiting pixels once they are saved, so that the disk never holds the hits twice."""
        self._path(block, "pixels").unlink(missing_ok=True)

    def _commit_frames(self, judged: Judged) -> None:
        offsets, pack = self.frames_to_save(judged)

        def packed(offset: int) -> PackedFrame | UnreadableFrame:
            try:
                return pack(offset)
            except UnreadableFrame as error:
                return error

        def put_aside(chunk: Any, index: int, copied: bool = False) -> Waiting:
            if copied:
                return chunk if isinstance(chunk, Waiting) else Waiting(index, len(chunk))
            return Waiting(index, pixels.write(chunk), pixels.tell() - len(chunk), xxh3_64_intdigest(chunk))

        with (
            committing(self._path(judged.block, "frames")) as file,
            # Most files of pixels are deleted before they reach the disk, and `lacks_frames` finds any damage.
            committing(self._path(judged.block, "pixels"), sync=False) as pixels,
        ):
            for offset, frame in zip(offsets, map_ahead(packed, offsets, self._threads), strict=True):
                if isinstance(frame, UnreadableFrame):
                    self.mark_unreadable(judged, offset, f"{frame} (when read again to be saved)")
                    continue
                index = judged.block[offset]
                waiting = put_aside(frame.pixels, index, frame.copied)
                file.writelines(
                    CODEC.encode(offset, replace(frame, pixels=waiting, raw=frame.raw and put_aside(frame.raw, index)))
                )
            file.writelines(CODEC.encode(END, None))

    def _path(self, block: range, suffix: str = "block") -> Path:
        return self._blocks / f"{block.start}-{block.stop}.{suffix}"


def _read_block(path: Path) -> Any:
    with path.open("rb") as file:
        return CODEC.read(file, {kind: place for kind, place, _ in whole_records(file)}[JOURNAL_VERSION])
