"""A frame, where it came from, and the protocol of everything that yields frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpfast.backends import open_backend
from mpfast.backends.arithmetic import INVALID, LEVELS_PER_PHOTON, ZERO_LEVEL
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, RemotePixels, read_only
from mpfast.detector import Detector, Scattering
from mpfast.errors import UnreadableFrame

Values = dict[str, Any]  # by HDF5 path: a number, bytes or an array of numbers


class Origin(NamedTuple):
    """Where a frame came from."""

    file: str = ""  # an absolute path, or the name of a stream's series
    event: int = 0  # the frame's number there
    crystfel_event: str | None = None  # None where CrystFEL wants the bare file name
    ids: tuple[int, int, int] | None = None  # train, pulse and cell, in a European XFEL run folder


class Chunk(NamedTuple):
    """A whole frame as HDF5 stores it, which is usually compressed."""

    compression: str  # "plain", "bslz4", "lz4", "gzip", or "deflate" for that after a shuffle
    data: bytes


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure as a 2-D array, with any modules stacked along the rows.

    Some fields are functions, since they are slow and only a frame that is saved needs them. If the frame is `stored`
    on a device, asking for its pixels fetches them, and raises `UnreadableFrame` if they are gone.
    """

    stored: NDArray[Any] | RemotePixels
    detector: Detector
    invalid: NDArray[np.bool_] | None = None  # pixels to ignore in this frame only
    origin: Origin = Origin()  # noqa: RUF009 (immutable)
    values: Callable[[], Values] = dict  # per-shot values, such as the photon energy or a laser's state
    crystfel_geometry: Callable[[], str] = str  # of `pixels`, without the lines that locate data, masks and peaks
    conversion: Conversion | None = None  # if `stored` is raw
    doubt: str = ""  # why it may not be a miss, such as lost packets
    scattering: Scattering | None = None  # if its file states it
    chunk: Callable[[], Chunk | None] = lambda: None  # `stored` as the input holds it
    metadata: Callable[[Any], None] | None = None  # copies what else its input holds into an HDF5 group
    shift: tuple[float, float] = (0.0, 0.0)  # along x and y in pixels, of this shot's panels from the detector's

    @property
    def exposure(self) -> Exposure:
        """The frame as a backend takes it. Nothing is fetched, and a raw frame stays raw."""
        if isinstance(self.stored, RemotePixels) and (
            self.stored.fetched is None or not self.stored.may_be_overwritten
        ):
            return Exposure(self.stored, self.invalid, self.conversion)
        pixels = self.raw_pixels
        pixels = pixels.astype(np.float32) if pixels.dtype.type is np.float16 else pixels
        return Exposure(read_only(pixels), self.invalid, self.conversion)

    @property
    def raw_pixels(self) -> NDArray[Any]:
        """The values that the detector gave."""
        return self.stored.fetch() if isinstance(self.stored, RemotePixels) else self.stored

    @property
    def pixels(self) -> NDArray[Any]:
        """The values that are judged: the detector's own, or a raw frame's photons, with NaN where it is invalid."""
        return self._photons if self.conversion else self.raw_pixels

    @property
    def dtype(self) -> np.dtype[Any]:
        """Returns the type of `pixels`, without fetching or converting them."""
        return np.dtype(np.float32) if self.conversion else self.stored.dtype

    def pixels_at(self, places: NDArray[np.intp]) -> NDArray[Any]:
        """Returns `pixels` at these flat indices. It spares turning all of a raw frame into photons."""
        return _in_photons(self._levels.take(places)) if self.conversion else self.pixels.take(places)

    def above(self, value: float) -> NDArray[np.bool_]:
        """Returns where `pixels` exceed this value, without turning a raw frame into photons."""
        if not self.conversion:
            return self.pixels > value
        least = INVALID - int(np.count_nonzero(_in_photons(np.arange(INVALID, dtype=np.uint16)) > value))
        return np.asarray((self._levels >= least) & (self._levels != INVALID))

    @cached_property
    def _levels(self) -> NDArray[np.uint16]:
        return open_backend("cpu").condition(self.exposure, PHOTON_CONDITIONING)

    @cached_property
    def _photons(self) -> NDArray[np.float32]:
        return _in_photons(self._levels)

    def as_raw(self, conversion: Conversion, rows: NDArray[np.intp] | None = None) -> "Frame":
        """Returns the frame marked as raw, with the conversion that takes it to photons.

        The `rows` that never arrived become invalid, and put the frame in doubt unless they were masked anyway. By
        default they are the rows that hold only ones or zeros, which is how receivers fill them.
        """
        if rows is None:
            pixels = self.raw_pixels
            rows = np.flatnonzero(pixels[:, pixels.shape[1] // 3] + np.uint16(1) <= 1)
            rows = rows[((pixels[rows] == INVALID) | (pixels[rows] == 0)).all(axis=1)] if rows.size else rows
        if not rows.size:
            return replace(self, conversion=conversion)
        invalid = np.zeros(self.stored.shape, bool) if self.invalid is None else self.invalid.copy()
        invalid[rows] = True
        wanted = conversion.factors[0, rows] != 0
        if self.detector.invalid is not None:
            wanted &= ~self.detector.invalid[rows]
        lost = np.count_nonzero(wanted.any(axis=1))
        doubt = f"{lost} of its {len(invalid)} rows never arrived" if lost else self.doubt
        return replace(self, invalid=invalid, conversion=conversion, doubt=doubt)

    def whole(self) -> "Frame":
        """Returns the frame on `Detector.whole`, whose mask is the one that is handed on to other programs."""
        return self if self.detector.unsearched is None else replace(self, detector=self.detector.whole)

    def is_at_hand(self) -> bool:
        """Fetches the pixels, and says whether they could still be had."""
        try:
            return self.raw_pixels is not None
        except UnreadableFrame:
            return False


def _in_photons(levels: NDArray[np.uint16]) -> NDArray[np.float32]:
    photons = levels.astype(np.float32)
    photons -= ZERO_LEVEL
    photons *= 1 / LEVELS_PER_PHOTON
    photons[levels == INVALID] = np.nan
    return photons


class FrameSource(Protocol):
    """Random access to the frames of a run: files, run folders, arrays, a stream's journal or a photon file."""

    def __len__(self) -> int: ...

    def origin(self, index: int) -> Origin:
        """Returns where a frame came from, even if it cannot be read."""

    def read(self, index: int) -> Frame:
        """Returns a frame. For one that cannot be had, it raises `UnreadableFrame` and nothing else."""
