"""Turns the report's charts into Bokeh plots, and makes the plot in which the browser shows frames."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from bokeh import __version__, models
from bokeh.core.serialization import Serializer
from bokeh.palettes import Category10_10
from bokeh.plotting import figure
from numpy.typing import NDArray

from mpfast.report.charts import Axis, Chart, Mark
from mpfast.view.tables import printable

INK, BLUE, RED, SAND = "#1b2430", "#0d66b8", "#e23d14", "#f3e6c4"
SERIES = [f"series {number}" for number in range(len(Category10_10))]  # styles for groups and samples
COLOURS = {"main": "#2478c4", "muted": "#aab4c0", "doubt": "#e9a323", "ice": "#3fb0b8", "curve": BLUE}
COLOURS |= {"second": "#7b8794", "guide": INK, "whisker": INK, **dict(zip(SERIES, Category10_10, strict=True))}
FEW_DOTS = 300  # are drawn larger
LONGEST_LABEL = 24  # characters, on an axis or in a legend


@dataclass
class Section:
    """A box on a page, with a chart, some HTML or both. `title` and `hint` are plain text."""

    key: str
    title: str
    hint: str = ""
    chart: Chart | None = None
    html: str = ""
    is_wide: bool = True
    # What a click can choose: the frames or runs, and where each lies in the chart. Without `ys`, only x matters.
    targets: Sequence[Any] | NDArray[Any] = ()
    xs: NDArray[Any] | None = None
    ys: NDArray[Any] | None = None

    def as_json(self) -> dict[str, Any]:
        plot = item_of(plot_of(self.chart)) if self.chart else None
        texts = {"key": self.key, "title": printable(self.title), "hint": printable(self.hint), "html": self.html}
        return texts | {"plot": plot, "wide": self.is_wide, "picks": self.xs is not None}

    def nearest(self, x: float, y: float) -> Any:
        """Returns the target nearest to a point in the plot's coordinates, or None. Of equals, the last is taken."""
        assert self.chart and self.xs is not None
        distances = np.zeros(len(self.xs))
        axes = (self.chart.x, self.xs, x, self.chart.width), (self.chart.y, self.ys, y, self.chart.height)
        for axis, values, place, length in axes:
            if values is not None:
                span = np.ptp(axis.warp([axis.low, axis.high])) or 1
                with np.errstate(invalid="ignore", divide="ignore"):
                    distances += ((axis.warp(values) - place) * length / span) ** 2
        return self.targets[-1 - int(np.nanargmin(distances[::-1]))] if np.isfinite(distances).any() else None


def item_of(plot: Any) -> dict[str, Any]:
    """Returns a plot as `bokeh.embed.json_item` does, without its checks, which take longer than making the plot."""
    document = {"version": __version__, "roots": [Serializer(deferred=False).encode(plot)]}
    return {"doc": document, "root_id": plot.id}


def plot_of(chart: Chart) -> Any:
    """Returns a Bokeh plot with the chart's axes and marks."""
    plot: Any = figure(x_range=_range(chart.x), y_range=_range(chart.y), tools="box_zoom,pan,reset")
    plot.update(sizing_mode="stretch_width", frame_height=min(int(0.8 * chart.height), 360), outline_line_color=None)
    plot.toolbar.update(logo=None, autohide=True, active_drag=plot.select_one(models.BoxZoomTool))
    plot.xgrid.visible = False
    _label(plot.xaxis[0], chart.x)
    _label(plot.yaxis[0], chart.y)
    if chart.image:
        _add_image(plot, chart)
    drawn = [(mark, _add_mark(plot, chart, mark)) for mark in chart.marks]
    if pointed := [own for mark, own in drawn if mark.kind != "curve"]:
        tips = [(printable(chart.x.label), "@across"), (printable(chart.y.label), "@value{0,0.[000]}")]
        plot.add_tools(models.HoverTool(renderers=pointed, tooltips=tips, visible=False, limit=3))
    if named := [
        models.LegendItem(label={"value": _short(mark.name)}, renderers=[own]) for mark, own in drawn if mark.name
    ]:
        look: dict[str, Any] = {"padding": 0, "margin": 2, "spacing": 10, "label_height": 12, "glyph_height": 12}
        look |= {"label_text_font_size": "12px", "border_line_color": None, "location": "right", "ncols": 5}
        plot.add_layout(models.Legend(items=named, click_policy="hide", **look), "above")
    for value, text in chart.rules:
        x, is_right = float(chart.x.warp(value)), chart.x.share(value) > 0.6
        plot.add_layout(models.Span(location=x, dimension="height", line_dash="dashed", line_color=INK))
        place: dict[str, Any] = {
            "x": x,
            "y": plot.frame_height - 14,
            "y_units": "screen",
            "x_offset": -5 if is_right else 5,
        }
        plot.add_layout(
            models.Label(text=text, text_font_size="12px", text_align="right" if is_right else "left", **place)
        )
    return plot


def _range(axis: Axis) -> Any:
    low, high = axis.warp([axis.low, axis.high]).tolist()
    ends = low, high if high > low else low + 1
    return models.Range1d(*(reversed(ends) if axis.reverse else ends))


def _label(drawn: Any, axis: Axis) -> None:
    title = printable(axis.label).removesuffix(" (logarithmic)")  # the ticks show that, and room is short
    # Bokeh takes a string between dollar signs for mathematics, but not a `PlainText`.
    drawn.update(axis_label=models.PlainText(title), axis_label_text_font_style="normal")
    drawn.update(minor_tick_line_color=None, major_tick_in=0, axis_line_color=COLOURS["second"])
    if axis.log or axis.marks:
        labels = {float(axis.warp(value)): models.PlainText(_short(text)) for value, text in axis.labelled_ticks(1, 0)}
        drawn.update(
            ticker=list(labels), major_label_overrides=labels, major_label_policy=models.NoOverlap(min_distance=6)
        )
    elif axis.whole:
        drawn.update(formatter=models.NumeralTickFormatter(format="0,0"))
        drawn.ticker.min_interval = 1


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :]


def _add_image(plot: Any, chart: Chart) -> None:
    assert chart.image
    pixels = np.asarray(chart.image.convert("RGBA")).view(np.uint32)[..., 0]
    (left, right), (low, high) = (axis.warp([axis.low, axis.high]).tolist() for axis in (chart.x, chart.y))
    rows = pixels if chart.y.reverse else pixels[::-1]  # Bokeh puts the first row at the lowest value
    plot.image_rgba(image=[np.ascontiguousarray(rows)], x=left, y=low, dw=right - left, dh=high - low)
    plot.ygrid.visible = False
    if chart.y.reverse:  # a map keeps its shape
        shrink = plot.frame_height / chart.height
        plot.update(sizing_mode=None, frame_width=min(round(chart.width * shrink), 520))
        plot.frame_height = round(plot.frame_width * chart.height / chart.width)


def _add_mark(plot: Any, chart: Chart, mark: Mark) -> Any:
    xs, ys, colour = chart.x.warp(mark.xs), chart.y.warp(mark.ys), COLOURS[mark.style]
    if mark.kind == "curve":
        is_guide = mark.style == "guide"
        return plot.line(
            xs, ys, color=colour, line_width=1 if is_guide else 2, line_dash="dashed" if is_guide else "solid"
        )
    if mark.bottoms is None:
        cells = {"x": xs, "y": ys, "across": _texts(chart.x, mark.xs), "value": mark.ys}
        size, alpha = (8, 0.9) if sum(len(own.xs) for own in chart.marks) <= FEW_DOTS else (4, 0.6)
        return plot.scatter(
            source=models.ColumnDataSource(cells), color=colour, size=size, alpha=alpha, line_color=None
        )
    cells = {"left": xs[:-1], "right": xs[1:], "top": ys, "bottom": chart.y.warp(mark.bottoms)}
    cells |= {"across": _texts(chart.x, (mark.xs[:-1] + mark.xs[1:]) / 2), "value": mark.ys - mark.bottoms}
    return plot.quad(source=models.ColumnDataSource(cells), fill_color=colour, line_color="white", line_width=0.5)


def _texts(axis: Axis, values: NDArray[np.float64]) -> list[str]:
    """Returns what a tooltip shows of each value: the name at that place on the axis, if it has names."""
    if not axis.marks:
        return [f"{value:,.0f}" if axis.whole else f"{value:.4g}" for value in values.tolist()]
    places, names = zip(*axis.marks, strict=True)
    return [printable(names[own]) for own in abs(np.subtract.outer(values, places)).argmin(axis=1)]


@cache
def frame_plot() -> str:
    """Returns the frame browser's plot as JSON. `frames.js` finds its empty layers by name, and fills them in."""
    plot: Any = figure(name="plot", x_range=(0, 1), y_range=(1, 0), tools="pan,wheel_zoom", toolbar_location=None)
    plot.update(frame_width=512, frame_height=512, min_border=1, outline_line_color="#dfe4ea")
    plot.axis.visible = plot.grid.visible = False
    plot.toolbar.active_scroll = plot.select_one(models.WheelZoomTool)

    def layer(name: str, *columns: str) -> dict[str, Any]:
        return {"name": name, "source": models.ColumnDataSource({column: [] for column in columns})}

    placed = "image", "x", "y", "dw", "dh"
    for name, colour in ("image", "white"), ("mask", SAND):
        mapper = models.LinearColorMapper([colour], low=0, high=1, nan_color=(0, 0, 0, 0), name=f"{name} colours")
        plot.image(*placed, color_mapper=mapper, **layer(name, *placed))
    for name, colour, dash in ("rings", BLUE, "dashed"), ("ice", COLOURS["ice"], "solid"):
        plot.circle(0, 0, "radius", fill_color=None, line_color=colour, line_dash=dash, **layer(name, "radius"))
    written: dict[str, Any] = {"text_align": "center", "text_baseline": "middle", "text_font_size": "11px"}
    boxed = {"background_fill_color": "white", "background_fill_alpha": 0.85, "padding": 2, "text_color": BLUE}
    plot.text(**written, **boxed, **layer("ring labels", "x", "y", "text"))
    plot.text(**written, text_color="colour", **layer("values", "x", "y", "text", "colour"))
    plot.scatter(marker="square", size=5, fill_color=None, line_color=COLOURS["doubt"], **layer("fixed", "x", "y"))
    plot.scatter(marker="cross", size=14, line_color=BLUE, x=[0], y=[0], name="beam")
    peaks = plot.scatter(size=14, fill_alpha=0, line_color=RED, line_width=1.3, **layer("peaks", "x", "y", "text"))
    plot.add_tools(models.HoverTool(renderers=[peaks], tooltips=[("Peak", "@text")], limit=1))
    return json.dumps(item_of(plot))
