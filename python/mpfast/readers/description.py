"""What the readers make of one file, as plain values for `mpfast inspect`."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import AllDropped, InputError, UnreadableFrame
from mpfast.frame import Frame
from mpfast.readers.dropped import was_dropped
from mpfast.readers.geometry.crystfel import read_geometry
from mpfast.readers.geometry.masks import read_mask
from mpfast.readers.hdf5.files import open_file
from mpfast.readers.hdf5.tree import image_datasets
from mpfast.readers.lists import is_list, read_list
from mpfast.readers.opening import open_run
from mpfast.readers.options import InputOptions
from mpfast.readers.source import Setup, full_path, locate_file, union

Facts = dict[str, Any]


def describe(path: Path, options: InputOptions) -> Facts:
    """Returns the facts about a data file, list, geometry or mask.

    They always include "kind" and "notes". For data and lists, "problems" says what could not be read.
    """
    if path.suffix == ".geom":
        return _geometry(path)
    if path.suffix == ".stream":
        raise InputError(f"{path}: a CrystFEL stream holds results; inspect its data files, list or geometry")
    if is_list(path):
        return _list(path, options)
    if options.mask == path or _holds_only_masks(path):
        return _mask(path, options)
    facts = _data(path, options)
    like_a_mask = re.search(r"mask|\.msk$|bad_?pix", path.name, re.IGNORECASE) or facts.get("values") == [0, 1]
    return _mask(path, options) if like_a_mask and facts["frames"] == 1 and not options.dataset else facts


def _holds_only_masks(path: Path) -> bool:
    try:
        with open_file(path) as file:
            types = {name: file[name].dtype for name in image_datasets(file, smallest=1)}
            is_master = file.get("/entry/data") is not None
    except OSError:  # not HDF5, or damaged, which opening it as data reports
        return False
    return bool(types) and not is_master and all("mask" in name.lower() or types[name].kind == "b" for name in types)


def _geometry(path: Path) -> Facts:
    geometry = read_geometry(path)
    panels = geometry.panels
    masks = (f"{mask.location} in {mask.file or 'the data file'}" for panel in panels for mask in panel.masks)
    return {
        "kind": "geometry",
        "panels": len(panels),
        "pixels": sum(len(panel.rows) * len(panel.columns) for panel in panels),
        "datasets": sorted({panel.data or "/data/data" for panel in panels}),
        "bad_regions": len(geometry.bad_regions),
        "masks": sorted(set(masks)),
        "flags": sorted({f"{key} = {value:.10g}" for panel in panels for key, value in panel.flags}),
        **{quantity.key: f"{quantity.value} {quantity.unit}" for quantity in geometry.quantities.values()},
        "notes": list(geometry.notes),
    }


def _mask(path: Path, options: InputOptions) -> Facts:
    bad, note = read_mask(path, replace(options, mask=path))
    return {"kind": "mask", "shape": list(bad.shape), "masked_pixels": int(bad.sum()), "notes": [note]}


def _list(path: Path, options: InputOptions) -> Facts:
    names = dict.fromkeys(name for name, _ in read_list(path))
    missing = [name for name in names if not _is_there(locate_file(name, path))]
    facts = _data(path, options) if len(missing) < len(names) or not names else {"notes": [], "problems": []}
    if missing:
        facts["problems"].append(f"{len(missing)} of the files do not exist; the first is {missing[0]}")
    return facts | {"kind": "list", "files": len(names)}


def _is_there(path: Path) -> bool:
    return os.path.exists(path) or was_dropped(path)  # noqa: PTH110 (a long name is no error)


def _data(path: Path, options: InputOptions) -> Facts:
    try:
        run = open_run([path], options)
    except AllDropped as error:
        return {"kind": "data", "frames": 0, "notes": [str(error)], "problems": []}
    with run:
        facts: Facts = {"kind": "data", "frames": len(run)} | ({"dropped_frames": run.dropped} if run.dropped else {})
        damaged = {file: why for folder in run.xfel_runs.values() for file, why in folder.damaged.items()}
        problems = {f"{file}: {why}": None for file, why in damaged.items()}
        for index in sorted({0, len(run) // 2, len(run) - 1}):
            try:
                frame = run.read(index)
            except UnreadableFrame as error:
                if run.origin(index).file not in map(full_path, damaged):
                    problems[str(error)] = None
                continue
            if "shape" not in facts:
                source = run.reader(index).source
                facts |= {
                    "format": source.format,
                    **_frame(frame),
                    "beam_values": _finite(run.beam_values(index)),
                    "stated": _stated(source.setup),
                }
        return facts | {"notes": run.notes, "problems": list(problems)}


def _stated(setup: Setup) -> dict[str, float]:
    """Returns the lengths that the file states, as they were understood, so that a wrong unit shows."""
    lengths = {
        "wavelength in angstrom": (setup.wavelength, 1e10),
        "distance in mm": (setup.distance, 1e3),
        "pixel size in micrometres": (setup.pixel_size, 1e6),
    }
    return {name: float(f"{metres * scale:.6g}") for name, (metres, scale) in lengths.items() if metres}


def _frame(frame: Frame) -> Facts:
    pixels, detector = frame.pixels, frame.detector
    low, high = detector.valid_range
    invalid = union(~(np.isfinite(pixels) & (pixels >= low) & (pixels <= high)), detector.invalid, frame.invalid)
    valid = pixels[np.logical_not(np.asarray(invalid))]
    return {
        "shape": list(pixels.shape),
        "dtype": pixels.dtype.name,
        "panels": len(detector.panels),
        "masked_pixels": pixels.size - valid.size,
        "values": [valid.min().item(), valid.max().item()] if valid.size else None,
        "gain": detector.gain,
    }


def _finite(values: dict[str, float]) -> dict[str, float]:
    """Leaves out the values that are not finite, since JSON cannot hold them."""
    return {name: value for name, value in values.items() if np.isfinite(value)}
