"""Writes `frames.csv`, and opens the other text files of a result."""

import csv
import math
import re
from pathlib import Path
from typing import Literal, TextIO

from mpfast.errors import InputError
from mpfast.frame import Origin

ID_COLUMNS = ("train", "pulse", "cell")
FORMULA_STARTS = ("=", "+", "-", "@")
NEGATIVE = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")


def check_listable(file: Path | str) -> None:
    """Raises `InputError` for a path that an event list could not hold."""
    if {"\n", "\r"} & set(str(file)):
        raise InputError(f"{str(file)!r}: a path with a line break cannot be written to hits.lst; rename it")


def open_text(path: Path, mode: Literal["w", "a", "r"] = "w") -> TextIO:
    """Opens a text file of a result. File names in it that are not UTF-8 keep their bytes."""
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")


class FrameTable:
    """Writes a row for each frame: its origin, its cells for `columns`, any ids, and its cells for `later`."""

    def __init__(
        self,
        file: TextIO,
        columns: tuple[str, ...],
        with_ids: bool = False,
        later: tuple[str, ...] = (),
        heading: bool = True,
    ) -> None:
        self._writer, self._with_ids, self._first = csv.writer(file, lineterminator="\n"), with_ids, len(columns)
        if heading:
            self._writer.writerow(("file", "event", *columns, *ID_COLUMNS * with_ids, *later))

    def add(self, origin: Origin, *values: str | float) -> None:
        """Writes a frame's row. The `values` are those of `columns` and then of `later`."""
        ids = (origin.ids or ("",) * len(ID_COLUMNS)) if self._with_ids else ()
        # A spreadsheet cannot take `file` for a formula: it starts with a slash.
        cells = list(map(cell_of, values))
        self._writer.writerow((*origin[:2], *cells[: self._first], *ids, *cells[self._first :]))


def cell_of(value: str | float) -> str | int:
    """Returns a value as a CSV cell. Text that a spreadsheet would take for a formula gets an apostrophe."""
    if isinstance(value, str):
        line = " ".join(value.split())
        return "'" + line if line.startswith(FORMULA_STARTS) and not NEGATIVE.fullmatch(line) else line
    return value if isinstance(value, int) else f"{value:.6g}" if math.isfinite(value) else ""
