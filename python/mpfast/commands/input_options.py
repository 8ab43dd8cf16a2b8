"""The options that describe the input, for every command that reads frames."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpfast.commands.help_layout import INPUT, JUNGFRAU, section

if TYPE_CHECKING:
    from mpfast.readers import InputOptions


def add_input_options(parser: argparse.ArgumentParser, search_range: bool = True) -> None:
    """Add the options. Without `search_range`, `--resolution` and `--radius` are left out."""
    add = parser.add_argument
    add("--geom", type=Path, metavar="FILE", help="a CrystFEL geometry, for the panels, masks, resolution and gain")
    add("--mask", type=Path, metavar="FILE", help="the pixels to ignore, as HDF5, .npy or an image")

    add = section(parser, JUNGFRAU).add_argument
    files: dict[str, Any] = {"type": Path, "action": "append", "metavar": "FILE"}
    add("--pedestal", **files, help="the dark levels; repeat it if each gain stage or module has its own file")
    add("--gain-map", **files, help="the pixels' gains; may be repeated likewise (default: typical gains)")
    add("--photon-energy", type=float, metavar="EV", help="the photon energy in eV (default: as the input states)")

    add = section(parser, INPUT).add_argument
    add("--dataset", metavar="PATH", help="the HDF5 dataset of the frames, or the detector of a European XFEL run")
    add("--mask-dataset", metavar="PATH", help="the mask's dataset, if its file has several")
    add("--mask-good", choices=("zero", "nonzero"), help="which values of the mask mean a good pixel")
    add("--gain", type=float, metavar="UNITS", help="the size of one photon in detector units")
    add("--beam-centre", type=float, nargs=2, metavar=("ROW", "COLUMN"), help="the pixel that the beam meets")
    if not search_range:
        parser.set_defaults(resolution=None, radius=None)
        return
    add("--resolution", type=float, nargs=2, metavar=("LOW", "HIGH"), help="search only this range, in angstrom")
    add("--radius", type=float, nargs=2, metavar=("MIN", "MAX"), help="search only this range, in pixels from the beam")


def input_options(args: argparse.Namespace) -> "InputOptions":
    from mpfast.readers import InputOptions

    return InputOptions(
        geometry=args.geom,
        mask=args.mask,
        mask_dataset=args.mask_dataset,
        mask_good=args.mask_good,
        dataset=args.dataset,
        gain=args.gain,
        beam_centre=args.beam_centre and tuple(args.beam_centre),
        resolution=args.resolution and tuple(args.resolution),
        radius=args.radius and tuple(args.radius),
        pedestal=args.pedestal,
        gain_map=args.gain_map,
        photon_energy=args.photon_energy,
    )


def add_frames_from(parser: argparse.ArgumentParser) -> None:
    text = "where a reduced copy or hits.cxi has moved to, if the raw data are gone; may be repeated"
    parser.add_argument("--frames-from", type=Path, action="append", default=[], metavar="PATH", help=text)
