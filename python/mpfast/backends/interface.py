"""What a backend is given and what it returns. It knows nothing of files or decisions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import (
    CELL_SIDE,
    FACTOR_FRACTION_BITS,
    INVALID,
    LEVELS_PER_PHOTON,
    LOG_FRACTION_BITS,
    MAX_MEDIAN_DEPTH,
    MODULE_ROWS,
    PATCH_COLUMNS,
    PATCH_RADIUS,
    PATCH_ROWS,
    PEDESTAL_FRACTION_BITS,
    ZERO_LEVEL,
)

Records = NDArray[np.uint16]  # (n, 2): row, column
Plane = NDArray[np.uint16]
Patches = NDArray[Any]  # (n, PATCH_ROWS, PATCH_COLUMNS)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Returns a read-only, C-contiguous form of the array, so that Numba compiles for only one kind of array."""
    flags = array.flags
    if flags.c_contiguous and not flags.writeable:
        return array
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


_NO_MASK, _NO_BACKGROUND = read_only(np.empty((0, 0), np.uint8)), read_only(np.empty((0, 0), np.uint16))


@dataclass(frozen=True)
class Conditioning:
    """The recipe that takes any pixel to a 16-bit level: `round(pixel * scale) + offset`, saturated."""

    scale: float = 1.0  # a power of two, so that the product is exact
    offset: int = 0
    valid_range: tuple[float, float] = (-np.inf, np.inf)
    ceiling: int = INVALID - 1  # the highest valid level; it may be `INVALID` only if no pixel is invalid

    def bounds(self, dtype: np.dtype[Any]) -> tuple[Any, Any]:
        """Returns `valid_range` as finite values of the pixels' own type, in which they are compared."""
        return _bounds(*self.valid_range, dtype)

    def raw_limit(self, dtype: np.dtype[Any]) -> int | None:
        """Returns the `max_valid` with which a kernel can take unmasked frames of this type without conditioning.

        It returns None if such frames have to be conditioned.
        """
        return None if self.scale != 1 or self.offset else _raw_limit(self.valid_range, self.ceiling, dtype)


@lru_cache
def _raw_limit(valid_range: tuple[float, float], ceiling: int, dtype: np.dtype[Any]) -> int | None:
    if dtype.char not in "BH":
        return None
    low, high = map(int, _bounds(*valid_range, dtype))
    flags_stay = ceiling < INVALID or high == np.iinfo(dtype).max
    return high if low == 0 and high <= ceiling and flags_stay else None


@lru_cache
def _bounds(low: float, high: float, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return dtype.type(max(low, -largest)), dtype.type(min(high, largest))
    limits = np.iinfo(dtype)
    if low > limits.max or high < limits.min:
        return dtype.type(1), dtype.type(0)
    return (
        dtype.type(limits.min if low <= limits.min else np.ceil(low)),
        dtype.type(limits.max if high >= limits.max else np.floor(high)),
    )


# This takes a raw frame's photons to exactly the levels that its conversion gives. Raw frames are always searched with
# it.
PHOTON_CONDITIONING = Conditioning(LEVELS_PER_PHOTON, ZERO_LEVEL)


_PEDESTAL_SCALE = 1 << PEDESTAL_FRACTION_BITS
_FACTOR_SCALES = np.array([[[LEVELS_PER_PHOTON << bits]] for bits in FACTOR_FRACTION_BITS], np.float32)


def module_rows(height: int) -> list[slice]:
    """Returns the rows of each JUNGFRAU module in a stack of this height."""
    return [slice(top, top + MODULE_ROWS) for top in range(0, height, MODULE_ROWS)]


@dataclass(frozen=True, eq=False)
class Conversion:
    """Takes raw JUNGFRAU pixels to levels. Each array has a C-contiguous plane for each of the three gain stages."""

    pedestals: NDArray[np.uint16]  # in ADU, with `PEDESTAL_FRACTION_BITS`
    factors: NDArray[np.uint16]  # levels per ADU, unsigned, with `FACTOR_FRACTION_BITS`; 0 if invalid

    @classmethod
    def of(cls, pedestals: NDArray[Any], adu_per_photon: NDArray[Any]) -> "Conversion":
        """Makes a conversion from pedestals in ADU and gains.

        A pixel is invalid in a stage where either is NaN, or is too far out of range for 16 bits.
        """
        with np.errstate(divide="ignore", over="ignore"):
            factors, scaled = np.rint(_FACTOR_SCALES / abs(adu_per_photon)), np.rint(pedestals * _PEDESTAL_SCALE)
        usable = (factors < 2 * INVALID) & (scaled >= 0) & (scaled <= INVALID)
        return cls(*(np.where(usable, own, 0).clip(max=INVALID).astype(np.uint16, "C") for own in (scaled, factors)))

    def pedestals_in_adu(self) -> NDArray[np.float32]:
        return self.pedestals.astype(np.float32) / np.float32(_PEDESTAL_SCALE)

    def adu_per_photon(self) -> NDArray[np.float32]:
        """Returns the gains, which are negative in G1 and G2, and NaN for an invalid pixel.

        Given these and the pedestals, `of` makes the same conversion again.
        """
        gains: NDArray[Any] = _FACTOR_SCALES / np.where(self.factors, self.factors, np.float32(np.nan))
        gains[1:] *= -1
        return gains

    @cached_property
    def modules(self) -> list["Conversion"]:
        """The conversion of each module. They are made once, since devices know a conversion by its identity."""
        parts = module_rows(self.pedestals.shape[1])
        return [Conversion(self.pedestals[:, rows], self.factors[:, rows]) for rows in parts]


@dataclass(frozen=True, eq=False)
class Search:
    """Everything besides the frame itself that decides its key points and its thumbnail."""

    rule: Literal["adaptive", "paper"]
    threshold: int  # paper: the least difference. adaptive: added to the noise limit
    margin: int = 0  # adaptive: log2 of the limit over the noise, in 1/256
    background: Plane | None = None
    conditioning: Conditioning = Conditioning()
    thumbnail_shift: int = 0  # bits dropped from each cell's sum, up to `MAX_THUMBNAIL_SHIFT`

    @cached_property
    def plane(self) -> Plane:
        """The background as compiled code takes it: read-only, and empty if there is none."""
        return _NO_BACKGROUND if self.background is None else read_only(self.background)

    @cached_property
    def only_masks(self) -> bool:
        """Whether the background only marks invalid pixels, and subtracts nothing. It is true if there is none."""
        return self.background is None or bool((self.background + np.uint16(1)).max() <= 1)

    @cached_property
    def modules(self) -> list["Search"]:
        """The search for each module, with its part of the background. It is empty if there is no background."""
        plane = self.background
        return [] if plane is None else [replace(self, background=plane[rows]) for rows in module_rows(len(plane))]


class RemotePixels:  # no ABC, whose `isinstance` is slow
    """Pixels that lie on a device, which can scan them there. They come to the host only if they are asked for."""

    shape: tuple[int, int]
    dtype: np.dtype[Any] = np.dtype(np.uint16)
    fetched: NDArray[Any] | None = None
    may_be_overwritten = True  # if so, a copy that has been fetched is scanned in their place

    def __getitem__(self, rows: slice) -> "RemotePixels":
        """Returns the pixels of one module. A subclass that holds several modules overrides this."""
        return self

    @abstractmethod
    def copy_to_host(self) -> NDArray[Any]:
        """Returns a copy of the pixels. Like a scan, it raises `UnreadableFrame` if they have been overwritten."""

    def copy_into(self, out: NDArray[Any]) -> None:
        """Does as `copy_to_host`, but into a C-contiguous array. A device may override this to spare a copy."""
        out[...] = self.fetch()

    def take(self, places: NDArray[Any]) -> NDArray[Any] | None:
        """Returns the pixels at these flat indices, or None if the device cannot send just those."""
        return None

    def fetch(self) -> NDArray[Any]:
        """Returns the pixels on the host. They are copied only the first time."""
        if self.fetched is None:
            self.fetched = read_only(self.copy_to_host())
        return self.fetched


class Exposure(NamedTuple):
    """A frame as the detector gave it: C-contiguous and of native byte order."""

    stored: NDArray[Any] | RemotePixels
    invalid: NDArray[np.bool_] | None = None
    conversion: Conversion | None = None  # of a raw frame, in place of conditioning

    @property
    def pixels(self) -> NDArray[Any]:
        """The pixels on the host. They are fetched if they lie on a device."""
        return self.stored.fetch() if isinstance(self.stored, RemotePixels) else self.stored

    def arrays(self) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """Returns the pixels and the mask as compiled code takes them: read-only, and the mask empty if absent."""
        return read_only(self.pixels), _NO_MASK if self.invalid is None else read_only(self.invalid.view(np.uint8))


class KeyPoints(NamedTuple):
    """The key points that a search found in one frame."""

    found: int  # the full count, even when the records did not fit
    records: Records  # the first ones, in raster order

    @property
    def overflow(self) -> bool:
        """Whether there were more key points than there was room to list."""
        return self.found > len(self.records)


class Thumbnail(NamedTuple):
    """A frame reduced sixteenfold, without its spikes and thin lines, and a measure of its pixel noise."""

    cells: Plane  # `INVALID` where a pair has no valid pixel
    step_logarithms: int  # the sum of the steps' logarithms, over the sampled pairs whose two pixels differ
    steps: int  # the number of those pairs

    @property
    def roughness(self) -> float:
        """The usual step between neighbours that differ, in conditioned units; 0 if none do."""
        return roughness_of(self.step_logarithms, self.steps)


def roughness_of(step_logarithms: int, steps: int) -> float:
    """Returns the geometric mean of a thumbnail's steps, or 0 if there are none."""
    return float(2 ** (step_logarithms / (steps << LOG_FRACTION_BITS))) if steps else 0.0


class Scan(NamedTuple):
    """All that the host needs of a frame that it does not keep.

    The patches of a raw frame hold its levels. Those of any other frame hold its own values, unmasked, and may be None:
    a backend leaves them out if it cannot give them, or if its frames are on the host anyway.
    """

    records: Records  # all of them
    patches: Patches | None
    thumbnail: Thumbnail


def gather(values: NDArray[Any], records: Records) -> Patches:
    """Returns the patch of pixels around each key point. Outside the frame, every bit is set."""
    outside = np.frombuffer(b"\xff" * values.itemsize, values.dtype)[0]
    rows = records[:, 0, None, None] + np.arange(PATCH_ROWS)[:, None] - PATCH_RADIUS
    columns = records[:, 1, None, None] + np.arange(PATCH_COLUMNS) - PATCH_RADIUS
    inside = (rows >= 0) & (rows < values.shape[0]) & (columns >= 0) & (columns < values.shape[1])
    patches: Patches = values[rows % values.shape[0], columns % values.shape[1]]
    patches[~inside] = outside
    return patches


def thumbnail_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return shape[0] // CELL_SIDE, shape[1] // CELL_SIDE


def usual_capacity(pixels: int) -> int:
    """Returns how many key points to make room for in the first search of a frame with so many pixels."""
    return max(4096, pixels // 64)


Examined = tuple[NDArray[np.void] | None, tuple[Any, ...]]  # a frame's features, if any were sought, and some figures


class Examination(Protocol):
    """What the host does with the scan of each frame. A backend knows only how to call it.

    The CPU calls its compiled form between the scans of a batch, which spares a return to Python for every frame:
    `compiled_step(stored_pixels, records, cells, steps, compiled_context(first_frame))`.
    """

    compiled_step: Callable[..., Examined]
    needs_roughness: bool  # if not, a backend may stop counting a thumbnail's steps once it has found one

    def compiled_context(self, first: Exposure) -> Any:
        """Returns the last argument of `compiled_step`, which serves all frames that are like the `first`."""

    def __call__(self, frame: Exposure, scan: Scan) -> Examined: ...


class Backend(ABC):
    """The base class of everything that scans frames: the CPU, a GPU, a card or the reference."""

    name: str
    description = ""  # of the device, for people
    threads = 1  # on which the host reads frames and looks at their scans
    scans_on_host = False  # if so, any of those threads may scan
    batch_size = 1  # how many frames it likes at once; results never depend on it
    rules: tuple[str, ...] = ("adaptive", "paper")  # the rules that it supports
    max_depth = MAX_MEDIAN_DEPTH  # the most frames that its median takes
    bits = 16  # of the narrowest kernel that it would use
    failure = ""  # why the CPU has taken over from its device
    discredited = False  # whether that device gave a wrong result, which casts doubt on its earlier ones

    def batch_for(self, frame_bytes: int, in_memory: bool = False) -> int:
        """Returns how many such frames it likes at once. Frames that lie `in_memory` cost nothing while they wait."""
        return self.batch_size

    def counters(self) -> dict[str, int]:
        """Returns what the backend has counted so far, such as a simulated card's cycles."""
        return {}

    def for_packets(self, rule: str) -> "Backend":
        """Returns the form of this backend that receives a detector's packets itself, or this one if it has none."""
        return self

    @abstractmethod
    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        """Finds the key points of frames of one shape and type, and lists at most `capacity` for each."""

    @abstractmethod
    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        """Returns the frame's thumbnail, with the background subtracted."""

    @abstractmethod
    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        """Returns the 16-bit levels that `search` sees. A raw frame is converted, and any other conditioned."""

    @abstractmethod
    def median(self, frames: Sequence[Plane]) -> Plane:
        """Returns each pixel's lower median over 1 to 255 frames."""

    def keypoints(self, frames: Sequence[Exposure], search: Search) -> list[Records]:
        """Returns all the key points of each frame. A frame that overflows is searched again with enough room."""
        lists = self.search(frames, search, usual_capacity(frames[0].pixels.size))
        return [
            (self.search([frame], search, points.found)[0] if points.overflow else points).records
            for frame, points in zip(frames, lists, strict=True)
        ]

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        """Scans frames of one shape and type. Either all are raw or none is, but their conversions may differ."""
        return [
            Scan(
                records,
                gather(self.condition(frame, search.conditioning), records) if frame.conversion else None,
                self.make_thumbnail(frame, search),
            )
            for frame, records in zip(frames, self.keypoints(frames, search), strict=True)
        ]

    def examine(self, frames: Sequence[Exposure], search: Search, examination: Examination) -> list[Examined]:
        """Scans frames of one shape and type, and has each scan examined."""
        from mpfast.backends.modules import scan_by_module  # which builds on this module

        return list(map(examination, frames, scan_by_module(self, frames, search)))
