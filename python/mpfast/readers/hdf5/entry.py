"""The frames, masks and per-shot values of one entry of an HDF5 file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.flag_values import without_flags
from mpfast.frame import Chunk, Values
from mpfast.readers.detector_fields import FAULT_BITS
from mpfast.readers.geometry.crystfel import Dims, GeometryFile, value_key
from mpfast.readers.geometry.masks import check_mask_size, fit_mask, infer_polarity
from mpfast.readers.hdf5.checksums import CHECKSUM, FRAMES, checksum_of
from mpfast.readers.hdf5.conventions import mask_polarity
from mpfast.readers.hdf5.conventions.base import Convention, Places, Polarity
from mpfast.readers.hdf5.corrections import PixelCorrection
from mpfast.readers.hdf5.files import ONLY_FILL, Array, Block, Files, broken_link, find_dataset
from mpfast.readers.hdf5.layout import FrameStacks, Stack, fill_in
from mpfast.readers.hdf5.setup import read_setup, spectrum_weights
from mpfast.readers.hdf5.shot_values import ShotTable
from mpfast.readers.hdf5.tree import numeric, parent, read_positive, read_text
from mpfast.readers.source import (
    Events,
    FrameFile,
    Mask,
    Pixels,
    Setup,
    Shape,
    Wanted,
    as_slab,
    check_frame_size,
    positive,
    slab_shape,
    union,
)
from mpfast.readers.storage import Box, StoredBox

_GEOMETRY_KEYS = {"energy": "photon_energy", "wavelength": "wavelength", "distance": "clen"}  # none is ever zero
MARKED_BAD = "the detector marked this frame as bad (is_good_frame)"
UNWRITTEN_DAQ_INFO = 0, -1, 0xFFFFFFFF
_MOST_COMPARED = 1 << 18  # values, which are read at once to spare reading one for each frame


@dataclass
class OpenFile:
    """What the entries of a file share."""

    path: Path
    file: Any
    convention: Convention  # that of the frames
    conventions: list[Convention]
    geometry: GeometryFile | None
    files: Files
    entries: set[str]  # empty if there is only one
    frame_count: int
    masks: set[Any] = field(default_factory=set)  # those that are used, or have a note of their own
    tables: dict[str, tuple[Any, ShotTable]] = field(default_factory=dict)  # the latest of each scope


class Hdf5Entry(FrameFile):
    """One entry of an HDF5 file, which reads its frames with their masks and per-shot values."""

    def __init__(self, opened: OpenFile, layout: FrameStacks, first_event: int) -> None:
        super().__init__(opened.path)
        self._opened, self._layout, self._first_event = opened, layout, first_event
        self._file, self._files, self._geometry = opened.file, opened.files, opened.geometry
        self.format, self.events, self._stacks = opened.convention.name, layout.events, layout.stacks
        self._arrays: dict[str, tuple[str, Array]] = {}
        self._frame_masks: list[tuple[str, Dims, Polarity]] = []
        self._inferred_masks: set[str] = set()
        self._places: Places = {}
        self._file_values: Values = {}
        self._correction: PixelCorrection | None = None
        self._good_frames = self._beside("is_good_frame")
        self.raw_detector = self._stacks[0].raw_detector
        self.shapes = {}
        if layout.sample is None:
            return
        arrays = [self._array(stack.location, layout.sample) for stack in self._stacks]
        for stack, array in zip(self._stacks, arrays, strict=True):
            self.shapes[stack.location] = stack.lengths(array.shape, "module", "ss", "fs")
            if any(isinstance(axis, int) and axis >= n for axis, n in zip(stack.axes, array.shape, strict=True)):
                raise InputError(f"a dim line of the geometry lies outside {stack.location} {array.shape}")
        check_frame_size(*slab_shape(self.shapes))
        self.dtype = np.result_type(*(array.dtype for array in arrays))
        self.is_master = any(array.is_virtual or array.path != self.path for array in arrays)
        path = fill_in(self._stacks[0].location, layout.sample)
        for convention in (opened.convention, *(each for each in opened.conventions if each is not opened.convention)):
            self._places |= convention.places(path)
        source = arrays[0].source_dtype()
        low, high = opened.convention.valid_range(path, source)
        if source != arrays[0].dtype:
            low, high = without_flags((low, high), source, flags_top=True)
        if self._find_correction(path):
            self._stored_range, (low, high) = without_flags((low, high), self.dtype), Setup.valid_range
            self.dtype, self.is_corrected = np.dtype(np.float32), True
        sensor = opened.convention.sensor(path)
        setup = read_setup(self._file, self._places)
        self.setup = replace(setup, valid_range=(low, high), sensor=sensor, per_shot=tuple(self._per_shot()))
        if len(self.shapes) == 1:
            self.setup = opened.convention.completed(self.setup, path, self._frame_shape)
        self._find_masks(path)

    @property
    def _frame_shape(self) -> Shape:
        return self.shapes[self._stacks[0].location]

    def _find_correction(self, path: str) -> bool:
        named = next(filter(None, (convention.corrections(path) for convention in self._opened.conventions)), None)
        if named and len(self.shapes) == 1:
            correction = PixelCorrection(self._file, self._files, named, self._frame_shape, len(self.events))
            if not correction.only_changes_units:
                self._correction = correction
                self.notes.append(f"the frames are corrected by {' and '.join(named)}")
        return bool(self._correction)

    def _per_shot(self) -> Iterator[tuple[str, str]]:
        """Yields the geometry key and the path of each energy, wavelength or distance that is listed for each shot.

        A list that has weights is a spectrum, and does not count.
        """
        for name, (quantity, _) in self._places.items() if len(self.events) > 1 else ():
            listed = getattr(numeric(self._file, name), "shape", ()) == (len(self.events),)
            if listed and quantity in _GEOMETRY_KEYS and spectrum_weights(self._file, name) is None:
                yield _GEOMETRY_KEYS[quantity], self._key(name)

    def _for_any_shot(self, path: str) -> str:
        """Puts the placeholders back into a path that lies in the sample shot's own group."""
        head = fill_in(self._layout.shot_group, self._layout.sample or "") + "/"
        return f"{self._layout.shot_group}/{path.removeprefix(head)}" if head != "/" and path.startswith(head) else path

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        group, index = self.events.locate(event)
        if self._good_frames is not None and not _value_at(self._good_frames, index, event):
            raise UnreadableFrame(MARKED_BAD)
        pixels, holes, doubts = zip(*(self._read_stack(stack, group, index) for stack in self._stacks), strict=True)
        if all(doubts):
            raise UnreadableFrame(ONLY_FILL)
        if len(pixels) == 1:
            slab, invalid = pixels[0], holes[0]
            if self._checksums is not None and checksum_of(slab) != self._checksums[event]:
                raise UnreadableFrame("its pixels do not match the checksum that was saved with them")
        else:
            slab = self._joined(pixels)
            invalid = self._joined(
                [np.zeros(p.shape, bool) if h is None else h for p, h in zip(pixels, holes, strict=True)]
            )
        for location, dims, polarity in self._frame_masks:
            invalid = union(invalid, polarity.bad(self.mask_values(location, dims, event)).reshape(slab.shape))
        return self._correction.applied(slab, event, self._stored_range) if self._correction else slab, invalid

    @cached_property
    def _checksums(self) -> Any:
        """The checksums of frames that mpfast saved. They lie beside the pixels, to which `hits.nxs` only links."""
        if (
            not self.shapes
            or self._stacks[0].axes != ("%", "ss", "fs")
            or self.events != Events.stack(len(self.events))
        ):
            return None
        data = find_dataset(self._file, self._stacks[0].location)
        if data is None or data.name not in FRAMES or "mpfast_version" not in data.file.attrs:
            return None
        checksums = numeric(data.file, f"{FRAMES[data.name]}/{CHECKSUM}")
        return None if checksums is None or len(checksums) != len(self.events) else checksums[()]

    def daq_info(self, event: int) -> int | None:
        """Returns the frame's word. Where each port has its own, it is that of the first port that sent the frame."""
        if self._daq_info is None or (self._daq_info.size > 1 and event >= len(self._daq_info)):
            return None
        ports = np.ravel(self._daq_info[event if self._daq_info.size > 1 else ()]).tolist()
        return int(next((word for word in ports if word not in UNWRITTEN_DAQ_INFO), ports[0]))

    @cached_property
    def _daq_info(self) -> Any:
        return self._beside("daq_rec", "detector specific 3")  # SwissFEL's name, and slsReceiver's

    @cached_property
    def module_map(self) -> tuple[int, ...]:  # type: ignore[override]
        found = self._beside("meta/module_map", "module_map")  # older SwissFEL files repeat it for each frame
        return () if found is None else tuple(np.ravel(found[0] if found.ndim > 1 else found[()]).astype(int).tolist())

    def _beside(self, *names: str) -> Any:
        """Returns the first of these datasets of numbers that lies in the same group as the frames, or None."""
        found = (numeric(self._file, f"{parent(self._stacks[0].location)}/{name}") for name in names)
        return next((dataset for dataset in found if dataset is not None), None)

    def stored_chunk(self, event: int) -> Chunk | None:
        (group, index), (stack, *others) = self.events.locate(event), self._stacks
        if others or self._correction or stack.axes[-2:] != ("ss", "fs"):
            return None
        array = self._array(stack.location, group)
        return array.stored_chunk(_box(stack.axes, array.shape, index))

    def _read_stack(self, stack: Stack, group: str, index: Shape) -> Block:
        array = self._array(stack.location, group)
        shape, order = stack.frame_layout(array.shape)
        if shape != self.shapes.get(stack.location):
            raise UnreadableFrame(f"{fill_in(stack.location, group)} has frames of another shape, {shape}")
        values, holes, doubtful = array.read(_box(stack.axes, array.shape, index))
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
            held = self._arrays[location] = name, self._files.array(self._file, name)
        return held[1]

    def mask_varies(self, location: str, dims: Dims) -> bool:
        if "%" in location:
            return True
        if (mask := find_dataset(self._file, location)) is None:
            cause = broken_link(self._file, location) or f"there is no dataset {location}"
            raise UnreadableFrame(f"{cause}, where the geometry has its mask")
        dims = dims or self._stacks[0].axes
        if "%" in dims and mask.ndim == len(dims):
            return bool(mask.shape[dims.index("%")] > 1) or len(self.events) == 1
        return self.events == Events()  # a file or entry for each frame has a mask for each, and is no new detector

    def mask_values(self, location: str, dims: Dims, event: int) -> Pixels:
        dims = dims or self._stacks[0].axes
        array, box = self._mask_place(location, dims, event)
        return array.read_mask(box).reshape(_mask_layout(dims, array.shape)[0])

    def _mask_place(self, location: str, dims: Dims, event: int) -> tuple[Array, Box | None]:
        """Returns a mask's dataset, and this frame's part of it. That is None if the mask has no axis of frames."""
        group, index = self.events.locate(event) if len(self.events) else (self._layout.sample or "", (0,))
        array = self._array(location, group)
        if not (axes := _mask_layout(dims, array.shape)[1]):
            return array, None
        if (length := array.shape[dims.index("%")]) == 1:
            index = (0, *index[1:])
        elif "%" not in location and dims.count("%") == 1 and length == len(self.events):
            index = (event,)  # a master's mask spans its data files
        return array, _box(axes, array.shape, index)

    def storage(self, event: int) -> Iterator[StoredBox]:
        group, index = self.events.locate(event)
        for stack in self._stacks:
            array = self._array(stack.location, group)
            yield from array.storage(_box(stack.axes, array.shape, index))
        for location, dims in self._masks_of_each_frame:
            array, box = self._mask_place(location, dims, event)
            if box and len(box[dims.index("%")]) < array.shape[dims.index("%")]:
                # What a mask's values mean is told from the first frame's, unless a convention says so.
                is_own = event > 0 or location not in self._inferred_masks
                yield from (own._replace(is_pixels=False) for own in array.storage(box, is_own))

    @cached_property
    def _masks_of_each_frame(self) -> set[tuple[str, Dims]]:
        """The masks that change with each frame: the file's own, and those that the geometry locates in it."""
        panels, axes = self._geometry.panels if self._geometry else (), self._stacks[0].axes
        stated = {(spec.location, panel.dims or axes) for panel in panels for spec in panel.masks if not spec.file}
        unindexed = {(name, tuple(0 if isinstance(dim, int) else dim for dim in dims)) for name, dims in stated}
        return {own for own in unindexed if self.mask_varies(*own)} | {own[:2] for own in self._frame_masks}

    def _find_masks(self, path: str) -> None:
        """Adopts the file's own masks, apart from any that the geometry already describes, and notes each."""
        panels, sample = self._geometry.panels if self._geometry else (), self._layout.sample or ""
        described = {fill_in(spec.location, sample) for panel in panels for spec in panel.masks if not spec.file}
        seen = {found.id for name in (*described, path) if (found := find_dataset(self._file, name)) is not None}
        conventions = self._opened.conventions if len(self._stacks) == 1 else ()
        for location in dict.fromkeys(name for each in conventions for name in each.masks(path, self._stacks[0].axes)):
            if (mask := numeric(self._file, location)) is None:
                if cause := broken_link(self._file, location):
                    self.notes.append(f"a mask is not used: {cause}")
            elif mask.id not in seen:
                seen.add(mask.id)
                self.notes.append(f"the file's mask {location} {self._adopt_mask(location, mask)}")
        self._opened.masks |= seen

    def _adopt_mask(self, path: str, mask: Any) -> str:
        """Uses a mask if its shape fits and its meaning is clear. Returns the words that tell the user which it was."""
        shape, location, dims = slab_shape(self.shapes), self._for_any_shot(path), self._stacks[0].axes
        if mask.ndim == len(dims) - 1 and mask.shape[0] == len(self.events):  # for each frame, of one channel
            dims = tuple(dim for dim in dims if not isinstance(dim, int))
        varies, polarity = self.mask_varies(location, dims), mask_polarity(path, mask.dtype.itemsize)
        if polarity and polarity.bits == FAULT_BITS and self.setup.mask_bits != Setup.mask_bits:
            polarity = polarity._replace(bits=self.setup.mask_bits)
        try:
            values = self.mask_values(location, dims, 0)
        except (OSError, UnreadableFrame):
            if not (varies and polarity):
                raise
            values = np.zeros(shape, bool)  # only the first frame is lost
        if fit_mask(values, shape) is None:
            return f"is not used: its shape {values.shape} is not the frames'"
        meaning, reason = (polarity, "by convention") if polarity else infer_polarity(values, self)
        if meaning is None:
            return "is not used, as its polarity is unclear; give it with --mask, --mask-dataset and --mask-good"
        if varies:
            self._frame_masks.append((location, dims, meaning))
            self._inferred_masks.update([] if polarity else [location])
        else:
            self.static_mask = union(self.static_mask, meaning.bad(values).reshape(shape))
        return f"is used{' frame by frame' if varies else ''}; {meaning.good} is good, {reason}"

    def _key(self, location: str) -> str:
        """Returns the path under which a value is saved, which is the same for all entries and shots."""
        entry = self._layout.entry
        if self._opened.entries and f"{location}/".startswith(f"{entry}/"):
            location = f"/{self._opened.convention.entry_name}{location.removeprefix(entry)}"
        return value_key(location)

    @cached_property
    def _beam_locations(self) -> dict[str, str]:
        """The location of each beam value in the file, by the key under which it is saved."""
        quantities = self._geometry.quantities.values() if self._geometry else ()
        found = (self._for_any_shot(name) for name in self._places if numeric(self._file, name) is not None)
        named = (quantity.value for quantity in quantities if isinstance(quantity.value, str))
        return {self._key(name): name for name in found} | {value_key(name): name for name in named}

    def _beam_value(self, location: str, event: int) -> Any:
        group, index = self.events.locate(event)
        with suppress(OSError, ValueError):
            if (dataset := _numbers_or_text(self._file, fill_in(location, group))) is not None:
                if self._opened.entries and dataset.shape[:1] == (self._opened.frame_count,):
                    return _value_at(dataset, (), self._first_event + event)
                spans_groups = group and "%" not in location and dataset.shape[:1] == (len(self.events),)
                return _value_at(dataset, () if spans_groups else index, event)
        return None

    def beam_values(self, event: int) -> dict[str, float]:
        values = {key: self._beam_value(location, event) for key, location in self._beam_locations.items()}
        return {key: value.item() for key, value in values.items() if value is not None}

    def first_beam_values(self) -> dict[str, float]:
        values, stated = self.beam_values(0), self._geometry.quantities.get("beam") if self._geometry else None
        named = {self._key(name) for name, (quantity, _) in self._places.items() if quantity in _GEOMETRY_KEYS}
        for key in values.keys() & (named | {value_key(str(stated.value))} if stated else named):
            if not positive(values[key]):
                values[key] = read_positive(self._file, self._beam_locations[key]) or values[key]
        return values

    def beam_value_varies(self, path: str) -> bool:
        if len(self.events) < 2 or (location := self._beam_locations.get(path)) is None:
            return False
        with suppress(OSError):
            if (dataset := numeric(self._file, location)) is not None and dataset.size <= _MOST_COMPARED:
                return len(np.unique(dataset[()])) > 1
        return True

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        values = Values()
        for table, index in self._tables(event):
            values = table.row(index, wanted) | values
            if wanted is not None and len(values) == len(wanted):
                return values
        for key, location in self._beam_locations.items():
            needed = key not in values and (wanted is None or key in wanted)
            if needed and (value := self._beam_value(location, event)) is not None:
                values[key] = value
        for path in set(wanted or ()) - values.keys():
            if (value := self._file_value(path)) is not None:
                values[path] = value
        return values

    def _file_value(self, path: str) -> Any:
        """Returns a value that holds for all frames, such as the delay at which the file was taken, or None."""
        if path not in self._file_values:
            self._file_values[path] = None
            with suppress(Exception):  # a damaged value must not cost the frame
                if (dataset := find_dataset(self._file, path)) is not None and dataset.size == 1:
                    value = np.ravel(dataset[()])[0]
                    self._file_values[path] = bytes(value) if isinstance(value, bytes) else value
        return self._file_values[path]

    def _tables(self, event: int) -> Iterator[tuple[ShotTable, Shape]]:
        """Yields each table of per-shot values with the frame's row in it, from the shot's own group outwards."""
        (group, index), layout, entries = self.events.locate(event), self._layout, self._opened.entries
        lengths = self.events.lengths(group)
        if group:
            root = fill_in(layout.shot_group, group)
            yield self._table("shot", self._file, root, lengths, self._key(layout.shot_group)), index
        root, shots = layout.entry if entries else "", (len(self.events),) if group else lengths
        table = self._table("entry", self._file, root, shots, root and self._key(root), self._shot_groups)
        yield table, (event,) if group else index
        if entries:
            table = self._table("file", self._file, "", (self._opened.frame_count,), skip=entries)
            yield table, (self._first_event + event,)
        if self.is_master and self._stacks[0].axes[0] == "%":
            with suppress(Exception):  # the values of the data file, if it can be read
                data, row = self._array(self._stacks[0].location, group).origin(index[0])
                if data.file != self._file and data.ndim > 2:
                    yield self._table("data file", data.file, "", data.shape[:1]), (row,)

    @cached_property
    def _shot_groups(self) -> set[str]:
        return {fill_in(self._layout.shot_group, group) for group, _ in self.events.groups}

    def _table(self, scope: str, file: Any, root: str, shots: Shape, name: str = "", skip: Any = ()) -> ShotTable:
        tables, key = self._opened.tables, (file.filename, root, shots)
        if scope not in tables or tables[scope][0] != key:
            tables[scope] = key, ShotTable(file, root, shots, self._frame_shape, self._files, name, skip)
        return tables[scope][1]


def _value_at(dataset: Any, index: Shape, event: int) -> Any:
    """Returns the dataset's only value, or else this frame's. It is None if the frame has no single value."""
    index = () if dataset.size == 1 else index or (event,)
    if len(index) > dataset.ndim or any(i >= n for i, n in zip(index, dataset.shape, strict=False)):
        return None
    values = np.asarray(dataset[index])
    if values.size != 1:
        return None
    return values.ravel()[0] if values.dtype.kind in "biuf" else np.float64(read_text(values))


def _numbers_or_text(file: Any, name: str) -> Any:
    """Returns the dataset if it holds numbers or text, since CrystFEL also reads a number that is stored as text."""
    dataset = find_dataset(file, name)
    return dataset if dataset is not None and dataset.dtype.kind in "biufSO" and dataset.size else None


@lru_cache
def _mask_layout(dims: Dims, shape: Shape) -> tuple[Shape, Dims]:
    """Returns the shape of one frame's mask in a dataset, and the dataset's axes if one of them counts frames."""
    varies = len(shape) == len(dims) and "%" in dims
    own = tuple(length for length, dim in zip(shape, dims, strict=True) if dim != "%") if varies else shape
    check_mask_size(own)
    return own, tuple("%" if dim == "%" else "" for dim in dims) if varies else ()


def _box(axes: Dims, shape: Shape, index: Shape) -> Box:
    """Returns the part of a dataset that holds the frame at this `index`."""
    box, frame_axes = _box_of_all_frames(axes, shape)
    sides = list(box)
    for axis, at in zip(frame_axes, index, strict=False):
        sides[axis] = range(at, at + 1)
    return tuple(sides)


@lru_cache
def _box_of_all_frames(axes: Dims, shape: Shape) -> tuple[Box, list[int]]:
    box = tuple(range(at, at + 1) if isinstance(at, int) else range(n) for at, n in zip(axes, shape, strict=True))
    return box, [number for number, axis in enumerate(axes) if axis == "%"]
