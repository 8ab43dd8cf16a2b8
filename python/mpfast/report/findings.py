"""`report.html`: what a run kept, and how near its decisions were."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.pipeline.result import sample_step
from mpfast.report import run_charts
from mpfast.report.charts import Chart
from mpfast.report.digest import Digest
from mpfast.report.examples import SIDE, ExampleFrames
from mpfast.report.images import GREYS, Picture, draw_powder
from mpfast.report.page import compile_templates, data_url, write_page
from mpfast.report.scan import ScanMap
from mpfast.results.learned import LearnedMaps
from mpfast.results.powder import Powder
from mpfast.support.threads import begin

INPUTS_SHOWN = 10
SHAPES_SHOWN = 2


@dataclass
class _Maps:
    shape: tuple[int, int]
    powder: str  # a data URL, as is `learned`
    peaks: int
    most_peaks: int
    learned: str
    background_limits: tuple[float, float] | None
    fixed_pixels: int
    profiles: Chart | None


def prepare_report() -> None:
    """Compile the report's templates ahead of the time when it is written."""
    compile_templates("findings.html", "page.html", "page.css", "parts.html", "chart.html")


def write_report(
    path: Path,
    summary: dict[str, Any],
    digest: Digest,
    maps: LearnedMaps,
    frames: ExampleFrames,
    scan: ScanMap,
    saved_bytes: int,
) -> None:
    """Draw the charts and pictures of a run, and write them to `path` as one page."""
    shown = [(frames.like(shape), powder, maps) for shape, powder in digest.commonest()[:SHAPES_SHOWN]]
    drawn_maps = begin(lambda: list(starmap(_maps, shown)), frames.threads)
    (hits, misses), inputs, groups = frames.pictures(), summary["inputs"], summary.get("groups")
    write_page(
        path,
        "findings.html",
        title=Path(inputs[0]).name + (f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else ""),
        run=summary,
        saved_bytes=saved_bytes,
        stretch=int(digest.stretch_edges[1]),
        hit_rate=run_charts.hit_rate(digest),
        group_rates=groups and run_charts.group_rates(summary["output_options"]["group_by"], groups),
        scan=scan.draw(digest.threshold, digest.by_model),
        resolutions=run_charts.resolution_histogram(digest),
        ice_rate=run_charts.ice_rate(digest),
        histogram=run_charts.score_histogram(digest),
        hits=hits,
        misses=misses,
        maps=drawn_maps(),
        settings=dict(_settings(summary)),
    )


def _maps(examples: list[Frame], powder: Powder, maps: LearnedMaps) -> _Maps:
    shape = powder.peaks.shape[0], powder.peaks.shape[1]
    example = examples[0] if examples else Frame(powder.peaks, Detector.plain(shape))
    summed, counts = draw_powder(powder.peaks, example, SIDE)
    detector, step, most = example.detector, sample_step(shape), int(counts.max())

    background, fixed = maps.backgrounds.get(shape), maps.fixed_pixels.get(shape, np.empty(0, np.int64))
    learned, limits = Picture(detector, SIDE, GREYS), None
    if background is not None and (known := background[np.isfinite(background)]).size:
        low, high = np.quantile(known, (0.01, 0.995)).tolist()
        learned.paint(background, step, limits := (low, high))
    else:
        learned.paint(np.zeros(counts.shape), step, (-1, 20))
    learned.circle(np.column_stack(np.divmod(fixed, shape[1])), radius=3)
    image = data_url(learned.image) if limits or len(fixed) else ""
    profiles = run_charts.radial_profiles(powder.profiles(example))
    return _Maps(shape, data_url(summed.image), int(counts.sum()), most, image, limits, len(fixed), profiles)


def _settings(summary: dict[str, Any]) -> Iterator[tuple[str, object]]:
    inputs, settings = summary["inputs"], summary["settings"]
    more = [f"and {len(inputs) - INPUTS_SHOWN:,} more"] if len(inputs) > INPUTS_SHOWN else []
    yield "Inputs", "\n".join([*inputs[:INPUTS_SHOWN], *more])
    for name, value in (summary["input_options"] | summary["output_options"]).items():
        if value:
            yield name.replace("_", " ").capitalize(), ", ".join(map(str, value)) if isinstance(value, list) else value
    yield "Rule", settings["rule"] + (f", threshold {settings['threshold']}" if settings["rule"] == "paper" else "")
    if model := summary["model"]:
        yield "Model", f"{model['classifier']}, from {model['file'] or 'memory'}"
    yield "A hit", f"a score of {summary['decision_threshold']:g} or more"
    if blank := summary.get("blank_run"):
        yield "Blank run", "\n".join(blank["inputs"][:INPUTS_SHOWN])
    yield "Background depth", settings["background_depth"]
    yield "Regions", settings["regions"]
    yield "Backend", ": ".join(filter(None, (summary["backend"], summary["device"]["description"])))
    yield "Workers", summary["workers"]
    yield "Time", f"{summary['seconds']:,.1f} s, {summary['frames_per_second']:,.1f} frames/s"
    if again := summary.get("decided_again"):
        yield "Decided again from", again["results"]
    yield "Version", f"mpfast {summary['version']}"
