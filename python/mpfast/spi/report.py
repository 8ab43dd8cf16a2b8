"""`report.html` of single-particle selection."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from mpfast.detector import Detector
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import Picture
from mpfast.report.page import write_page
from mpfast.spi.annulus import Annulus
from mpfast.spi.curves import Curves
from mpfast.spi.digest import Judged, SelectionDigest
from mpfast.spi.interface import Patterns
from mpfast.spi.pixel_map import on_screen
from mpfast.spi.stream import Stream

BARS = 60
MOST_DOTS = 3000
MOST_POINTS = 500  # of a curve
PICTURE_SIDE = 256
CLASSES = ((False, "muted", "other"), (True, "main", "single"))


def write_report(path: Path, summary: dict[str, Any], digest: SelectionDigest, stream: Stream) -> None:
    sample = np.array(digest.sample, np.float64).reshape(-1, len(Judged._fields))
    sample = sample[np.isfinite(sample).all(axis=1)]
    single, ranking = sample[:, 1] == 1, digest.curves()
    galleries = {}
    for name, examples in digest.galleries().items():
        by_row, origin = {judged.row: judged for judged in examples}, stream.source.frames.origin
        galleries[name] = [
            (_picture(pattern, stream.annulus), by_row[row], origin(row).event, int(np.nansum(pattern)))
            for pattern, row in zip(*stream.gather(by_row), strict=True)
        ]
    write_page(
        path,
        "singles.html",
        title=Path(summary["input"]).name,
        run=summary,
        sampled=len(sample),
        histogram=_histogram(sample[:, 2], single, summary["threshold"]) if len(sample) else None,
        embedding=_embedding(sample[:, 3:], single) if len(sample) else None,
        truth_charts=_truth_charts(ranking, summary["threshold"]) if ranking else None,
        galleries=galleries,
        settings=_settings(summary),
    )


def _histogram(scores: NDArray[np.float64], single: NDArray[np.bool_], threshold: float) -> Chart:
    low, high = min(float(np.quantile(scores, 0.005)), threshold), max(float(scores.max()), threshold)
    edges = np.histogram_bin_edges([], BARS, (low, high))
    others, singles = (np.histogram(scores[single == own].clip(low), edges)[0] for own, _, _ in CLASSES)
    chart = Chart(Axis("Score", edges[-1], edges[0]), Axis("Patterns", (others + singles).max(), log=True))
    chart.bars(edges, others, "muted", "other")
    chart.bars(edges, others + singles, "main", "single", bottoms=others)
    chart.rule(threshold, f"threshold {threshold:g}")
    return chart


def _embedding(places: NDArray[np.float64], single: NDArray[np.bool_]) -> Chart:
    shown = slice(None, None, -(-len(places) // MOST_DOTS))
    low, high = np.quantile(places, (0.002, 0.998), axis=0)
    places, single = places[shown].clip(low, high), single[shown]
    margin = 0.03 * (high - low)
    x, y = map(Axis, ("First coordinate", "Second coordinate"), high + margin, low - margin)
    chart = Chart(x, y)
    for own, style, name in CLASSES:
        chart.dots(places[single == own, 0], places[single == own, 1], style, name)
    return chart


def _truth_charts(ranking: Curves, threshold: float) -> tuple[Chart, Chart]:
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
    """The bins as the method sees them, on a logarithmic scale."""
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
