"""Maps the score of each frame at its place in a scan."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from mpfast.frame import Values
from mpfast.pipeline.result import FrameResult
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import BLUES, IGNORED, OUTSIDE, SHADES, palette
from mpfast.results.options import OutputOptions

MOST_POINTS = 100_000  # in a longer run, the best of each few frames stands for them
MOST_MOTORS = 6
SIDES = (920, 560)  # of the map, at most
BEST_SHOWN = 5

_OWNER = r"(?:sam|sample|stage|motor|pos|position|trans|translation|chip|gonio|phi|scan|piezo|table)"
_MOTOR = re.compile(rf"(?:.*[^a-z])?{_OWNER}?([xyz]){_OWNER}?(?:[^a-z].*)?")
_NOT_THE_SAMPLE = re.compile(r"det|beam(?!line)|pixel|peak|result|shift|size|mirror|slit|lens|bpm|ipm|source|spectr")


def motor_names(values: Values) -> list[str]:
    """Returns the per-shot values that are named like the sample's coordinates, the likeliest first."""
    found = []
    for path, value in values.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path).lower()
        leaf = re.sub(r"/(value|data|position|readback)$", "", name).rpartition("/")[2]
        if isinstance(value, bytes) or _NOT_THE_SAMPLE.search(name):
            continue
        if np.size(value) == 1 and (match := _MOTOR.fullmatch(leaf)):
            found.append(("sam" not in name, match[1], path))
        elif np.size(value) in (2, 3) and re.search(r"(translation|position)s?$", name):
            found += (("sam" not in name, "xyz"[axis], f"{path}[{axis}]") for axis in range(np.size(value)))
    return [name for *_, name in sorted(found)[:MOST_MOTORS]] if len(found) > 1 else []


def grid_places(options: OutputOptions, frames: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the column and row of each of these frames in the `options`' grid."""
    assert options.grid
    rows, columns = options.grid
    row, column = np.divmod(frames % (rows * columns), columns)
    return np.column_stack([np.where(options.snake & (row % 2 == 1), columns - 1 - column, column), row])


def as_places(axes: list[Any]) -> NDArray[np.float64]:
    """Turns a list of values for each axis into a row for each frame. Text and missing values become NaN."""
    return np.array([[math.nan if isinstance(value, str) else value for value in axis] for axis in axes], np.float64).T


@dataclass
class DrawnScan:
    """The map, with the score of its darkest colour, its best frames, and how many frames each point stands for."""

    chart: Chart
    highest: float
    best: list[dict[str, float]]
    stride: int
    points: NDArray[np.float64]  # rows of frame, score, x and y; of several at one place, the last is seen


class ScanMap:
    """Gathers the frames' scores and places, and draws them.

    `names` are those of the axes that `add` is given. Unless the user chose the axes, the first two that move are
    drawn.
    """

    def __init__(self, options: OutputOptions, frames: int) -> None:
        self._options, self._stride, self.names = options, math.ceil(frames / MOST_POINTS), list[str]()
        self._frames = frames
        self._points: list[NDArray[np.float64]] = []  # rows of frame, score and coordinates

    def clear(self) -> None:
        self._points.clear()

    def grow(self, frames: int) -> None:
        """Makes room for a run that has become so long."""
        self._frames, stride = frames, math.ceil(frames / MOST_POINTS)
        if stride > self._stride and self._points:
            points = np.concatenate(self._points)
            points = points[np.lexsort((-points[:, 1], points[:, 0] // stride))]
            self._points = [points[np.unique(points[:, 0] // stride, return_index=True)[1]]]
        self._stride = stride

    def add(self, block: range, results: list[FrameResult], axes: list[Any], by_model: bool) -> None:
        """Takes in a block's results, with a list of the frames' values for each axis."""
        if axes or self._options.grid:
            scores, count_scores = np.array([(own.score, own.statistics[0]) for own in results], np.float64).T
            self.add_columns(np.asarray(block), scores, None if by_model else count_scores, as_places(axes))

    def add_columns(
        self, frames: NDArray[np.int64], scores: NDArray[Any], count_scores: NDArray[Any] | None, places: NDArray[Any]
    ) -> None:
        """Takes in frames with a row of `places` for each, which a grid does not need.

        Under the count rule, pass the `count_scores` too, since they are known for doubtful frames as well.
        """
        if self._options.grid:
            places = grid_places(self._options, frames)
        scores = scores if count_scores is None else np.where(count_scores == 0, scores, count_scores)
        ranked = np.pad(np.nan_to_num(scores, nan=-np.inf), (0, -len(scores) % self._stride), constant_values=-np.inf)
        best = ranked.reshape(-1, self._stride).argmax(axis=1) + np.arange(0, len(scores), self._stride)
        self._points.append(np.column_stack([frames[best], scores[best], places[best]]).astype(np.float64))

    def warning(self) -> str:
        """Returns why the map that the user asked for is missing or may mislead, or nothing if it is sound."""
        if grid := self._options.grid:
            fits = self._frames == math.prod(grid)
            rest = "the last places are empty" if self._frames < math.prod(grid) else "the others start it again"
            return "" if fits else f"--grid has {math.prod(grid):,} places for {self._frames:,} frames: {rest}"
        if self._options.positions and not any(np.isfinite(own[:, 2:]).all(axis=1).any() for own in self._points):
            return f"there is no map of the scan, as no frame has numbers for both {' and '.join(self.names)}"
        return ""

    def draw(self, threshold: float, by_model: bool) -> DrawnScan | None:
        """Returns the map, or None if the frames have no places along two axes."""
        if not self._points:
            return None
        points, names = np.concatenate(self._points), self.names or ["Column", "Row"]
        chosen = list(range(len(names)))
        if not (self._options.grid or self._options.positions):
            chosen = [axis for axis in chosen if len(np.unique(points[:, 2 + axis], equal_nan=True)) > 1][:2]
        points = points[:, [0, 1, *(2 + axis for axis in chosen)]]
        if len(chosen) < 2 or not len(points := points[np.isfinite(points[:, 2:]).all(axis=1)]):
            return None
        points = points[np.argsort(np.nan_to_num(points[:, 1], nan=-1), kind="stable")]  # the best is drawn last
        scores, places = points[:, 1], points[:, 2:]
        highest = 1.0 if by_model else float(np.nanmax([2 * threshold, *scores[-1:]]))
        levels = scores if by_model else np.sqrt(np.maximum(scores, 0) / highest)
        pitch = np.ones(2) if self._options.grid else _pitch(places)
        low, high = places.min(axis=0) - pitch / 2, places.max(axis=0) + pitch / 2
        cells = (high - low) / pitch
        size = np.maximum(np.rint(cells * min(*(SIDES / cells), 48)), 48).astype(int)
        image = Image.new("P", tuple(size.tolist()), OUTSIDE)
        image.putpalette(palette(((226, 232, 240), *BLUES[1:])))
        colours = np.where(np.isnan(levels), IGNORED, np.rint(levels * (SHADES - 1))).astype(int).tolist()
        first, last = (np.rint((places + side * pitch / 2 - low) / (high - low) * size) for side in (-1, 1))
        pen = ImageDraw.Draw(image)
        for box, colour in zip(np.hstack([first, np.maximum(last - 1, first)]).tolist(), colours, strict=True):
            pen.rectangle(box, colour)
        whole = bool(self._options.grid)
        x = Axis(names[chosen[0]], high[0], low[0], whole=whole)
        y = Axis(names[chosen[1]], high[1], low[1], whole=whole, reverse=True)
        best = [dict(zip(("frame", "score", "x", "y"), row, strict=True)) for row in points[::-1][:BEST_SHOWN].tolist()]
        chart = Chart(x, y, image.width, image.height, image)
        return DrawnScan(chart, highest, [own for own in best if own["score"] >= threshold], self._stride, points)


def _pitch(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the distance between neighbouring places along each axis.

    It is the size of the gap into which a random point would fall, since a motor's jitter leaves only short gaps.
    """
    gaps, spans = (
        np.sort(np.diff(np.sort(places, axis=0), axis=0, prepend=places.min(axis=0)[None]), axis=0),
        np.ptp(places, axis=0),
    )
    pitch = gaps[(gaps.cumsum(axis=0) >= spans / 2).argmax(axis=0), [0, 1]]
    pitch, spans = np.where(spans > 0, pitch, 1), np.where(spans > 0, spans, 1)
    # Along a motor that flies, or among scattered points, the frames share out the length or the area.
    cells, coarser = spans / pitch, int(np.argmin(spans / pitch))
    if cells.prod() > 4 * len(places):
        cells[coarser] = min(cells[coarser], 2 * math.sqrt(len(places)))
        cells[1 - coarser] = max(len(places) / cells[coarser], 1)
    return np.asarray(spans / cells)
