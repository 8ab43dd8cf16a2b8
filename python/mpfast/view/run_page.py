"""The sections of a run's page. The charts are the report's own, made from the same digest."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import cause
from mpfast.report import run_charts
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import draw_frame, draw_powder
from mpfast.report.page import render
from mpfast.report.peakogram import peakogram
from mpfast.report.words import counted, percent
from mpfast.results.powder import CLASSES
from mpfast.view.maps import RunMaps, as_frame
from mpfast.view.opened import OpenedRun
from mpfast.view.plots import SERIES, Section
from mpfast.view.shots import RunShots
from mpfast.view.tables import printable

MOST_DOTS = 1500  # of each decision, in the chart of every frame's score
PICTURE_SIDE = 384
GROUP_STRETCH = 40  # frames of a group that a point of its hit rate should rest on
GROUP_POINTS = 3, 60  # at least and at most

Sections = Iterator[Section]


class RunPage:
    """Makes the sections. One that cannot be made says why, and the others are made all the same."""

    def __init__(self, run: OpenedRun, shots: RunShots, maps: RunMaps) -> None:
        self._run, self._shots, self._maps = run, shots, maps
        self._frames, self._is_hit = run.columns["frame"], run.columns["verdict"] == b"hit"

    def sections(self) -> Sections:
        makers: dict[str, Callable[[], Sections]] = {"Hit rate": self._hit_rate}
        if self._run.record.is_spi:
            makers |= {"Sizes and scores": self._particles}
        else:
            makers |= {"Groups and scan": self._groups_and_scan, "Scores": self._scores, "Resolution": self._resolution}
            makers |= {"Peakogram": self._peakogram, "Radial profiles": self._profiles}
        yield self._counts()
        for title, make in (makers | {"Images": self._images}).items() if len(self._run) else ():
            try:
                yield from make()
            except Exception as error:  # a damaged file can make a reader raise anything
                yield Section(title, title, f"This cannot be shown: {cause(error)}")

    def _counts(self) -> Section:
        counts, record = self._run.counts(), self._run.record
        tiles = {"frames": f"{counts['frames']:,}", "hits": f"{counts['hits']:,}"}
        tiles["hit rate"] = "-" if counts["hit_rate"] is None else percent(counts["hit_rate"])
        tiles |= {name: f"{counts[name]:,}" for name in ("singles", "unjudged") if name in counts}
        if resolution := counts.get("median_resolution"):
            tiles["resolution"] = f"{resolution:.2f} Å"
        if counts.get("ice_frames") is not None:
            tiles["with ice"] = percent(counts["ice_frames"] / counts["frames"])
        inputs = [Path(own).name if own.startswith("/") else own for own in record.inputs[:1]]
        inputs += [f"and {len(record.inputs) - 1:,} more"] * (len(record.inputs) > 1)
        hint = ", ".join(filter(None, (record.command, record.state, *inputs)))
        if record.state == "running":
            hint += ". This page updates by itself" + ", and the latest decisions are provisional" * (
                "live" in record.about
            )
        warnings = [printable(own) for own in (*self._run.warnings(), self._maps.problem()) if own]
        return Section("counts", "", hint, html=render("counts.html", tiles=tiles, warnings=warnings))

    def _hit_rate(self) -> Sections:
        frames = self._frames[self._is_hit] if self._is_hit.any() else self._frames
        hint = "A click on a chart opens the nearest frame."
        yield Section("hit-rate", "Hit rate", hint, run_charts.hit_rate(self._run.digest), targets=frames, xs=frames)

    def _groups_and_scan(self) -> Sections:
        self._shots.update()
        groups, places = self._shots.groups()
        behind = " The later frames' values are still being read." * self._shots.is_behind
        if groups and (name := self._shots.options.group_by):
            chosen = (self._is_hit if self._is_hit.any() else True) & (places >= 0)
            frames, own = self._frames[chosen], places[chosen]
            chart = self._groups_over_time(list(groups), places)
            hint = f"The first {len(SERIES)} groups are shown." * (len(groups) > len(SERIES)) + behind
            yield Section("groups-over-time", "Groups over time", hint, chart, is_wide=False, targets=frames, xs=frames)
            chart, hint = run_charts.group_rates(name, groups), "The lines are 95% intervals."
            yield Section("groups", "Hit rate of each group", hint, chart, "", False, frames[::-1], own[::-1])
        if scan := self._shots.scan():
            hint = f"Darker is a higher score, up to {scan.highest:.3g}.{behind}"
            hint += f" The best of each {scan.stride} frames stands for them." * (scan.stride > 1)
            frames, _, xs, ys = scan.points.T
            yield Section("scan", "Map of the scan", hint, scan.chart, targets=frames, xs=xs, ys=ys)

    def _groups_over_time(self, labels: list[str], places: NDArray[np.int64]) -> Chart:
        length = int(self._run.digest.stretch_edges[-1])
        points = np.clip(len(places) // (GROUP_STRETCH * len(labels)), *GROUP_POINTS)
        edges = np.linspace(0, length, points + 1).round()
        judged, rates = self._run.columns["verdict"] != b"unjudged", []
        for own in (places == place for place in range(min(len(labels), len(SERIES)))):
            hits, frames = (
                np.diff(np.searchsorted(self._frames[own & kind], edges)) for kind in (self._is_hit, judged)
            )
            rates.append(np.where(frames > 0, 100 * hits / np.maximum(frames, 1), np.nan))
        highest = 1.1 * np.nan_to_num(rates).max() + 0.5
        chart, middles = (
            Chart(Axis("Frame", length, whole=True), Axis("Hit rate, %", highest)),
            (edges[1:] + edges[:-1]) / 2,
        )
        for style, label, own in zip(SERIES, labels, rates, strict=False):
            (chart.curve if np.isfinite(own).sum() > 1 else chart.dots)(middles, own, style, label)
        return chart

    def _scores(self) -> Sections:
        columns, digest = self._run.columns, self._run.digest
        scores = columns["score"]
        if not (histogram := run_charts.score_histogram(digest)):
            return
        chart, shown = Chart(Axis("Frame", int(digest.stretch_edges[-1]), whole=True), histogram.x), []
        for verdict, style, name in (
            (b"miss", "muted", "misses"),
            (b"hit", "main", "hits"),
            (b"unjudged", "doubt", "unjudged"),
        ):
            own = np.flatnonzero(columns["verdict"] == verdict)
            shown.append(own := own[:: len(own) // MOST_DOTS + 1])
            chart.dots(self._frames[own], scores[own], style, name)
        chart.curve([0, chart.x.high], [digest.threshold] * 2, "guide")
        rows = np.concatenate(shown)
        hint, frames = (
            f"An even sample of {len(rows):,} frames is shown." * (len(rows) < len(scores)),
            self._frames[rows],
        )
        yield Section("frames", "Score of each frame", hint, chart, "", False, frames, frames, scores[rows])
        yield Section("scores", "Scores", "", histogram, is_wide=False, targets=self._frames, xs=scores)

    def _resolution(self) -> Sections:
        columns, digest = self._run.columns, self._run.digest
        if chart := run_charts.resolution_histogram(digest):
            own = self._is_hit & (columns["resolution"] > 0)
            frames, xs = self._frames[own], 1 / columns["resolution"][own]
            yield Section("resolution", "Resolution of the hits", "", chart, is_wide=False, targets=frames, xs=xs)
        if chart := run_charts.ice_rate(digest):
            frames, chart.height = self._frames[columns["ice"] > 0], Chart.height
            yield Section("ice", "Frames with ice", "", chart, is_wide=False, targets=frames, xs=frames)

    def _sample_hint(self) -> str:
        count = len(self._maps.sampled)
        return f"From {counted(count, 'frame')} from all over the run." if count < 0.9 * len(self._run) else ""

    def _peakogram(self) -> Sections:
        hits = {index: own for index, own in self._maps.sampled.items() if own.decision == "hit"}
        if (example := self._maps.example()) and (drawn := peakogram(hits, example)):
            chart, frames, xs, ys = drawn
            hint = f"A flat top means that peaks saturate. {self._sample_hint()}"
            yield Section("peakogram", "Peakogram", hint, chart, "", False, frames, xs, ys)

    def _profiles(self) -> Sections:
        if self._maps.powder and (chart := run_charts.radial_profiles(self._maps.powder[1])):
            hint = "" if self._maps.is_whole else self._sample_hint()
            yield Section("profiles", "Radial profiles", hint, chart, is_wide=False)

    def _images(self) -> Sections:
        if not (example := self._maps.example()):
            return
        pictures: dict[str, tuple[Any, str]] = {}
        if self._maps.powder:
            picture, counts = draw_powder(self._maps.powder[0], example, PICTURE_SIDE)
            sample = "" if self._maps.is_whole else self._sample_hint()
            pictures["powder"] = picture.image, f"Virtual powder pattern of {counted(counts.sum(), 'peak')}. {sample}"
        for name in CLASSES:
            if own := self._maps.summed(name):
                picture = draw_frame(as_frame(own.cells, own.binning, example), PICTURE_SIDE)
                pictures[name] = picture.image, f"Sum of {counted(len(own.frames), name.removesuffix('s'))}"
            elif self._run.digest.along[CLASSES[name]].any():
                pictures[name] = None, f"No sum of {name} is stored. A click makes one."
        title = "Powder pattern and summed images" if self._maps.powder else "Summed images"
        yield Section("images", title, html=render("images.html", pictures=pictures))

    def _particles(self) -> Sections:
        from mpfast.spi.output.report import score_chart, size_chart

        columns = self._run.columns
        single, scores, sizes, photons = (
            columns["decision"] == b"single",
            *map(columns.__getitem__, ("score", "size_nm", "photons")),
        )
        if (own := self._is_hit & np.isfinite(sizes) & np.isfinite(photons)).any():
            chart = size_chart(sizes[own], photons[own], single[own])
            chart.height *= 2
            yield Section(
                "sizes", "Size against photons", "", chart, "", True, self._frames[own], sizes[own], photons[own]
            )
        if (own := self._is_hit & np.isfinite(scores)).any():
            chart = score_chart(scores[own], single[own], self._run.record.threshold)
            yield Section("scores", "Scores of the hits", "", chart, targets=self._frames[own], xs=scores[own])
