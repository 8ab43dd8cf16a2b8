"""Reads whole columns and single rows of `frames.csv`, quickly enough for a million frames."""

import csv
import io
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.results.table import FORMULA_STARTS

PIECE_BYTES = 1 << 22


class TableFile:
    """It keeps no file open, and raises `ValueError` or `OSError` if the table is damaged."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            self.names = file.readline(1 << 12).rstrip().split(",")
        if self.names[:3] != ["file", "event", "decision"]:
            raise ValueError("it lacks its heading")

    def __len__(self) -> int:
        """Counts the whole rows."""
        return len(self._line_ends) - 1

    @cached_property
    def _line_ends(self) -> NDArray[np.intp]:
        ends, start, quotes_before = [], 0, 0
        with self._path.open("rb") as file:
            while (piece := np.frombuffer(file.read(PIECE_BYTES), np.uint8)).size:
                breaks, quotes = (np.flatnonzero(piece == ord(character)) for character in '\n"')
                ends.append(start + 1 + breaks[(quotes_before + np.searchsorted(quotes, breaks)) % 2 == 0])
                start, quotes_before = start + len(piece), quotes_before + len(quotes)
        return np.concatenate(ends)

    def row(self, index: int) -> dict[str, str]:
        if index >= len(self):
            raise ValueError(f"it ends before frame {index}")
        start, end = self._line_ends[index : index + 2].tolist()
        with self._path.open("rb") as file:
            line = os.pread(file.fileno(), end - start, start).decode(errors="surrogateescape")
        cells = next(csv.reader(io.StringIO(line, newline="")))
        return dict(zip(self.names, map(without_apostrophe, cells), strict=True))

    def columns(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> dict[str, NDArray[Any]]:
        """Returns `decision`, `numbers` with NaN for missing ones, and `texts` as objects that `text_of` decodes."""
        kinds = {"decision": "S8"} | dict.fromkeys(numbers, "S24") | dict.fromkeys(texts, "O")
        kinds = {name: kind for name, kind in kinds.items() if name in self.names}
        cells = np.empty(0, list(kinds.items()))
        if len(self):
            with self._path.open(encoding="latin-1", newline="") as file:  # which passes any bytes through
                how: dict[str, Any] = {"delimiter": ",", "quotechar": '"', "comments": None, "skiprows": 1, "ndmin": 1}
                cells = np.loadtxt(
                    file, cells.dtype, usecols=list(map(self.names.index, kinds)), max_rows=len(self), **how
                )
        columns = {name: cells[name].copy() for name in ("decision", *texts)}
        for name in numbers:
            values = columns[name] = np.full(len(cells), np.nan)
            if name in kinds:
                known = cells[name] != b""
                values[known] = cells[name][known].astype(np.float64)
        return columns


def text_of(cell: str) -> str:
    """Decodes a cell from `TableFile.columns`."""
    return without_apostrophe(cell.encode("latin-1").decode(errors="surrogateescape"))


def without_apostrophe(cell: str) -> str:
    """Removes the apostrophe that kept a spreadsheet from taking a cell for a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
