"""Finds the frames in an HDF5 file: which datasets hold them, and what each axis means."""

import re
from dataclasses import dataclass
from typing import Any

import h5py

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry import Dims, GeometryFile
from mpfast.readers.hdf5_files import broken_link, find_dataset, image_datasets
from mpfast.readers.hdf5_metadata import DETECTOR, read_number, read_text
from mpfast.readers.source import Events, Shape

_USUAL_PLACES = ("/entry_1/data_1/data", "/entry/data/data", "/data/data")
_NOT_FRAMES = re.compile(r"mask|flat_?field|dark|pedestal|gain|peak|pixel_?map|powder|daq_rec|/meta/", re.IGNORECASE)
_EIGER_FILES = "/entry/data/%"


@dataclass(frozen=True)
class Stack:
    """A dataset of frames. Each axis is "%" (frames), "module", "ss", "fs" or one fixed index."""

    location: str  # with a % for each group name that an event supplies
    axes: Dims

    def lengths(self, shape: Shape, *roles: str) -> Shape:
        return tuple(n for role in roles for n, axis in zip(shape, self.axes, strict=True) if axis == role)


@dataclass(frozen=True)
class FrameStacks:
    stacks: tuple[Stack, ...]
    events: Events
    sample: str | None  # a group of events whose datasets can be opened, if there is one


def fill_in(location: str, group: str) -> str:
    for name in group.split("/"):
        location = location.replace("%", name, 1)
    return location


def find_layout(file: Any, dataset: str | None, geometry: GeometryFile | None, notes: list[str]) -> FrameStacks:
    panels = geometry.panels if geometry else ()
    locations = list(dict.fromkeys(panel.data or "/data/data" for panel in panels))
    stated = not dataset and any(panel.data for panel in panels)
    if dataset and len(locations) > 1:
        raise InputError("--dataset cannot replace the several data paths of the geometry")
    if not stated:
        locations = ["/" + dataset.strip("/") if dataset else _choose_dataset(file, notes)]
    groups = _expand(file, locations[0])
    if locations[0] == _EIGER_FILES:
        groups = [group for group in groups if re.fullmatch(r"data_\d+", group)] or groups
    shapes = {group: getattr(find_dataset(file, fill_in(locations[0], group)), "shape", None) for group in groups}
    shapes = {group: shape for group, shape in shapes.items() if shape is None or len(shape) >= 2}
    if not shapes:
        origin = f"the data path in {geometry.path}" if geometry and stated else "--dataset"
        raise UnreadableFrame(f"no frames at {locations[0]} ({origin}); {_offer(file)}")
    sample = next((group for group, shape in shapes.items() if shape), None)
    if sample is None:
        counts = _eiger_counts(file, dict.fromkeys(shapes))
        return FrameStacks((Stack(locations[0], ("%", "ss", "fs")),), Events(tuple(counts.items())), None)

    stacks = []
    for location in locations:
        if (data := find_dataset(file, fill_in(location, sample))) is None:
            raise UnreadableFrame(broken_link(file, location) or f"no frames at {location}; {_offer(file)}")
        _refuse_unusable(fill_in(location, sample), data)
        dims = [panel.dims for panel in panels if panel.dims and (len(locations) == 1 or panel.data == location)]
        if geometry and dims and not dataset and any(len(each) != data.ndim for each in dims):
            raise InputError(
                f"{location} has shape {data.shape}, but the dim lines of {geometry.path} describe {len(dims[0])} axes"
            )
        fitting = dims and all(len(each) == data.ndim for each in dims)
        stacks.append(Stack(location, _stated_axes(dims) if fitting else _usual_axes(file, data, notes)))
    first = stacks[0]
    lengths = {g: s and first.lengths(s, "%") for g, s in shapes.items() if s is None or len(s) == len(first.axes)}
    if first.axes.count("%") == 1:
        return FrameStacks(tuple(stacks), Events(tuple(_eiger_counts(file, lengths).items())), sample)
    placeholder = (1,) * first.axes.count("%")
    return FrameStacks(
        tuple(stacks), Events(tuple((g, placeholder if n is None else n) for g, n in lengths.items())), sample
    )


def _choose_dataset(file: Any, notes: list[str]) -> str:
    for place in _USUAL_PLACES:
        if getattr(find_dataset(file, place), "ndim", 0) >= 2 or broken_link(file, place):
            if place == _USUAL_PLACES[0] and find_dataset(file, "/entry_1/data_2/data") is not None:
                notes.append("/entry_1/data_2/data is not read; --dataset would choose it")
            return place
    if any(re.fullmatch(r"data_\d+", name) for name in _expand(file, _EIGER_FILES)):
        return _EIGER_FILES
    if "INDEX/trainId" in file and any(re.search("AGIPD|LPD|JNGFR|_JF", name) for name in file.get("INSTRUMENT", ())):
        raise InputError("this is one part of a European XFEL run; name the folder of the calibrated run")
    found = {name: shape for name, shape in image_datasets(file, smallest=8).items() if not _NOT_FRAMES.search(name)}
    names = [name for name, shape in found.items() if len(shape) > 2] or list(found)
    if len(names) > 1:
        raise InputError(f"several datasets could be the frames; {_offer(file)}")
    if not names:
        dangling = next(filter(None, (broken_link(file, name) for name in file)), None)
        raise UnreadableFrame(dangling or f"found no frames; {_offer(file)}")
    return names[0]


def _offer(file: Any) -> str:
    found = [f"{name} {shape}" for name, shape in image_datasets(file, smallest=1).items()]
    listed = ", ".join(found[:6]) + (f" and {len(found) - 6} more" if len(found) > 6 else "")
    return f"choose with --dataset from {listed}" if found else "the file has no array of two or more axes"


def _expand(file: Any, location: str) -> list[str]:
    """Every way to fill in the placeholders, by name, that leads to a dataset or to a broken link."""
    head, placeholder, tail = location.partition("%")
    if not placeholder:
        return [""] if find_dataset(file, location) is not None or broken_link(file, location) else []
    parent = file.get(head or "/")
    names = sorted(parent) if isinstance(parent, h5py.Group) else []
    return [f"{name}/{rest}".rstrip("/") for name in names for rest in _expand(file, head + name + tail)]


def _eiger_counts(file: Any, lengths: dict[str, Shape | None]) -> dict[str, Shape]:
    """Works out how many frames each absent data file held, from the master's total; else one stands for them."""
    known = [length[0] for length in lengths.values() if length]
    absent = [group for group, length in lengths.items() if not length]
    images, triggers = (read_number(file, f"{DETECTOR}/detectorSpecific/{name}") for name in ("nimages", "ntrigger"))
    left = int((images or 0) * (triggers or 1)) - sum(known)
    counts = {}
    for group in absent:
        counts[group] = max(
            1, left if group == absent[-1] and (known or len(absent) == 1) else min(left, max(known, default=1))
        )
        left -= counts[group]
    return {group: length or (counts[group],) for group, length in lengths.items()}


def _stated_axes(dims: list[Dims]) -> Dims:
    axes: list[str | int] = []
    for uses in map(set, zip(*dims, strict=True)):
        if len(uses) > 1 and not all(isinstance(use, int) for use in uses):
            raise InputError("the geometry's panels disagree on what the axes of their dataset mean")
        axes.append(uses.pop() if len(uses) == 1 else "module")
    # Panels are placed by all of their indices or by none.
    return tuple("module" if isinstance(axis, int) and "module" in axes else axis for axis in axes)


def _usual_axes(file: Any, data: Any, notes: list[str]) -> Dims:
    if data.ndim == 3:
        return ("module" if read_text(data.attrs.get("axes")).startswith("module") else "%"), "ss", "fs"
    if data.ndim == 4 and any(name.endswith("_channel") for name in file.get(DETECTOR, ())):
        notes.append(f"reading the first of {data.shape[1]} threshold channels")
        return "%", 0, "ss", "fs"
    if data.ndim > 4:
        raise InputError(f"{data.name} has shape {data.shape}: say what its axes mean with the dim lines of --geom")
    return ("%", "module", "ss", "fs") if data.ndim == 4 else ("ss", "fs")


def _refuse_unusable(location: str, data: Any) -> None:
    if data.dtype.kind not in "iuf":
        raise InputError(f"{location} holds {data.dtype} values, not pixel counts; choose another with --dataset")
    if data.dtype.kind != "u" or data.dtype.itemsize != 2:
        return
    if re.search(r"/JF\d\dT\d\d\w*/data$|(JNGFR|JUNGFRAU|/JF).*/adc$", location):
        detector = "Jungfrau"
    elif data.shape[-3:] == (2, 512, 128) and data.ndim > 3:  # each frame's values, then its gain stages
        detector = "AGIPD"
    else:
        return
    raise InputError(f"{location} is raw, gain-encoded {detector} data; use the facility's calibrated files")
