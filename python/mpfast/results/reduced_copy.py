"""Knows the folder that `mpfast reduce` writes: the names of its own files, and where each original lies in it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpfast.errors import InputError
from mpfast.results.folder import read_record

COPY_VERSION = 1
RECORD, CHECKSUMS, REPLACED = "reduced.json", "SHA256SUMS", "replaced.lst"
DROPPED_TABLE, KEPT_LIST = "dropped.csv", "kept.lst"
RESULTS = "mpfast-results"  # the folder of the results that the copy was made by
ELSEWHERE = "elsewhere"  # the folder for files from outside the frames' common folder, by their whole paths
OWN_NAMES = RECORD, CHECKSUMS, REPLACED, DROPPED_TABLE, KEPT_LIST, RESULTS, ELSEWHERE
POINTER = "reduced_to.json"  # in a result folder


def name_in_copy(original: Path | str, common_folder: Path) -> Path:
    """Returns the path that an original file has within the copy."""
    original = Path(original)
    if original.is_relative_to(common_folder):
        return original.relative_to(common_folder)
    return Path(ELSEWHERE, *original.parts[1:])


def is_copy(folder: Path) -> bool:
    """Tells whether a folder is a reduced copy."""
    return (folder / RECORD).is_file()


def read_copy(folder: Path) -> dict[str, Any]:
    """Returns a copy's record, or nothing if the folder is no copy."""
    record = read_record(folder / RECORD) if folder.is_dir() else {}
    if record.get("format_version", COPY_VERSION) != COPY_VERSION:
        raise InputError(f"{folder} is a reduced copy from a later release of mpfast")
    return record


def point_to_copy(results: Path, copy: Path, sizes: dict[str, int]) -> None:
    """Notes in a result folder where its copy is. The note also holds if the two are moved together."""
    places = [str(copy.resolve()), os.path.relpath(copy.resolve(), results.resolve())]
    with suppress(OSError):  # the results may be another user's
        (results / POINTER).write_text(json.dumps({"format_version": COPY_VERSION, "places": places} | sizes, indent=2))


def copies_of(results: Path) -> list[Path]:
    """Returns the places in which a result folder's copy may be."""
    own = [results.parent] if results.name == RESULTS else []
    return own + [results / place for place in read_record(results / POINTER).get("places", ())]
