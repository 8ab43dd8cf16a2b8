"""Defines `Convention`, the base class for a facility's layout of HDF5 files."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import Dims
from mpfast.readers.hdf5.files import Files
from mpfast.readers.hdf5.tree import read_text
from mpfast.readers.mask_bits import ALL_BITS, differing
from mpfast.readers.source import FrameFile, Mask, Pixels, Setup, Shape

Places = dict[str, tuple[str, str]]  # by path: a quantity of `read_setup` ("" for an id), and its usual unit


class Polarity(NamedTuple):
    """Which values of a mask mark the good pixels."""

    good: str  # "zero" or "nonzero"
    bits: int = ALL_BITS  # the bits that mark a bad pixel, where zero is good

    def bad(self, values: Pixels) -> Mask:
        """Flags the pixels that a mask with these values rules out."""
        marked = differing(values, self.bits)
        return marked if self.good == "zero" else ~marked


class Convention:
    """Says where one layout of HDF5 files keeps its frames, masks and set-up.

    A subclass implements `applies`, and overrides the other methods where the layout has something to say. In each
    method, `path` is that of one dataset of frames. Sentences for the user go into `notes`.
    """

    name = ""
    entry_name = "entry"  # stands for each of several entries in the paths of per-shot values

    def __init__(self, file: Any, top: list[str]) -> None:
        self.file, self._top = file, top
        self.notes: list[str] = []

    def top(self, pattern: str) -> list[str]:
        """Returns the paths of the root's members whose names match.

        The members are listed only once, since a run may have a file for each frame.
        """
        return [path for path in self._top if re.fullmatch(pattern, path[1:])]

    def applies(self) -> bool:
        """Tells whether the file follows this convention."""
        raise NotImplementedError

    def frames(self) -> list[str]:
        """Returns the path of each entry's frames, in order. A % stands for each of several groups or datasets."""
        return []

    def own_reader(self, path: Path, files: Files) -> FrameFile | None:
        """Returns a reader of the whole file, if its frames are not stored as arrays."""
        return None

    def groups(self, location: str, found: list[str]) -> list[str]:
        """Returns the names that the % in `location` stands for, given all those `found` to lead to a dataset."""
        return found

    def frame_count(self, path: str) -> int:
        """Returns the entry's stated number of frames, or 0. It tells how many frames a missing file held."""
        return 0

    def axes(self, path: str, data: Any) -> Dims:
        """Returns what each axis of the dataset is: "%" for the event, "module", "ss", "fs", or a fixed index."""
        if data.ndim > 4:
            raise InputError(f"{path} has shape {data.shape}: say what its axes mean with the dim lines of --geom")
        if data.ndim == 3:
            return ("module" if read_text(data.attrs.get("axes")).startswith("module") else "%"), "ss", "fs"
        return ("%", "module", "ss", "fs") if data.ndim == 4 else ("ss", "fs")

    def raw_detector(self, path: str, shape: Shape) -> str | None:
        """Returns the detector's name, if 16-bit unsigned frames here are its raw, gain-encoded output."""
        return None

    def masks(self, path: str, axes: Dims) -> list[str]:
        """Returns the paths at which the frames' masks may be."""
        return []

    @staticmethod
    def polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
        """Returns the polarity of a mask at this location, if the convention fixes it.

        It goes by the mask's place and size of pixel alone, since a mask file may hold nothing else.
        """
        return None

    def valid_range(self, path: str, dtype: np.dtype[Any]) -> tuple[float, float]:
        """Returns the lowest and highest values that are not flags.

        `dtype` is that of the stored pixels, behind any virtual dataset.
        """
        return -math.inf, math.inf

    def corrections(self, path: str) -> tuple[str, str] | None:
        """Returns the paths at which there may be an offset to add to the pixels, and a factor for that sum."""
        return None

    def completed(self, setup: Setup, path: str, shape: Shape) -> Setup:
        """Returns the set-up with what `places` cannot express added to it, for frames of this shape."""
        return setup

    def sensor(self, path: str) -> tuple[str, float] | None:
        """Returns the sensor's material and its thickness in metres, if the file states them."""
        return None

    def places(self, path: str) -> Places:
        """Returns the paths at which the set-up's values and the shot's ids may be, the best first."""
        return {}
