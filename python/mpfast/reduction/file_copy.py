"""Copies one file by its plan, reads the copy back from the disk, and compares it with the original."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from mpfast.errors import cause
from mpfast.readers.dropped import SUFFIX, encode_dropped
from mpfast.readers.images import header_of
from mpfast.readers.jungfrau.sls_receiver import HEADER
from mpfast.readers.storage import DROPPED
from mpfast.reduction.chunks import CopyDiffers
from mpfast.reduction.hdf5_comparison import compare_hdf5
from mpfast.reduction.hdf5_copy import DiskError, Hdf5Copy, Relinker
from mpfast.reduction.plan import FilePlan
from mpfast.results.folder import write_behind
from mpfast.results.inputs import FileStatus

UNFINISHED = ".mpfast-unfinished-copy"
NOT_COPIED = "it could not be rewritten and checked"
PIECE_BYTES = 4 << 20
FRAME_COUNT = re.compile(rb'(Frames in File"?\s*:\s*)\d+')
Advance = Callable[[float], None]  # is told of the original's bytes as they are copied, and again as they are compared


@dataclass
class CopiedFile:
    """What became of one original. It is stored as JSON, and `reduced.json` lists them all."""

    original: str
    status: list[int]  # of the original, as a `FileStatus`
    plan: str  # its digest
    treatment: str = "whole"  # or "reduced", "rewritten" for HDF5 with nothing dropped, or "header"
    sha256: dict[str, str] = field(default_factory=dict)  # of each file that stands for it, by its name in the copy
    links: list[str] = field(default_factory=list)  # the real paths of the files that it names
    doubt: str = ""  # why the copy does not replace it


def sha256_on_disk(path: Path) -> str:
    """Returns a file's SHA-256. It first takes the file out of the page cache, so that the disk is read."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        write_behind(file.fileno())
        for piece in iter(partial(file.read, PIECE_BYTES), b""):
            digest.update(piece)
    return digest.hexdigest()


def is_intact(copy: Path, checksums: dict[str, str]) -> bool:
    """Tells whether each of the named files in the copy can be read, and matches its checksum."""
    try:
        return all(sha256_on_disk(copy / name) == digest for name, digest in checksums.items())
    except OSError:
        return False


@dataclass
class FileCopier:
    """Copies files into the folder `copy`, one for each call. It can be sent to other processes."""

    copy: Path
    name_of: Callable[[Path], Path]
    threads: int

    def __call__(self, plan: FilePlan, earlier: CopiedFile | None, advance: Advance) -> CopiedFile:
        """Copies one file, checks the copy, and records it in the journal. A failure to write raises `DiskError`.

        What an `earlier` attempt made is kept if it is still right. A file that cannot be rewritten is copied whole,
        and is given a doubt.
        """
        if earlier and earlier.sha256 and is_intact(self.copy, earlier.sha256):
            if earlier.plan == plan.digest() and not earlier.doubt:
                return earlier
            if plan.frames.doubt and plan.kind == "whole":  # the copy may be all that is left of what it held before
                return replace(earlier, doubt=plan.frames.doubt)
        done = CopiedFile(str(plan.original), list(plan.status), plan.digest())
        for name in plan.name, f"{plan.name}{SUFFIX}":
            (self.copy / name).unlink(missing_ok=True)
        writers = {"hdf5": self._hdf5, "image": self._image, "sls": self._sls, "sls master": self._sls_master}
        for write in writers.get(plan.kind), self._whole:
            try:
                if write and write(plan, done, advance):
                    break
            except (DiskError, MemoryError):
                raise
            except Exception as error:  # a damaged original can make a decoder raise anything
                done.doubt = done.doubt or f"{NOT_COPIED}: {cause(error)}"
        with writing(), (self.copy / UNFINISHED / f"{os.uname().nodename}-{os.getpid()}.jsonl").open("a") as journal:
            journal.write(f"\n{json.dumps(asdict(done))}\n")
        return done

    def _hdf5(self, plan: FilePlan, done: CopiedFile, advance: Advance) -> bool:
        copy = Hdf5Copy(plan, Relinker(plan, self.name_of), self.threads, advance)
        with self._draft() as draft:
            copy.write(draft)
            done.links = sorted(map(str, copy.relink.targets))
            with writing():
                digest = sha256_on_disk(draft)
            compare_hdf5(copy, draft)
            if copy.dropped or (plan.is_searched and done.links):
                self._put(f"{plan.name}{SUFFIX}", lambda: [encode_dropped(copy.dropped)], done)
            self._publish(draft, str(plan.name), digest, done)
        done.treatment = "reduced" if copy.dropped else "rewritten"
        return True

    def _image(self, plan: FilePlan, done: CopiedFile, _advance: Advance) -> bool:
        """Keeps only the header of a dropped image. Returns False if the header cannot be told from the pixels."""
        if (header := header_of(plan.original)) is None:
            return False
        self._put(f"{plan.name}{SUFFIX}", lambda: [encode_dropped({}, header)], done)
        done.treatment = "header"
        return True

    def _sls(self, plan: FilePlan, done: CopiedFile, advance: Advance) -> bool:
        """Copies the kept frames of an slsReceiver file, without gaps between them.

        The headers of the dropped frames are stored beside it, and tell mpfast which event each frame was.
        """
        (grid,) = plan.frames.grids.values()
        (count, size), is_dropped = grid.shape, grid.fates.ravel() == DROPPED
        kept = [(row * size, size) for row in np.flatnonzero(~is_dropped).tolist()]
        headers = [(row * size, HEADER.itemsize) for row in np.flatnonzero(is_dropped).tolist()]
        spans = [*kept, (count * size, plan.status.bytes - count * size)]
        self._put(f"{plan.name}{SUFFIX}", lambda: [encode_dropped({}, b"".join(_read(plan.original, headers)))], done)
        self._put(str(plan.name), partial(_read, plan.original, spans, advance), done)
        done.treatment = "reduced"
        return True

    def _sls_master(self, plan: FilePlan, done: CopiedFile, _advance: Advance) -> bool:
        """Copies a master with its count of frames corrected, since other readers trust that count.

        The original text is kept beside it.
        """
        text = plan.original.read_bytes()
        self._put(f"{plan.name}{SUFFIX}", lambda: [encode_dropped({}, plan.original.read_bytes())], done)
        self._put(str(plan.name), lambda: [FRAME_COUNT.sub(rb"\g<1>%d" % plan.frames_left, text)], done)
        done.treatment = "reduced"
        return True

    def _whole(self, plan: FilePlan, done: CopiedFile, advance: Advance) -> bool:
        (self.copy / f"{plan.name}{SUFFIX}").unlink(missing_ok=True)
        done.sha256 = {}
        self._put(str(plan.name), partial(_read, plan.original, [(0, plan.status.bytes)], advance), done)
        status = FileStatus(*done.status)
        with writing():
            os.utime(self.copy / plan.name, ns=(status.modified_ns, status.modified_ns))
        return True

    def _put(self, name: str, pieces: Callable[[], Iterable[bytes]], done: CopiedFile) -> None:
        """Writes a file of the copy as a draft, reads it back, compares it, and then gives it its name.

        `pieces` gives the file's bytes. It is called again for the comparison, so the original is read twice.
        """
        with self._draft() as draft:
            with writing():
                file = draft.open("wb", buffering=0)
            with file:
                for piece in pieces():
                    left = memoryview(piece)
                    while left:
                        with writing():
                            left = left[file.write(left) :]
            with writing():
                digest = sha256_on_disk(draft)
            with draft.open("rb") as written:
                if not all(written.read(len(piece)) == piece for piece in pieces()) or written.read(1):
                    raise CopyDiffers("what was read back is not what the original holds")
            self._publish(draft, name, digest, done)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self.copy / UNFINISHED / f"{secrets.token_hex(8)}.draft"
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _publish(self, draft: Path, name: str, digest: str, done: CopiedFile) -> None:
        with writing():
            (self.copy / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(self.copy / name)
        done.sha256[name] = digest


@contextmanager
def writing() -> Iterator[None]:
    """Turns an `OSError` into a `DiskError`, so that it is blamed on the copy and not on the original."""
    try:
        yield
    except OSError as error:
        raise DiskError(error.errno, error.strerror or str(error)) from error


def _read(path: Path, spans: Iterable[tuple[int, int]], advance: Advance = lambda _: None) -> Iterator[bytes]:
    """Yields the bytes of each span, which is a place and a length."""
    with path.open("rb") as file:
        for start, length in spans:
            advance(max(start - file.tell(), 0))
            file.seek(start)
            for done in range(0, length, PIECE_BYTES):
                if len(piece := file.read(size := min(PIECE_BYTES, length - done))) < size:
                    raise OSError("it became shorter while it was read")
                advance(size)
                yield piece


def earlier_attempts(copy: Path) -> dict[str, CopiedFile]:
    """Returns the files that were finished before the work stopped, by their originals. A torn line is passed over."""
    found = {}
    for journal in sorted((copy / UNFINISHED).glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns):
        for line in filter(None, journal.read_bytes().splitlines()):
            with suppress(ValueError, TypeError):
                done = CopiedFile(**json.loads(line))
                found[done.original] = done
    return found
