"""Decide a detector's frames as they arrive, and save the hits.

Start it before the detector, and wait until it says that it is ready. Ctrl-C ends the run.

Examples:
  mpfast live tcp://detector:31001 -o out
  mpfast live /data/run7/ -o out --idle 60
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mpfast.commands.cluster import add_cluster_options, on_ranks
from mpfast.commands.device_options import add_device_options, device_options
from mpfast.commands.find import MODEL_HELP, add_settings, settings_of
from mpfast.commands.help_layout import DEVICE, JUNGFRAU, section
from mpfast.commands.input_options import add_input_options, input_options
from mpfast.commands.messages import conclude
from mpfast.commands.output_options import add_output_options, given_output_options
from mpfast.errors import InputError
from mpfast.results.options import OutputOptions

if TYPE_CHECKING:
    from mpfast.runs.ranks import Ranks

OWN_OPTIONS = "address", "senders", "backend", "device", "xclbin", "threads"  # in which ranks may differ
SOURCE_HELP = (
    "tcp://HOST:PORT of a DECTRIS stream (9999 or 31001), udp://HOST:PORT for a JUNGFRAU's packets, "
    "karabo://HOST:PORT of a Karabo bridge, or a folder, file or quoted pattern that grows"
)


def add_arguments(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("address", nargs="?", metavar="SOURCE", help=SOURCE_HELP)
    source.add_argument("--finish", action="store_true", help="complete the results of a run that was killed in DIR")
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="DIR", help="a folder that holds no results yet")
    add("--series", type=int, metavar="N", help="stop at the end of this many series of a DECTRIS stream")
    add("--idle", type=float, metavar="SECONDS", help="stop this long after the last frame (default: at Ctrl-C)")
    add("--quiet", action="store_true", help="print only errors, and what was lost or not judged")
    add = parser.add_argument_group("receiving").add_argument
    text = "the memory for frames that wait, after which they go to the disk (default: %(default)s)"
    add("--queue", type=int, default=256, metavar="MIB", help=text)
    add(
        "--threads",
        type=int,
        metavar="N",
        help="how many threads decompress and search (default: one a core, up to 16)",
    )
    add("--pulse-axis", type=int, metavar="N", help="which axis of a Karabo train has the pulses, if that is unclear")
    add = section(parser, JUNGFRAU).add_argument
    add("--modules", type=int, metavar="N", help="how many modules send, to the ports from PORT on (default: 1)")
    add("--interfaces", type=int, choices=(1, 2), help="how many interfaces, and ports, a module has (default: 1)")
    text = "the address that each interface sends from, if a card's own port takes the packets"
    section(parser, DEVICE).add_argument("--senders", nargs="+", default=(), metavar="IP:PORT", help=text)
    add_input_options(parser)
    add_settings(parser).add_argument("--model", type=Path, metavar="FILE", help=MODEL_HELP)
    add_output_options(parser)
    add_device_options(parser, port=True)
    add_cluster_options(parser)


def run(args: Namespace) -> int:
    shared = {name: value for name, value in vars(args).items() if name not in OWN_OPTIONS and not callable(value)}
    return on_ranks(args, shared, _run, by_all=True)


def _run(args: Namespace, ranks: "Ranks | None") -> int:
    from mpfast.live.accounts import LOSSES, notes_on
    from mpfast.live.finish import finish_live
    from mpfast.live.parts import journals_in
    from mpfast.live.session import run_live

    is_helper = bool(ranks and ranks.rank)
    if args.finish and is_helper:
        return 0
    try:
        if args.finish:
            summary = finish_live(args.output, progress=not args.quiet)
        else:
            summary = run_live(
                args.address,
                args.output,
                input_options(args),
                settings_of(args),
                backend=args.backend,
                threads=args.threads,
                device=device_options(args),
                model=args.model,
                queue_bytes=args.queue << 20,
                series=args.series,
                idle=args.idle,
                modules=args.modules,
                interfaces=args.interfaces,
                senders=args.senders,
                pulse_axis=args.pulse_axis,
                blank_run=args.blank_run,
                output_options=OutputOptions(**given_output_options(args)),
                progress=not args.quiet and not is_helper,
                ranks=ranks,
            )
    except BaseException as error:
        if not isinstance(error, InputError) and journals_in(args.output):
            print(f"The latest frames are in the journal: run `mpfast live --finish -o {args.output}`", file=sys.stderr)
        raise
    if is_helper:
        return 0
    if not summary["frames"]:
        print("No frame arrived.", file=sys.stderr)
        args.quiet = True
    # The files of one list are alike, so the first speaks for them all.
    kinds = {saved.get("list"): saved for saved in reversed(summary["saved"])}
    told = summary | {"saved": [saved for saved in summary["saved"] if kinds[saved.get("list")] is saved]}
    status = conclude(told, args, f"{summary['seconds']:.1f} s on {summary['backend']}")
    lost = any(map(summary["live"].get, LOSSES))
    if args.quiet and (lost or summary["live"]["images_cut_off"]):  # or else they were among the notes
        print(*notes_on(summary["live"]), sep="\n", file=sys.stderr)
    for journal in (damaged := journals_in(args.output)):
        print(f"The end of {journal} is torn or damaged, so the results may lack frames; it was kept", file=sys.stderr)
    return 1 if lost or damaged else status
