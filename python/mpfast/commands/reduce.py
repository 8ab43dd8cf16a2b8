"""Write a checked copy of a run without the misses' pixels.

It deletes nothing. The copy's replaced.lst names the originals that you may then delete.

Examples:
  mpfast reduce out -o archive/run7
  mpfast reduce --check archive/run7
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpfast.commands.cluster import add_cluster_options, on_ranks
from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.runs.ranks import Ranks

FILES_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    add, task = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    task("results", nargs="?", type=Path, metavar="RESULTS", help="a result folder of `find`, `decide` or `spi`")
    task("--check", type=Path, metavar="DIR", help="test a copy, or the saved frames of a result folder, for damage")
    add("-o", "--output", type=Path, metavar="DIR", help="an empty folder for the copy, or one with an unfinished copy")
    add("--despite-warnings", action="store_true", help="go on although the run warned about its decisions")
    add("--resume", action="store_true", help="has no effect, since an unfinished copy is always finished")
    add("--quiet", action="store_true", help="print only errors, and the files that are not replaced")
    add("--workers", type=int, metavar="N", help="how many cores to use (default: all that are available)")
    add_cluster_options(parser)


def run(args: Namespace) -> int:
    if bool(args.output) == bool(args.check):
        raise InputError("give RESULTS -o DIR to make a copy, or --check DIR alone to test one")
    return on_ranks(args, [args.results, args.output, args.check], _check if args.check else _reduce)


def _check(args: Namespace, ranks: "Ranks | None") -> int:
    from mpfast.reduction import check_copy
    from mpfast.report.words import byte_size, counted

    found = check_copy(args.check, args.workers, not args.quiet, ranks)
    _print_some(found["problems"])
    _print_some([f"Do not delete {path}: it has changed since it was copied." for path in found["changed_originals"]])
    if found["problems"]:
        print(f"{args.check} is damaged or unfinished: {counted(len(found['problems']), 'problem')}")
    elif not args.quiet:
        print(f"{args.check} is intact: {counted(found['files'], 'file')}, {byte_size(found['bytes'])}")
    return 1 if found["problems"] or found["changed_originals"] else 0


def _reduce(args: Namespace, ranks: "Ranks | None") -> int:
    from mpfast.reduction import reduce_run
    from mpfast.reduction.plan import NOT_DATA

    record = reduce_run(args.results, args.output, args.despite_warnings, args.workers, not args.quiet, ranks)
    data = [own for own in record["files"] if own["doubt"] != NOT_DATA]
    _print_some([f"Keep {own['original']}: {own['doubt']}." for own in data if own["doubt"]])
    if not args.quiet:
        _print_outcome(record, data, args.output)
    return 1 if any(own["doubt"] for own in data) else 0


def _print_outcome(record: dict[str, Any], data: list[dict[str, Any]], copy: Path) -> None:
    from mpfast.report.words import byte_size, counted, percent

    # Among files of one frame each, those that are kept are whole as a matter of course.
    if not record["dropped_frames"] or "header" not in Counter(own["treatment"] for own in data):
        whole = (own["original"] for own in data if own["treatment"] == "whole" and not own["doubt"])
        _print_some([f"Note: {path} was copied whole, since mpfast drops nothing from it." for path in whole])
    size, replaced = record["copy_bytes"], sum(not own["doubt"] for own in data)
    share = percent(size / max(record["original_bytes"], 1))
    print(f"Dropped the pixels of {record['dropped_frames']:,} of {counted(record['frames'], 'frame')}.")
    print(f"The copy takes {byte_size(size)}, which is {share} of the originals.")
    print(
        f"It was checked, and replaces {replaced:,} of {counted(len(data), 'data file')} "
        f"({byte_size(record['replaced_bytes'])}). They are listed in {copy / 'replaced.lst'}; mpfast deletes nothing."
    )


def _print_some(lines: list[str]) -> None:
    more = [f"There are {len(lines) - FILES_SHOWN:,} more like these."] if len(lines) > FILES_SHOWN else []
    for line in *lines[:FILES_SHOWN], *more:
        print(line, file=sys.stderr)
