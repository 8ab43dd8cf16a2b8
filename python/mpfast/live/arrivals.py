"""Defines what a live source yields: frames as they arrived, and messages that had to be rejected."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conversion, RemotePixels
from mpfast.errors import UnreadableFrame
from mpfast.frame import Origin, Values
from mpfast.live.packed import Packed
from mpfast.readers.source import ID_PATHS, Setup

MOST_VALUES = 256  # of one shot
LONGEST_VALUE = 1 << 14
DEEPEST_VALUE = 64


@dataclass(frozen=True, eq=False)
class SeriesSetup:
    """Holds what all the frames of a series have in common."""

    name: str
    setup: Setup = field(default_factory=Setup)
    mask: Packed | None = None  # not zero: ignore this pixel
    count_time: float | None = None
    flags_top_value: bool = False  # the largest value of the pixel type marks a pixel without data
    images: int = 0  # announced
    has_ids: bool = False  # train, pulse and cell are among each frame's values
    is_file: bool = False  # the one of that name
    start_message: tuple[bytes, ...] = ()  # its parts, as they arrived
    start_values: Values = field(default_factory=dict)  # the numbers and texts in it

    def write_metadata(self, group: Any) -> None:
        """Writes the series' start message, and the values in it, into an HDF5 group."""
        for number, part in enumerate(filter(None, self.start_message)):
            group.create_dataset(f"message/{number}", data=np.frombuffer(part, np.uint8), compression=1)
        group.update({f"start{path}": value for path, value in self.start_values.items()})


class InRing(NamedTuple):
    """A raw frame that stays on a card until it is needed."""

    shape: tuple[int, ...]
    pixels: RemotePixels
    lost_rows: NDArray[np.intp]
    dtype: str = "<u2"
    doubt: str = ""  # why its pixels may be wrong, so that it may not be a miss

    def fetched(self) -> Packed:
        """Returns the frame on the host, or raises `UnreadableFrame` if it has been overwritten."""
        # Nothing writes to fetched pixels, so a view of their bytes serves and spares a copy.
        return Packed(self.shape, self.dtype, "", cast(bytes, self.pixels.fetch().data.cast("B")))


@dataclass(frozen=True)
class InFile:
    """A frame that is read from its file when it is needed."""

    shape: tuple[int, ...] = (0, 0)
    nbytes: int = 0
    problem: str = ""  # why it could not be read
    checksum: int | None = None  # of the pixels that were judged


@dataclass(frozen=True, eq=False)
class Arrival:
    """One frame as its source gave it, which may still be compressed, on a card or in a file."""

    series: SeriesSetup
    image_id: int
    channels: Mapping[str, Packed | InRing | InFile]  # the first is judged; all are saved
    mask: Packed | None = None  # for this frame alone
    values: Values = field(default_factory=dict)
    daq_info: int | None = None  # a JUNGFRAU's
    conversion: Conversion | None = None  # of a raw frame in a journal

    @cached_property
    def pixels(self) -> Packed | InRing | InFile:
        """Returns the channel that is judged."""
        return next(iter(self.channels.values()))

    @property
    def origin(self) -> Origin:
        ids: Any = tuple(int(self.values[path]) for path in ID_PATHS) if self.series.has_ids else None
        return Origin(self.series.name, self.image_id, None, ids)

    @cached_property
    def size(self) -> int:
        """Returns how many bytes of the host's memory the frame takes while it waits."""
        if isinstance(self.pixels, InFile):
            return self.pixels.nbytes
        return sum(len(plane.data) for plane in (*self.channels.values(), self.mask) if isinstance(plane, Packed))

    @property
    def unpacked_size(self) -> int:
        return 0 if isinstance(self.pixels, InRing) else self.pixels.nbytes

    @property
    def needs_unpacking(self) -> bool:
        return isinstance(self.pixels, Packed) and bool(self.pixels.codec or self.mask)

    def fetched(self) -> "Arrival":
        """Returns this arrival with its pixels on the host. Raises `UnreadableFrame` if they are gone."""
        if isinstance(self.pixels, InFile) and self.pixels.problem:
            raise UnreadableFrame(self.pixels.problem)
        return replace(self, channels={"": self.pixels.fetched()}) if isinstance(self.pixels, InRing) else self


class Rejected(NamedTuple):
    """A message that could not be understood. Its `data` are saved, in case they held a frame."""

    reason: str
    data: bytes = b""


def shot_values(fields: Mapping[Any, Any], root: str = "") -> Values:
    """Returns the numbers and short texts in nested maps, by path. A key that starts with a slash is a whole path."""
    values = Values()
    for key, value in islice(fields.items(), MOST_VALUES):
        if not isinstance(key, str) or not key.isprintable() or {"", "."} & set(key.removeprefix("/").split("/")):
            continue
        path = key if key.startswith("/") else f"{root}/{key}"
        if isinstance(value, Mapping) and path.count("/") < DEEPEST_VALUE:
            values |= shot_values(value, path)
        elif isinstance(value, str):
            values[path] = value.encode(errors="replace").partition(b"\0")[0][:LONGEST_VALUE]
        elif isinstance(value, int | float | list | tuple | np.generic | np.ndarray):
            with suppress(ValueError):  # a ragged list
                if (array := np.array(value)).dtype.kind in "biuf" and 0 < array.size <= LONGEST_VALUE:
                    values[path] = array
    nested = (path for path in values if path.count("/") > 1)
    groups = {path[:end] for path in nested for end, letter in enumerate(path) if letter == "/"}
    return dict(islice(((path, value) for path, value in values.items() if path not in groups), MOST_VALUES))
