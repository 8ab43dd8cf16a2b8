"""Send a run as a DECTRIS stream or a JUNGFRAU's packets, to rehearse `mpfast live`.

Example:
  mpfast replay run.h5 --rate 100
"""

import math
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mpfast.commands.input_options import add_input_options, input_options
from mpfast.errors import InputError, UnreadableFrame
from mpfast.live import require_extra

if TYPE_CHECKING:
    from mpfast.readers import Run

STREAM, PACKETS = "tcp://127.0.0.1:31001", "127.0.0.1:50001"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="FILE", help="data files or lists, sent as one series")
    way = parser.add_mutually_exclusive_group().add_argument
    text = f"where to serve the stream, to anyone who can reach it; a port of * picks a free one (default: {STREAM})"
    way("--bind", metavar="ADDRESS", help=text)
    text = f"send packets to the ports from PORT on, as is done anyway for raw JUNGFRAU frames (default: {PACKETS})"
    way("--udp", nargs="?", const=PACKETS, metavar="HOST:PORT", help=text)
    add("--interfaces", type=int, choices=(1, 2), default=1, help="how many ports a JUNGFRAU module has (default: 1)")
    add("--rate", type=float, default=100, metavar="HZ", help="frames a second; 0 for no limit (default: %(default)s)")
    add("--repeat", type=int, default=1, metavar="N", help="send the run this many times")
    add("--preload", action="store_true", help="put the whole run into memory first, for higher rates")
    add_input_options(parser, search_range=False)


def run(args: Namespace) -> int:
    if not (args.rate == 0 or 1e-3 <= args.rate < math.inf) or args.repeat < 1:
        raise InputError("--rate must be 0, or 0.001 or more, and --repeat 1 or more")
    from mpfast.readers import open_run

    options = input_options(args)
    if args.udp and options.pedestal:
        raise InputError("packets carry raw frames: give --pedestal to `mpfast live`")
    if not (args.bind or options.pedestal):
        with open_run(args.inputs, options, as_stored=True) as frames:
            if args.udp or _is_raw_jungfrau(frames):
                return _conclude(*_send(frames, args), args.repeat * len(frames))
    if not (args.bind or STREAM).startswith("tcp://"):
        raise InputError(f"--bind takes tcp://HOST:PORT, not {args.bind!r}; for packets, give --udp")
    with open_run(args.inputs, options) as frames:
        return _conclude(*_serve(frames, args), args.repeat * len(frames))


def _is_raw_jungfrau(frames: "Run") -> bool:
    from mpfast.readers.raw import raw_by_content
    from mpfast.readers.source import FrameFile

    with suppress(UnreadableFrame):
        source = cast(FrameFile, frames.reader(0).source)
        return (source.raw_detector or raw_by_content(source)) == "Jungfrau"
    return False


def _serve(frames: "Run", args: Namespace) -> tuple[int, float, str]:
    require_extra()
    from mpfast.live.replay import described, send, series_of, serving, shots_of

    with serving(args.bind or STREAM) as (socket, address):
        loaded = list(shots_of(frames)) if args.preload else None
        print(f"Serving {len(frames):,} frames on {address}", flush=True)
        numbers, about = range(1, args.repeat + 1), described(frames)
        series = (series_of(loaded or shots_of(frames), number, len(frames), **about) for number in numbers)
        return *send(socket, chain.from_iterable(series), args.rate), ""


def _send(frames: "Run", args: Namespace) -> tuple[int, float, str]:
    from mpfast.live.replay_packets import module_places, packets_of, repeated, send_packets
    from mpfast.live.sources.addresses import SourceOptions, split_address

    _, host, port = split_address(f"udp://{(args.udp or PACKETS).removeprefix('udp://')}")
    modules = len(module_places(frames))
    ports = SourceOptions(None, modules, args.interfaces).ports(port)
    loaded = list(packets_of(frames, args.interfaces)) if args.preload else None
    layout = f"--modules {modules} --interfaces {args.interfaces}"
    print(f"Sending {len(frames):,} frames to udp://{host}:{port} {layout}", flush=True)
    passes = (loaded or packets_of(frames, args.interfaces) for _ in range(args.repeat))
    sent, packets, seconds = send_packets(repeated(passes), host, ports, args.rate)
    return sent, seconds, f" in {packets:,} packets"


def _conclude(sent: int, seconds: float, how: str, wanted: int) -> int:
    print(f"Sent {sent:,} frames{how}" + (f" at {(sent - 1) / seconds:,.1f} frames/s" if seconds else ""))
    if unread := wanted - sent:
        print(f"{unread:,} could not be read, and left gaps", file=sys.stderr)
    return 1 if unread else 0
