"""Time the backends and both rules on one thread, beside other hit finders.

Example:
  mpfast bench --backend cpu --size 1024 --type uint16
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from mpfast.backends import NAMES
from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.backends.interface import Backend

SIZES = ("512", "720", "1024", "2048", "16M")
TYPES = ("uint16", "int32", "float32")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", nargs="+", choices=NAMES[1:], metavar="NAME", help="which to time (default: all that can run)")
    add("--size", nargs="+", choices=SIZES, default=SIZES, help="frame widths, or an Eiger 16M (default: all)")
    add("--type", nargs="+", choices=TYPES, default=TYPES, help="pixel types (default: all)")
    add("--rounds", type=int, default=3, metavar="N", help="take the best of N rounds (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the timings here")


def run(args: Namespace) -> int:
    from mpfast.bench.peers import MISSING
    from mpfast.bench.survey import Survey

    if args.rounds < 2:
        raise InputError("--rounds must be at least 2, since the first one compiles")
    if args.json and args.json.exists():
        raise InputError(f"{args.json} exists; choose another name")
    survey = Survey(_backends(args.backend), args.rounds)
    everything = chain(survey.decisions(args.size, args.type), survey.eight_bit_key_points(), survey.medians())
    timings = []
    print(f"{'work':15}{'size':6}{'type':9}{'by':25}{'ms':>10}{'times the first':>17}")
    for _, group in groupby(everything, lambda timing: timing[:3]):
        rows = sorted(group, key=lambda timing: timing.by == "one read")
        for work, size, dtype, by, seconds in rows:
            print(f"{work:15}{size:6}{dtype:9}{by:25}{seconds * 1e3:10.2f}{seconds / rows[0].seconds:17.2f}")
        print(flush=True)
        timings += rows
    for peer, fix in MISSING.items():
        if not any(timing.by == peer for timing in timings):
            print(f"Not timed: {peer}; {fix}", file=sys.stderr)
    if args.json:
        args.json.write_text(json.dumps({"format_version": 1, "timings": [row._asdict() for row in timings]}, indent=1))
    return 0


def _backends(names: list[str] | None) -> list["Backend"]:
    from mpfast.backends import open_backend

    backends = []
    for name in names or NAMES[1:]:
        try:
            backends.append(open_backend(name))
        except InputError as error:
            if names:
                raise
            print(f"Not timed: {name}; {error}", file=sys.stderr)
    return backends
