"""The wavelength and the distance of each shot, from the geometry or else from the file."""

from dataclasses import replace

import numpy as np

from mpfast.detector import Panel, Scattering
from mpfast.readers.geometry.crystfel import GeometryFile, PanelSpec, value_key
from mpfast.readers.geometry.slab import beam_quantities
from mpfast.readers.source import FrameFormat


def pixels_per_metre(panel: PanelSpec, pixel_size: float | None) -> float | None:
    return panel.numbers.get("res") or (1 / pixel_size if pixel_size else None)


def at_depths(geometry: GeometryFile, pixel_size: float | None) -> tuple[Panel, ...]:
    """The panels, with z counted from the first one's corner."""
    first = geometry.panels[0].numbers.get("coffset", 0)
    return tuple(
        replace(
            own.as_panel(), depth=(own.numbers.get("coffset", 0) - first) * (pixels_per_metre(own, pixel_size) or 0)
        )
        for own in geometry.panels
    )


class ShotScattering:
    """Call it with an event. A shot whose own values are missing or senseless gets the file's usual ones."""

    def __init__(self, geometry: GeometryFile, source: FrameFormat) -> None:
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
        values = self._source.shot_values(event, self._paths)
        own = {path: float(np.ravel(values.get(path, np.nan))[0]) for path in self._paths}
        return self._resolved(self._fixed | own) or self.usual

    def _resolved(self, values: dict[str, float]) -> Scattering | None:
        wavelength, clen = (quantity.resolve(values) for quantity in self._quantities)
        if not wavelength or clen is None or not self._res:
            return None
        distance = (clen + self._panel.numbers.get("coffset", 0)) * self._res
        return Scattering(wavelength * 1e10, distance) if distance > 0 else None
