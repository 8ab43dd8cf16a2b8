"""Describes charts, and draws them as inline SVG. A mark's `style` names a class in `page.css`."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from mpfast.report.page import render


@dataclass(frozen=True)
class Axis:
    """An axis has a label and a range, and knows where values and ticks lie along it."""

    label: str
    high: float
    low: float = 0
    log: bool = False  # of one more than the value, so that zero has a place
    whole: bool = False  # no ticks between integers
    reverse: bool = False
    marks: tuple[tuple[float, str], ...] = ()  # ticks with their own labels

    def warp(self, values: ArrayLike) -> NDArray[np.float64]:
        """Returns the values on a scale that is linear along the axis."""
        return np.asarray((np.log1p if self.log else np.positive)(np.asarray(values, np.float64)))

    def share(self, values: ArrayLike) -> NDArray[np.float64]:
        """Returns how far along the axis the values lie, from 0 to 1."""
        low, high = self.warp([self.low, self.high])
        share = (self.warp(values) - low) / ((high - low) or 1)
        return np.asarray(1 - share if self.reverse else share)

    def labelled_ticks(self, length: float, room: float) -> list[tuple[float, str]]:
        """Returns the ticks and their labels, leaving out any closer than `room` on an axis of this `length`."""
        marks, kept = self.marks or [(tick, f"{tick:,.12g}") for tick in self.ticks()], list[tuple[float, str]]()
        for mark in marks:
            clear = not kept or abs(self.share(mark[0]) - self.share(kept[-1][0])) * length >= room
            if clear and self.low <= mark[0] <= self.high:
                kept.append(mark)
        return kept

    def ticks(self) -> list[float]:
        """Returns round values within the range."""
        if self.log:
            leads = (1, 2, 5) if self.high <= 200 else (1, 3) if self.high <= 5000 else (1,)
            values = [0.0, *(lead * 10.0**power for power in range(12) for lead in leads)]
        else:
            least = max((self.high - self.low) / 7, self.whole) or 1
            unit = 10.0 ** math.floor(math.log10(least))
            step = next(lead * unit for lead in (1, 2, 5, 10) if lead * unit >= least)
            values = [round((math.floor(self.low / step) + count) * step, 12) for count in range(9)]
        return [value for value in values if self.low <= value <= self.high]


class Mark(NamedTuple):
    """Bars between the edges `xs`, or a curve or dots through `xs` and `ys`. The values are in the axes' units."""

    kind: Literal["bars", "curve", "dots"]
    style: str
    name: str  # for the legend
    xs: NDArray[np.float64]
    ys: NDArray[np.float64]
    bottoms: NDArray[np.float64] | None = None  # of bars


@dataclass
class Chart:
    """A chart's axes and marks. A template turns it into SVG, and the viewer turns it into an interactive plot."""

    WIDTH: ClassVar = 1040
    LEFT: ClassVar = 84
    TOP: ClassVar = 26

    x: Axis
    y: Axis
    width: int = 920  # of the area between the axes
    height: int = 178
    image: Image | None = None  # that fills it
    marks: list[Mark] = field(default_factory=list)
    rules: list[tuple[float, str]] = field(default_factory=list)  # position and text

    def bars(self, edges: ArrayLike, tops: ArrayLike, style: str, name: str = "", bottoms: ArrayLike = 0) -> None:
        """Adds a bar between each two `edges`."""
        tops, bottoms = np.broadcast_arrays(np.asarray(tops, np.float64), np.asarray(bottoms, np.float64))
        if (self.y.warp(tops) > self.y.warp(bottoms)).any():
            self.marks.append(Mark("bars", style, name, np.asarray(edges, np.float64), tops, bottoms))

    def curve(self, xs: ArrayLike, ys: ArrayLike, style: str = "curve", name: str = "") -> None:
        """Adds a line through the points, leaving out those that are NaN."""
        self._add_points("curve", xs, ys, style, name)

    def dots(self, xs: ArrayLike, ys: ArrayLike, style: str, name: str) -> None:
        """Adds a dot for each point that is not NaN."""
        self._add_points("dots", xs, ys, style, name)

    def _add_points(self, kind: Literal["curve", "dots"], xs: ArrayLike, ys: ArrayLike, style: str, name: str) -> None:
        points = np.array([xs, ys], np.float64)
        if (known := np.isfinite(points[1])).any():
            self.marks.append(Mark(kind, style, name, points[0, known], points[1, known]))

    def rule(self, x: float, text: str) -> None:
        """Adds a labelled vertical line."""
        self.rules.append((x, text))

    @property
    def legend(self) -> dict[str, str]:
        """The name of each style that has one."""
        return {mark.style: mark.name for mark in self.marks if mark.name}

    def path(self, mark: Mark) -> str:
        """Returns a mark's outline as an SVG path."""
        xs, ys = self.across(mark.xs), self.down(mark.ys)
        if mark.bottoms is not None:
            return "".join(
                f"M{min(left + 0.5, right - 4):.1f} {bottom:.1f}"
                f"V{min(top, bottom - 1):.1f}H{right - 0.5:.1f}V{bottom:.1f}z"
                for left, right, top, bottom in zip(xs[:-1], xs[1:], ys, self.down(mark.bottoms), strict=True)
                if top < bottom
            )
        if mark.kind == "curve":
            return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in zip(xs, ys, strict=True))
        return "".join(f"M{x - 1.5:.1f} {y - 1.5:.1f}h3v3h-3z" for x, y in zip(xs, ys, strict=True))

    def across(self, values: ArrayLike) -> NDArray[Any]:
        """Returns the horizontal place of each value in the SVG."""
        return np.round(self.LEFT + self.x.share(values) * self.width, 1)

    def down(self, values: ArrayLike) -> NDArray[Any]:
        """Returns the vertical place of each value in the SVG."""
        return self.TOP + (1 - self.y.share(values)) * self.height

    def __html__(self) -> str:
        return render("chart.html", chart=self)
