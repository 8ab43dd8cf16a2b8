"""Show what mpfast makes of a data, list, mask or geometry file.

It reads the first, middle and last frame, and exits with 1 if one of them cannot be read.

Example:
  mpfast inspect run.h5 --geom detector.geom
"""

import argparse
import json
from pathlib import Path

from mpfast.commands.input_options import add_input_options, input_options

FORMAT_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a data file, run folder, list, mask or geometry")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    from mpfast.readers.description import describe

    facts = {"file": str(args.file)} | describe(args.file, input_options(args))
    if args.json:
        print(json.dumps({"format_version": FORMAT_VERSION} | facts, indent=2))
    else:
        for name, value in facts.items():
            for row, line in enumerate(_lines(name, value)):
                print(f"{'' if row else name.replace('_', ' '):18}{line}")
    return 1 if facts.get("problems") else 0


def _lines(name: str, value: object) -> list[object]:
    if isinstance(value, dict):
        return [f"{key} = {each}" for key, each in value.items()]
    if isinstance(value, list):
        separator = {"shape": " x ", "values": " to "}.get(name)
        return [separator.join(map(str, value))] if separator else value
    return [] if value is None else [value]
