"""The entry point: picks the subcommand, and turns each way of failing into one line and an exit status."""

import argparse
import atexit
import gc
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

import mpfast
from mpfast.commands.help_layout import add_command
from mpfast.errors import DeviceError, InputError
from mpfast.support.garbage import collect_garbage_seldom

COMMANDS = (
    "find",
    "live",
    "replay",
    "decide",
    "audit",
    "reduce",
    "show",
    "runs",
    "view",
    "inspect",
    "pedestal",
    "train",
    "evaluate",
    "spi",
    "simulate",
    "demo",
    "verify",
    "doctor",
    "compile",
    "bench",
)

FIRST_STEPS = "Start with `mpfast demo`, or `mpfast find RUN -o out`. `mpfast COMMAND --help` shows an example."

REFUSED = 2
FAILED = 3
INTERRUPTED = 130  # 128 + SIGINT, as shells report it


def build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    """Return a parser that knows these subcommands."""
    parser = argparse.ArgumentParser(prog="mpfast", description=mpfast.__doc__, epilog=FIRST_STEPS)
    parser.add_argument("--version", action="version", version=f"mpfast {mpfast.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = import_module(f"mpfast.commands.{name}")
        add_command(subparsers, name, module.__doc__, module.add_arguments).set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` gives, or else the process's own arguments, and return its exit status."""
    words = sys.argv[1:] if argv is None else list(argv)
    if argv is None:
        collect_garbage_seldom()
        atexit.register(gc.freeze)  # Python's last search for garbage is a sixth of a short run
    usual_hook, sys.unraisablehook = sys.unraisablehook, _repeat_lost_interrupt
    try:
        # A command pays only for its own imports.
        args = build_parser(words[:1] if words and words[0] in COMMANDS else COMMANDS).parse_args(words)
        return int(args.run(args))
    except InputError as error:
        return _stop(str(error), REFUSED)
    except (OSError, DeviceError) as error:
        return _stop(str(error), FAILED)
    except MemoryError as error:
        return _stop(f"out of memory. {error}", FAILED)
    except KeyboardInterrupt:
        return _stop("interrupted", INTERRUPTED)
    finally:
        sys.unraisablehook = usual_hook


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Send a Ctrl-C again if it landed in a finaliser, where Python drops it. h5py runs several for every frame."""
    if lost.exc_type is KeyboardInterrupt:
        # Sent to the timer's own thread, it would not end a wait of the main one.
        threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def _stop(message: str, status: int) -> int:
    print("mpfast:", *message.splitlines(), file=sys.stderr)
    return status
