"""The last step of a reduction: the copy's own records, its checksums, and the list of what it replaces."""

import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.readers.source import Events
from mpfast.reduction.checking import checksum_line
from mpfast.reduction.file_copy import UNFINISHED, sha256_on_disk
from mpfast.results.folder import INPUTS, PEAKS, SUMMARY, TABLE, sync
from mpfast.results.reduced_copy import CHECKSUMS, DROPPED_TABLE, KEPT_LIST, RECORD, REPLACED, RESULTS
from mpfast.results.stored import StoredResults
from mpfast.results.table import open_text

FramesLeft = tuple[
    Events | None, NDArray[np.bool_]
]  # a file's events if CrystFEL can name them, and which were dropped


def write_frame_lists(copy: Path, stored: StoredResults, names: dict[str, Path], left: dict[str, FramesLeft]) -> int:
    """Writes which frames were dropped and why, and an event list of the others. Returns how many were dropped."""
    count = 0
    with open_text(copy / DROPPED_TABLE) as table, open_text(copy / KEPT_LIST) as kept:
        rows = csv.writer(table, lineterminator="\n")
        rows.writerow(("file", "event", "decision", "score"))
        for row in stored.rows():
            (events, dropped), event = left.get(row["file"], (None, np.zeros(0, bool))), int(row["event"])
            name = f"./{names[row['file']]}"  # so that neither a spreadsheet nor a list takes it for more than a name
            if 0 <= event < len(dropped) and dropped[event]:
                rows.writerow((name, event, row["decision"], row["score"]))
                count += 1
            elif events is not None and 0 <= event < len(events):
                kept.write(f"{name} {own}\n" if (own := events.name(event)) else f"{name}\n")
    return count


def copy_results(copy: Path, stored: StoredResults) -> Iterator[str]:
    """Copies what `show`, `decide` and `audit` need, and yields the names."""
    (copy / RESULTS).mkdir(exist_ok=True)
    for name in SUMMARY, TABLE, PEAKS, INPUTS:
        if name == SUMMARY or name in stored.summary["files"]:
            shutil.copyfile(stored.folder / name, copy / RESULTS / name)
            yield f"{RESULTS}/{name}"


def publish(copy: Path, record: dict[str, Any]) -> None:
    """Writes `reduced.json`, the checksums and `replaced.lst`, and so finishes the copy.

    `replaced.lst` appears last, when everything else is on the disk.
    """
    (copy / RECORD).write_text(json.dumps(record, indent=1) + "\n")
    replaced = b"".join(os.fsencode(own["original"]) + b"\n" for own in record["files"] if not own["doubt"])
    checksums = {name: sha256_on_disk(copy / name) for name in (RECORD, *record["own_files"])}
    checksums[REPLACED] = hashlib.sha256(replaced).hexdigest()
    checksums |= {name: digest for own in record["files"] for name, digest in own["sha256"].items()}
    for folder in {folder for name in checksums for folder in Path(name).parents}:
        sync(copy / folder)
    lines = "".join(checksum_line(name, digest) for name, digest in checksums.items())
    for name, content in (CHECKSUMS, os.fsencode(lines)), (REPLACED, replaced):
        (draft := copy / UNFINISHED / name).write_bytes(content)
        if sha256_on_disk(draft) != hashlib.sha256(content).hexdigest():
            raise OSError(f"{name} did not read back as it was written")
        draft.replace(copy / name)
        sync(copy)
    shutil.rmtree(copy / UNFINISHED, ignore_errors=True)
