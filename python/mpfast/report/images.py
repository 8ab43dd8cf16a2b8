"""Frames and maps as pictures, with each panel where the detector has it: x runs to the right and y down."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from mpfast.detector import Detector, Panel
from mpfast.frame import Frame
from mpfast.pipeline.conditioning import invalid_pixels

SHADES = 32  # more would only make a picture of noise larger
OUTSIDE, IGNORED, RED, BLUE = range(SHADES, SHADES + 4)
COLOURS = ((255, 255, 255), (243, 230, 196), (226, 61, 20), (13, 102, 184))  # of those four
GREYS = ((248, 248, 248), (0, 0, 0))
BLUES = ((246, 248, 251), (120, 175, 220), (20, 90, 165), (5, 20, 60))
MOST_CIRCLES = 20_000

Ramp = tuple[tuple[int, int, int], ...]


class Picture:
    """A detector's face, with `side` pixels along its longer side."""

    def __init__(self, detector: Detector, side: int, ramp: Ramp = GREYS) -> None:
        self._detector = detector
        outline = np.concatenate([_outline(panel) for panel in detector.panels])
        self._origin, extent = outline.min(axis=0), np.ptp(outline, axis=0)
        self.scale = side / max(float(extent.max()), 1)
        width, height = np.maximum(np.rint(extent * self.scale), 1).astype(int).tolist()
        self.image = Image.new("P", (width, height), OUTSIDE)
        stops = np.linspace(0, SHADES - 1, len(ramp))
        shades = np.transpose([np.interp(range(SHADES), stops, channel) for channel in zip(*ramp, strict=True)])
        self.image.putpalette(np.concatenate([shades, COLOURS]).astype(np.uint8).tobytes())

    def paint(self, values: NDArray[Any], step: int, limits: tuple[float, float]) -> None:
        """`values` has one for each square of `step` pixels of the frame, and NaN for those that are ignored."""
        low, high = limits
        levels = np.clip((values.astype(np.float64) - low) / ((high - low) or 1), 0, 1) * (SHADES - 1)
        colours = np.where(np.isnan(levels), IGNORED, np.rint(levels)).astype(np.uint8)
        canvas = np.array(self.image)
        for panel in self._detector.panels:
            outline = self._at(_outline(panel))
            left, top = np.maximum(np.floor(outline.min(axis=0)), 0).astype(int)
            right, bottom = np.minimum(np.ceil(outline.max(axis=0)), self.image.size).astype(int)
            x = (np.arange(left, right) + 0.5) / self.scale + self._origin[0]
            y = (np.arange(top, bottom)[:, None] + 0.5) / self.scale + self._origin[1]
            down, across = (np.floor(offset).astype(np.intp) for offset in panel.offsets(x, y))
            own_down, own_across = down.clip(0, len(panel.rows) - 1), across.clip(0, len(panel.columns) - 1)
            patch = colours[(own_down + panel.rows.start) // step, (own_across + panel.columns.start) // step]
            np.copyto(canvas[top:bottom, left:right], patch, where=(down == own_down) & (across == own_across))
        self.image.frombytes(canvas.tobytes())

    def locate(self, points: ArrayLike) -> NDArray[np.float64]:
        """From the frame's (row, column) to the picture's (x, y)."""
        return self._at(np.transpose(self._detector.locate(points)[:2]))

    def circle(self, points: ArrayLike, radius: float, colour: int = RED, line: int = 1) -> None:
        some = np.reshape(points, (-1, 2))
        places = self.locate(some[:: len(some) // MOST_CIRCLES + 1]) - 0.5
        pen = ImageDraw.Draw(self.image)
        for x, y in np.rint(places).tolist():
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=colour, width=line)

    def sectors(self, labels: list[str]) -> None:
        """Equal sectors about the beam, the first from +x toward +y."""
        pen, size = ImageDraw.Draw(self.image), np.array(self.image.size)
        beam, font = self._at(np.zeros(2)), ImageFont.load_default(max(size.max() // 60, 12))
        reach = float(np.linalg.norm(abs(beam) + size))
        for number, label in enumerate(labels):
            border, middle = (2 * math.pi * turn / len(labels) for turn in (number, number + 0.5))
            pen.line([*beam, *(beam + reach * np.array([math.cos(border), math.sin(border)]))], BLUE)
            place = tuple(beam + 0.46 * size * (math.cos(middle), math.sin(middle)))
            left, top, right, bottom = pen.textbbox(place, label, font, "mm")
            pen.rectangle((left - 6, top - 5, right + 6, bottom + 5), OUTSIDE, BLUE)
            pen.text(place, label, BLUE, font, "mm")

    def _at(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((places - self._origin) * self.scale)


def draw_frame(frame: Frame, side: int) -> Picture:
    """Where pixels must merge, the brightest stands for them, so that no spot vanishes."""
    picture = Picture(frame.detector, side)
    with np.errstate(over="ignore"):
        values = frame.pixels.astype(np.float32)
    values[invalid_pixels(frame)] = np.nan
    step = math.ceil(1 / picture.scale - 1e-9)
    brightest = _brightest_rows(_brightest_rows(values, step).T, step).T
    picture.paint(brightest, step, display_limits(brightest))
    return picture


def display_limits(values: NDArray[Any]) -> tuple[float, float]:
    """Leaves the background light, and the dark end to what stands above it."""
    known = values[np.isfinite(values)]
    if not known.size:
        return 0, 1
    low, high = np.quantile(known[:: known.size // 100_000 + 1].astype(np.float64), (0.02, 0.998)).tolist()
    return low, (low + 1.5 * (high - low) if high > low else float(known.max()))


def captioned(image: Image.Image, lines: list[str]) -> Image.Image:
    font, spacing = ImageFont.load_default(16), 22
    width = max(image.width, *(round(font.getlength(line)) + 16 for line in lines))
    whole = Image.new("RGB", (width, image.height + spacing * len(lines) + 12), "white")
    whole.paste(image)
    for number, line in enumerate(lines):
        ImageDraw.Draw(whole).text((8, image.height + 6 + number * spacing), line, "black", font)
    return whole


def _brightest_rows(values: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    merged = values[::step].copy()
    for offset in range(1, min(step, len(values))):
        rows = values[offset::step]
        np.fmax(merged[: len(rows)], rows, out=merged[: len(rows)])
    if len(values) % step:  # the last rows may be too few to show
        merged[-2:] = np.fmax.reduce(merged[-2:])
    return merged


def _outline(panel: Panel) -> NDArray[np.float64]:
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (len(panel.rows), len(panel.columns))
    return np.transpose(panel.position(*corners.T)[:2]).astype(np.float64)
