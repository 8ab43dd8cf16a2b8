"""Finds result folders, finished or not, and reads what each says about its run."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mpfast.errors import InputError, cause
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import (
    COMMITTED,
    LOCK,
    PEAKS,
    SUMMARY,
    TABLE,
    UNFINISHED,
    UNFINISHED_RECORD,
    is_being_written,
    read_record,
)
from mpfast.results.reduced_copy import POINTER, RECORD, RESULTS

JOURNALS = "live*.journal"

State = Literal["finished", "running", "stopped"]


@dataclass(frozen=True)
class FoundFolder:
    """A result folder or a reduced copy, below one of the folders that the user gave."""

    path: Path
    root: Path
    name: str  # as it is shown
    is_copy: bool

    @property
    def results(self) -> Path:
        """The folder that holds the result files."""
        return self.path / RESULTS if self.is_copy else self.path

    @property
    def key(self) -> str:
        """The name by which a browser asks for it, so that no request ever holds a path."""
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]

    def stamp(self) -> tuple[object, ...]:
        """Returns a value that changes whenever the folder's results or state do."""
        folder = self.results
        own = (folder / name for name in (SUMMARY, TABLE, PEAKS, POINTER, COMMITTED))
        paths = *own, *sorted(folder.glob(JOURNALS)), *sorted(folder.glob(f"{UNFINISHED}/*"))
        return is_being_written(folder), *map(stamp_of, paths)


def stamp_of(path: Path) -> tuple[int, int, int] | None:
    """Returns a file's identity, size and time, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def find_folders(roots: Sequence[Path]) -> list[FoundFolder]:
    """Returns each result folder at or below the `roots` once. Links and hidden folders below them are not followed."""
    found: dict[Path, FoundFolder] = {}
    for given in roots:
        root = given.resolve()
        for path, is_copy in _walk(root):
            below = path.relative_to(root)
            name = str(given / below if len(roots) > 1 else below if below.parts else root.name)
            found.setdefault(path, FoundFolder(path, root, name, is_copy))
    return list(found.values())


def _walk(root: Path) -> Iterator[tuple[Path, bool]]:
    for place, folders, files in os.walk(root):
        path, names = Path(place), {*folders, *files}
        is_copy = RECORD in names and RESULTS in names
        if is_copy or _holds_results(path, names):
            yield path, is_copy
        folders[:] = [] if is_copy else sorted(name for name in folders if not name.startswith("."))


def _holds_results(path: Path, names: set[str]) -> bool:
    """Tells mpfast's folders from those of other programs, which may have a `summary.json` too."""
    if names & {UNFINISHED, COMMITTED, LOCK} or len(names & {SUMMARY, TABLE, PEAKS}) > 1:
        return True
    if any(name.startswith("live") and name.endswith(".journal") for name in names):
        return True
    with suppress(OSError):
        return SUMMARY in names and {"format_version", "frames", "hits"} <= read_record(path / SUMMARY).keys()
    return False


@dataclass(frozen=True)
class RunRecord:
    """What a folder says about its run. `about` is its summary, or as much of that as an unfinished run has."""

    state: State
    about: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "RunRecord":
        """Raises `InputError` if the folder says nothing that can be read."""
        state: State = "running" if is_being_written(folder) else "stopped"
        if (folder / SUMMARY).is_file():
            return cls("finished", _read_summary(folder / SUMMARY))
        if about := read_record(folder / UNFINISHED / UNFINISHED_RECORD):
            return cls(state, about)
        problem = f"it has no {SUMMARY}: its run was stopped while it wrote its results, or the file was lost"
        for journal in sorted(folder.glob(JOURNALS)):
            from mpfast.live.journal import first_state

            try:
                return cls(state, first_state(journal)["about"] | {"live": {}})
            except (InputError, FileNotFoundError) as error:  # it is damaged, or its run has just removed it
                problem = cause(error)
        if state == "running":
            return cls(state, {})
        raise InputError(problem)

    @property
    def is_spi(self) -> bool:
        return "input" in self.about or "images" in self.about.get("input_options", ())

    @property
    def command(self) -> str:
        """The command that made the folder, or nothing while that is unknown."""
        if self.is_spi:
            return "spi"
        return (
            "decide" if "decided_again" in self.about else "live" if "live" in self.about else "find" * bool(self.about)
        )

    @property
    def inputs(self) -> list[str]:
        return [self.about["input"]] if "input" in self.about else list(self.about.get("inputs", ()))

    @property
    def threshold(self) -> float:
        """The score from which a frame is a hit, or a pattern a single."""
        own = self.about
        return float(
            own.get("threshold", own.get("settings", {}).get("threshold")) if self.is_spi else own["decision_threshold"]
        )


def _read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = dict(json.loads(path.read_bytes()))
        if (version := summary["format_version"]) != FORMAT_VERSION:
            raise InputError(f"it has result format {version}, but this mpfast reads {FORMAT_VERSION}")
        if not all(isinstance(summary[count], int) for count in ("frames", "hits", "unjudged")):
            raise ValueError("its counts are not numbers")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{SUMMARY} is not as mpfast wrote it: {cause(error)}") from error
    return summary
