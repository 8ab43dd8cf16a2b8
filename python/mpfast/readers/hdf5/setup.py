"""The beam and the detector's position, from the places that a convention names."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from mpfast.readers.detector_fields import with_pixel_height
from mpfast.readers.hdf5.tree import attribute, numeric, read_number, read_positive
from mpfast.readers.source import EV_METRES, Setup, positive

METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "micron": 1e-6, "nm": 1e-9, "angstrom": 1e-10, "a": 1e-10}
_ABBREVIATIONS = {"centi": "c", "milli": "m", "micro": "u", "μ": "u", "nano": "n", "meter": "m", "metre": "m"}
_ELECTRONVOLTS = {"ev": 1, "kev": 1e3, "j": 1 / 1.602176634e-19}


def unit_of(written: str) -> str:
    """Returns a unit as the tables here spell it, given a spelling such as Å, µm or millimetres."""
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKD", written))).lower().removesuffix("s")
    return re.sub(f"(?!micron)({'|'.join(_ABBREVIATIONS)})", lambda word: _ABBREVIATIONS[word[0]], letters)


def read_setup(file: Any, places: dict[str, tuple[str, str]]) -> Setup:
    """Reads the set-up. `places` gives each path's quantity and usual unit, and the first usable path wins."""

    def stated(wanted: str, read: Callable[[Any, str], float | None] = read_number) -> Iterator[tuple[float, str]]:
        for name, (quantity, usual) in places.items():
            if quantity == wanted and (value := read(file, name)) is not None and math.isfinite(value):
                yield value, unit_of(attribute(file, name, "units")) or usual

    def first(quantity: str, scales: dict[str, float]) -> float | None:
        return next((n * scales[unit] for n, unit in stated(quantity, _read_usual) if unit in scales), None)

    energy, pixel_size = first("energy", _ELECTRONVOLTS), first("pixel_size", METRES)
    pixel_height = first("pixel_height", METRES) or pixel_size
    beam = [
        n * METRES[unit] / size if size and unit in METRES else n
        for axis, size in (("beam_row", pixel_height), ("beam_column", pixel_size))
        for n, unit in islice(stated(axis), 1)
    ]
    detectors = (name for name, (quantity, _) in places.items() if quantity == "cxi_detector")
    corner = next((_from_corner(file, name, pixel_size) for name in detectors), Setup())
    setup = Setup(
        beam=(beam[0], beam[1]) if len(beam) == 2 and any(beam) else corner.beam,
        pixel_size=pixel_size,
        distance=first("distance", METRES) or corner.distance,
        wavelength=first("wavelength", METRES) or (EV_METRES / energy if energy else None),
    )
    return with_pixel_height(setup, pixel_height)


def _read_usual(file: Any, name: str) -> float | None:
    """Returns a dataset's first positive value. A list that has weights is a spectrum, and gives its mean."""
    if (weights := spectrum_weights(file, name)) is None:
        return read_positive(file, name)
    values = numeric(file, name)
    if values.shape[-1:] != weights.shape[-1:]:
        return None
    channels, shares = (np.ravel(own[(0,) * (own.ndim - 1)]).astype(np.float64) for own in (values, weights))
    return positive(float(channels @ shares / shares.sum())) if shares.sum() else None


def spectrum_weights(file: Any, name: str) -> Any:
    """Returns the dataset of weights that makes a list of numbers a spectrum, or None if there is none."""
    found = (numeric(file, f"{name}_{word}") for word in ("weights", "weight"))  # the second is NXmx's older name
    return next((own for own in found if own is not None and numeric(file, name) is not None), None)


def _from_corner(file: Any, detector: str, pixel_size: float | None) -> Setup:
    """Works out the beam centre and the distance from a CXI detector's corner.

    CXI gives the first pixel's outer corner, with the beam along z, and the steps to the next row and column.
    """
    corner = _lengths(file, f"{detector}/corner_position", 3)
    if corner is None:
        return Setup()
    steps = _lengths(file, f"{detector}/basis_vectors", 6)
    if steps is None and pixel_size:
        sign = -1 if max(corner[:2]) > 0 else 1  # CXI's axes would miss the beam, so the writer's run along x and y
        height = _lengths(file, f"{detector}/y_pixel_size", 1)
        steps = sign * np.array([0, pixel_size if height is None else height[0], 0, pixel_size, 0, 0])
    if steps is None or not corner[:2].any() or not np.linalg.det(across := steps.reshape(2, 3)[:, :2].T):
        return Setup(distance=positive(float(corner[2])))
    row, column = np.linalg.solve(across, -corner[:2]).round(6).tolist()
    return Setup(beam=(row, column), distance=positive(float(corner[2] + steps[2::3] @ (row, column))))


def _lengths(file: Any, name: str, count: int) -> Any:
    """Returns a dataset's lengths in metres, or None unless there are exactly `count`. Several modules have more."""
    if (dataset := numeric(file, name)) is None or dataset.size != count:
        return None
    scale = METRES.get(unit_of(attribute(file, name, "units")) or "m", math.nan)
    values = np.ravel(dataset[()]).astype(np.float64) * scale
    return values if np.isfinite(values).all() else None
