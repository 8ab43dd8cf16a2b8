"""A frame, where it came from, and the protocol of everything that yields frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpfast.backends import open_backend
from mpfast.backends.arithmetic import INVALID, LEVELS_PER_PHOTON, ZERO_LEVEL
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, RemotePixels, read_only
from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame

Values = dict[str, Any]  # by HDF5 path: a number, bytes or an array of numbers


class Origin(NamedTuple):
    file: str = ""  # an absolute path, or the name of a stream's series
    event: int = 0  # the frame's number there
    crystfel_event: str | None = None  # None where CrystFEL wants the bare file name
    ids: tuple[int, int, int] | None = None  # train, pulse and cell, in a European XFEL run folder


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure as a 2-D array, with any modules stacked along the rows.

    `values` and `crystfel_geometry` are functions, since they are slow and only a frame that is saved needs them.
    If it is `stored` on a device, asking for pixels fetches them, and raises `UnreadableFrame` if they are gone.
    """

    stored: NDArray[Any] | RemotePixels
    detector: Detector
    invalid: NDArray[np.bool_] | None = None  # pixels to ignore in this frame only
    origin: Origin = Origin()  # noqa: RUF009 (immutable)
    values: Callable[[], Values] = dict  # per-shot values, such as the photon energy or a laser's state
    crystfel_geometry: Callable[[], str] = str  # of `pixels`, without the lines that locate data, masks and peaks
    conversion: Conversion | None = None  # if `stored` is raw
    doubt: str = ""  # why it may not be a miss, such as lost packets

    @property
    def exposure(self) -> Exposure:
        """As a backend takes it. Nothing is fetched or converted."""
        pixels = self.stored.fetched if isinstance(self.stored, RemotePixels) else self.stored
        if pixels is None:
            return Exposure(self.stored, self.invalid, self.conversion)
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

    @cached_property
    def _photons(self) -> NDArray[np.float32]:
        levels = open_backend("cpu").condition(self.exposure, PHOTON_CONDITIONING)
        photons: NDArray[Any] = (levels.astype(np.float32) - ZERO_LEVEL) / LEVELS_PER_PHOTON
        photons[levels == INVALID] = np.nan
        return photons

    def is_at_hand(self) -> bool:
        """Fetches its pixels, if they can still be had."""
        try:
            return self.raw_pixels is not None
        except UnreadableFrame:
            return False


class FrameSource(Protocol):
    """Random access to the frames of a run: files, run folders, arrays, a stream's journal or a photon file."""

    def __len__(self) -> int: ...

    def origin(self, index: int) -> Origin:
        """Also of a frame that cannot be read."""

    def read(self, index: int) -> Frame:
        """Raises `UnreadableFrame`, and nothing else, for a frame that cannot be had."""
