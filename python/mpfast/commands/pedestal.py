"""Make a JUNGFRAU's pedestal from dark runs, for --pedestal.

Example:
  mpfast pedestal dark_master_0.json g1_master_0.json g2_master_0.json -o pedestal.h5
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="DARKS", help="raw darks, with those forced to G1 and G2, in any order")
    add("-o", "--output", type=Path, required=True, metavar="PEDESTAL.h5", help="the file to write")
    add("--dataset", metavar="PATH", help="the HDF5 dataset of the frames, where that is unclear")
    add("--overwrite", action="store_true", help="replace an existing file")


def run(args: Namespace) -> int:
    from mpfast.readers import InputOptions
    from mpfast.readers.jungfrau.pedestal import make_pedestal

    darks = make_pedestal(args.inputs, args.output, InputOptions(dataset=args.dataset), args.overwrite, progress=True)
    for mode, counts in darks.frames.items():
        print(f"{f'{mode}: ' if mode else ''}{counts[0]} darks in G0, {counts[1]} in G1 and {counts[2]} in G2")
    print(f"{args.output}: {darks.bad_pixels} bad pixels")
    if darks.unreadable:
        print(f"{len(darks.unreadable)} darks could not be read; the first: {darks.unreadable[0]}", file=sys.stderr)
    return 1 if darks.unreadable else 0
