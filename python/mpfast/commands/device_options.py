"""The options that choose a backend and its device."""

import argparse
from pathlib import Path

from mpfast.backends import NAMES
from mpfast.backends.options import DeviceOptions
from mpfast.commands.help_layout import DEVICE, section
from mpfast.errors import InputError

RS_FEC_HELP = "use error correction on the card's 100G port, if the switch's port does"


def add_device_options(parser: argparse.ArgumentParser, cross_check: bool = True, port: bool = False) -> None:
    """Add the options. `port` is for a command that takes packets, and has `--senders`."""
    add = section(parser, DEVICE).add_argument
    text = f"what searches the frames: {', '.join(NAMES)} (default: %(default)s)"
    add("--backend", default="auto", metavar="NAME", help=text)
    add("--device", type=int, metavar="N", help="which card or GPU to use (default: the first that fits)")
    add("--xclbin", type=Path, metavar="FILE", help="the card's bitstream (default: $MPFAST_XCLBIN, or one built here)")
    text = "the kernels of a simulated card, such as mpfast1_paper_b16_l4"
    add("--kernels", nargs="+", default=(), metavar="NAME", help=text)
    parser.set_defaults(cross_check=DeviceOptions.cross_check, rs_fec=False)
    if port:
        add("--rs-fec", action="store_true", help=RS_FEC_HELP)
    if cross_check:
        text = "the share of a device's frames that the CPU searches too (default: %(default)s)"
        add("--cross-check", type=float, default=DeviceOptions.cross_check, metavar="FRACTION", help=text)


def device_options(args: argparse.Namespace) -> DeviceOptions:
    if args.rs_fec and not args.senders:
        raise InputError("--rs-fec is for a card's own port, which also needs --senders")
    return DeviceOptions(args.device, args.xclbin, tuple(args.kernels), args.cross_check, args.rs_fec)
