"""Keeps a result folder such that it holds one run's complete results or none.

Files are written under temporary names in a hidden folder. Renaming that folder commits the run: up to then the
earlier results are untouched, and from then on the next run finishes the move if this one is killed.

A live run commits again and again. Each of its commits adds files, extends some and replaces others.
"""

import errno
import fcntl
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from mpfast.errors import InputError
from mpfast.results.patches import PatchedFile, apply_patch, write_patch

SUMMARY, TABLE, PEAKS, HIT_LIST, REPORT = "summary.json", "frames.csv", "peaks.h5", "hits.lst", "report.html"
INPUTS = "inputs.csv"
RESULT_NAME = re.compile(
    r"summary\.json|frames\.csv|peaks\.h5|hits\.lst|report\.html|hits(_\d+)*\.(cxi|geom|nxs)"
    r"|(mask|powder)(_\d+)?\.h5|(hits|saved)_group_[\w.+-]*\.lst"
    r"|inputs\.csv|saved(_\d+)*\.lst|singles\.(cxi|geom|emc)|unjudged\.(cxi|emc)|singles_detector\.h5"
)
SAVED_NAME = re.compile(r"hits(_\d+)*\.(cxi|geom|nxs)")
LOCK = ".mpfast-lock"
PROBE_SECONDS = 0.2  # a run waits so long for the lock, which `is_being_written` takes for an instant
STAGING_PREFIX = ".mpfast-partial-"
COMMITTED = ".mpfast-committed"
UNFINISHED, UNFINISHED_RECORD = ".mpfast-unfinished", "run.json"  # the journal of a run of files, and what run it is
NEW = ".partial"  # suffix of a file that is to move in
STALE = ".stale"  # suffix of an empty file that stands for one to be removed
UPDATE = ".update"  # suffix of a file that takes the place of one that the same run published
PATCH = ".patch"  # suffix of the changes to such a file


class ResultFolder:
    """Hands out temporary paths for a run's files, and publishes those files together. `claim_folder` makes one."""

    def __init__(self, path: Path, staging: Path, earlier: set[str], claimed: set[str]) -> None:
        self.path = path
        self.staging = staging
        self.names: list[str] = []
        self.published: set[str] = set()  # those of the names that `publish_part` has moved in
        self._earlier, self._claimed = earlier, claimed
        self._extended: set[str] = set()

    def refuse_to_replace(self) -> None:
        """Raises `InputError` if the folder has results.

        It is for a run that claimed it before it knew whether it may.
        """
        _check_replaceable(self.path, self._claimed, set(), overwrite=False)

    def stage(self, name: str) -> Path:
        """Returns where to write the file that will be published as `name`."""
        if name not in self.published:
            self.names.append(name)
        return self.staged(name)

    def stage_more(self, name: str) -> Path:
        """Returns where to append what will follow the text that `name` has so far."""
        self._extended.add(name)
        return self.staged(name) if name in self.names else self.stage(name)

    @contextmanager
    def patching(self, name: str) -> Iterator[PatchedFile]:
        """Opens a published HDF5 file for changes that the next commit makes visible."""
        with PatchedFile(self.path / name) as file:
            yield file
            write_patch(self.staging / (name + PATCH), file.changes())

    def remove(self, name: str) -> None:
        """Marks a file to be removed by the next commit."""
        self.names = [own for own in self.names if own != name]
        (self.staging / (name + STALE)).touch()

    def size_of(self, name: str) -> int:
        """Returns the size in bytes of a file that is published or staged."""
        return (self.path / name if name in self.published else self.staged(name)).stat().st_size

    def clear(self) -> None:
        """Deletes the staged files, and forgets the names of all files."""
        while self.names:
            self.staged(self.names.pop()).unlink(missing_ok=True)
        self.published.clear()

    def start_again(self) -> None:
        """Discards what a failed writer left in the staging folder, and completes its commit if it had begun one."""
        _clear_up(self.path, set())
        self.staging.mkdir()
        self.clear()

    def staged(self, name: str) -> Path:
        """Returns the temporary path of a file, without adding it to the results."""
        return self.staging / (name + NEW)

    def is_free(self, name: str) -> bool:
        """Tells whether `name` can be taken without replacing anything but an earlier result."""
        return name not in self.names and (name in self._earlier or not os.path.lexists(self.path / name))

    def free_name(self, stem: str, suffix: str) -> str:
        """Returns a name that `is_free`. It has a number after the stem if the plain name is taken."""
        names = (f"{stem}_{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
        return next(filter(self.is_free, names))

    def publish_with(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Writes the summary, with the list of files that a later run may replace, and publishes."""
        summary = summary | {"files": sorted([*self.names, SUMMARY])}
        self.stage(SUMMARY).write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
        self.publish()
        return summary

    def publish_part(self) -> None:
        """Publishes what is staged, and goes on. Until there is a summary, the folder is known to be incomplete."""
        self.publish()
        self.published = set(self.names)
        self.staging.mkdir()

    def publish(self) -> None:
        """Commits the staged files, and moves them into the folder."""
        for name in self._earlier.difference(self.names):
            (self.staging / (name + STALE)).touch()
        for path in [own for own in self.staging.iterdir() if own.suffix == NEW and own.stem in self.published]:
            if path.stem in self._extended:
                write_patch(path.with_suffix(PATCH), [(self.size_of(path.stem), path.read_bytes())])
                path.unlink()
            else:
                path.rename(path.with_suffix(UPDATE))
        for path in [*self.staging.iterdir(), self.staging]:
            sync(path)
        self.staging.rename(self.path / COMMITTED)
        try:
            _move_in(self.path)
        except KeyboardInterrupt:  # too late to turn back: the old files are going
            _clear_up(self.path, set())
            raise


@contextmanager
def claim_folder(path: Path, names: Iterable[str], inputs: Iterable[Path], overwrite: bool) -> Iterator[ResultFolder]:
    """Reserves `path` for a run that will write at least `names`, or refuses. Unpublished files are discarded."""
    protected = {_identity(file) for file in inputs} - {None}
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path))
            _clear_up(path, protected)
            earlier = _earlier_results(path)
            claimed = earlier.union(names)
            _check_replaceable(path, claimed, protected, overwrite)
            staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=path))
        except OSError as error:
            cause = "it is not a folder" if error.errno == errno.EEXIST else error.strerror
            raise InputError(f"{path}: cannot write results there: {cause}") from error
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        try:
            yield ResultFolder(path, staging, earlier, claimed)
        except (OSError, RuntimeError) as error:
            # Python says "[Errno 28]"; HDF5 has "errno = 28" deep in a long message, often of a RuntimeError.
            if number := re.search(r"errno (?:= )?(\d+)", str(error), re.IGNORECASE):
                raise OSError(f"{path}: the results were not written: {os.strerror(int(number[1]))}") from error
            raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the folder's lock, or raises `InputError` if another run has it.

    The kernel drops the lock when its holder dies, so a killed run does not block the next.
    """
    path = folder / LOCK
    busy = InputError(f"{folder}: another run is writing its results there")
    with path.open("a") as lock:
        if not _try_lock(lock, fcntl.LOCK_EX):
            time.sleep(PROBE_SECONDS)
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise busy
        if _identity(path) != _identity(lock.fileno()):  # its holder removed it just now
            raise busy
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def is_being_written(folder: Path) -> bool:
    """Tells whether a run holds the folder's lock. It changes nothing in the folder."""
    try:
        with os.fdopen(os.open(folder / LOCK, os.O_RDONLY | os.O_NONBLOCK)) as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except OSError:
        return False


def _try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _identity(file: Path | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (also takes a descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def read_record(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, such as a summary. It is empty if the file is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError, RecursionError):
        return {}


def _earlier_results(folder: Path) -> set[str]:
    """Returns the files that the folder's summary lists. A user's own `hits_2024.cxi` is not among them."""
    try:
        return set(filter(RESULT_NAME.fullmatch, read_record(folder / SUMMARY).get("files", ())))
    except TypeError:
        return set()


def _check_replaceable(folder: Path, names: set[str], protected: set[tuple[int, int] | None], overwrite: bool) -> None:
    present = [folder / name for name in sorted(names) if os.path.lexists(folder / name)]
    for path in present:
        if _identity(path) in protected:
            raise InputError(f"{path} is an input and would be replaced; choose another output folder")
        if path.is_dir():
            raise InputError(f"{path} is a folder and cannot be replaced; choose another output folder")
    if present and not overwrite:
        listed = ", ".join(path.name for path in present[:6])
        raise InputError(f"{folder} already holds {listed}; choose another folder, or pass --overwrite")


def _clear_up(folder: Path, protected: set[tuple[int, int] | None]) -> None:
    """Removes the files that a killed run had staged, and completes its commit if it had begun one."""
    for staging in folder.glob(STAGING_PREFIX + "*"):
        shutil.rmtree(staging, ignore_errors=True)
    if (folder / COMMITTED).exists():
        _check_replaceable(folder, {file.stem for file in (folder / COMMITTED).iterdir()}, protected, overwrite=True)
        _move_in(folder)


def _move_in(folder: Path) -> None:
    """Moves a commit's files into the folder. It is safe to repeat.

    Old files go before any new one comes, and the summary goes first and comes last. A file of frames comes before the
    lists and rows that name it.
    """
    committed = folder / COMMITTED
    files = sorted(committed.iterdir(), key=lambda file: (file.stem != SUMMARY, bool(SAVED_NAME.fullmatch(file.stem))))
    for file in files:
        if file.suffix in (NEW, STALE):
            (folder / file.stem).unlink(missing_ok=True)
    for file in reversed(files):
        sync(folder)  # keeps this order through a power cut
        if file.suffix == PATCH:
            apply_patch(file, folder / file.stem)
        elif file.suffix != STALE:
            file.rename(folder / file.stem)
    shutil.rmtree(committed)
    sync(folder)


def write_behind(descriptor: int) -> None:
    """Starts writing a file's data to the disk without waiting, and frees the page cache of what is already there."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    """Waits until a file or folder is safely on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
