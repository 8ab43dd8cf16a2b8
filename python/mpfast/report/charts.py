"""Charts as inline SVG. A mark's `style` is a class of `page.css`."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from mpfast.report.page import render


@dataclass(frozen=True)
class Axis:
    label: str
    high: float
    low: float = 0
    log: bool = False  # of one more than the value, so that zero has a place
    whole: bool = False  # no ticks between integers
    reverse: bool = False
    marks: tuple[tuple[float, str], ...] = ()  # ticks with their own labels

    def share(self, values: ArrayLike) -> NDArray[np.float64]:
        """How far along the axis the values lie, from 0 to 1."""
        warp = np.log1p if self.log else np.positive
        low, high = warp([self.low, self.high])
        share = (warp(np.asarray(values, np.float64)) - low) / ((high - low) or 1)
        return np.asarray(1 - share if self.reverse else share)

    def labelled_ticks(self, length: float, room: float) -> list[tuple[float, str]]:
        """Those that leave each label so much `room` on an axis of this `length`."""
        marks, kept = self.marks or [(tick, f"{tick:,.12g}") for tick in self.ticks()], list[tuple[float, str]]()
        for mark in marks:
            clear = not kept or abs(self.share(mark[0]) - self.share(kept[-1][0])) * length >= room
            if clear and self.low <= mark[0] <= self.high:
                kept.append(mark)
        return kept

    def ticks(self) -> list[float]:
        if self.log:
            leads = (1, 2, 5) if self.high <= 200 else (1, 3) if self.high <= 5000 else (1,)
            values = [0.0, *(lead * 10.0**power for power in range(12) for lead in leads)]
        else:
            least = max((self.high - self.low) / 7, self.whole) or 1
            unit = 10.0 ** math.floor(math.log10(least))
            step = next(lead * unit for lead in (1, 2, 5, 10) if lead * unit >= least)
            values = [round((math.floor(self.low / step) + count) * step, 12) for count in range(9)]
        return [value for value in values if self.low <= value <= self.high]


@dataclass
class Chart:
    """Put it in a template as it is."""

    WIDTH: ClassVar = 1040
    LEFT: ClassVar = 84
    TOP: ClassVar = 26

    x: Axis
    y: Axis
    width: int = 920  # of the area between the axes
    height: int = 178
    image: Image | None = None  # that fills it
    marks: list[tuple[str, str]] = field(default_factory=list)  # style and path
    rules: list[tuple[float, str]] = field(default_factory=list)  # position and text
    legend: dict[str, str] = field(default_factory=dict)  # style and name

    def bars(self, edges: ArrayLike, tops: ArrayLike, style: str, name: str = "", bottoms: ArrayLike = 0) -> None:
        sides = self.across(edges)
        boxes = zip(sides[:-1], sides[1:], *np.broadcast_arrays(self.down(tops), self.down(bottoms)), strict=True)
        outlines = (
            f"M{min(left + 0.5, right - 4):.1f} {bottom:.1f}V{min(top, bottom - 1):.1f}H{right - 0.5:.1f}V{bottom:.1f}z"
            for left, right, top, bottom in boxes
            if top < bottom
        )
        if path := "".join(outlines):
            self.marks.append((style, path))
            if name:
                self.legend[style] = name

    def curve(self, xs: ArrayLike, ys: ArrayLike, style: str = "curve", name: str = "") -> None:
        """Points that are NaN are left out."""
        points = zip(self.across(xs), self.down(ys), strict=True)
        if path := "L".join(f"{x:.1f} {y:.1f}" for x, y in points if math.isfinite(y)):
            self.marks.append((style, "M" + path))
            if name:
                self.legend[style] = name

    def dots(self, xs: ArrayLike, ys: ArrayLike, style: str, name: str) -> None:
        points = zip(self.across(xs), self.down(ys), strict=True)
        if path := "".join(f"M{x - 1.5:.1f} {y - 1.5:.1f}h3v3h-3z" for x, y in points):
            self.marks.append((style, path))
            self.legend[style] = name

    def rule(self, x: float, text: str) -> None:
        """A labelled vertical line."""
        self.rules.append((float(self.across(x)), text))

    def across(self, values: ArrayLike) -> NDArray[Any]:
        return np.round(self.LEFT + self.x.share(values) * self.width, 1)

    def down(self, values: ArrayLike) -> NDArray[Any]:
        return self.TOP + (1 - self.y.share(values)) * self.height

    def __html__(self) -> str:
        return render("chart.html", chart=self)
