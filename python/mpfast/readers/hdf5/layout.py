"""Finds the frames in an HDF5 file: which datasets hold them, and what each axis means."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry.crystfel import Dims, GeometryFile
from mpfast.readers.hdf5.conventions.base import Convention
from mpfast.readers.hdf5.files import broken_link, find_dataset
from mpfast.readers.hdf5.tree import children, offer, parent
from mpfast.readers.raw import raw_by_shape, refuse_raw
from mpfast.readers.source import Events, Shape


@dataclass(frozen=True)
class Stack:
    """A dataset of frames. Each axis is "%" (frames), "module", "ss", "fs" or one fixed index."""

    location: str  # with a % for each group name that an event supplies
    axes: Dims
    raw_detector: str | None = None

    def lengths(self, shape: Shape, *roles: str) -> Shape:
        """Returns the lengths of the axes that have these roles, in the order of the roles."""
        return tuple(n for role in roles for n, axis in zip(shape, self.axes, strict=True) if axis == role)

    @lru_cache  # noqa: B019 (a stack is a few words)
    def frame_layout(self, shape: Shape) -> tuple[Shape, Shape]:
        """Returns the shape of a frame in a dataset of this shape, and the order of axes that puts the image last."""
        order = sorted(range(len(shape)), key=lambda axis: self.axes[axis] in ("ss", "fs"))
        return self.lengths(shape, "module", "ss", "fs"), tuple(order)


@dataclass(frozen=True)
class FrameStacks:
    """The frames of one entry."""

    stacks: tuple[Stack, ...]
    events: Events
    sample: str | None  # a group of events whose datasets can be opened, if there is one

    @cached_property
    def entry(self) -> str:
        """The path of the top-level group that holds the frames."""
        return "/" + self.stacks[0].location.split("/")[1]

    @cached_property
    def shot_group(self) -> str:
        """The location as far as its last placeholder, or "" if it has none."""
        head, placeholder, tail = self.stacks[0].location.rpartition("%")
        return placeholder and head + placeholder + tail.partition("/")[0]


def fill_in(location: str, group: str) -> str:
    """Replaces each % in a location with the next name from `group`, in which slashes separate the names."""
    for name in group.split("/") if "%" in location else ():
        location = location.replace("%", name, 1)
    return location


def find_layouts(
    conventions: list[Convention], dataset: str | None, geometry: GeometryFile | None
) -> tuple[Convention, list[FrameStacks]]:
    """Returns the convention that the frames follow, and the frames of each entry.

    A chosen `dataset` comes first, then the geometry's data paths, and then what the conventions find.
    """
    panels = geometry.panels if geometry else ()
    locations = list(dict.fromkeys(panel.data or "/data/data" for panel in panels))
    if dataset and len(locations) > 1:
        raise InputError("--dataset cannot replace the several data paths of the geometry")
    if dataset:
        entries = [["/" + dataset.strip("/")]]
    elif any(panel.data for panel in panels):
        entries = [[each if len(locations) > 1 else "/" + each.lstrip("/") for each in locations]]
    else:
        finder, found = next((each, found) for each in conventions if (found := each.frames()))
        conventions = conventions if finder is conventions[-1] else [finder]  # a guess keeps the file's convention
        entries = [[location] for location in found]
    return conventions[0], [_layout(conventions[0], entry, bool(dataset), geometry) for entry in entries]


def _layout(convention: Convention, locations: list[str], chosen: bool, geometry: GeometryFile | None) -> FrameStacks:
    file, panels = convention.file, geometry.panels if geometry else ()
    groups = _expand(file, locations[0])
    groups = convention.groups(locations[0], groups) if "%" in locations[0] else groups
    shapes = {group: getattr(find_dataset(file, fill_in(locations[0], group)), "shape", None) for group in groups}
    shapes = {group: shape for group, shape in shapes.items() if shape is None or len(shape) >= 2}
    if not shapes:
        origin = f"the data path in {geometry.path}" if geometry and not chosen else "--dataset"
        raise UnreadableFrame(f"no frames at {locations[0]} ({origin}); {offer(file)}")
    sample = next((group for group, shape in shapes.items() if shape), None)
    if sample is None:
        counts = _counts(convention, locations[0], dict.fromkeys(shapes))
        return FrameStacks((Stack(locations[0], ("%", "ss", "fs")),), Events(tuple(counts.items())), None)

    stacks = []
    for location in locations:
        if (data := find_dataset(file, fill_in(location, sample))) is None:
            raise UnreadableFrame(broken_link(file, location) or f"no frames at {location}; {offer(file)}")
        raw_detector = _raw_detector(convention, fill_in(location, sample), data)
        dims = [panel.dims for panel in panels if panel.dims and (len(locations) == 1 or panel.data == location)]
        if geometry and dims and not chosen and any(len(each) != data.ndim for each in dims):
            raise InputError(
                f"{location} has shape {data.shape}, but the dim lines of {geometry.path} describe {len(dims[0])} axes"
            )
        fitting = dims and all(len(each) == data.ndim for each in dims)
        axes = _stated_axes(dims) if fitting else convention.axes(fill_in(location, sample), data)
        stacks.append(Stack(location, axes, raw_detector))
    first = stacks[0]
    lengths = {g: s and first.lengths(s, "%") for g, s in shapes.items() if s is None or len(s) == len(first.axes)}
    if first.axes.count("%") == 1:
        return FrameStacks(tuple(stacks), Events(tuple(_counts(convention, first.location, lengths).items())), sample)
    placeholder = (1,) * first.axes.count("%")
    return FrameStacks(
        tuple(stacks), Events(tuple((g, placeholder if n is None else n) for g, n in lengths.items())), sample
    )


def _expand(file: Any, location: str) -> list[str]:
    """Returns every way to fill in the placeholders that leads to a dataset or to a broken link."""
    head, placeholder, tail = location.partition("%")
    if not placeholder:
        return [""] if find_dataset(file, location) is not None or broken_link(file, location) else []
    names = [path.rpartition("/")[2] for path in children(file, head.rstrip("/"))]
    return [f"{name}/{rest}".rstrip("/") for name in names for rest in _expand(file, head + name + tail)]


def _counts(convention: Convention, location: str, lengths: dict[str, Shape | None]) -> dict[str, Shape]:
    """Works out from the master's total how many frames each absent data file held. Each counts as at least one."""
    known = [length[0] for length in lengths.values() if length]
    absent = [group for group, length in lengths.items() if not length]
    left = convention.frame_count(location) - sum(known) if absent else 0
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


def _raw_detector(convention: Convention, location: str, data: Any) -> str | None:
    """Names the detector if the dataset holds its raw output. Refuses one that no option could make usable."""
    if data.dtype.kind not in "iuf":
        raise InputError(f"{location} holds {data.dtype} values, not pixel counts; choose another with --dataset")
    if data.dtype.newbyteorder("=") == np.uint16:
        gains = getattr(find_dataset(convention.file, f"{parent(location)}/gain"), "shape", None)
        detector = convention.raw_detector(location, data.shape) or raw_by_shape(data.shape, gains)
        refuse_raw(detector, calibrated=True)  # the calibration is looked at later
        return detector
    return None
