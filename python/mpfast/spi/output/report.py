"""Writes the `report.html` of single-particle selection. The viewer shows two of its charts too."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from mpfast.detector import Detector
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import Picture
from mpfast.report.page import write_page
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.pixel_map import on_screen
from mpfast.spi.input.stream import Stream
from mpfast.spi.interface import Patterns
from mpfast.spi.output.digest import SelectionDigest

if TYPE_CHECKING:
    from mpfast.spi.curves import Curves

BARS = 60
MOST_DOTS = 3000
MOST_POINTS = 500  # of a curve
PICTURE_SIDE = 256
CLASSES = ((False, "muted", "other"), (True, "main", "single"))


def write_report(path: Path, summary: dict[str, Any], digest: SelectionDigest, stream: Stream) -> None:
    """Writes the report. It reads the pictured patterns again from the `stream`."""
    single, ranking = np.array([hit.decision == "single" for hit in digest.sample], bool), digest.curves()

    def chart(draw: Callable[..., Chart], *columns: str) -> Chart | None:
        """Draws the hits that have values in these columns, or returns None if none has."""
        values = np.array([[getattr(hit, name) for hit in digest.sample] for name in columns], np.float64)
        known = np.isfinite(values).all(axis=0)
        return draw(*values[:, known], single[known]) if known.any() else None

    galleries = {}
    for name, examples in digest.galleries().items():
        by_row, origin = {outcome.row: outcome for outcome in examples}, stream.source.frames.origin
        patterns, rows, *_ = stream.gather(by_row)
        galleries[name] = [
            (_picture(pattern, stream.annulus), by_row[row], origin(row).event)
            for pattern, row in zip(patterns, rows, strict=True)
        ]
    write_page(
        path,
        "singles.html",
        title=Path(summary["input"]).name,
        run=summary,
        sampled=len(single),
        histogram=chart(partial(score_chart, threshold=summary["threshold"]), "score"),
        sizes=chart(size_chart, "size_nm", "photons"),
        embedding=chart(_embedding, "x", "y"),
        truth_charts=_truth_charts(ranking, summary["threshold"]) if ranking else None,
        galleries=galleries,
        settings=_settings(summary),
    )


def score_chart(scores: NDArray[np.float64], single: NDArray[np.bool_], threshold: float) -> Chart:
    """Returns a histogram of the hits' scores, with the singles stacked on the others."""
    low, high = min(float(np.quantile(scores, 0.005)), threshold), max(float(scores.max()), threshold)
    edges = np.histogram_bin_edges([], BARS, (low, high))
    others, singles = (np.histogram(scores[single == own].clip(low), edges)[0] for own, _, _ in CLASSES)
    chart = Chart(Axis("Score", edges[-1], edges[0]), Axis("Patterns", (others + singles).max(), log=True))
    chart.bars(edges, others, "muted", "other")
    chart.bars(edges, others + singles, "main", "single", bottoms=others)
    chart.rule(threshold, f"threshold {threshold:g}")
    return chart


def size_chart(sizes: NDArray[np.float64], photons: NDArray[np.float64], single: NDArray[np.bool_]) -> Chart:
    """Returns a scatter plot of the hits' sizes against their photons."""
    decades = np.log10(np.maximum([photons.min(), photons.max()], 1))
    counts = Axis("Photons", 10 ** np.ceil(decades[1] + 0.01), 10 ** np.floor(decades[0]), log=True)
    return _scatter(Axis("Size (nm)", 1.05 * sizes.max(), 0.9 * sizes.min()), counts, sizes, photons, single)


def _embedding(xs: NDArray[np.float64], ys: NDArray[np.float64], single: NDArray[np.bool_]) -> Chart:
    low, high = np.quantile([xs, ys], (0.002, 0.998), axis=1)
    margin = 0.03 * (high - low)
    x, y = map(Axis, ("First coordinate", "Second coordinate"), high + margin, low - margin)
    return _scatter(x, y, xs, ys, single)


def _scatter(x: Axis, y: Axis, xs: NDArray[np.float64], ys: NDArray[np.float64], single: NDArray[np.bool_]) -> Chart:
    chart, shown = Chart(x, y), np.arange(len(xs)) % -(-len(xs) // MOST_DOTS) == 0
    for own, style, name in CLASSES:
        chosen = shown & (single == own)
        chart.dots(xs[chosen].clip(x.low, x.high), ys[chosen].clip(y.low, y.high), style, name)
    return chart


def _truth_charts(ranking: "Curves", threshold: float) -> tuple[Chart, Chart]:
    points = np.unique(np.linspace(0, len(ranking.recall) - 1, MOST_POINTS).astype(int))
    used = int(np.flatnonzero(ranking.threshold >= threshold).max(initial=0))
    roc = Chart(Axis("False positive rate", 1), Axis("Recall", 1))
    roc.curve((0, 1), (0, 1), "guide")
    roc.curve(ranking.false_positive_rate[points], ranking.recall[points])
    roc.rule(float(ranking.false_positive_rate[used]), "threshold")
    purity = Chart(Axis("Patterns selected, best first", float(ranking.selected[-1]), whole=True), Axis("Purity", 1))
    purity.curve(ranking.selected[points], np.nan_to_num(ranking.purity[points]))
    purity.rule(float(ranking.selected[used]), "threshold")
    return roc, purity


def _picture(pattern: Patterns, annulus: Annulus) -> Image:
    """Draws the bins as the method sees them, on a logarithmic scale."""
    places = np.add.reduceat(on_screen(annulus.directions), annulus.starts) / annulus.sizes[:, None]
    step = float(np.median(np.linalg.norm(np.diff(places, axis=0), axis=1))) or 1.0
    step = max(step, float(np.ptp(places, axis=0).max()) / PICTURE_SIDE)
    column, row = np.rint((places - places.min(axis=0)) / step).astype(int).T
    side = int(max(row.max(), column.max())) + 1
    values = np.full((side, side), np.nan)
    values[row, column] = np.log1p(pattern)
    picture = Picture(Detector.plain((side, side)), side * max(PICTURE_SIDE // side, 1))
    picture.paint(values, 1, (0, float(np.nan_to_num(values).max())))
    return picture.image


def _settings(summary: dict[str, Any]) -> dict[str, str]:
    model = summary["model"]
    (low, high), factor = model["q_range"], model["binning"]
    return {
        "Input": summary["input"],
        "Model": model["file"] or "",
        "Method": model["method"],
        "Training": _listed(model["training"]),
        "Annulus": f"q = {low:.3g} to {high:.3g} per nm, in {model['bins']:,} bins of {factor} x {factor} pixels",
        "Limits": _listed({name: "{:g} to {:g}".format(*own) for name, own in summary["limits"].items()}) or "none",
        "Detector units per photon": f"{summary['gain']:.4g}",
        "Learned from this run": _listed(summary["learned"]) or "nothing",
        "Speed": f"{summary['frames_per_second']:,.0f} patterns a second",
        "Version": summary["version"],
    }


def _listed(facts: dict[str, Any]) -> str:
    return "\n".join(
        f"{name.replace('_', ' ')}: {f'{value:.4g}' if isinstance(value, float) else value}"
        for name, value in facts.items()
        if value is not None
    )
