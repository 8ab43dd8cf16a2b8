"""Makes the charts of a run, which `report.html` and the viewer both show."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.report.charts import Axis, Chart
from mpfast.report.digest import RESOLUTION_STEP, Digest

SPACINGS = (50, 20, 10, 8, 6, 5, 4, 3.5, 3, 2.5, 2.2, 2, 1.8, 1.6, 1.4, 1.2, 1.1, 1, 0.9, 0.8, 0.7)  # in angstrom
MOST_BARS = 40


def hit_rate(digest: Digest) -> Chart:
    """Returns the shares of hits and of unjudged frames in each stretch of the run."""
    edges, frames = digest.stretch_edges, np.sum(list(digest.along.values()), axis=0)
    hits, unjudged = (100 * digest.along[decision] / np.maximum(frames, 1) for decision in ("hit", "unjudged"))
    highest = float(np.clip(1.15 * (hits + unjudged).max(), 1, 100))
    chart = Chart(Axis("Frame", int(edges[-1]), whole=True), Axis("% of frames", highest))
    chart.bars(edges, hits, "main", "hits")
    chart.bars(edges, hits + unjudged, "doubt", "unjudged", bottoms=hits)
    chart.curve(edges[[0, -1]], [100 * digest.along["hit"].sum() / max(frames.sum(), 1)] * 2, "guide")
    return chart


def score_histogram(digest: Digest) -> Chart | None:
    """Returns a histogram of the hits' and misses' scores, or None if no frame was judged."""
    if not (counts := digest.scores["hit"] + digest.scores["miss"]):
        return None
    bins = np.arange(min(counts), max(counts) + 2)
    edges = digest.bin_edges(bins)
    if digest.by_model:
        scores = Axis("The model's score", 1)
    else:
        scores = Axis("Score, in peaks (logarithmic)", 1.1 * max(edges[-1], 2 * digest.threshold), log=True)
    chart = Chart(scores, Axis("Frames (logarithmic)", 1.5 * max(counts.values()), log=True))
    for decision, style, name in (("miss", "muted", "misses"), ("hit", "main", "hits")):
        chart.bars(edges, [digest.scores[decision][number] for number in bins[:-1]], style, name)
    chart.rule(digest.threshold, f"threshold {digest.threshold:g}")
    return chart


def ice_rate(digest: Digest) -> Chart | None:
    """Returns the share of frames with ice in each stretch of the run, or None if no frame has ice."""
    edges, (icy, known) = digest.stretch_edges, digest.ice
    if not icy.any():
        return None
    shares = 100 * icy / np.maximum(known, 1)
    chart = Chart(
        Axis("Frame", int(edges[-1]), whole=True), Axis("% of frames", min(1.15 * shares.max(), 100)), height=110
    )
    chart.bars(edges, shares, "ice")
    return chart


def resolution_histogram(digest: Digest) -> Chart | None:
    """Returns a histogram of the hits' resolutions, or None if they are unknown."""
    if not (median := digest.median_resolution()):
        return None
    steps, counts = np.transpose(list(digest.resolutions.items()))
    merged = steps.max() // MOST_BARS + 1
    heights = np.bincount(steps // merged, counts)
    edges = np.arange(len(heights) + 1) * merged * RESOLUTION_STEP
    chart = Chart(resolution_axis(1.05 * edges[-1]), Axis("Hits", 1.1 * heights.max(), whole=True))
    chart.bars(edges, heights, "main")
    chart.rule(1 / median, f"median {median:.2f} Å")
    return chart


def radial_profiles(profiles: dict[str, NDArray[Any]]) -> Chart | None:
    """Returns the mean profiles of the hits and of the blanks, or None if there are none."""
    levels = np.concatenate([profiles["hits"], profiles["blanks"]])
    if not (known := levels[np.isfinite(levels)]).size:
        return None
    if "per_angstrom" in profiles:
        x = resolution_axis((places := profiles["per_angstrom"])[-1])
    else:
        x = Axis("Pixels from the beam", (places := profiles["radius"])[-1])
    low, high = np.quantile(known, (0.01, 0.97))  # the beamstop's shadow and its edge lie far outside
    low, high = low - 0.1 * (high - low), high + 0.25 * (high - low) + 1e-9
    chart = Chart(x, Axis("Detector units", high, low))
    chart.curve(places, profiles["blanks"].clip(low, high), "second", "blanks")
    chart.curve(places, profiles["hits"].clip(low, high), "curve", "hits")
    return chart


def group_rates(name: str, groups: dict[str, dict[str, Any]]) -> Chart:
    """Returns a bar for each group's hit rate, with its 95% interval. `groups` are as the summary has them."""
    judged = {place: own for place, own in enumerate(groups.values()) if own["hit_rate"] is not None}
    highest = min(110 * max((own["hit_rate_interval"][1] for own in judged.values()), default=1), 100)
    x = Axis(name, len(groups) - 0.5, -0.5, marks=tuple(enumerate(label[:12] for label in groups)))
    chart = Chart(x, Axis("Hit rate, %", highest), width=min(max(160 * len(groups), 320), 920))
    for place, own in judged.items():
        chart.bars([place - 0.35, place + 0.35], [100 * own["hit_rate"]], "main")
        chart.curve([place, place], 100 * np.array(own["hit_rate_interval"]), "whisker")
    return chart


def resolution_axis(highest: float) -> Axis:
    """Returns an axis that is linear in 1/d up to `highest`, and is labelled in angstrom."""
    return Axis("Resolution, Å", highest, marks=tuple((1 / spacing, f"{spacing:g}") for spacing in SPACINGS))
