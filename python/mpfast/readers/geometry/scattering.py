"""Finds the wavelength, the distance and the shift of each shot, from the geometry or else from the file."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpfast.detector import Panel, Scattering
from mpfast.readers.geometry.crystfel import GeometryFile, PanelSpec, value_key
from mpfast.readers.geometry.slab import beam_quantities, detector_shift
from mpfast.readers.source import FrameFormat


def pixels_per_metre(panel: PanelSpec, pixel_size: float | None) -> float | None:
    """Returns the panel's `res`, or else one over `pixel_size`, or None if neither is known."""
    return panel.numbers.get("res") or (1 / pixel_size if pixel_size else None)


def at_depths(geometry: GeometryFile, pixel_size: float | None) -> tuple[Panel, ...]:
    """Returns the panels in units of the first one's pixels, with z counted from its corner."""
    first = geometry.panels[0]
    res = pixels_per_metre(first, pixel_size) or 0

    def rescaled(own: PanelSpec) -> Panel:
        scale = res / (pixels_per_metre(own, pixel_size) or res) if res else 1
        corner, ss, fs = (tuple(scale * length for length in vector) for vector in (own.corner, own.ss, own.fs))
        depth = (own.numbers.get("coffset", 0) - first.numbers.get("coffset", 0)) * res
        return replace(own.as_panel(), corner=corner, row_step=ss, column_step=fs, depth=depth)  # type: ignore[arg-type]

    return tuple(map(rescaled, geometry.panels))


def _number(value: Any) -> float:
    """Returns NaN for text that is no number."""
    try:
        return float(np.ravel(value)[0])
    except ValueError:
        return np.nan


class ShotScattering:
    """Gives the wavelength and distance of each shot of a file, when it is called with the event.

    A shot whose own values are missing or senseless gets the file's usual ones.
    """

    def __init__(self, geometry: GeometryFile, source: FrameFormat, shift: tuple[float, ...]) -> None:
        """`shift` is the part of the `detector_shift` that is in the panels' corners already."""
        self._geometry, self._shift = geometry, shift
        shifts = (own.value for key, own in geometry.quantities.items() if key.startswith("detector_shift"))
        self._shift_paths = {value_key(own) for own in shifts if isinstance(own, str)}
        self._source, self._panel, last = source, geometry.panels[0], max(len(source.events) - 1, 0)
        self._res = pixels_per_metre(self._panel, source.setup.pixel_size)
        self._paths: set[str] = set()
        self.usual: Scattering | None = None
        if not self._res:
            return
        samples = [source.first_beam_values(), *map(source.beam_values, sorted({last // 3, last // 2, last} - {0}))]
        known = beam_quantities(geometry, source.setup, samples[0])
        self._quantities = [known[key] for key in ("beam", "clen") if key in known]
        if len(self._quantities) == 2:
            self.usual = next(filter(None, map(self._resolved, samples)), None)
            paths = {value_key(own.value) for own in self._quantities if isinstance(own.value, str)}
            self._fixed = {path: samples[0].get(path, 0.0) for path in paths}
            self._paths = set(filter(source.beam_value_varies, paths))

    def __call__(self, event: int) -> Scattering | None:
        if not self._paths:
            return self.usual
        return self._resolved(self._fixed | self._values(event, self._paths)) or self.usual

    def shift(self, event: int) -> tuple[float, float]:
        """Returns by how many pixels, in x and y, this shot's panels are displaced from the `Detector`'s."""
        if not (self._shift_paths and self._res):
            return 0.0, 0.0
        known = {path: own for path, own in self._values(event, self._shift_paths).items() if np.isfinite(own)}
        if len(known) < len(self._shift_paths):
            return 0.0, 0.0
        x, y = np.subtract(detector_shift(self._geometry, known), self._shift) * self._res
        return float(x), float(y)

    def _values(self, event: int, paths: set[str]) -> dict[str, float]:
        values = self._source.shot_values(event, paths)
        return {path: _number(values.get(path, np.nan)) for path in paths}

    def _resolved(self, values: dict[str, float]) -> Scattering | None:
        wavelength, clen = (quantity.resolve(values) for quantity in self._quantities)
        if not wavelength or clen is None or not self._res:
            return None
        distance = (clen + self._panel.numbers.get("coffset", 0)) * self._res
        return Scattering(wavelength * 1e10, distance) if distance > 0 else None
