"""Show result folders in a browser: a table of runs, each run's charts, and its frames.

It listens on 127.0.0.1, and prints an address with a token that every request needs. From another machine, first open
a tunnel with `ssh -L 8765:127.0.0.1:8765 HOST`.

Example:
  mpfast view results/ --port 8765
"""

import platform
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from importlib.util import find_spec
from urllib.parse import urlsplit

from mpfast.commands.runs import add_folders
from mpfast.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_folders(parser)
    parser.add_argument("--port", type=int, default=0, metavar="N", help="the port on 127.0.0.1 (default: a free one)")


def run(args: Namespace) -> int:
    if not 0 <= args.port < 1 << 16:
        raise InputError(f"--port must be from 0 to 65535, not {args.port}")
    if not find_spec("bokeh"):
        raise InputError("the viewer needs Bokeh: pip install 'mpfast[view]'")
    from mpfast.view.server import serve

    with suppress(KeyboardInterrupt):  # the usual way to end it
        serve(args.folders, args.port, _announce)
    return 0


def _announce(address: str) -> None:
    port = urlsplit(address).port
    print(address, flush=True)
    print("Open this address in a browser, and keep it to yourself. Ctrl-C ends the viewer.", file=sys.stderr)
    print(f"From another machine, first run: ssh -N -L {port}:127.0.0.1:{port} {platform.node()}", file=sys.stderr)
