"""The file `NAME.dropped`, which says what `mpfast reduce` left out of its copy of `NAME`.

Its first line is a JSON object. After that come the headers of the dropped frames, as the original had them.
"""

import json
import os
from pathlib import Path
from typing import Any

from mpfast.errors import UnreadableFrame
from mpfast.readers.storage import DROPPED, CellGrid

SUFFIX = ".dropped"
DROPPED_VERSION = 1
WHY = "mpfast reduce left out the pixels of frames that were judged to be empty; see dropped.csv"


def is_reduced(path: Path | str) -> bool:
    """Says whether a `.dropped` file lies beside this one, which makes it a reduced copy."""
    return os.path.exists(f"{path}{SUFFIX}")  # noqa: PTH110 (there may be millions)


def was_dropped(path: Path | str) -> bool:
    """Tells whether this is a file of one frame, of which only the header is left."""
    return is_reduced(path) and not os.path.exists(path)  # noqa: PTH110


def encode_dropped(grids: dict[str, CellGrid], headers: bytes = b"") -> bytes:
    """Returns the content of a `.dropped` file. The `grids` are keyed by the path of their dataset."""
    datasets = {
        name: {"shape": own.shape, "cell": own.cell, "dropped": own.dropped_runs()} for name, own in grids.items()
    }
    return json.dumps({"format_version": DROPPED_VERSION, "why": WHY, "datasets": datasets}).encode() + b"\n" + headers


def read_dropped(path: Path) -> tuple[dict[str, CellGrid], bytes]:
    """Returns what `encode_dropped` was given for this file, or nothing if it is no reduced copy."""
    if not is_reduced(path):
        return {}, b""
    line, _, headers = Path(f"{path}{SUFFIX}").read_bytes().partition(b"\n")
    try:
        stated = json.loads(line)
        if stated["format_version"] > DROPPED_VERSION:
            raise ValueError("a later release of mpfast wrote it")
        return {name: _grid(own) for name, own in stated["datasets"].items()}, headers
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise UnreadableFrame(f"{path.name}{SUFFIX} cannot be read: {error}") from error


def _grid(stated: dict[str, Any]) -> CellGrid:
    grid = CellGrid(tuple(stated["shape"]), tuple(stated["cell"]))
    for start, stop in stated["dropped"]:
        grid.fates.reshape(-1)[start:stop] = DROPPED
    return grid
