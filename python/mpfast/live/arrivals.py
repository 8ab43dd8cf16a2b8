"""What a live source yields, and how that becomes a `Frame`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.live.packed import Packed
from mpfast.readers import InputOptions
from mpfast.readers.detectors import Detectors, FrameReader
from mpfast.readers.source import FrameFormat, Setup, as_slab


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


def arrivals_of(frames: Iterable[ArrayLike]) -> Iterator[Arrival | Rejected]:
    series = SeriesSetup("iterator")
    for number, frame in enumerate(frames):
        try:
            mask = Packed.of(np.ma.getmaskarray(frame).view(np.uint8)) if np.ma.isMaskedArray(frame) else None
            yield Arrival(series, number, {"": Packed.of(np.asarray(frame))}, mask)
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
        values, geometry = partial(reader.source.shot_values, 0), partial(self._geometry, *kind)
        return reader.frame(pixels, invalid, 0, arrival.origin, values, geometry)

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
