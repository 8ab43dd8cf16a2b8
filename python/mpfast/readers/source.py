"""What every file format provides: numbered events, their pixels, and what the file says of the experiment."""

import math
import os
import unicodedata
from bisect import bisect_right
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpfast.detector import MAX_HEIGHT, MAX_WIDTH, Panel
from mpfast.errors import InputError
from mpfast.frame import Chunk, Values
from mpfast.readers.dropped import is_reduced
from mpfast.readers.storage import Shape as Shape
from mpfast.readers.storage import StoredBox

Pixels = NDArray[Any]
Mask = NDArray[np.bool_]  # True: ignore this pixel
Wanted = Collection[str] | None  # paths of per-shot values; None for all
Stored = tuple[Path, str]  # a dataset, by the real path of its file and its address there

EV_METRES = 1.239841984e-6  # a photon's energy times its wavelength
# CXI's names for these two, in metres. Values from image headers go by them too.
WAVELENGTH = "/entry_1/instrument_1/source_1/wavelength"
DISTANCE = "/entry_1/instrument_1/detector_1/distance"
HEADER_TEXT = "/entry_1/header"  # the per-shot value that holds the whole header of an image file
LCLS_ENERGY = "/LCLS/photon_energy_eV"
ID_PATHS = ("/entry_1/trainId", "/entry_1/pulseId", "/entry_1/cellId")  # as in European XFEL's own CXI files


@dataclass(frozen=True)
class Events:
    """The numbering of a file's frames.

    Each group is one value of the placeholders in the frames' path, with the lengths of its frame axes. The default is
    a file of one frame.
    """

    groups: tuple[tuple[str, Shape], ...] = (("", ()),)

    @classmethod
    def stack(cls, count: int) -> "Events":
        """Returns the events of one plain stack of frames."""
        return cls((("", (count,)),))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(math.prod(shape) for _, shape in self.groups)]

    @cached_property
    def _group_numbers(self) -> dict[str, int]:
        return {name: number for number, (name, _) in enumerate(self.groups)}

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, event: int) -> tuple[str, Shape]:
        """Returns an event's group, and its index along that group's frame axes."""
        group = bisect_right(self._starts, event) - 1
        name, shape = self.groups[group]
        place = int(event) - self._starts[group]
        if len(shape) == 1 and 0 <= place < shape[0]:  # a plain stack, for which NumPy would take ten times as long
            return name, (place,)
        return name, tuple(map(int, np.unravel_index(place, shape))) if shape else ()

    def lengths(self, group: str) -> Shape:
        """Returns the lengths of a group's frame axes."""
        return self.groups[self._group_numbers[group]][1]

    def name(self, event: int) -> str | None:
        """Returns CrystFEL's event id, or None where the file's name is enough."""
        group, index = self.locate(event)
        return f"{group}//{'/'.join(map(str, index))}" if group or index else None

    def number(self, name: str) -> int | None:
        """Returns the event that has this `name`, or None if there is none. `//N` is frame N in any layout."""
        group, _, tail = name.partition("//")
        parts = tail.split("/") if tail else []
        if not all(part.isdecimal() and len(part) < 20 for part in parts):
            return None
        index = tuple(map(int, parts))
        if not group and (len(index) == 1 or (not index and len(self) == 1)):
            return sum(index) if sum(index) < len(self) else None
        if (number := self._group_numbers.get(group)) is None:
            return None
        shape = self.groups[number][1]
        if len(index) != len(shape) or any(i >= length for i, length in zip(index, shape, strict=True)):
            return None
        return self._starts[number] + (int(np.ravel_multi_index(index, shape)) if shape else 0)


@dataclass(frozen=True)
class Setup:
    """What a file says about the experiment. Lengths are in metres."""

    beam: tuple[float, float] | None = None  # row, column from the outer corner of the first pixel
    pixel_size: float | None = None
    distance: float | None = None
    wavelength: float | None = None
    valid_range: tuple[float, float] = (-math.inf, math.inf)
    panels: tuple[Panel, ...] = ()  # where the file places its own; `beam` is then unused
    sensor: tuple[str, float] | None = None  # material and thickness
    saturation: float | None = None  # above it a pixel is still lit, but its value is not to be trusted
    pixel_aspect: float = 1.0  # a pixel's height over its width, which is `pixel_size`
    is_jungfrau: bool = False  # its chips lie apart, unless the frames have the gaps filled in
    mask_bits: int = -1  # those of the detector's own mask that make a pixel bad
    per_shot: tuple[tuple[str, str], ...] = ()  # a geometry's key, and the path of the file's value for each frame


class FrameFormat:
    """What a file, a stream or an array says of its frames."""

    events = Events()
    static_mask: Mask | None = None
    raw_detector: str | None = None  # its name, if the format says that the frames are its gain-encoded output
    is_corrected = False  # whether its frames are no longer the stored values, of which a geometry speaks
    module_map: tuple[int, ...] = ()  # each module's place in a raw frame, or -1, if some may be left out
    without_masks = ""  # why a geometry's masks are not looked for, if not because the format has none

    def __init__(self, name: str, shape: Shape, dtype: DTypeLike, setup: Setup = Setup()) -> None:
        self.format, self.dtype, self.setup = name, np.dtype(dtype), setup
        self.shapes = {"": shape}  # one frame of each dataset, as (modules..., rows, columns); none if none can be read

    def beam_values(self, event: int) -> dict[str, float]:
        """Returns the numbers that place the detector and identify the shot, by HDF5 path."""
        values = {WAVELENGTH: self.setup.wavelength, DISTANCE: self.setup.distance}
        return {name: value for name, value in values.items() if value}

    def first_beam_values(self) -> dict[str, float]:
        """Returns the beam values that stand for the whole file.

        They are the first shot's. If it lacks its energy or distance, a later shot's stands in.
        """
        return self.beam_values(0)

    def beam_value_varies(self, path: str) -> bool:
        """Says whether the beam value at this path may differ from shot to shot."""
        return False

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        """Returns the beam values and all others that the input holds for a frame. Those not `wanted` may be absent."""
        return dict(self.beam_values(event))

    def daq_info(self, event: int) -> int | None:
        """Returns the word in which a JUNGFRAU states a frame's storage cell and gain, if the format keeps it."""
        return None

    def sample(self, count: int) -> Iterator[Pixels]:
        """Yields up to so many frames from all over the file."""
        yield from ()

    def mask_varies(self, location: str, dims: tuple[str | int, ...]) -> bool | None:
        """Says whether a mask that the geometry locates in this file is per frame; None if the format has no masks."""
        return None

    def mask_values(self, location: str, dims: tuple[str | int, ...], event: int) -> Pixels:
        """Returns one frame's values of a mask that the geometry locates in this file."""
        raise NotImplementedError


class FrameFile(FrameFormat):
    """One open file. Subclasses set the fields of `FrameFormat` as they learn them."""

    setup = Setup()
    is_master = False  # its frames may be stored in other files
    has_metadata = False  # beyond its per-shot values

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        """Returns the frame as a slab, and the pixels that the file marks invalid in this frame alone."""
        raise NotImplementedError

    def sample(self, count: int) -> Iterator[Pixels]:
        for event in np.linspace(0, len(self.events) - 1, min(count, len(self.events))):
            with suppress(Exception):  # reported when the frame is judged
                yield self.read(int(event))[0]

    def stored_chunk(self, event: int) -> Chunk | None:
        """Returns the frame as it is compressed in the file, if one chunk holds exactly its slab."""
        return None

    def storage(self, event: int) -> Iterator[StoredBox]:
        """Yields each place that holds a part of this frame or of its masks, if the format lets parts be left out."""
        yield from ()

    def dropped_events(self) -> NDArray[np.bool_]:
        """Returns whether `mpfast reduce` left out each frame. Ask only a file that `is_reduced`."""
        return np.zeros(len(self.events), bool)

    def write_metadata(self, event: int, group: Any) -> None:
        """Copies all that the file holds beside its frames into an HDF5 group. Call it only if it `has_metadata`."""

    def part(self, event: int) -> tuple["FrameFile", int]:
        """Returns the part of the file that describes and reads this frame, and the frame's number there.

        Each entry of an HDF5 file is a part. Any other file is its own only part.
        """
        return self, event

    def parts(self) -> Iterator["FrameFile"]:
        """Yields each part of the file that can be opened."""
        yield self

    def left_out(self) -> list[str]:
        """Returns the datasets that look like frames or masks, and that the parts seen so far do not use."""
        return []

    def datasets(self) -> set[Stored]:
        """Returns the datasets that hold the frames, at the far end of any links."""
        return set()

    def covered(self) -> set[Stored]:
        """Returns the `datasets`, and all that they include in full as virtual sources."""
        return set()

    def linked_files(self) -> set[Path]:
        """Returns the other files in which a master's frames are stored."""
        return set()


def slab_shape(shapes: dict[str, Shape]) -> tuple[int, int]:
    """Returns the shape of the 2-D array in which the modules of all these datasets lie one below the other."""
    return sum(math.prod(shape[:-1]) for shape in shapes.values()), max(shape[-1] for shape in shapes.values())


def check_frame_size(height: int, width: int) -> None:
    """Refuses frames that are empty, or larger than the limit."""
    if not (0 < height <= MAX_HEIGHT and 0 < width <= MAX_WIDTH):
        raise InputError(f"frames of {height} x {width} pixels are outside the limit of {MAX_HEIGHT} x {MAX_WIDTH}")


def as_slab(values: Pixels) -> Pixels:
    """Returns the values as a contiguous 2-D array in native byte order. It copies only where it has to."""
    return np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1, values.shape[-1])


def union(*masks: Mask | None) -> Mask | None:
    """Returns the pixels that any of the masks marks, or None if all of them are None."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else result | mask
    return result


def positive(value: float | None) -> float | None:
    """Returns the value if it is positive and finite, or else None. Headers hold 0, or worse, for an unset length."""
    return value if value is not None and 0 < value < math.inf else None


def full_path(file: Path | str) -> str:
    """Returns a path that works from any folder. A link keeps its own name, which may be all that tells its format."""
    return str(Path(os.path.realpath(Path(file).parent), Path(file).name))


def locate_file(name: str, beside: Path) -> Path:
    """Finds a file that the list or geometry `beside` names.

    The name is relative to the working folder, as in CrystFEL, or else to that file's folder. Backslashes and the other
    spelling of accents are tried too.
    """
    accents = (unicodedata.normalize(form, name.replace("\\", "/")) for form in ("NFC", "NFD"))
    places = (folder / spelling for spelling in (name, *accents) for folder in (Path(), beside.parent))
    return next((own for own in places if os.path.exists(own) or is_reduced(own)), Path(name))  # noqa: PTH110 (may be long)
