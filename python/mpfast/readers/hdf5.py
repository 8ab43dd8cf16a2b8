"""Frames, masks and beam values from HDF5, CXI and NeXus files."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry import Dims, GeometryFile, value_key
from mpfast.readers.hdf5_files import Array, Block, Files, broken_link, find_dataset, open_file
from mpfast.readers.hdf5_layout import Stack, fill_in, find_layout
from mpfast.readers.hdf5_metadata import DETECTOR, beam_locations, numeric, read_setup
from mpfast.readers.hdf5_virtual import Box
from mpfast.readers.masks import check_mask_size, conventional_bits, fit_mask, has_bits, majority
from mpfast.readers.source import (
    Events,
    FrameFile,
    Mask,
    Pixels,
    Shape,
    Stored,
    as_slab,
    check_frame_size,
    slab_shape,
    union,
)

_PIXEL_MASKS = ("pixel_mask", "detectorSpecific/pixel_mask", "threshold_1_channel/pixel_mask")


class Hdf5File(FrameFile):
    format = "HDF5"

    def __init__(self, path: Path, dataset: str | None, geometry: GeometryFile | None, files: Files) -> None:
        super().__init__(path)
        self._files, self._geometry = files, geometry
        self._file = open_file(path)
        layout = find_layout(self._file, dataset, geometry, self.notes)
        self.events, self._stacks = layout.events, layout.stacks
        self._group = self._stacks[0].location.rpartition("/")[0]
        self._arrays: dict[str, tuple[str, Array]] = {}
        self._frame_masks: list[tuple[str, Callable[[Pixels], Mask]]] = []
        self.notes.insert(0, f"frames are read from {', '.join(stack.location for stack in self._stacks)}")
        self.shapes = {}
        if layout.sample is not None:
            arrays = [self._array(stack.location, layout.sample) for stack in self._stacks]
            for stack, array in zip(self._stacks, arrays, strict=True):
                self.shapes[stack.location] = stack.lengths(array.shape, "module", "ss", "fs")
                if any(isinstance(axis, int) and axis >= n for axis, n in zip(stack.axes, array.shape, strict=True)):
                    raise InputError(f"a dim line of the geometry lies outside {stack.location} {array.shape}")
            check_frame_size(*slab_shape(self.shapes))
            self.dtype = np.result_type(*(array.dtype for array in arrays))
            self.is_master = any(array.is_virtual or array.stored[0] != path.resolve() for array in arrays)
            self.setup = read_setup(self._file, self.dtype)
            self._find_masks()
        self._good_frames = numeric(self._file, f"{self._group}/is_good_frame")

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        group, index = self.events.locate(event)
        if self._good_frames is not None and not _value_at(self._good_frames, index, event):
            raise UnreadableFrame("the detector marked this frame as bad (is_good_frame)")
        pixels, holes, doubts = zip(*(self._read_stack(stack, group, index) for stack in self._stacks), strict=True)
        if all(doubts):
            raise UnreadableFrame("the frame holds only its dataset's fill value, so it may never have been written")
        if len(pixels) == 1:
            slab, invalid = pixels[0], holes[0]
        else:
            slab = self._joined(pixels)
            invalid = self._joined(
                [np.zeros(p.shape, bool) if h is None else h for p, h in zip(pixels, holes, strict=True)]
            )
        for location, is_bad in self._frame_masks:
            values = self.mask_values(location, self._stacks[0].axes, event)
            invalid = union(invalid, is_bad(values).reshape(slab.shape))
        return slab, invalid

    def _read_stack(self, stack: Stack, group: str, index: Shape) -> Block:
        array = self._array(stack.location, group)
        shape = stack.lengths(array.shape, "module", "ss", "fs")
        if shape != self.shapes.get(stack.location):
            raise UnreadableFrame(f"{fill_in(stack.location, group)} has frames of another shape, {shape}")
        values, holes, doubtful = array.read(_box(stack.axes, array.shape, index))
        order = sorted(range(values.ndim), key=lambda axis: stack.axes[axis] in ("ss", "fs"))
        holes = holes if holes is None else as_slab(holes.transpose(order))
        return Block(as_slab(values.transpose(order)), holes, doubtful)

    def _joined(self, parts: Any) -> Pixels:
        width = slab_shape(self.shapes)[1]
        return np.concatenate([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])

    def _array(self, location: str, group: str) -> Array:
        """Holds on to one array for each location, however many virtual sources pass through `Files`."""
        name = fill_in(location, group)
        held = self._arrays.get(location)
        if held is None or held[0] != name:
            held = self._arrays[location] = name, self._files.array(self.path, name)
        return held[1]

    def datasets(self) -> set[Stored]:
        return {self._array(stack.location, group).stored for stack in self._stacks for group, _ in self.events.groups}

    def covered(self) -> set[Stored]:
        found: set[Stored] = set()
        for stack, (group, _) in product(self._stacks, self.events.groups):
            with suppress(UnreadableFrame):  # a broken link, reported when its frames are read
                found |= self._array(stack.location, group).covered()
        return found

    def linked_files(self) -> set[Path]:
        found: set[Path] = set()
        for stack, (group, _) in product(self._stacks, self.events.groups):
            with suppress(UnreadableFrame):
                found |= self._array(stack.location, group).files()
        return found - {self.path.resolve()}

    def mask_varies(self, location: str, dims: Dims) -> bool:
        if "%" in location:
            return True
        if (mask := find_dataset(self._file, location)) is None:
            cause = broken_link(self._file, location) or f"there is no dataset {location}"
            raise UnreadableFrame(f"{cause}, where the geometry has its mask")
        dims = dims or self._stacks[0].axes
        if "%" in dims and mask.ndim == len(dims):
            return bool(mask.shape[dims.index("%")] > 1) or len(self.events) == 1
        return self.events == Events()  # a file for each frame has a mask for each, and must not be a new detector

    def mask_values(self, location: str, dims: Dims, event: int) -> Pixels:
        group, index = self.events.locate(event)
        array = self._array(location, group)
        dims = dims or self._stacks[0].axes
        if len(array.shape) != len(dims) or "%" not in dims:
            check_mask_size(array.shape)
            return array.read_mask()
        check_mask_size(tuple(length for length, dim in zip(array.shape, dims, strict=True) if dim != "%"))
        if array.shape[dims.index("%")] == 1:
            index = (0, *index[1:])
        values = array.read_mask(_box(tuple("%" if dim == "%" else "" for dim in dims), array.shape, index))
        return values.squeeze(tuple(axis for axis, dim in enumerate(dims) if dim == "%"))

    def _find_masks(self) -> None:
        """The file's own masks, apart from any that the geometry already describes."""
        if len(self._stacks) > 1:
            return
        places = [f"{self._group}/{name}" for name in ("mask", "pixel_mask", "meta/pixel_mask")]
        places += [f"{DETECTOR}/{name}" for name in _PIXEL_MASKS]
        if self._group == "/entry_1/data_1":
            places.append("/entry_1/instrument_1/detector_1/mask")
        panels = self._geometry.panels if self._geometry else ()
        described = {spec.location for panel in panels for spec in panel.masks if not spec.file}
        seen = [numeric(self._file, location) for location in (*described, self._stacks[0].location)]
        for location in places:
            if (dataset := numeric(self._file, location)) is not None and not any(dataset == old for old in seen):
                seen.append(dataset)
                self.notes.append(f"the file's mask {location} {self._adopt_mask(location)}")

    def _adopt_mask(self, location: str) -> str:
        shape = slab_shape(self.shapes)
        varies = self.mask_varies(location, ())
        is_bad: Callable[[Pixels], Mask]
        bits = conventional_bits(location, numeric(self._file, location).dtype.itemsize)
        try:
            values = self.mask_values(location, (), 0)
        except (OSError, UnreadableFrame):
            if not (varies and bits):
                raise
            values = np.zeros(shape, bool)  # only the first frame is lost
        if fit_mask(values, shape) is None:
            return f"is not used: its shape {values.shape} is not the frames'"
        if (good := "zero" if bits else majority(values)) is None:
            return "is not used, as its polarity is unclear; give it with --mask, --mask-dataset and --mask-good"
        is_bad = partial(has_bits, bits=bits or -1) if good == "zero" else np.logical_not
        if varies:
            self._frame_masks.append((location, is_bad))
        else:
            self.static_mask = union(self.static_mask, is_bad(values).reshape(shape))
        return f"is used{' frame by frame' if varies else ''}; {good} is good"

    @cached_property
    def _beam_locations(self) -> list[str]:
        quantities = self._geometry.quantities.values() if self._geometry else ()
        named = [quantity.value for quantity in quantities if isinstance(quantity.value, str)]
        return [name for name in (*beam_locations(self._group), *named) if "%" in name or numeric(self._file, name)]

    def beam_values(self, event: int) -> dict[str, float]:
        group, index = self.events.locate(event)
        values = {}
        for location in self._beam_locations:
            if (dataset := numeric(self._file, fill_in(location, group))) is not None:
                spans_groups = group and "%" not in location and dataset.shape[:1] == (len(self.events),)
                if (value := _value_at(dataset, () if spans_groups else index, event)) is not None:
                    values[value_key(location)] = value
        return values


def _value_at(dataset: Any, index: Shape, event: int) -> float | None:
    """The dataset's one value, or this frame's. Integers stay exact."""
    index = () if dataset.size == 1 else index or (event,)
    if len(index) > dataset.ndim or any(i >= n for i, n in zip(index, dataset.shape, strict=False)):
        return None
    values = np.asarray(dataset[index])
    return values.item() if values.size == 1 else None


def _box(axes: Dims, shape: Shape, index: Shape) -> Box:
    frame = iter(index)
    places = (next(frame) if axis == "%" else axis for axis in axes)
    return tuple(range(at, at + 1) if isinstance(at, int) else range(n) for at, n in zip(places, shape, strict=True))
