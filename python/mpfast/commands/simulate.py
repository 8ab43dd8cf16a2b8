"""Write a simulated run, with its geometry, its cell and the truth about every frame.

Example:
  mpfast simulate -o runs/cspad.h5 --preset cspad
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN.h5", help="the run to write")
    add_run_arguments(parser, frames=300)


def add_run_arguments(parser: ArgumentParser, frames: int) -> None:
    add = parser.add_argument
    add(
        "--preset",
        default="counter",
        help="counter (default), pilatus, jungfrau, cspad, ccd or large-cell",
    )
    add("--frames", type=int, default=frames, help="number of frames (default %(default)s)")
    add("--size", type=int, default=512, help="width and height in pixels (default %(default)s)")
    add("--hit-rate", type=float, default=0.4, help="share of shots that meet a crystal (default %(default)s)")
    add("--seed", type=int, default=1, help="the same seed gives the same run (default %(default)s)")
    add("--overwrite", action="store_true", help="replace existing files")


def write(args: Namespace, path: Path) -> str:
    """Write the run that the options describe, and return a line that says what it holds."""
    from mpfast.simulation.experiment import HIT, MISS, WEAK, Experiment
    from mpfast.simulation.files import write_run

    experiment = Experiment(args.preset, args.frames, args.size, args.hit_rate, args.seed)
    labels = write_run(experiment, path, overwrite=args.overwrite)
    hits, weak, misses = ((labels == label).sum() for label in (HIT, WEAK, MISS))
    return f"{args.frames} frames of {args.size} x {args.size}: {hits} hits, {weak} weak crystals, {misses} misses"


def run(args: Namespace) -> int:
    print(f"{args.output}: {write(args, args.output)}")
    return 0
