"""Records a run's input files, so that it can be told later whether they are still the same."""

import csv
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mpfast.readers.source import full_path
from mpfast.results.table import open_text


class FileStatus(NamedTuple):
    """A file's size, times, rights and owner."""

    bytes: int
    modified_ns: int
    changed_ns: int  # a program can set the time of modification back, but not this one
    mode: int
    owner: int
    group: int
    links: int

    @classmethod
    def of(cls, path: Path | str) -> "FileStatus | None":
        """Returns the status that a file has now, or None if it cannot be had."""
        try:
            own = os.stat(path)  # noqa: PTH116 (there may be millions)
        except OSError:
            return None
        return cls(own.st_size, own.st_mtime_ns, own.st_ctime_ns, own.st_mode, own.st_uid, own.st_gid, own.st_nlink)

    def holds_for(self, path: Path | str) -> bool:
        """Tells whether the file is unchanged. Other rights or owners, as from archiving, are no change."""
        now = FileStatus.of(path)
        return now is not None and now[:2] == self[:2] and (now.changed_ns == self.changed_ns or now[3:] != self[3:])


class InputState:
    """Knows a run's files by their paths, sizes and times, since their contents are far too large to read again."""

    def __init__(self, files: Iterable[Path], parts: dict[str, set[Path]]) -> None:
        """`parts` are the further files that hold an input's frames, as from `Run.parts`."""
        self.parts = {whole: set(map(full_path, own)) for whole, own in parts.items()}
        paths = sorted(set(map(full_path, files)).union(*self.parts.values()))
        self.statuses = {path: status for path in paths if (status := FileStatus.of(path))}

    @classmethod
    def read(cls, path: Path) -> "InputState":
        """Reads the `inputs.csv` that `write` wrote."""
        state, parts = cls((), {}), defaultdict(set)
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for row in csv.DictReader(file):
                state.statuses[row["file"]] = FileStatus(*(int(row[name]) for name in FileStatus._fields))
                if row["part_of"]:
                    parts[row["part_of"]].add(row["file"])
        state.statuses, state.parts = dict(sorted(state.statuses.items())), dict(parts)
        return state

    def write(self, path: Path) -> None:
        """Writes a row for each file, or one for each master or run folder that it is a part of."""
        wholes = defaultdict(list)
        for whole, parts in self.parts.items():
            for part in parts:
                wholes[part].append(whole)
        with open_text(path) as file:
            rows = csv.writer(file, lineterminator="\n")
            rows.writerow(("file", "part_of", *FileStatus._fields))
            rows.writerows(
                (name, whole, *own) for name, own in self.statuses.items() for whole in wholes.get(name, [""])
            )

    def summary(self) -> dict[str, Any]:
        """Returns the number and total size of the files, and a digest of their paths, sizes and times."""
        digest = hashlib.sha256()
        for path, status in self.statuses.items():
            digest.update(os.fsencode(f"{path}\0{status.bytes}\0{status.modified_ns}\0"))
        size = sum(status.bytes for status in self.statuses.values())
        return {"files": len(self.statuses), "bytes": size, "digest": digest.hexdigest()}

    def last_changed(self) -> str:
        """Returns the path of the file that changed last."""
        return max(self.statuses, key=lambda path: self.statuses[path].changed_ns)

    def changes(self) -> dict[str, str]:
        """Returns each input whose frames cannot be trusted now, with the file that has changed or gone."""
        changed = {path: path for path, status in self.statuses.items() if FileStatus.of(path) != status}
        for whole, parts in self.parts.items() if changed else ():
            changed.update((whole, part) for part in sorted(parts) if part in changed)
        return changed
