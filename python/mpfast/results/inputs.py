"""A record of a run's files, by which it is known whether they are still the same."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mpfast.readers.source import full_path


class InputState:
    """Goes by path, size and times: the contents are far too large to read again."""

    def __init__(self, files: Iterable[Path], parts: dict[str, set[Path]]) -> None:
        """`parts` are the further files that hold an input's frames, as from `Run.parts`."""
        self._parts, self._statuses = parts, dict(_statuses(set(files).union(*parts.values())))

    def summary(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for path, (size, modified, _) in self._statuses.items():
            digest.update(os.fsencode(f"{path}\0{size}\0{modified}\0"))
        size = sum(status[0] for status in self._statuses.values())
        return {"files": len(self._statuses), "bytes": size, "digest": digest.hexdigest()}

    def last_changed(self) -> str:
        return max(self._statuses, key=lambda path: self._statuses[path][2])

    def changes(self) -> dict[str, str]:
        """Each input whose frames cannot be trusted now, with the file that has changed or gone."""
        now = dict(_statuses(map(Path, self._statuses)))
        changed = {path: path for path, status in self._statuses.items() if now.get(path) != status}
        for whole, parts in self._parts.items() if changed else ():
            changed.update((whole, part) for part in map(full_path, parts) if part in changed)
        return changed


def _statuses(files: Iterable[Path]) -> Iterator[tuple[str, tuple[int, int, int]]]:
    for path in sorted(set(map(full_path, files))):
        try:
            status = os.stat(path)  # noqa: PTH116 (there may be millions)
        except OSError:  # a missing file is part of the state by its absence
            continue
        yield path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
