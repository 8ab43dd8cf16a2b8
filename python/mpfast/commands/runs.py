"""List the result folders below some folders, with totals for each sample.

It finds the folders of find, live and spi, finished or not, and only reads.

Examples:
  mpfast runs results/
  mpfast runs results/ --csv --totals
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from mpfast.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_folders(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", action="store_true", help="print the runs as CSV, or with --totals the samples")
    form.add_argument("--json", action="store_true", help="print the runs and the samples as JSON")
    parser.add_argument("--totals", action="store_true", help="print only the totals of each sample")


def add_folders(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="FOLDER", help="a result folder, or any folder above some"
    )


def run(args: Namespace) -> int:
    from mpfast.view.listing import Listing, RunRow, SampleTotals, totals_of
    from mpfast.view.tables import as_csv, as_text, printable

    if not (runs := Listing(args.folders).read()):
        raise InputError(f"there are no result folders in {printable(', '.join(map(str, args.folders)))}")
    rows, totals = [run.row for run in runs], totals_of(runs)
    damaged = [row for row in rows if row.state == "damaged"]
    if args.json:
        content = {"runs": rows, "samples": totals} if not args.totals else {"samples": totals}
        print(json.dumps(content, indent=2, default=asdict))
    elif args.csv:
        _print(as_csv(SampleTotals, totals) if args.totals else as_csv(RunRow, rows))
    elif args.totals:
        _print(as_text(totals))
    else:
        repeats = sum(not row.in_totals and row.frames is not None for row in rows)
        note = f"The totals leave out {repeats:,} of the rows, whose frames another row has too.\n" * bool(repeats)
        warnings = "".join(printable(f"{row.run}: {text}") + "\n" for row in rows for text in row.warnings)
        _print("\n".join(filter(None, (as_text(rows), as_text(totals) + note, warnings))))
    for row in damaged if args.json or args.csv or args.totals else ():
        print(printable(f"mpfast: {row.run}: {row.warnings[0]}"), file=sys.stderr)
    return 1 if damaged else 0


def _print(text: str) -> None:
    """Prints escapes for the characters that the terminal lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="")
