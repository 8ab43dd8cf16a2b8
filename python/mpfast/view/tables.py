"""Writes the table of runs and the totals for people and for spreadsheets. Names stay text in every form."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import astuple, fields
from typing import Any, NamedTuple

from mpfast.report.words import byte_size, percent
from mpfast.results.table import cell_of
from mpfast.view.listing import RunRow, SampleTotals


def printable(text: object) -> str:
    """Writes control characters, and bytes that are not UTF-8, as escapes. A terminal would obey the former."""
    return "".join(own if own.isprintable() else _escaped(own) for own in str(text))


def _escaped(character: str) -> str:
    is_byte = "\udc80" <= character <= "\udcff"
    return f"\\x{ord(character) - 0xDC00:02x}" if is_byte else character.encode("unicode_escape").decode()


class Column(NamedTuple):
    """A column as people see it."""

    field: str
    title: str
    text_of: Callable[[Any], str] = "{:,}".format
    is_number: bool = True

    def text(self, row: RunRow | SampleTotals) -> str:
        value = getattr(row, self.field)
        return "-" if value is None else self.text_of(value)


COLUMNS = (
    Column("run", "Run", printable, False),
    Column("sample", "Sample", printable, False),
    Column("command", "Command", str, False),
    Column("state", "State", str, False),
    Column("time", "Time", lambda time: time[:16].replace("T", " "), False),
    Column("runs", "Runs"),
    Column("frames", "Frames"),
    Column("hits", "Hits"),
    Column("hit_rate", "Hit rate", percent),
    Column("singles", "Singles"),
    Column("resolution", "Resolution", "{:.2f} Å".format),
    Column("ice", "Ice", percent),
    Column("bytes_before", "Size", byte_size),
    Column("bytes_after", "Reduced", byte_size),
    Column("warnings", "Warnings", lambda warnings: str(len(warnings) or "-")),
)


def columns_for(rows: Sequence[RunRow] | Sequence[SampleTotals]) -> list[Column]:
    """Returns the columns that these rows have. Singles are left out unless there are some."""
    has_singles = any(row.singles is not None for row in rows)
    return [own for own in COLUMNS if rows and hasattr(rows[0], own.field) and (own.field != "singles" or has_singles)]


def as_text(rows: Sequence[RunRow] | Sequence[SampleTotals]) -> str:
    """Returns a table that is lined up for a terminal."""
    columns = []
    for column in columns_for(rows):
        cells = [column.title, *map(column.text, rows)]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if column.is_number else cell.ljust(width) for cell in cells])
    return "".join("  ".join(line).rstrip() + "\n" for line in zip(*columns, strict=True))


def as_csv(kind: type[RunRow] | type[SampleTotals], rows: Sequence[RunRow] | Sequence[SampleTotals]) -> str:
    """Returns a table with every field, and with no cell that a spreadsheet would take for a formula."""

    def cell(value: Any) -> str | int:
        value = "; ".join(value) if isinstance(value, list) else int(value) if isinstance(value, bool) else value
        return "" if value is None else cell_of(printable(value) if isinstance(value, str) else value)

    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(each.name for each in fields(kind))
    table.writerows(map(cell, astuple(row)) for row in rows)
    return text.getvalue()
