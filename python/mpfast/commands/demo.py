"""Simulate a short run, find its hits, and compare them with the truth.

Example:
  mpfast demo -o demo
"""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from mpfast.commands import simulate
from mpfast.commands.compile import first_run

FINDING = "Finding hits with no geometry, mask or threshold"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="keep the run and its results in this folder")
    simulate.add_run_arguments(parser, frames=200)


def run(args: Namespace) -> int:
    from mpfast.job import find_hits
    from mpfast.simulation.files import truth_path
    from mpfast.simulation.score import score_results

    with nullcontext(args.output) if args.output else TemporaryDirectory(prefix="mpfast-demo-") as folder:
        frames, results = Path(folder, "run.h5"), Path(folder, "results")
        print(f"Simulated {simulate.write(args, frames)}")
        print(FINDING, flush=True)
        with first_run():
            find_hits([frames], results, overwrite=args.overwrite, progress=True)
        for name, value in score_results(results, truth_path(frames)).describe().items():
            print(f"  {name:<20}{value}")
    if args.output:
        print(f"The run and its results are in {args.output}. Open {results / 'report.html'} in a browser.")
    return 0
