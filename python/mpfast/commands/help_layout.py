"""Lays out each command's `--help`: its example, then the common options, then the rarer ones by subject."""

from argparse import Action, ArgumentParser, RawDescriptionHelpFormatter, _ArgumentGroup
from collections.abc import Callable
from inspect import cleandoc
from typing import Any

# The sections that several commands share, in the order in which they follow a command's own options.
INPUT = "describing the input, where the files do not"
RESULTS = "shaping the results (no decision depends on these)"
JUDGING = "changing the decision"
JUNGFRAU = "raw JUNGFRAU frames"
CLUSTER = "clusters"
PAPER = "reproducing the MP-FAST paper"
DEVICE = "cards and GPUs (the results stay the same)"
SECTIONS = INPUT, RESULTS, JUDGING, JUNGFRAU, CLUSTER, PAPER, DEVICE


def section(parser: ArgumentParser, title: str) -> _ArgumentGroup:
    """Return the parser's section with this title, and make it if there is none yet."""
    existing = (group for group in parser._action_groups if group.title == title)
    return next(existing, None) or parser.add_argument_group(title)


def add_command(
    subparsers: Any, name: str, docstring: str | None, add_arguments: Callable[[ArgumentParser], None]
) -> ArgumentParser:
    """Add a command. The docstring opens its help, and its first line stands in the list of commands."""
    text = cleandoc(docstring or "")
    parser: ArgumentParser = subparsers.add_parser(
        name, help=text.partition("\n")[0], description=text, formatter_class=RawDescriptionHelpFormatter
    )
    add_arguments(parser)
    parser._action_groups.sort(key=lambda group: SECTIONS.index(group.title) if group.title in SECTIONS else -1)
    # The usual usage line names every option, and would fill the first screen.
    needed = [action for action in parser._actions if action.required or not action.option_strings]
    parser.usage = " ".join(["%(prog)s", *map(_in_usage, needed), "[options]"])
    return parser


def _in_usage(action: Action) -> str:
    name = " ".join([*action.option_strings[:1], str(action.metavar or action.dest.upper())])
    return {"+": f"{name}...", "*": f"[{name}...]", "?": f"[{name}]"}.get(str(action.nargs), name)
