"""Draw one frame with its peaks, as a PNG.

A result folder's frame is drawn as it was decided. A data file's is searched first.

Examples:
  mpfast show out 12
  mpfast show run.h5 7 --geom detector.geom -o frame.png
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpfast.commands.find import add_settings, settings_of
from mpfast.commands.input_options import add_frames_from, add_input_options, input_options
from mpfast.errors import InputError
from mpfast.pipeline.settings import Settings

SIZES = range(256, 4097)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "input", type=Path, metavar="INPUT", help="a result folder or reduced copy, or a data file, list or run"
    )
    text = "the frame's number in the run, counted from zero (default: 0)"
    parser.add_argument("frame", type=int, nargs="?", default=0, metavar="FRAME", help=text)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="the picture (default: frame-FRAME.png)")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE")
    parser.add_argument("--size", type=int, default=1400, metavar="N", help="its longer side (default: %(default)s)")
    add_frames_from(parser)
    add_input_options(parser)
    add_settings(parser)


def run(args: Namespace) -> int:
    output = args.output or Path(f"frame-{args.frame}.png")
    if args.size not in SIZES:
        raise InputError(f"--size must be from {SIZES[0]} to {SIZES[-1]}, not {args.size}")
    if output.suffix.lower() != ".png":
        raise InputError(f"{output}: the picture is a PNG, so its name must end in .png")
    if output.exists() and not args.overwrite:
        raise InputError(f"{output} exists; choose another name with -o, or pass --overwrite")
    from mpfast.pipeline.judge import HitCriteria
    from mpfast.readers import InputOptions
    from mpfast.readers.hdf5.conventions.xfel_index import is_xfel_run
    from mpfast.report.closeup import draw_searched, draw_stored
    from mpfast.results.folder import SUMMARY
    from mpfast.results.reduced_copy import is_copy
    from mpfast.runs.blank_run import read_blank_run

    options, settings = input_options(args), settings_of(args)
    has_results = (args.input / SUMMARY).exists() or is_copy(args.input)
    if not args.input.is_dir() or (is_xfel_run(args.input) and not has_results):
        criteria = HitCriteria(settings, None, read_blank_run(args.blank_run, options, settings)[0])
        image, caption = draw_searched(args.input, options, criteria, args.frame, args.size)
    elif (options, settings, args.blank_run) == (InputOptions(), Settings(), None):
        image, caption = draw_stored(args.input, args.frame, args.size, args.frames_from)
    else:
        raise InputError(f"{args.input} is drawn as it was searched; to use other options, name the data file")
    image.save(output, "PNG")
    print(f"{caption}; drawn in {output}")
    return 0
