"""Select the patterns of single particles: train a model, classify, and select again.

Examples:
  mpfast spi train --like run.cxi --diameter 70 -o model
  mpfast spi classify run.cxi --model model -o singles
"""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpfast.commands.cluster import add_cluster_options, on_ranks
from mpfast.commands.find import offering_resume
from mpfast.commands.help_layout import add_command
from mpfast.commands.input_options import add_input_options, input_options
from mpfast.commands.messages import print_notes, print_unjudged, print_warnings
from mpfast.commands.train import check_output
from mpfast.spi.methods import DEFAULT, METHODS, SHAPES

if TYPE_CHECKING:
    from mpfast.runs.ranks import Ranks
    from mpfast.spi.input.sources import PatternOptions
    from mpfast.spi.run import Destination


def add_arguments(parser: ArgumentParser) -> None:
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True)
    for name, step, add_own in (
        ("train", _train, _train_arguments),
        ("classify", _classify, _classify_arguments),
        ("select", _select, _select_arguments),
    ):
        add_command(steps, name, step.__doc__, add_own).set_defaults(step=step)


def run(args: Namespace) -> int:
    return int(args.step(args))


def _train_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--like", required=True, type=Path, metavar="FILE", help="patterns from the experiment, for its geometry")
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model file to write")
    add("--diameter", type=_positive, metavar="NM", help="the particle's diameter; from vertex to vertex if it has any")
    add("--shape", choices=SHAPES, help=f"the particle's shape (default, without labels: {SHAPES[0]})")
    add("--particle", type=Path, metavar="FILE", help="a density map (MRC) or an atomic model, in place of a shape")
    add("--labels", type=Path, metavar="CSV", help="learn from these patterns of FILE: `event`, and `label` 1 or 0")
    add("--method", choices=METHODS, default=DEFAULT, help="gml is that of Cruz-Chu et al. (default: %(default)s)")
    add("--q-range", type=_positive, nargs=2, metavar=("LOW", "HIGH"), help="the q to use, per nm (default: by size)")
    add("--seed", type=int, default=0, metavar="N", help="the simulation's seed (default: 0)")
    add("--overwrite", action="store_true", help="replace MODEL")
    _pattern_arguments(parser)


def _classify_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="FILE", help="CXI, HDF5, Dragonfly .emc, or a list of image files")
    add("--model", required=True, type=Path, metavar="MODEL", help="a model from `mpfast spi train`")
    _destination_arguments(parser)
    add("--resume", action="store_true", help="finish the run that was stopped in DIR, or start it")
    add_cluster_options(parser)
    _pattern_arguments(parser)


def _select_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a folder that `mpfast spi classify` wrote")
    _destination_arguments(parser)
    add = parser.add_argument_group("what makes a single (default: as before)").add_argument
    limits: dict[str, Any] = {"type": _finite, "nargs": 2, "metavar": ("LOW", "HIGH")}
    add("--threshold", type=_finite, metavar="SCORE", help="the least score of a single")
    add("--size", dest="size_nm", **limits, help="limits on the size, in nm")
    add("--photons", **limits, help="limits on the photons on the whole detector")
    add("--ellipticity", **limits, help="limits on the ellipticity, of which 0 is round")


def _destination_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="the folder for the results")
    add("--save", choices=("cxi", "emc", "none"), help="the format of the selected patterns (default: the input's)")
    add("--q-max", type=_positive, metavar="Q", help="cut the patterns for Dragonfly here, per nm")
    add("--bin", type=int, metavar="N", help="sum the patterns for Dragonfly in squares of N x N pixels")
    add("--deflate", action="store_true", help="save even large frames so that they need no HDF5 plugin; slower")
    add("--workers", type=int, metavar="N", help="how many cores to use (default: all that are available)")
    add("--truth", type=Path, metavar="CSV", help="labels, for ROC and purity; they change no decision")
    add("--overwrite", action="store_true", help="replace the results that DIR holds")
    add("--quiet", action="store_true", help="print only errors, warnings and patterns that could not be judged")


def _pattern_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser, search_range=False)
    add = parser.add_argument_group("geometry, where the file lacks it").add_argument
    add("--detector", type=Path, metavar="FILE", help="a Dragonfly detector file")
    add("--wavelength", type=_positive, metavar="ANGSTROM", help="the wavelength: 12.398 / photon energy in keV")
    add("--distance", type=_positive, metavar="MM", help="the distance from the sample to the detector")
    add("--pixel-size", type=_positive, metavar="UM", help="the size of a pixel, in micrometres")


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a positive number")


def _finite(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a finite number")


def _pattern_options(args: Namespace) -> "PatternOptions":
    from mpfast.readers.source import Setup
    from mpfast.spi.input.sources import PatternOptions

    setup = Setup(
        wavelength=args.wavelength and args.wavelength * 1e-10,
        distance=args.distance and args.distance * 1e-3,
        pixel_size=args.pixel_size and args.pixel_size * 1e-6,
    )
    return PatternOptions(input_options(args), args.detector, setup)


def _train(args: Namespace) -> int:
    """Train a model for one particle and one detector geometry.

    Example:
      mpfast spi train --like run.cxi --diameter 70 -o model
    """
    from mpfast.spi.training import SelectorOptions, train

    q_range = args.q_range and tuple(args.q_range)
    wanted = SelectorOptions(args.method, args.diameter, args.shape, args.particle, args.labels, q_range, args.seed)
    inputs = args.like, args.labels, args.particle, args.detector, args.geom, args.mask
    check_output(args.output, filter(None, inputs), "is an input", args.overwrite)
    model, findings = train(args.like, wanted, _pattern_options(args))
    model.save(args.output)
    print_notes(findings.notes)
    print_warnings(findings.warnings)
    (low, high), factor = model.annulus.q_range, model.annulus.factor
    bins = f"{len(model.annulus):,} bins of {factor} x {factor} pixels"
    print(f"{args.output}: {wanted.method}, q = {low:.3g} to {high:.3g} per nm in {bins}")
    return 0


def _classify(args: Namespace) -> int:
    """Decide which frames show one particle, and write those.

    Example:
      mpfast spi classify run.cxi --model model -o singles
    """
    return on_ranks(args, [args.input, args.output, args.model], _classify_on)


def _classify_on(args: Namespace, ranks: "Ranks | None") -> int:
    from mpfast.spi.model import load_model
    from mpfast.spi.selection import classify

    with offering_resume(args):
        to = replace(_destination(args), resume=args.resume, ranks=ranks)
        return _conclude(classify(args.input, load_model(args.model), _pattern_options(args), to), args)


def _select(args: Namespace) -> int:
    """Select again by score, size, photons or ellipticity, without classifying again.

    Example:
      mpfast spi select singles --size 66 74 -o narrow
    """
    from mpfast.spi.reselection import select_again

    given = {name: getattr(args, name) for name in ("threshold", "size_nm", "photons", "ellipticity")}
    changes = {name: value for name, value in given.items() if value is not None}
    return _conclude(select_again(args.results, changes, _destination(args)), args)


def _destination(args: Namespace) -> "Destination":
    from mpfast.spi.output.saving import SaveOptions
    from mpfast.spi.run import Destination

    saving = SaveOptions(args.save, args.q_max, args.bin, args.deflate)
    return Destination(args.output, saving, args.truth, args.overwrite, not args.quiet, workers=args.workers)


def _conclude(summary: dict[str, Any], args: Namespace) -> int:
    from mpfast.results.metrics import percent

    if not args.quiet:
        print_notes(summary["notes"])
        print(f"Report: {args.output / 'report.html'}", file=sys.stderr)
        blanks = "{blanks:,} blank (hit rate {hit_rate:.1%}), " if summary["blanks"] else ""
        counts = "{frames:,} patterns: {singles:,} single, {others:,} other, " + blanks + "{unjudged:,} unjudged; "
        print((counts + "{seconds:.1f} s, {frames_per_second:,.0f} patterns/s").format_map(summary))
        if truth := summary["truth"]:
            figures = (f"{name} {percent(truth[name])}" for name in ("precision", "recall") if truth[name] is not None)
            print("Against the truth:", ", ".join(figures))
    print_warnings(summary["warnings"])
    return print_unjudged(summary)
