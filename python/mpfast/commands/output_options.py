"""The options that shape a run's results, for `find`, `live` and `decide`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from mpfast.results.options import OutputOptions


def add_output_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("results (no decision depends on these)", argument_default=SUPPRESS).add_argument
    group_help = "count and list hits for each value of a per-shot dataset; PATH%%N for a pattern, PATH@WIDTH for bins"
    add("--group-by", metavar="PATH", help=group_help)
    add("--positions", nargs=2, metavar=("X", "Y"), help="the per-shot datasets that place the frames of a scan")
    add("--grid", type=int, nargs=2, metavar=("ROWS", "COLUMNS"), help="or the shape of a scan that runs row by row")
    add("--snake", action="store_true", help="every other row of the grid runs backwards")
    add("--min-snr", type=float, metavar="SNR", help="list only peaks with this signal-to-noise ratio or more")
    add("--min-pixels", type=int, metavar="N", help="list only peaks of so many pixels or more")
    add("--max-peaks", type=int, metavar="N", help="list at most so many peaks a frame: those of the highest SNR")
    add("--deflate", action="store_true", help="save frames so that they need no HDF5 plugin, which is slower")


def given_output_options(args: Namespace) -> dict[str, Any]:
    given = {each.name: getattr(args, each.name) for each in fields(OutputOptions) if each.name in args}
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
