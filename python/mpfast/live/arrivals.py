"""What a live source yields, and how that becomes a `Frame`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from mpfast.errors import UnreadableFrame
from mpfast.frame import Chunk, Frame, Origin, Values
from mpfast.live.packed import Packed
from mpfast.readers import InputOptions
from mpfast.readers.detectors import Detectors, FrameReader
from mpfast.readers.source import FrameFormat, Setup, as_slab

MOST_VALUES = 256  # of one shot
LONGEST_VALUE = 1 << 14


@dataclass(frozen=True, eq=False)
class SeriesSetup:
    """What holds for a whole series."""

    name: str
    setup: Setup = field(default_factory=Setup)
    mask: Packed | None = None  # not zero: ignore this pixel
    count_time: float | None = None
    flags_top_value: bool = False  # the largest value of the pixel type marks a pixel without data


@dataclass(frozen=True)
class Arrival:
    series: SeriesSetup
    image_id: int
    channels: dict[str, Packed]  # the first is judged; all are saved
    mask: Packed | None = None  # for this frame alone
    values: Values = field(default_factory=dict)

    @property
    def pixels(self) -> Packed:
        return next(iter(self.channels.values()))

    @property
    def origin(self) -> Origin:
        return Origin(self.series.name, self.image_id)

    @property
    def size(self) -> int:
        """As it waits, in bytes."""
        return sum(len(plane.data) for plane in (*self.channels.values(), self.mask) if plane)


class Rejected(NamedTuple):
    reason: str
    data: bytes = b""


def shot_values(fields: Mapping[Any, Any], root: str = "") -> Values:
    """The numbers and short texts in nested maps, by path. A key that starts with a slash is a whole path."""
    values = Values()
    for key, value in islice(fields.items(), MOST_VALUES):
        if not isinstance(key, str) or not key.isprintable() or {"", "."} & set(key.removeprefix("/").split("/")):
            continue
        path = key if key.startswith("/") else f"{root}/{key}"
        if isinstance(value, Mapping):
            values |= shot_values(value, path)
        elif isinstance(value, str):
            values[path] = value.encode(errors="replace").partition(b"\0")[0][:LONGEST_VALUE]
        elif isinstance(value, int | float | list | tuple | np.generic | np.ndarray):
            with suppress(ValueError):  # a ragged list
                if (array := np.array(value)).dtype.kind in "biuf" and 0 < array.size <= LONGEST_VALUE:
                    values[path] = array
    groups = {path[:end] for path in values for end, letter in enumerate(path) if letter == "/"}
    return dict(islice(((path, value) for path, value in values.items() if path not in groups), MOST_VALUES))


def arrivals_of(frames: Iterable[Any]) -> Iterator[Arrival | Rejected]:
    """An item is an array, or a pair of one and a mapping of its per-shot values."""
    series = SeriesSetup("iterator")
    for number, item in enumerate(frames):
        frame, values = (
            item if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], Mapping) else (item, {})
        )
        try:
            mask = Packed.of(np.ma.getmaskarray(frame).view(np.uint8)) if np.ma.isMaskedArray(frame) else None
            yield Arrival(series, number, {"": Packed.of(np.asarray(frame))}, mask, shot_values(values))
        except (ValueError, TypeError) as error:
            yield Rejected(f"item {number}: {error}")


class Unpacker:
    """For one thread."""

    def __init__(self, options: InputOptions) -> None:
        self.detectors = Detectors(options)
        self._reader, self._geometry = lru_cache(4)(self._new_reader), lru_cache(4)(self._new_geometry)

    def frame(self, arrival: Arrival, plane: Packed | None = None) -> Frame:
        """`InputError` says that the user's geometry or mask does not fit."""
        plane = plane or arrival.pixels
        reader = self._reader(*(kind := (arrival.series, plane.shape, plane.dtype)))
        try:
            pixels, invalid = as_slab(plane.unpack()), as_slab(arrival.mask.unpack()) != 0 if arrival.mask else None
        except ValueError as error:
            raise UnreadableFrame(f"cannot be decompressed: {error}") from error
        values, geometry = partial(or_, arrival.values, reader.source.shot_values(0)), partial(self._geometry, *kind)
        chunk = Chunk(plane.codec, plane.data) if plane.codec else None
        return reader.frame(pixels, invalid, 0, arrival.origin, values, geometry, chunk=lambda: chunk)

    def _new_geometry(self, series: SeriesSetup, shape: tuple[int, ...], dtype: str) -> str:
        return self.detectors.slab_geometry(self._reader(series, shape, dtype))

    def _new_reader(self, series: SeriesSetup, shape: tuple[int, ...], dtype: str) -> FrameReader:
        stream = FrameFormat("a stream", shape, dtype, series.setup)
        if series.flags_top_value and stream.dtype.kind in "iu":
            top = int(np.iinfo(dtype).max) - (2 if stream.dtype == np.uint32 else 1)  # as in DECTRIS's files
            stream.setup = replace(series.setup, valid_range=(-np.inf, top))
        if series.mask:
            try:
                if series.mask.shape != shape:
                    raise ValueError(f"it has shape {series.mask.shape}, the frames {shape}")
                stream.static_mask = as_slab(series.mask.unpack()) != 0
            except ValueError as error:
                self.detectors.notes[f"the stream's pixel mask is not used: {error}"] = None
        return self.detectors.join(stream)
