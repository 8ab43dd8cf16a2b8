"""Where each pixel of a detector looks, whichever kind of file says so."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import GeometryFile, PanelSpec
from mpfast.readers.geometry.slab import detector_shift, shifted
from mpfast.readers.source import Mask, Setup, positive

MAX_PIXELS = 1 << 25


@dataclass(frozen=True, eq=False)
class PixelMap:
    """The direction, the correction and the mask of every pixel of a detector.

    The arrays are flat, in the order of a pattern's pixels. Lengths are in metres, or None where unknown.
    """

    directions: NDArray[np.float32]  # (pixels, 3) unit vectors from the sample; z is along the beam
    correction: NDArray[np.float32]  # solid angle and polarisation, relative to the beam's axis
    bad: Mask
    setup: Setup
    shape: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.bad)

    @property
    def pitch(self) -> float:
        """The angle between neighbouring pixels."""
        return float(np.median(np.linalg.norm(np.diff(on_screen(self.directions[~self.bad]), axis=0), axis=1)))


def on_screen(directions: NDArray[np.float32]) -> NDArray[np.float64]:
    """Returns where these directions meet a flat screen at unit distance."""
    return np.asarray(directions[:, :2] / np.maximum(directions[:, 2:], 1e-3), np.float64)


def scattering_vectors(directions: NDArray[np.float32], wavelength: float) -> NDArray[np.float64]:
    """Returns the scattering vector of each direction, in 1/nm and without the factor of 2 pi."""
    return np.asarray((directions - np.array([0.0, 0.0, 1.0])) / (wavelength * 1e9))


def settle(
    geometry: GeometryFile, in_file: Setup, beam_values: dict[str, float], stated: Setup
) -> tuple[GeometryFile, Setup]:
    """Settles the pixel size, distance and wavelength, and returns them with a geometry that refers to no dataset.

    The `stated` options come before the geometry, and the geometry comes before the data file.
    """
    known = {key: quantity.resolve(beam_values) for key, quantity in geometry.quantities.items()}
    first = geometry.panels[0].numbers
    offset = first.get("coffset", 0)
    clen = known.get("clen")
    setup = Setup(
        pixel_size=stated.pixel_size or (1 / first["res"] if "res" in first else in_file.pixel_size),
        distance=stated.distance or positive(in_file.distance if clen is None else clen + offset),
        wavelength=stated.wavelength or known.get("beam") or in_file.wavelength,
    )
    if not (setup.pixel_size and setup.distance and setup.wavelength):
        missing = [name for name in ("pixel_size", "distance", "wavelength") if not getattr(setup, name)]
        options = " and ".join("--" + name.replace("_", "-") for name in missing)
        raise InputError(f"the geometry is incomplete: give {options}, or --geom or --detector")
    pixel_size = setup.pixel_size

    def settled(panel: PanelSpec) -> PanelSpec:
        res = 1 / pixel_size if stated.pixel_size else panel.numbers.get("res", 1 / pixel_size)
        return replace(panel, numbers=panel.numbers | {"res": res, "coffset": panel.numbers.get("coffset", 0) - offset})

    sized = replace(geometry, panels=tuple(map(settled, geometry.panels)))
    return replace(shifted(sized, detector_shift(geometry, beam_values), pixel_size), quantities={}), setup


def pixel_map_of(geometry: GeometryFile, setup: Setup, shape: tuple[int, int], bad: Mask | None) -> PixelMap:
    """Makes the map from a geometry and set-up that `settle` returned. It takes the polarisation to be along x."""
    assert setup.distance
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(f"patterns of {shape[0]} x {shape[1]} are past the limit of {MAX_PIXELS:,} pixels")
    places: NDArray[np.float32] = np.zeros((*shape, 3), np.float32)
    places[..., 2] = setup.distance
    for panel in geometry.panels:
        in_pixels = np.stack(panel.as_panel().pixel_positions(), axis=-1)
        places[panel.area] += in_pixels / panel.numbers["res"] + (0, 0, panel.numbers["coffset"])
    places = places.reshape(-1, 3)
    reach = np.linalg.norm(places, axis=1)
    directions = places / reach[:, None]
    correction = (setup.distance / reach) ** 2 * directions[:, 2] * (1 - directions[:, 0] ** 2)
    return PixelMap(directions, correction, np.zeros(len(places), bool) if bad is None else bad.ravel(), setup, shape)
