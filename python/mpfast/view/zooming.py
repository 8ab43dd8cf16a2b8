"""One image in the frame browser, at any zoom. Places are in the detector's pixels from the beam, with y down."""

import json
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import valid_at, valid_range
from mpfast.pipeline.explain.ice import HEXAGONAL, MAIN_RINGS
from mpfast.report.images import Picture, Window, brightest_pixels, display_limits, window_on

LABEL_ROOM = 26  # screen pixels that one of the detector's needs for its value to be written in it
KEPT_ZOOMS = 3


class ZoomedImage:
    """A frame or a sum, and what the browser needs of it."""

    def __init__(self, frame: Frame, limits: tuple[float, float] | None = None, has_pixels: bool = True) -> None:
        """Without `limits`, the contrast is fitted to whatever is in view. Without pixels, it shows the panels."""
        self.frame, self._limits, self._has_pixels = frame, limits, has_pixels
        self._brightest = lru_cache(KEPT_ZOOMS)(partial(brightest_pixels, frame))

    def outline(self) -> dict[str, Any]:
        """Returns the window that shows all of it, and its resolution rings with their labels and its ice rings."""
        detector, scattering = self.frame.detector, self.frame.scattering
        left, top, width, height = window = window_on(detector)
        picture = Picture(detector, 512, scattering=scattering)
        rings = {spacing: radius / picture.scale for spacing, radius in picture.rings().items()}
        corner = complex(max(left, left + width, key=abs), max(top, top + height, key=abs))
        places = np.array(list(rings.values())) * corner / abs(corner)  # on the way to the farthest corner
        labels = {"x": places.real.tolist(), "y": places.imag.tolist(), "text": [f"{own:g} Å" for own in rings]}
        ice = scattering.radius(1 / np.array(HEXAGONAL[:MAIN_RINGS])).tolist() if scattering else []
        return {
            "window": window,
            "rings": {"radius": list(rings.values())},
            "ring labels": labels,
            "ice": {"radius": ice},
        }

    def places(self, points: NDArray[Any]) -> dict[str, list[Any]]:
        """Returns the x and y of some rows and columns of the frame."""
        x, y, _ = self.frame.detector.locate(points)
        return {"x": x.round(2).tolist(), "y": y.round(2).tolist()}

    def view(self, window: Window, side: int, masked: bool) -> bytes:
        """Returns a line of JSON, and then a square window as 32-bit floats: NaN where masked, -inf off the panels."""
        picture = Picture(self.frame.detector, side, window=window)

        def laid_out(masked: bool) -> NDArray[np.float32]:
            step = min(picture.step, max(self.frame.detector.shape))
            return picture.lay_out(self._brightest(step, masked), step, np.full((side, side), -np.inf, np.float32))

        values = laid_out(True)
        limits, has_values = self._limits or display_limits(values), self._has_pixels and picture.scale >= LABEL_ROOM
        header = {"limits": limits, "values": self._values_in(window, masked) if has_values else None}
        return json.dumps(header).encode() + b"\n" + (values if masked else laid_out(False)).astype("<f4").tobytes()

    def describe_pixel(self, x: float, y: float) -> str:
        """Returns the row, column, value and resolution of the pixel at a place, or nothing if there is none."""
        if not (self._has_pixels and len(points := self._pixels_at(np.array([x]), np.array([y])))):
            return ""
        (text,), (is_valid,) = self._read(points[:1])
        text = "row {}, column {}: {}".format(*points[0], text) + " (masked)" * (not is_valid)
        if self.frame.scattering and (radius := np.hypot(x, y)):
            depth = self.frame.detector.locate(points[:1])[2][0]
            text += f", at {1 / self.frame.scattering.per_angstrom(radius, depth):.2f} Å"
        return text

    def _values_in(self, window: Window, masked: bool) -> dict[str, list[Any]]:
        steps = np.arange(0, window[2], 0.5)
        points = self._pixels_at(window[0] + steps, window[1] + steps[:, None])
        texts, valid = self._read(points)
        return self.places(points) | {
            "text": [text * (own or not masked) for text, own in zip(texts, valid, strict=True)]
        }

    def _read(self, points: NDArray[np.intp]) -> tuple[list[str], list[bool]]:
        flat = np.ravel_multi_index(tuple(points.T), self.frame.detector.shape)
        values = self.frame.pixels.take(flat).tolist()
        texts = [f"{own:.0f}" if isinstance(own, int) or 100 <= abs(own) < 1e6 else f"{own:.3g}" for own in values]
        return texts, valid_at(self.frame, flat, valid_range(self.frame)).tolist()

    def _pixels_at(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.intp]:
        """Returns the row and column of each pixel on which one of these places lies."""
        found = []
        for panel in self.frame.detector.panels:
            down, across = np.floor(np.broadcast_arrays(*panel.offsets(x, y), x + y)[:2])
            inside = (down >= 0) & (down < len(panel.rows)) & (across >= 0) & (across < len(panel.columns))
            found.append(np.column_stack([down[inside] + panel.rows.start, across[inside] + panel.columns.start]))
        return np.unique(np.concatenate(found).astype(np.intp), axis=0)
