"""A frame, where it came from, and the protocol of everything that yields frames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector

Values = dict[str, Any]  # by HDF5 path: a number, bytes or an array of numbers


class Origin(NamedTuple):
    file: str = ""  # an absolute path, or the name of a stream's series
    event: int = 0  # the frame's number there
    crystfel_event: str | None = None  # None where CrystFEL wants the bare file name
    ids: tuple[int, int, int] | None = None  # train, pulse and cell, in a European XFEL run folder


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure: its original values as a 2-D array, with any modules stacked along the rows.

    The last two fields are functions, since they are slow and only a frame that is saved needs them.
    """

    pixels: NDArray[Any]
    detector: Detector
    invalid: NDArray[np.bool_] | None = None  # pixels to ignore in this frame only
    origin: Origin = Origin()  # noqa: RUF009 (immutable)
    values: Callable[[], Values] = dict  # per-shot values, such as the photon energy or a laser's state
    crystfel_geometry: Callable[[], str] = str  # of `pixels`, without the lines that locate data, masks and peaks


class FrameSource(Protocol):
    """Random access to the frames of a run: files, run folders, arrays, a stream's journal or a photon file."""

    def __len__(self) -> int: ...

    def origin(self, index: int) -> Origin:
        """Also of a frame that cannot be read."""

    def read(self, index: int) -> Frame:
        """Raises `UnreadableFrame`, and nothing else, for a frame that cannot be had."""
