"""`frames.csv`, and the other text files of a result."""

import csv
import math
from pathlib import Path
from typing import TextIO

from mpfast.errors import InputError
from mpfast.frame import Origin

ID_COLUMNS = ("train", "pulse", "cell")
FORMULA_STARTS = ("=", "+", "-", "@")


def check_listable(file: Path | str) -> None:
    if {"\n", "\r"} & set(str(file)):
        raise InputError(f"{str(file)!r}: a path with a line break cannot be written to hits.lst; rename it")


def open_text(path: Path) -> TextIO:
    """File names that are not UTF-8 keep their bytes."""
    return path.open("w", encoding="utf-8", errors="surrogateescape", newline="")


class FrameTable:
    """A row for each frame: its origin, and a cell for each of `columns`."""

    def __init__(self, file: TextIO, columns: tuple[str, ...], with_ids: bool = False) -> None:
        self._writer, self._with_ids = csv.writer(file, lineterminator="\n"), with_ids
        self._writer.writerow(("file", "event", *columns, *ID_COLUMNS * with_ids))

    def add(self, origin: Origin, *values: str | float) -> None:
        ids = (origin.ids or ("",) * len(ID_COLUMNS)) if self._with_ids else ()
        # A spreadsheet cannot take `file` for a formula: it starts with a slash.
        self._writer.writerow((*origin[:2], *map(_cell, values), *ids))


def _cell(value: str | float) -> str | int:
    if isinstance(value, str):
        line = " ".join(value.split())
        return "'" + line if line.startswith(FORMULA_STARTS) else line
    return value if isinstance(value, int) else f"{value:.6g}" if math.isfinite(value) else ""
