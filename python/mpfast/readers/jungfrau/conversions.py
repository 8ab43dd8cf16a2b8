"""Makes the `Conversion` of each raw frame from the user's calibration files."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from mpfast.backends.arithmetic import ADU_BITS, MODULE_ROWS
from mpfast.backends.interface import Conversion, module_rows
from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import GeometryFile
from mpfast.readers.geometry.slab import in_other_units, with_gain
from mpfast.readers.jungfrau.modes import ReadoutMode
from mpfast.readers.jungfrau.planes import GAIN_MAP, PEDESTAL, Planes, read_planes
from mpfast.readers.options import PHOTON_ENERGIES, InputOptions, files_of
from mpfast.readers.source import EV_METRES, FrameFormat, Setup, slab_shape

PIXEL_SIZE = 75e-6
TYPICAL_GAINS = 41.0, -1.439, -0.1145, 100.0  # ADU a keV in G0, G1, G2 and high gain
LEAST_HIGH_GAIN = 65  # ADU a keV: a map of three planes with more is one for high gain
KEPT = 32  # conversions: each storage cell in both gains


class Conversions:
    """Makes a conversion for each shape, readout mode and photon energy, and keeps the latest ones."""

    def __init__(self, options: InputOptions, notes: dict[str, None]) -> None:
        self.options, self.notes = options, notes
        self._made: dict[Any, Conversion] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_made": {}}

    def adopt(self, source: FrameFormat, geometry: GeometryFile) -> GeometryFile:
        """Restates the source's set-up for frames in photons, and returns the geometry restated likewise."""
        if source.dtype != np.uint16 or len(source.shapes) > 1:
            raise InputError(
                f"--pedestal is for raw JUNGFRAU frames, in one dataset of uint16; these are {source.dtype}"
            )
        setup, energy = source.setup, self.options.photon_energy
        wavelength = setup.wavelength or (EV_METRES / energy if energy else None)
        pixel_size = setup.pixel_size or PIXEL_SIZE
        source.setup = replace(
            setup, pixel_size=pixel_size, wavelength=wavelength, valid_range=Setup.valid_range, saturation=None
        )
        return with_gain(in_other_units(geometry), 1)

    def of(self, source: FrameFormat, wavelength: float | None, event: int) -> Conversion:
        """Returns the conversion for one frame of the source."""
        energy = self.options.photon_energy or (EV_METRES / wavelength if wavelength else 0)
        if not PHOTON_ENERGIES[0] <= energy <= PHOTON_ENERGIES[1]:
            stated = f"; the input states {energy:g} eV" if energy else ""
            raise InputError(f"raw frames need --photon-energy, in eV{stated}")
        daq_info = source.daq_info(event)
        key = (
            slab_shape(source.shapes),
            source.module_map,
            None if daq_info is None else ReadoutMode.of(daq_info),
            energy,
        )
        if key not in self._made:
            if len(self._made) == KEPT:
                del self._made[next(iter(self._made))]
            self._made[key] = self._make(*key)
        return self._made[key]

    def _make(
        self, shape: tuple[int, int], module_map: tuple[int, ...], mode: ReadoutMode | None, energy: float
    ) -> Conversion:
        if module_map and sorted(place for place in module_map if place >= 0) != [*range(shape[0] // MODULE_ROWS)]:
            raise InputError(f"its module_map {list(module_map)} does not fit frames of {shape[0]} rows")
        whole = (len(module_map) * MODULE_ROWS, shape[1]) if module_map else shape
        planes = self._pedestals(whole, mode), self._gains(whole, mode) * np.float32(energy / 1000)
        if not module_map:
            return Conversion.of(*planes)
        modules = [module_map.index(place) for place in range(shape[0] // MODULE_ROWS)]
        rows = np.arange(whole[0]).reshape(-1, MODULE_ROWS)[modules].ravel()
        return Conversion.of(*(np.broadcast_to(own, (3, *whole))[:, rows] for own in planes))

    def _pedestals(self, shape: tuple[int, int], mode: ReadoutMode | None) -> Planes:
        planes = read_planes(files_of(self.options.pedestal), PEDESTAL, shape, mode)
        if mode and mode.high_gain and len(planes) > 3:
            planes[0] = planes[3]
        pedestals = np.full((3, *shape), np.nan, np.float32)
        pedestals[: len(planes)] = planes[:3]
        top = (1 << ADU_BITS) - 1
        pedestals[pedestals == 0] = np.nan  # never filled in
        for stage, rows in product((1, 2), module_rows(shape[0])):
            # A guess that is too low would hide the brightest spots.
            if np.isnan(pedestals[stage, rows]).all() and not np.isnan(pedestals[0, rows]).all():
                pedestals[stage, rows] = top
                note = f"the pedestal has no G{stage}, so the photons of pixels in that stage are overstated"
                self.notes[note] = None
        pedestals[:, ~((pedestals[0] > 0) & (pedestals[0] < top))] = np.nan  # dead, or stuck at an end
        return pedestals

    def _gains(self, shape: tuple[int, int], mode: ReadoutMode | None) -> Planes:
        if self.options.gain_map:
            planes = read_planes(files_of(self.options.gain_map), GAIN_MAP, shape, mode)
        else:
            planes = np.array(TYPICAL_GAINS, np.float32)[:, None, None]
            self.notes["without --gain-map every pixel has a JUNGFRAU's typical gains, which may be 10% out"] = None
        if not (mode and mode.high_gain):
            return planes[:3]
        if len(planes) == 3 and np.nanmedian(planes[0]) < LEAST_HIGH_GAIN:
            raise InputError("the frames are in high gain, for which --gain-map has no plane")
        return planes[{3: [0, 1, 2], 4: [3, 1, 2], 6: [3, 4, 5]}[len(planes)]]
