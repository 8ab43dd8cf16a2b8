"""Decide which frames of a run are hits, and write their peaks.

It needs no threshold, mask or geometry. Open report.html in the result folder afterwards.

Examples:
  mpfast find run.h5 -o out
  mpfast find run.h5 -o out --geom detector.geom --save-hits
"""

import sys
from argparse import ArgumentParser, Namespace, _ArgumentGroup
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mpfast.commands.cluster import add_cluster_options, on_ranks
from mpfast.commands.compile import first_run
from mpfast.commands.device_options import add_device_options, device_options
from mpfast.commands.help_layout import JUDGING, PAPER, section
from mpfast.commands.input_options import add_input_options, input_options
from mpfast.commands.messages import conclude
from mpfast.commands.output_options import add_output_options, given_output_options
from mpfast.pipeline.settings import RULES, Settings
from mpfast.results.options import OutputOptions

if TYPE_CHECKING:
    from mpfast.runs.ranks import Ranks

MIN_PEAKS_HELP = (
    "use your own threshold: a frame with a score under N is a miss, even one that would be kept in doubt "
    "without this option"
)
BLANK_RUN_HELP = "frames taken without sample, so that a window's or chip's spots are ignored; may be repeated"
MODEL_HELP = "decide by a model from `mpfast train`"
NUMERIC_SETTINGS = {
    "background_depth": (JUDGING, "how many recent misses make the background, up to 255; 0 for no background"),
    "threshold": (PAPER, "the paper rule's threshold, in detector units"),
    "regions": (PAPER, "how many sectors the descriptor has: 2, 4, 6 or 8"),
}


def add_arguments(parser: ArgumentParser) -> None:
    text = "data files, CrystFEL lists or European XFEL run folders, which are read as one run"
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help=text)
    add_folder_options(parser)
    parser.add_argument("--resume", action="store_true", help="finish the run that was stopped in DIR, or start it")
    add_cluster_options(parser)
    add_input_options(parser)
    add_settings(parser).add_argument("--model", type=Path, metavar="FILE", help=MODEL_HELP)
    add_output_options(parser)
    add_device_options(parser)


def add_folder_options(parser: ArgumentParser) -> None:
    """Add the options of a command that writes a result folder."""
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add("--save-hits", action="store_true", help="also save the kept frames, for CrystFEL, DIALS and the audit")
    add("--overwrite", action="store_true", help="replace the results that DIR holds")
    add("--quiet", action="store_true", help="print only errors, warnings and frames that could not be searched")
    add("--workers", type=int, metavar="N", help="how many cores to use (default: all that are available)")


def add_settings(parser: ArgumentParser) -> _ArgumentGroup:
    """Add the options that change the decision, and return their section of the help."""
    parser.add_argument("--blank-run", type=Path, action="append", metavar="INPUT", help=BLANK_RUN_HELP)
    section(parser, JUDGING).add_argument("--min-peaks", type=int, metavar="N", help=MIN_PEAKS_HELP)
    text = "how key points are found; the paper's rule has a fixed threshold (default: %(default)s)"
    section(parser, PAPER).add_argument("--rule", choices=RULES, default=Settings.rule, help=text)
    for name, (title, text) in NUMERIC_SETTINGS.items():
        flag, default = "--" + name.replace("_", "-"), getattr(Settings, name)
        add = section(parser, title).add_argument
        add(flag, type=int, default=default, metavar="N", help=f"{text} (default: {default})")
    return section(parser, JUDGING)


def settings_of(args: Namespace) -> Settings:
    return Settings(args.rule, args.min_peaks, **{name: getattr(args, name) for name in NUMERIC_SETTINGS})


def run(args: Namespace) -> int:
    return on_ranks(args, [args.inputs, args.output, settings_of(args)], _find)


def _find(args: Namespace, ranks: "Ranks | None") -> int:
    with offering_resume(args), first_run(args.quiet, cores=1 if ranks else args.workers):
        from mpfast.backends.choice import NO_DEVICE
        from mpfast.job import find_hits

        summary = find_hits(
            args.inputs,
            args.output,
            input_options(args),
            settings_of(args),
            backend=args.backend,
            device=device_options(args),
            workers=args.workers,
            save_hits=args.save_hits,
            overwrite=args.overwrite,
            model=args.model,
            progress=not args.quiet,
            resume=args.resume,
            ranks=ranks,
            blank_run=args.blank_run,
            output_options=OutputOptions(**given_output_options(args)),
        )
    if not args.quiet and "resumed_frames" in summary:
        print(f"Resumed: {summary['resumed_frames']:,} frames had been judged before", file=sys.stderr)
    if not args.quiet and args.backend == "auto" and summary["device"]["why"] != NO_DEVICE:
        print(f"Backend: {summary['backend']} ({summary['device']['why']})", file=sys.stderr)
    speed = f"{summary['seconds']:.1f} s, {summary['frames_per_second']:,.1f} frames/s on {summary['backend']}"
    return conclude(summary, args, speed)


@contextmanager
def offering_resume(args: Namespace) -> Iterator[None]:
    """Tell the user about `--resume` if the run stops with some of its blocks finished."""
    from mpfast.runs.journal import Journal

    try:
        yield
    except (KeyboardInterrupt, OSError, MemoryError):
        if not args.quiet and Journal(args.output).has_work():
            print("The finished blocks are kept: go on with --resume", file=sys.stderr)
        raise
