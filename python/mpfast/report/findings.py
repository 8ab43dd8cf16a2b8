"""`report.html`: what a run kept, and how near its decisions were."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame
from mpfast.frame import FrameSource
from mpfast.pipeline.result import sample_step
from mpfast.report.charts import Axis, Chart
from mpfast.report.digest import Digest, Example, PeakSum
from mpfast.report.images import BLUES, GREYS, RED, Picture, draw_frame
from mpfast.report.page import write_page
from mpfast.results.learned import LearnedMaps

SIDE = 512  # of each picture; sixteen of pure noise stay under 5 MB
PICTURE_SECONDS = 1.0  # from then on, no further frame is read
INPUTS_SHOWN = 10
SHAPES_SHOWN = 2
FEW_PEAKS = 100  # more get finer circles


@dataclass
class _Shown:
    example: Example
    name: str
    event: int | None
    image: Image | None = None
    problem: str = ""  # why there is no image; empty if the time ran out


@dataclass
class _Maps:
    shape: tuple[int, int]
    peak_sum: Image
    peaks: int
    most_peaks: int
    learned: Image | None
    background_limits: tuple[float, float] | None
    fixed_pixels: int


def write_report(
    path: Path, summary: dict[str, Any], digest: Digest, maps: LearnedMaps, run: FrameSource, saved_bytes: int
) -> None:
    frames = _FrameDrawer(run)
    hits, misses = (list(map(frames.describe, group)) for group in (digest.weakest_hits, digest.strongest_misses))
    frames.draw(hits, misses)
    sums = {shape: digest.peak_sums[shape] for shape, _ in digest.shapes.most_common(SHAPES_SHOWN)}
    inputs = summary["inputs"]
    write_page(
        path,
        "findings.html",
        title=Path(inputs[0]).name + (f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else ""),
        run=summary,
        saved_bytes=saved_bytes,
        stretch=int(digest.stretch_edges[1]),
        hit_rate=_hit_rate(digest),
        histogram=_histogram(digest),
        hits=hits,
        misses=misses,
        maps=[_maps(frames.detector(shape, own.frame), own, maps) for shape, own in sums.items()],
        settings=dict(_settings(summary)),
    )


class _FrameDrawer:
    def __init__(self, run: FrameSource) -> None:
        self._run = run
        self._detectors: dict[tuple[int, int], Detector] = {}

    def describe(self, example: Example) -> _Shown:
        origin = self._run.origin(example.frame)
        return _Shown(example, Path(origin.file).name, origin.event if origin.crystfel_event or origin.event else None)

    def draw(self, *groups: list[_Shown]) -> None:
        """The groups take turns, and each gets its first picture however long that takes."""
        deadline = time.perf_counter() + PICTURE_SECONDS
        for turn, shown in enumerate(chain.from_iterable(zip_longest(*groups))):
            if shown is None or (turn >= len(groups) and time.perf_counter() > deadline):
                continue
            try:
                frame = self._run.read(shown.example.frame)
            except UnreadableFrame as error:
                shown.problem = str(error)
                continue
            self._detectors.setdefault(frame.detector.shape, frame.detector)
            picture = draw_frame(frame, SIDE)
            peaks = shown.example.result.peaks
            picture.circle(peaks, *((9, RED, 2) if len(peaks) < FEW_PEAKS else (5, RED, 1)))
            shown.image = picture.image

    def detector(self, shape: tuple[int, int], frame: int) -> Detector:
        if shape not in self._detectors:
            with suppress(UnreadableFrame):
                detector = self._run.read(frame).detector
                self._detectors.setdefault(detector.shape, detector)
        return self._detectors.get(shape) or Detector.plain(shape)


def _hit_rate(digest: Digest) -> Chart:
    edges = digest.stretch_edges
    hits, unjudged = (100 * digest.along[decision] / np.diff(edges) for decision in ("hit", "unjudged"))
    highest = float(np.clip(1.15 * (hits + unjudged).max(), 1, 100))
    chart = Chart(Axis("Frame", int(edges[-1]), whole=True), Axis("% of frames", highest))
    chart.bars(edges, hits, "main", "hits")
    chart.bars(edges, hits + unjudged, "doubt", "unjudged", bottoms=hits)
    chart.curve(edges[[0, -1]], [100 * digest.along["hit"].sum() / edges[-1]] * 2, "guide")
    return chart


def _histogram(digest: Digest) -> Chart | None:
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


def _maps(detector: Detector, peak_sum: PeakSum, maps: LearnedMaps) -> _Maps:
    shape, counts = detector.shape, peak_sum.counts
    most = int(counts.max())
    summed = Picture(detector, SIDE, BLUES)
    summed.paint(np.log(np.maximum(counts, 1e-3)), peak_sum.step, (-1, np.log(max(most, 3))))

    background, fixed = maps.backgrounds.get(shape), maps.fixed_pixels.get(shape, np.empty(0, np.int64))
    learned, limits = Picture(detector, SIDE, GREYS), None
    if background is not None and (known := background[np.isfinite(background)]).size:
        low, high = np.quantile(known, (0.01, 0.995)).tolist()
        learned.paint(background, sample_step(shape), limits := (low, high))
    else:
        learned.paint(np.zeros(counts.shape), peak_sum.step, (-1, 20))
    learned.circle(np.column_stack(np.divmod(fixed, shape[1])), radius=3)
    image = learned.image if limits or len(fixed) else None
    return _Maps(shape, summed.image, int(counts.sum()), most, image, limits, len(fixed))


def _settings(summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    inputs, settings = summary["inputs"], summary["settings"]
    more = [f"and {len(inputs) - INPUTS_SHOWN:,} more"] if len(inputs) > INPUTS_SHOWN else []
    yield "Inputs", "\n".join([*inputs[:INPUTS_SHOWN], *more])
    for name, value in summary["input_options"].items():
        if value is not None:
            yield name.replace("_", " ").capitalize(), ", ".join(map(str, value)) if isinstance(value, list) else value
    yield "Rule", settings["rule"] + (f", threshold {settings['threshold']}" if settings["rule"] == "paper" else "")
    if model := summary["model"]:
        yield "Model", f"{model['classifier']}, from {model['file'] or 'memory'}"
    yield "A hit", f"a score of {summary['decision_threshold']:g} or more"
    yield "Background depth", settings["background_depth"]
    yield "Regions", settings["regions"]
    yield "Backend", ": ".join(filter(None, (summary["backend"], summary["device"]["description"])))
    yield "Workers", summary["workers"]
    yield "Time", f"{summary['seconds']:,.1f} s, {summary['frames_per_second']:,.1f} frames/s"
    if again := summary.get("decided_again"):
        yield "Decided again from", again["results"]
    yield "Version", f"mpfast {summary['version']}"
