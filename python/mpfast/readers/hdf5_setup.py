"""The beam and the detector's position, from the places that a convention names."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from mpfast.readers.hdf5_tree import attribute, read_number, read_positive
from mpfast.readers.source import EV_METRES, Setup

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "micron": 1e-6, "nm": 1e-9, "angstrom": 1e-10, "a": 1e-10}
_ELECTRONVOLTS = {"ev": 1, "kev": 1e3, "j": 1 / 1.602176634e-19}


def read_setup(file: Any, places: dict[str, tuple[str, str]]) -> Setup:
    def stated(wanted: str, read: Callable[[Any, str], float | None] = read_number) -> Iterator[tuple[float, str]]:
        for name, (quantity, usual) in places.items():
            if quantity == wanted and (value := read(file, name)) is not None and math.isfinite(value):
                yield value, attribute(file, name, "units").lower().removesuffix("s") or usual

    def first(quantity: str, scales: dict[str, float]) -> float | None:
        return next((n * scales[unit] for n, unit in stated(quantity, read_positive) if unit in scales), None)

    energy, pixel_size = first("energy", _ELECTRONVOLTS), first("pixel_size", _METRES)
    centres = (next(stated(axis), None) for axis in ("beam_row", "beam_column"))
    beam = [
        n * _METRES[unit] / pixel_size if pixel_size and unit in _METRES else n for n, unit in filter(None, centres)
    ]
    return Setup(
        beam=(beam[0], beam[1]) if len(beam) == 2 and any(beam) else None,
        pixel_size=pixel_size,
        distance=first("distance", _METRES),
        wavelength=first("wavelength", _METRES) or (EV_METRES / energy if energy else None),
    )
