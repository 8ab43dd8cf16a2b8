"""The options that shape a run's results, for `find`, `live` and `decide`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import fields
from functools import partial
from typing import Any

from mpfast.commands.help_layout import RESULTS, section
from mpfast.results.options import OutputOptions


def add_output_options(parser: ArgumentParser) -> None:
    text = "count and list the hits for each value of a per-shot dataset, such as a laser's state"
    parser.add_argument("--group-by", default=SUPPRESS, metavar="PATH", help=text)
    add = partial(section(parser, RESULTS).add_argument, default=SUPPRESS)
    add("--positions", nargs=2, metavar=("X", "Y"), help="map a scan by these two per-shot datasets")
    add("--grid", type=int, nargs=2, metavar=("ROWS", "COLUMNS"), help="map a scan that fills this grid row by row")
    add("--snake", action="store_true", help="every other row of the grid runs backwards")
    add("--min-snr", type=float, metavar="SNR", help="list only peaks with this signal-to-noise ratio or more")
    add("--min-pixels", type=int, metavar="N", help="list only peaks of N pixels or more")
    add("--max-peaks", type=int, metavar="N", help="list only the N peaks of each frame that have the highest SNR")
    add("--deflate", action="store_true", help="save frames so that they need no HDF5 plugin, which is slower")


def given_output_options(args: Namespace) -> dict[str, Any]:
    """Return only the options that were given, so that `decide` can leave the others as they were."""
    given = {each.name: getattr(args, each.name) for each in fields(OutputOptions) if each.name in args}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
