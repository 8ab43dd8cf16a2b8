"""The selected patterns, as CXI or as Dragonfly files."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from mpfast.errors import InputError
from mpfast.readers.slab import geometry_text, with_gain
from mpfast.readers.source import DISTANCE, WAVELENGTH
from mpfast.results.archive import GEOMETRY_HEAD, FrameStack, PackedFrame, pack
from mpfast.results.cxi import create_cxi
from mpfast.results.folder import ResultFolder
from mpfast.results.table import open_text
from mpfast.spi.dragonfly import EmcWriter, write_detector
from mpfast.spi.photons import in_photons
from mpfast.spi.sources import Pattern, PatternReader

NAMES = {"cxi": ("singles.cxi", "singles.geom"), "emc": ("singles.emc", "singles_detector.h5"), "none": ()}
PIXEL_SIZES = [f"/entry_1/instrument_1/detector_1/{axis}_pixel_size" for axis in "xy"]

Selected = list[tuple[int, Pattern]]  # each with its index


def format_for(source: PatternReader, wanted: str | None) -> str:
    if wanted == "cxi" and not source.pixel_map.shape:
        raise InputError("Dragonfly patterns have no rows and columns for --save cxi; use --save emc")
    return wanted or ("cxi" if source.pixel_map.shape else "emc")


class Saver(ABC):
    @abstractmethod
    def add(self, selected: Selected) -> None: ...

    def finish(self) -> None:  # noqa: B027
        pass


class CxiSaver(Saver):
    """The original values, with a mask for each pattern."""

    def __init__(self, folder: ResultFolder, source: PatternReader, gain: float, resources: ExitStack) -> None:
        self._source, setup = source, source.pixel_map.setup
        self._file = resources.enter_context(create_cxi(folder.stage(NAMES["cxi"][0])))
        lengths = {WAVELENGTH: setup.wavelength, DISTANCE: setup.distance} | dict.fromkeys(
            PIXEL_SIZES, setup.pixel_size
        )
        self._file.update({name: value for name, value in lengths.items() if value})
        self._stack = FrameStack(self._file, self._packed(source.first))
        if source.geometry:
            with open_text(folder.stage(NAMES["cxi"][1])) as text:
                text.writelines([GEOMETRY_HEAD, "\n", geometry_text(with_gain(source.geometry, gain), setup, {})])

    def _packed(self, pattern: Pattern) -> PackedFrame:
        pixels = pattern.frame.pixels.astype(self._source.dtype, copy=False)
        invalid = pattern.invalid.reshape(pixels.shape)
        return pack(replace(pattern.frame, pixels=pixels, invalid=invalid, crystfel_geometry=str))

    def add(self, selected: Selected) -> None:
        for index, pattern in selected:
            self._stack.add(index, pattern.frame.origin, self._packed(pattern))

    def finish(self) -> None:
        self._stack.flush()


class EmcSaver(Saver):
    """Whole photons. The format has one mask for all patterns, so other invalid pixels hold none."""

    def __init__(self, folder: ResultFolder, source: PatternReader, gain: float, resources: ExitStack) -> None:
        photons, detector = map(folder.stage, NAMES["emc"])
        write_detector(detector, source.pixel_map)
        self._writer, self._gain = EmcWriter(photons, len(source.pixel_map), resources), gain

    def add(self, selected: Selected) -> None:
        for _, pattern in selected:
            self._writer.add(in_photons(np.where(pattern.invalid, 0, pattern.values), self._gain))

    def finish(self) -> None:
        self._writer.finish()
