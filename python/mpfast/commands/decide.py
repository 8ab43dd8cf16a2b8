"""Decide a finished run again, or save its hits, without searching again.

Examples:
  mpfast decide out -o lower --min-peaks 6
  mpfast decide out -o out --overwrite --save-hits
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpfast.commands.find import MIN_PEAKS_HELP, MODEL_HELP, add_folder_options
from mpfast.commands.input_options import add_frames_from
from mpfast.commands.messages import conclude
from mpfast.commands.output_options import add_output_options, given_output_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a result folder, or a reduced copy")
    add_folder_options(parser)
    judging = parser.add_argument_group("changing the decision (default: as before)").add_mutually_exclusive_group()
    judging.add_argument("--min-peaks", type=int, metavar="N", help=MIN_PEAKS_HELP)
    judging.add_argument("--model", type=Path, metavar="FILE", help=MODEL_HELP)
    add_frames_from(parser)
    add_output_options(parser)


def run(args: Namespace) -> int:
    from mpfast.redecide import decide_again

    summary = decide_again(
        args.results,
        args.output,
        args.min_peaks,
        args.model,
        save_hits=args.save_hits,
        overwrite=args.overwrite,
        workers=args.workers,
        progress=not args.quiet,
        frames_from=args.frames_from,
        **given_output_options(args),
    )
    again = summary["decided_again"]
    status = conclude(summary, args, f"decided again in {again['seconds']:.1f} s")
    if again["gone"]:
        first = ", ".join(map(str, again["first_gone"])) + " and so on" * (again["gone"] > len(again["first_gone"]))
        print(f"{again['gone']:,} frames are now kept, but their pixels are gone: frames {first}.", file=sys.stderr)
        print("The column `reason` of frames.csv names each.", file=sys.stderr)
    return 1 if again["gone"] else status
