"""Draws frames and maps with each panel where the detector has it. In a picture, x runs to the right and y down."""

import math
from functools import cache
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mpfast.detector import Detector, Panel, Scattering
from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.pipeline.result import sample_step

SHADES = 32  # more would only make a picture of noise larger
OUTSIDE, IGNORED, RED, BLUE = range(SHADES, SHADES + 4)
COLOURS = ((255, 255, 255), (243, 230, 196), (226, 61, 20), (13, 102, 184))  # of those four
GREYS = ((248, 248, 248), (0, 0, 0))
BLUES = ((246, 248, 251), (120, 175, 220), (20, 90, 165), (5, 20, 60))
STRIPE_STEPS = 16  # rows of a picture that are made at once; a whole frame's floats would not stay in cache
MOST_CIRCLES = 20_000
RING_SPACINGS = (50, 30, 20, 15, 10, 8, 6, 5, 4, 3, 2.5, 2, 1.7, 1.5, 1.2, 1, 0.8)  # in angstrom
LABEL_CLEARANCE = (32, 20)  # across and down, from its centre

Ramp = tuple[tuple[int, int, int], ...]
Window = tuple[float, float, float, float]  # left, top, width and height, in the detector's pixels from the beam


def window_on(detector: Detector) -> Window:
    """Returns the smallest window that shows all the panels."""
    outline = np.concatenate([_outline(panel) for panel in detector.panels])
    (left, top), (width, height) = outline.min(axis=0).tolist(), np.ptp(outline, axis=0).tolist()
    return left, top, width, height


def palette(ramp: Ramp) -> bytes:
    """Returns a palette with the shades of a ramp, followed by the fixed `COLOURS`."""
    stops = np.linspace(0, SHADES - 1, len(ramp))
    shades = np.transpose([np.interp(range(SHADES), stops, channel) for channel in zip(*ramp, strict=True)])
    return np.concatenate([shades, COLOURS]).astype(np.uint8).tobytes()


class Picture:
    """A picture of a detector's face, or of a `window` on it, with `side` pixels along its longer side."""

    def __init__(
        self,
        detector: Detector,
        side: int,
        ramp: Ramp = GREYS,
        scattering: Scattering | None = None,
        window: Window | None = None,
    ) -> None:
        self._detector, self._scattering = detector, scattering
        self._origin, extent = np.reshape(window or window_on(detector), (2, 2))
        self.scale = side / max(float(extent.max()), 1)
        width, height = np.maximum(np.rint(extent * self.scale), 1).astype(int).tolist()
        self.image = Image.new("P", (width, height), OUTSIDE)
        self.image.putpalette(palette(ramp))

    def paint(self, values: NDArray[Any], step: int, limits: tuple[float, float]) -> None:
        """Colours the panels. `values` has one for each square of `step` pixels, and NaN for those that are ignored."""
        low, high = limits
        levels = np.clip((values.astype(np.float64) - low) / ((high - low) or 1), 0, 1) * (SHADES - 1)
        colours = np.where(np.isnan(levels), IGNORED, np.rint(levels)).astype(np.uint8)
        self.image.frombytes(self.lay_out(colours, step, np.array(self.image)).tobytes())

    @property
    def step(self) -> int:
        """How many of the frame's pixels along each side must merge into one of the picture's."""
        return max(math.ceil(1 / self.scale - 1e-9), 1)

    def lay_out(self, values: NDArray[Any], step: int, canvas: NDArray[Any]) -> NDArray[Any]:
        """Copies each panel's `values` to its place in `canvas`, an array of the picture's size, and returns that."""
        for panel in self._detector.panels:
            outline = self._at(_outline(panel))
            left, top = np.floor(outline.min(axis=0)).clip(0, self.image.size).astype(int)
            right, bottom = np.ceil(outline.max(axis=0)).clip(0, self.image.size).astype(int)
            x = (np.arange(left, right) + 0.5) / self.scale + self._origin[0]
            y = (np.arange(top, bottom)[:, None] + 0.5) / self.scale + self._origin[1]
            down, across = (np.floor(offset).astype(np.intp) for offset in panel.offsets(x, y))
            own_down, own_across = down.clip(0, len(panel.rows) - 1), across.clip(0, len(panel.columns) - 1)
            patch = values[(own_down + panel.rows.start) // step, (own_across + panel.columns.start) // step]
            np.copyto(canvas[top:bottom, left:right], patch, where=(down == own_down) & (across == own_across))
        return canvas

    def locate(self, points: ArrayLike) -> NDArray[np.float64]:
        """Returns the picture's x and y for some rows and columns of the frame."""
        return self._at(np.transpose(self._detector.locate(points)[:2]))

    def circle(self, points: ArrayLike, radius: float, colour: int = RED, line: int = 1) -> None:
        """Draws a circle about each of these rows and columns, or about an even sample of very many."""
        some = np.reshape(points, (-1, 2))
        places = self.locate(some[:: len(some) // MOST_CIRCLES + 1]) - 0.5
        pen = ImageDraw.Draw(self.image)
        for x, y in np.rint(places).tolist():
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=colour, width=line)

    def rings(self) -> dict[float, float]:
        """Draws dotted circles at round resolutions. Returns their radii in the picture, by resolution."""
        if (scattering := self._scattering) is None:
            return {}
        beam, size, drawn = self._at(np.zeros(2)), np.array(self.image.size), dict[float, float]()
        reach, least = np.maximum(abs(beam), abs(size - beam)), float(np.linalg.norm(beam - beam.clip(0, size)))
        step = (float(np.linalg.norm(reach)) - least) / 6
        for spacing in RING_SPACINGS:
            radius = float(scattering.radius(1 / spacing)) * self.scale
            if least + step <= radius < 0.9 * np.linalg.norm(reach):
                least = drawn[spacing] = radius
                ImageDraw.Draw(self.image).point(np.rint(self._on_circle(radius, 3)).ravel().tolist(), BLUE)
        return drawn

    def label_rings(self, rings: dict[float, float], peaks: ArrayLike = ()) -> None:
        """Writes each ring's resolution at the highest place on it that is clear of the peaks, if there is one."""
        pen, font, taken = ImageDraw.Draw(self.image), _font(16), self.locate(np.reshape(peaks, (-1, 2))[:MOST_CIRCLES])
        for spacing, radius in rings.items():
            places = self._on_circle(radius, 12, LABEL_CLEARANCE)
            clear = places[np.all(np.any(abs(places[:, None] - taken) > LABEL_CLEARANCE, axis=2), axis=1)]
            if len(clear):
                x, y = clear[clear[:, 1].argmin()].round()
                left, top, right, bottom = pen.textbbox((x, y), text := f"{spacing:g} A", font, "mm")
                pen.rectangle((left - 2, top - 6, right + 2, bottom + 2), OUTSIDE)
                pen.text((x, y), text, BLUE, font, "mm")
                pen.ellipse((right - 8, top - 4, right - 4, top), outline=BLUE)  # the font has no such letter

    def sectors(self, labels: list[str], room: int) -> Image.Image:
        """Returns the picture cut into equal sectors about the beam, with their labels in a margin of width `room`.

        The first sector runs from +x toward +y.
        """
        size, beam = np.array(self.image.size), self._at(np.zeros(2))
        font, reach = _font(room // 4), float(np.linalg.norm(abs(beam) + size))
        margin = np.array([room, room // 2])
        turns = np.exp(1j * np.pi * np.arange(2 * len(labels)) / len(labels)).view(np.float64).reshape(-1, 2, 2)
        for border, _ in turns:
            ImageDraw.Draw(self.image).line([*beam, *(beam + reach * border)], BLUE)
        framed = ImageOps.expand(self.image.convert("RGB"), tuple(margin.tolist()), "white")
        for label, (_, middle) in zip(labels, turns, strict=True):
            edge = size / 2 + margin / 2
            place = margin + size / 2 + middle / (abs(middle) / edge).max()
            ImageDraw.Draw(framed).text(tuple(place), label, COLOURS[-1], font, "mm")
        return framed

    def _on_circle(self, radius: float, step: float, margin: ArrayLike = 0) -> NDArray[np.float64]:
        """Returns points that lie `step` apart on a circle about the beam, as far as they are in the picture."""
        turns = np.exp(
            1j * np.linspace(0, 2 * np.pi, min(int(2 * np.pi * radius / step), MOST_CIRCLES), endpoint=False)
        )
        points = self._at(np.zeros(2)) + radius * turns.view(np.float64).reshape(-1, 2)
        return np.asarray(points[((points >= margin) & (points + margin < self.image.size)).all(axis=1)])

    def _at(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((places - self._origin) * self.scale)


def draw_frame(frame: Frame, side: int) -> Picture:
    """Draws a frame in greys, on a scale that is fitted to its values."""
    picture = Picture(frame.detector, side, scattering=frame.scattering)
    brightest = brightest_pixels(frame, picture.step)
    picture.paint(brightest, picture.step, display_limits(brightest))
    return picture


def draw_powder(peaks: NDArray[Any], example: Frame, side: int) -> tuple[Picture, NDArray[np.int64]]:
    """Draws a virtual powder pattern on the detector of `example`. Also returns the count of each square in it."""
    step, lit = sample_step(example.detector.shape), np.flatnonzero(peaks > 0)
    counts = np.zeros([-(-length // step) for length in peaks.shape], np.int64)
    np.add.at(counts, tuple(np.array(np.divmod(lit, peaks.shape[1])) // step), peaks.take(lit))
    picture = Picture(example.detector, side, BLUES, example.scattering)
    picture.paint(np.log(np.maximum(counts, 1e-3)), step, (-1, np.log(max(counts.max(), 3))))
    picture.label_rings(picture.rings())
    return picture, counts


def brightest_pixels(frame: Frame, step: int, masked: bool = True) -> NDArray[np.float32]:
    """Returns the brightest value in each square of `step` pixels, so that no spot vanishes when they merge.

    If `masked`, invalid pixels are left out, and a square that has no others is NaN.
    """
    stripes = []
    tops = range(0, max(len(frame.pixels) - step, 1), STRIPE_STEPS * step)  # none is only the last few rows
    for rows in starmap(slice, pairwise([*tops, None])):
        with np.errstate(over="ignore"):
            values = frame.pixels[rows].astype(np.float32)
        if masked:
            values[invalid_pixels(frame, rows)] = np.nan
        stripes.append(_brightest_rows(values, step))
    return _brightest_rows(np.concatenate(stripes).T, step).T


def display_limits(values: NDArray[Any]) -> tuple[float, float]:
    """Returns the values to draw lightest and darkest, so that the background stays light and spots stand out."""
    known = values[np.isfinite(values)]
    if not known.size:
        return 0, 1
    low, high = np.quantile(known[:: known.size // 100_000 + 1].astype(np.float64), (0.02, 0.998)).tolist()
    return low, (low + 1.5 * (high - low) if high > low else float(known.max()))


def captioned(image: Image.Image, lines: list[str]) -> Image.Image:
    """Returns the image with some lines of text below it."""
    font, spacing = _font(16), 22
    width = max(image.width, *(round(font.getlength(line)) + 16 for line in lines))
    whole = Image.new("RGB", (width, image.height + spacing * len(lines) + 12), "white")
    whole.paste(image)
    for number, line in enumerate(lines):
        ImageDraw.Draw(whole).text((8, image.height + 6 + number * spacing), line, "black", font)
    return whole


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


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
